//! The call to `append_plain.lua`, and its answer.

use redis::RedisResult;
use segue_protocol::Position;

use super::append::PreparedAppend;
use crate::{
    config::Retention,
    store::{
        IDEMPOTENCY_WINDOW,
        redis::{
            features::Features,
            multiplexer::Commands,
            script::{Flags, Script, millis},
        },
    },
};

pub static APPEND_PLAIN: Script = Script::new(Flags::Writes, &[include_str!("append_plain.lua")]);

/// Whether the script can take the append.
pub fn is_plain(append: &PreparedAppend) -> bool {
    let [event] = &append.events[..] else { return false };
    let is_plain_event = !event.end && event.queued.is_none() && event.body.key.is_none();
    is_plain_event && append.options.only_if_idle.is_none()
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
    let appends = || appends.iter().map(AsRef::as_ref);
    let mut names: Vec<_> = appends().flat_map(|append| [append.keys.head(), append.keys.log()]).collect();
    names.extend(appends().map_while(|append| {
        Some(append.keys.idempotency(append.events[0].idempotency_key.as_ref()?, features.braces))
    }));
    let body_bytes = appends().map(PreparedAppend::bytes).sum();
    let mut call = APPEND_PLAIN.command(features.scripting, &names, body_bytes);
    let [head_ttl, log_ttl] = retention.renewed_lifetimes();
    call.number(retention.events).number(retention.bytes);
    for duration in [retention.age, retention.renewal_step(), log_ttl, head_ttl, IDEMPOTENCY_WINDOW] {
        call.number(millis(duration));
    }
    for append in appends() {
        call.text(append.keys.topic()).text(&append.bodies[0]);
    }
    APPEND_PLAIN.send(commands, features.scripting, call).await?.read(|answer| {
        answer.array()?;
        let stamp = answer.number()?;
        appends()
            .map(|_| answer.number().map(|offset| (offset > 0).then_some(Position { offset, stamp })))
            .collect()
    })
}
