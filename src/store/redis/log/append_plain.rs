//! The call to `append_plain.lua`, and its answer.

use std::time::Duration;

use redis::RedisResult;
use segue_protocol::Position;

use super::append::PreparedAppend;
use crate::{
    config::Retention,
    store::{
        IDEMPOTENCY_WINDOW, NewEvent,
        redis::{
            features::Features,
            multiplexer::Commands,
            script::{Flags, Script, millis},
        },
    },
};

pub static APPEND_PLAIN: Script = Script::new(Flags::Writes, &[include_str!("append_plain.lua")]);

impl Retention {
    /// A channel's keys get their lifetimes renewed, and its log is trimmed by age, once in this time and not for
    /// each event. They are kept this much longer to make up for it.
    fn renewal_step(&self) -> Duration {
        (self.age / 64).clamp(Duration::from_millis(1), Duration::from_secs(60))
    }
}

/// The append's only event, if the script can take it.
pub fn plain_event(append: &PreparedAppend) -> Option<&NewEvent> {
    let [event] = &append.events[..] else { return None };
    let is_plain = !event.end && event.queued.is_none() && event.body.key.is_none();
    (is_plain && append.options.only_if_idle.is_none()).then_some(event)
}

/// Gives a position for each append that was stored. The others are left for `append.lua`.
///
/// Each must have a plain event and a channel of its own, and those with an idempotency key must come first.
pub async fn send(
    commands: &Commands,
    features: Features,
    retention: Retention,
    appends: &[impl AsRef<PreparedAppend>],
) -> RedisResult<Vec<Option<Position>>> {
    let appends = || appends.iter().map(AsRef::as_ref).map(|append| (&append.keys, &append.events[0]));
    let mut names: Vec<_> = appends().flat_map(|(keys, _)| [keys.head(), keys.log()]).collect();
    names.extend(
        appends().map_while(|(keys, event)| {
            Some(keys.idempotency(event.idempotency_key.as_ref()?, features.braces))
        }),
    );
    let (mut call, step) = (APPEND_PLAIN.command(features.scripting, &names), retention.renewal_step());
    call.arg(retention.events).arg(retention.bytes);
    for duration in
        [retention.age, step, retention.age + step, retention.cursor_ttl + step, IDEMPOTENCY_WINDOW]
    {
        call.arg(millis(duration));
    }
    for (keys, event) in appends() {
        call.arg(keys.topic()).arg(event.body.to_json());
    }
    APPEND_PLAIN.send(commands, features.scripting, &call).await?.read(|answer| {
        answer.array()?;
        let stamp = answer.number()?;
        appends()
            .map(|_| answer.number().map(|offset| (offset > 0).then_some(Position { offset, stamp })))
            .collect()
    })
}
