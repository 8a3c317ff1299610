//! The routes that need an API key.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, State},
    http::{Uri, request::Parts},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use segue_protocol::{Code, Cursor, Cursors, Gap, Member, Place, ServerFrame, StartAt};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;

use super::{answers::holding, caller, query::Query, state::Api};
use crate::{
    hub::{Entry, Origin, Progress, Sink, span_after},
    publish::PublishBody,
    refusal::Refusal,
    store::{Appended, Span, timed},
};

pub const DEFAULT_HISTORY_EVENTS: usize = 100;
pub const MAX_HISTORY_EVENTS: usize = 1000;
const MAX_HISTORY_BYTES: usize = 1 << 20;
/// Parsing this much takes about a millisecond. A larger body gets a thread of its own, so that deliveries go on.
const LARGE_BODY_BYTES: usize = 512 << 10;

/// An extractor that refuses a request without a valid API key.
pub struct Backend;

impl FromRequestParts<Arc<Api>> for Backend {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        match caller::bearer(&request.headers) {
            Some(key) if api.auth.is_api_key(key) => Ok(Self),
            Some(_) => Err(Refusal::new(Code::Unauthorized, "the API key is wrong")),
            None => {
                Err(Refusal::new(Code::Unauthorized, "send the API key as `Authorization: Bearer <key>`"))
            }
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Published<'a> {
    Stored { channel: &'a str, offset: u64, cursor: String, duplicate: bool },
    Refused { channel: &'a str, error: Code },
}

impl<'a> Published<'a> {
    pub fn new(channel: &'a str, outcome: Appended) -> Self {
        let (Appended::Stored(position) | Appended::Duplicate(position)) = outcome else {
            return Self::Refused {
                channel,
                error: outcome.refusal(channel).map_or(Code::ChannelEnded, |refusal| refusal.code),
            };
        };
        let cursor = Cursor::new(channel, Place::At(position)).to_string();
        Self::Stored {
            channel,
            offset: position.offset,
            cursor,
            duplicate: outcome != Appended::Stored(position),
        }
    }
}

pub async fn publish(State(api): State<Arc<Api>>, _: Backend, body: Body) -> Result<Response, Refusal> {
    let config = api.config.get();
    let (text, share) = api.bodies.read_text(body, &config.settings).await?;
    let is_large = text.len() > LARGE_BODY_BYTES;
    let parse = move || PublishBody::parse(&text, &config.settings);
    let PublishBody { publications, is_array } = match is_large {
        true => spawn_blocking(parse)
            .await
            .map_err(|_| Refusal::new(Code::Timeout, "the body was not read"))??,
        false => parse()?,
    };
    let channels: Vec<_> = publications.iter().map(|publication| publication.channel.clone()).collect();
    let outcomes = api.publisher.publish(publications).await?;
    if !is_array && let Some(refusal) = outcomes[0].refusal(&channels[0]) {
        return Err(refusal);
    }
    let answers: Vec<_> =
        channels.iter().zip(outcomes).map(|(channel, outcome)| Published::new(channel, outcome)).collect();
    match &answers[..] {
        [answer] if !is_array => Ok(Json(answer).into_response()),
        _ => Ok(holding(share, Json(answers))),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct HeadAnswer {
    channel: String,
    offset: u64,
    cursor: String,
    end: bool,
}

pub async fn head(State(api): State<Arc<Api>>, _: Backend, uri: Uri) -> Result<Json<HeadAnswer>, Refusal> {
    let channel = Query::parse(uri.query()).one_channel()?;
    let head = api.hub.read(&channel, &api.config.get().rules.policy(&channel), Span::Head).await?.head;
    let cursor = Cursor::new(&channel, Place::At(head.position)).to_string();
    Ok(Json(HeadAnswer { channel, offset: head.position.offset, cursor, end: head.ended }))
}

#[derive(Serialize, JsonSchema)]
pub struct History {
    #[schemars(with = "Vec<ServerFrame>")]
    frames: Frames,
    cursor: String,
    more: bool,
}

#[derive(Default, Serialize)]
struct Frames(Vec<Box<RawValue>>);

impl Frames {
    fn push(&mut self, json: String) {
        self.0.push(RawValue::from_string(json).expect("a frame is valid JSON"));
    }
}

impl Sink for Frames {
    fn has_room(&self) -> bool {
        true
    }

    fn event(&mut self, entry: &Arc<Entry>) {
        self.push(ServerFrame::Event(entry.event()).to_json());
    }

    fn gap(&mut self, gap: Gap) {
        self.push(ServerFrame::Gap(gap).to_json());
    }
}

pub async fn history(State(api): State<Arc<Api>>, _: Backend, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(uri.query());
    let channel = query.one_channel()?;
    let limit = (query.get("limit").map_or(Some(DEFAULT_HISTORY_EVENTS), |limit| limit.parse().ok()))
        .filter(|limit| (1..=MAX_HISTORY_EVENTS).contains(limit))
        .ok_or_else(|| {
            Refusal::bad_request(format!("`limit` must be a number from 1 to {MAX_HISTORY_EVENTS}"))
        })?;
    let from = query.get("from").map_or(Ok(StartAt::Start), str::parse)?;
    if from == StartAt::State {
        return Err(Refusal::bad_request(
            "`from` must be now, start or last:N here; /v1/state gives the state",
        ));
    }
    let origin = Origin::of(&channel, &Cursors::parse(&query.cursor()), from);

    let config = api.config.get();
    let policy = config.rules.policy(&channel);
    let place = api.hub.place_of(&channel, &policy, origin).await?;
    let read = || async {
        let page = api.hub.read(&channel, &policy, span_after(place, limit, MAX_HISTORY_BYTES)).await?;
        let (mut progress, mut frames) = (Progress::at(place, &page.head), Frames::default());
        page.deliver(&channel, 0, &mut progress, &mut frames);
        let more = progress.place != Place::At(page.head.position);
        Ok(History { frames, cursor: Cursor::new(&channel, progress.place).to_string(), more })
    };
    api.answers.json(config.settings.body_timeout.0, read).await
}

#[derive(Serialize, JsonSchema)]
pub struct ChannelState {
    channel: String,
    offset: u64,
    cursor: String,
    /// The latest `data` of each key.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    state: Box<RawValue>,
}

pub async fn state(State(api): State<Arc<Api>>, _: Backend, uri: Uri) -> Result<Response, Refusal> {
    let (channel, config) = (Query::parse(uri.query()).one_channel()?, api.config.get());
    let read = || async {
        let page = api.hub.read(&channel, &config.rules.policy(&channel), Span::State).await?;
        let state = page.snapshot.as_ref().expect("a read of the state gives a snapshot").state();
        Ok(ChannelState {
            channel: channel.clone(),
            offset: page.head.position.offset,
            cursor: Cursor::new(&channel, Place::At(page.head.position)).to_string(),
            state: RawValue::from_string(state.into()).expect("a snapshot holds valid JSON"),
        })
    };
    api.answers.json(config.settings.body_timeout.0, read).await
}

#[derive(Serialize, JsonSchema)]
pub struct Present {
    channel: String,
    members: Vec<Member>,
}

pub async fn presence(State(api): State<Arc<Api>>, _: Backend, uri: Uri) -> Result<Response, Refusal> {
    let channel = Query::parse(uri.query()).one_channel()?;
    let config = api.config.get();
    if !config.rules.policy(&channel).presence {
        return Err(Refusal::bad_request(format!(
            "{channel:?} has no presence; give it a [[channel]] rule with presence = true"
        )));
    }
    let read = || async {
        let mut members =
            timed("presence", api.store.members(&channel, None)).await?.members.unwrap_or_default();
        members.sort_by(|a, b| a.sub.cmp(&b.sub));
        Ok(Present { channel: channel.clone(), members })
    };
    api.answers.json(config.settings.body_timeout.0, read).await
}
