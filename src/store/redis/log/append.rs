//! The call to `append.lua`, and its answer.

use std::time::Duration;

use redis::RedisResult;
use segue_protocol::Position;

use crate::{
    config::Retention,
    store::{
        Append, Appended, IDEMPOTENCY_WINDOW, NewEvent,
        ingest::Ticket,
        redis::{
            command::ARGUMENT_OVERHEAD,
            features::Features,
            keys::ChannelKeys,
            multiplexer::Commands,
            script::{Flags, Script, millis},
        },
    },
};

pub static APPEND: Script = Script::new(
    Flags::Writes,
    &[
        include_str!("head.lua"),
        include_str!("state.lua"),
        include_str!("entries.lua"),
        include_str!("append.lua"),
    ],
);

/// What the five arguments of an event take besides its body.
const EVENT_OVERHEAD: usize = 5 * ARGUMENT_OVERHEAD;

impl Retention {
    /// A channel's keys get their lifetimes renewed, and its log is trimmed by age, once in this time and not for
    /// each event. They are kept this much longer to make up for it.
    pub(super) fn renewal_step(&self) -> Duration {
        (self.age / 64).clamp(Duration::from_millis(1), Duration::from_secs(60))
    }

    /// What a renewal gives a channel's head, and its log. Each script relies on the other's renewals.
    pub(super) fn renewed_lifetimes(&self) -> [Duration; 2] {
        [self.cursor_ttl, self.age].map(|lifetime| lifetime + self.renewal_step())
    }
}

/// What the appends of one call have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AppendOptions {
    pub retention: Retention,
    pub only_if_idle: Option<Duration>,
    /// For events from the ingest queue.
    pub valid_until: Option<u64>,
}

/// An append that is ready to be sent, if need be several times.
pub struct PreparedAppend {
    pub keys: ChannelKeys,
    pub events: Vec<NewEvent>,
    pub options: AppendOptions,
    /// Each event's body as JSON.
    pub bodies: Vec<String>,
}

impl PreparedAppend {
    pub fn new(keys: ChannelKeys, append: Append) -> Self {
        let Append { events, retention, only_if_idle, .. } = append;
        let valid_until = events.first().and_then(|event| Some(event.queued.as_ref()?.valid_until));
        Self {
            keys,
            bodies: events.iter().map(|event| event.body.to_json()).collect(),
            events,
            options: AppendOptions { retention, only_if_idle, valid_until },
        }
    }

    pub fn bytes(&self) -> usize {
        self.bodies.iter().map(String::len).sum()
    }
}

/// Each item of `channels` holds the appends for one channel. Gives a text for each, with lines for `outcome`.
pub async fn send<A: AsRef<PreparedAppend>>(
    commands: &Commands,
    features: Features,
    options: &AppendOptions,
    channels: &[&[A]],
) -> RedisResult<Vec<String>> {
    let (mut names, mut key_counts) = (Vec::new(), Vec::new());
    for appends in channels {
        let (keys, before) = (&appends[0].as_ref().keys, names.len());
        names.extend([keys.head(), keys.log(), keys.state()]);
        if let Some(Ticket { generation, .. }) =
            events(appends).next().and_then(|event| event.queued.as_ref())
        {
            names.extend([keys.ingested(generation), keys.refused(generation)]);
        }
        let first_idempotency_key = names.len() + 1;
        let idempotency_keys = events(appends).filter_map(|event| event.idempotency_key.as_ref());
        names.extend(idempotency_keys.map(|key| keys.idempotency(key, features.braces)));
        key_counts.push((names.len() - before, first_idempotency_key));
    }

    let AppendOptions { retention, only_if_idle, valid_until } = options;
    let event_bytes = |append: &PreparedAppend| append.bytes() + EVENT_OVERHEAD * append.events.len();
    let payload_bytes = channels.iter().copied().flatten().map(AsRef::as_ref).map(event_bytes).sum();
    let mut call = APPEND.command(features.scripting, &names, payload_bytes);
    call.number(retention.events).number(retention.bytes);
    let [head_ttl, log_ttl] = retention.renewed_lifetimes();
    for duration in [retention.age, head_ttl, log_ttl, IDEMPOTENCY_WINDOW, only_if_idle.unwrap_or_default()] {
        call.number(millis(duration));
    }
    call.number(retention.state_bytes).number(valid_until.unwrap_or(0));

    for (appends, (key_count, first_idempotency_key)) in channels.iter().zip(key_counts) {
        call.text(appends[0].as_ref().keys.topic()).number(key_count).number(events(appends).count());
        let mut key_indices = first_idempotency_key..;
        let bodies = appends.iter().flat_map(|append| &append.as_ref().bodies);
        for (event, body) in events(appends).zip(bodies) {
            let key_index = event.idempotency_key.as_ref().and_then(|_| key_indices.next()).unwrap_or(0);
            let entry = event.queued.as_ref().map(|ticket| ticket.id.sortable()).unwrap_or_default();
            let change = event.body.state_prefix().map(|key| format!("{key}\n{}", event.body.data));
            call.number(key_index)
                .text(entry)
                .number(u8::from(event.end))
                .text(body)
                .text(change.unwrap_or_default());
        }
    }
    APPEND.send(commands, features.scripting, call).await?.read(|answers| {
        (0..answers.array()?).map(|_| Some(String::from_utf8_lossy(answers.text()?).into())).collect()
    })
}

fn events<A: AsRef<PreparedAppend>>(appends: &[A]) -> impl Iterator<Item = &NewEvent> {
    appends.iter().flat_map(|append| &append.as_ref().events)
}

/// One line of a channel's answer from `append.lua`.
pub fn outcome(line: &str) -> Option<Appended> {
    let mut numbers = line.split(' ').map(|number| number.parse().ok());
    let kind = numbers.next()??;
    let position = Position { offset: numbers.next()??, stamp: numbers.next()?? };
    Some(match kind {
        0 => Appended::Stored(position),
        1 => Appended::Duplicate(position),
        2 => Appended::Refused,
        _ => Appended::StateFull,
    })
}
