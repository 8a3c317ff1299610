//! The dashboard's channel inspector.

use std::{cmp::Reverse, sync::Arc};

use axum::{Json, extract::State, http::Uri};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::{backend::Backend, query::Query, state::Api},
    hub::Entry,
    refusal::Refusal,
    store::Span,
};

const LISTED_CHANNELS: usize = 6;
const SHOWN_EVENTS: usize = 20;
const SHOWN_DATA_BYTES: usize = 2048;
const READ_BYTES: usize = 2 << 20;

#[derive(Serialize, JsonSchema)]
pub struct BusiestChannels {
    channels: Vec<ChannelInUse>,
}

#[derive(Serialize, JsonSchema)]
struct ChannelInUse {
    channel: String,
    /// On the node that answers.
    subscribers: usize,
}

pub async fn busiest(State(api): State<Arc<Api>>, _: Backend) -> Json<BusiestChannels> {
    let mut all: Vec<_> = api.hub.user_channels().map(|(name, count)| (Reverse(count), name)).collect();
    if all.len() > LISTED_CHANNELS {
        all.select_nth_unstable(LISTED_CHANNELS);
        all.truncate(LISTED_CHANNELS);
    }
    all.sort();
    let channels = all
        .into_iter()
        .map(|(Reverse(subscribers), name)| ChannelInUse { channel: name.to_string(), subscribers });
    Json(BusiestChannels { channels: channels.collect() })
}

#[derive(Serialize, JsonSchema)]
pub struct Inspection {
    /// The last event's. Null for a channel that the store does not know.
    offset: Option<u64>,
    /// Changes when the store forgets or erases the channel, which voids the events of earlier answers.
    generation: Option<u64>,
    end: bool,
    public: bool,
    /// On the node that answers.
    subscribers: usize,
    retain_events: usize,
    retention_ms: u64,
    /// The latest, oldest first.
    events: Vec<ShownEvent>,
    /// For the next request.
    after: u64,
}

#[derive(Serialize, JsonSchema)]
struct ShownEvent {
    offset: u64,
    time: u64,
    event: Option<String>,
    key: Option<String>,
    end: bool,
    /// The start of the data's JSON, as text: a browser that parsed it would round big numbers.
    text: String,
    /// The size of the whole data.
    bytes: usize,
}

impl ShownEvent {
    fn new(entry: &Entry) -> Self {
        let event = entry.event();
        let data = event.data.get();
        let text = data[..data.floor_char_boundary(SHOWN_DATA_BYTES)].into();
        let bytes = data.len();
        Self {
            offset: event.offset,
            time: event.time,
            event: event.event,
            key: event.key,
            end: event.end,
            text,
            bytes,
        }
    }
}

pub async fn inspect(State(api): State<Arc<Api>>, _: Backend, uri: Uri) -> Result<Json<Inspection>, Refusal> {
    let query = Query::parse(uri.query());
    let (channel, after) = (query.one_channel()?, query.number("after")?.unwrap_or(0));
    let (hub, rules) = (&api.hub, &api.config.get().rules);
    let policy = rules.policy(&channel);

    // Any other read would create the channel, and a typing mistake should leave nothing behind.
    let head = hub.read_existing(&channel, policy.retention, Span::Head).await?.map(|page| page.head);
    let mut entries = Vec::new();
    if head.is_some_and(|head| head.position.stamp > after) {
        let start = hub.read(&channel, &policy, Span::BeforeLast(SHOWN_EVENTS as u64)).await?.start;
        let stamp = start.stamp.max(after);
        let span = Span::After { stamp, events: SHOWN_EVENTS, bytes: READ_BYTES };
        entries = hub.read(&channel, &policy, span).await?.entries;
    }
    let last = entries.last();
    Ok(Json(Inspection {
        offset: head.map(|head| head.position.offset.max(last.map_or(0, |last| last.position.offset))),
        generation: head.map(|head| head.born.max(head.erased)),
        end: head.is_some_and(|head| head.ended),
        public: rules.is_public(&channel),
        subscribers: hub.readers_of(&channel),
        retain_events: policy.retention.events,
        retention_ms: policy.retention.age.as_millis() as u64,
        events: entries.iter().map(|entry| ShownEvent::new(entry)).collect(),
        after: last.map_or(after, |last| last.position.stamp),
    }))
}
