//! The log: every channel's events in order, and its state, which is the latest data of each key.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use segue_protocol::{Code, Position};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{error::Result, ingest::Ticket};
use crate::{config::Retention, refusal::Refusal};

/// How long a repeated idempotency key is recognised.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(5 * 60);

#[async_trait]
pub trait Log: Send + Sync {
    /// Gives one outcome per event.
    async fn append(&self, append: Append) -> Result<Vec<Appended>>;
    /// Gives `None` for a channel without a head. A read counts as use, and keeps the head alive.
    async fn read(&self, read: Read) -> Result<Option<Page>>;
    /// Where the event with this idempotency key was stored, if that is still remembered. Writes nothing.
    async fn position_of(&self, channel: &str, idempotency_key: &str) -> Result<Option<Position>>;
    /// Deletes the channel's events and state, and keeps its position. Gives `None` for a channel without a head.
    async fn erase(&self, channel: &Arc<str>, retention: Retention) -> Result<Option<Head>>;
}

/// What was published. Its JSON is the stored form, so it only ever gains optional fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Body {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// The user who published it, if a client did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sub: Option<String>,
    /// The idempotency key as that user gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The key of the channel's state that gets `data`, or that is removed if `data` is null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// One line of JSON. It comes last, which `json_around_data` relies on.
    pub data: Box<RawValue>,
}

impl Body {
    pub fn new(event: Option<String>, data: Box<RawValue>) -> Self {
        Self { event, sub: None, idempotency_key: None, key: None, data }
    }

    /// The key as it starts a member of the state's JSON object: `"key":`.
    pub(super) fn state_prefix(&self) -> Option<String> {
        let quoted = serde_json::Value::from(self.key.as_deref()?).to_string();
        // Some line readers split at these.
        let quoted =
            quoted.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
        Some(quoted + ":")
    }

    pub(super) fn to_json(&self) -> String {
        // With room for the usual fields, since growing would copy all of `data` again.
        let mut json = Vec::with_capacity(self.data.get().len() + 192);
        serde_json::to_writer(&mut json, self).expect("a body holds only text and valid JSON");
        String::from_utf8(json).expect("JSON is UTF-8")
    }

    /// What `to_json` puts before and after `data`, for a caller that must not copy it.
    pub(super) fn json_around_data(&self) -> (String, &'static str) {
        let [event, sub, idempotency_key, key] =
            [&self.event, &self.sub, &self.idempotency_key, &self.key].map(Clone::clone);
        let mut before = Self { event, sub, idempotency_key, key, data: RawValue::NULL.to_owned() }.to_json();
        before.truncate(before.len() - "null}".len());
        (before, "}")
    }

    /// Gives `None` for anything that could not have been stored, so that damage cannot break a stream's framing.
    pub(super) fn from_json(json: &str) -> Option<Self> {
        let body: Self = serde_json::from_str(json).ok()?;
        let breaks_line = |text: &str| memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        (!breaks_line(json) && !body.event.as_deref().is_some_and(breaks_line)).then_some(body)
    }
}

#[derive(Debug, Clone)]
pub struct NewEvent {
    pub body: Body,
    pub end: bool,
    pub idempotency_key: Option<String>,
    /// For an event from the ingest queue. The events of one append share a batch.
    pub queued: Option<Ticket>,
}

/// Events for one channel, applied together and in order.
#[derive(Debug, Clone)]
pub struct Append {
    pub channel: Arc<str>,
    pub events: Vec<NewEvent>,
    pub retention: Retention,
    /// Store nothing unless the channel has events and the last is at least this old.
    pub only_if_idle: Option<Duration>,
}

impl Append {
    pub fn new(channel: Arc<str>, events: Vec<NewEvent>, retention: Retention) -> Self {
        Self { channel, events, retention, only_if_idle: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    Stored(Position),
    /// The idempotency key was seen before, with this outcome. For a message of the ingest queue, the position is the head's.
    Duplicate(Position),
    /// The channel had ended, or was not idle.
    Refused,
    /// The event would have grown the channel's state past its limit.
    StateFull,
}

impl Appended {
    /// What the sender is told of an event that was not stored.
    pub fn refusal(self, channel: &str) -> Option<Refusal> {
        match self {
            Self::Stored(_) | Self::Duplicate(_) => None,
            Self::Refused => Some(Refusal::new(
                Code::ChannelEnded,
                format!("{channel:?} has ended and takes no more events"),
            )),
            Self::StateFull => Some(Refusal::new(
                Code::TooLarge,
                format!("the state of {channel:?} would grow past max_state_bytes; remove keys with null"),
            )),
        }
    }
}

/// A stored event.
#[derive(Debug, Clone)]
pub struct Record {
    pub position: Position,
    /// The position of the event before this one, whether or not that is still kept.
    pub previous: Position,
    pub end: bool,
    pub body: Body,
}

/// Where a channel stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub position: Position,
    /// The stamp at which the head was created. Older cursors are from before the channel was forgotten.
    pub born: u64,
    pub ended: bool,
    /// The size of the state as a JSON object, or 0 while it is empty.
    pub state_bytes: usize,
    /// The head's stamp at the latest erasure, or 0. A copy of the state as of this stamp or an earlier one may be
    /// out of date, even if no event has followed it.
    pub erased: u64,
}

impl Head {
    /// The head of a channel that has had no event.
    pub fn new(born: u64) -> Self {
        Self { position: Position { offset: 0, stamp: born }, born, ended: false, state_bytes: 0, erased: 0 }
    }
}

/// Which events a read returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Span {
    /// None: the head alone.
    Head,
    /// Those with a later stamp. At least one if there is any, and no more once either limit is reached.
    After { stamp: u64, events: usize, bytes: usize },
    /// The newest alone.
    Newest,
    /// None, but the position before the newest N, or before the oldest if fewer are kept.
    BeforeLast(u64),
    /// None, but the channel's state.
    State,
}

#[derive(Debug, Clone)]
pub struct Read {
    pub channel: Arc<str>,
    pub span: Span,
    pub retention: Retention,
    /// Give a channel without a head one at offset 0, so that it has a real position.
    pub create: bool,
}

/// Events and the head, as they were at one instant.
#[derive(Debug, Clone)]
pub struct Page {
    pub head: Head,
    pub records: Vec<Record>,
    /// For `Span::State`: a JSON object on one line, with the latest data of each key.
    pub state: Option<Box<RawValue>>,
    /// For `Span::BeforeLast`, if the log has events.
    pub start: Option<Position>,
    /// Over all events that the channel has had. It tells what further reads are likely to cost.
    pub mean_event_bytes: usize,
}

impl Page {
    /// `total_bytes` counts the bodies of all events that the channel has had.
    pub fn new(head: Head, total_bytes: u64, records: Vec<Record>) -> Self {
        let mean_event_bytes = (total_bytes / head.position.offset.max(1)) as usize;
        Self { head, records, state: None, start: None, mean_event_bytes }
    }
}

/// Gives `None` if damage has made the members anything but one line of JSON.
pub(super) fn state_of(members: &str) -> Option<Box<RawValue>> {
    let is_one_line = !members.contains('\n') && !members.contains('\r');
    RawValue::from_string(format!("{{{members}}}")).ok().filter(|_| is_one_line)
}

/// The stores count each member with the comma or brace that follows it. This adds the opening brace.
pub(super) fn state_size(member_bytes: usize) -> usize {
    if member_bytes == 0 { 0 } else { member_bytes + 1 }
}

impl Retention {
    /// How long a head lives after its channel's last use.
    pub(super) fn head_lifetime(&self, has_events: bool) -> Duration {
        if has_events { self.cursor_ttl } else { self.age }
    }

    /// A read renews a head for this much more than its lifetime, so that most reads need not write.
    pub(super) fn renewal_margin(&self) -> Duration {
        (self.age / 4).min(Duration::from_secs(600))
    }
}
