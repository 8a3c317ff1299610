//! Stores a large append with a transaction, in place of a script.
//!
//! Lua hashes every byte that a script is given, and Redis serves nobody meanwhile: 4 MB take it over 10 ms. The same
//! entries take it 1 ms as plain commands. So the node watches the channel, has `plan.lua` work out what to write, and
//! sends that between `MULTI` and `EXEC`. Whatever does not fit this way is left for `append.lua`.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use redis::{RedisResult, Value};
use segue_protocol::Position;
use tokio::sync::Mutex;

use crate::store::{
    Append, Appended, IDEMPOTENCY_WINDOW,
    redis::{
        command::{ARGUMENT_OVERHEAD, Batch, Command},
        features::Features,
        keys::ChannelKeys,
        multiplexer::Commands,
        resp::Values,
        router::BROADCAST_MARK,
        script::{Flags, PubSub, Script, millis},
    },
};

/// Below this, a script takes Redis about as long as the further round trips take.
const LARGE_APPEND_BYTES: usize = 512 << 10;
/// Another event in the channel voids a transaction. A busy channel would void every one, and a script cannot be voided.
const MAX_ATTEMPTS: usize = 3;
/// A broadcast of no known kind. Publishing it counts a channel's followers, with no command that an ACL might lack.
const IGNORED_MESSAGE: &[u8] = &[BROADCAST_MARK];

static PLAN: Script = Script::new(
    Flags::Writes,
    &[
        include_str!("head.lua"),
        include_str!("state.lua"),
        include_str!("entries.lua"),
        include_str!("plan.lua"),
    ],
);

/// Whether the append is large, and no event's outcome depends on another's.
pub fn is_suitable(append: &Append) -> bool {
    let (events, mut keys) = (&append.events, HashSet::new());
    events.iter().map(|event| event.body.data.get().len()).sum::<usize>() >= LARGE_APPEND_BYTES
        && append.only_if_idle.is_none()
        && events.iter().all(|event| event.queued.is_none() && event.body.key.is_none())
        && events.iter().rev().skip(1).all(|event| !event.end)
        && events.iter().filter_map(|event| event.idempotency_key.as_ref()).all(|key| keys.insert(key))
}

/// The transactions of one connection.
pub struct Transactions {
    commands: Commands,
    features: Features,
    /// Held from `WATCH` to `EXEC`, since a connection has only one set of watched keys.
    allowed: Mutex<bool>,
}

/// The answer of `plan.lua`.
struct Plan<'a> {
    head: &'a [u8],
    oldest_kept: u64,
    /// How many nodes follow the channel.
    followers: u64,
    /// With the header of each one's record.
    events: Vec<(Position, &'a [u8])>,
}

/// An event's stored form, in parts. The data is sent from where it lies, since a copy would take megabytes of fresh memory.
struct BodyParts([Bytes; 3]);

impl BodyParts {
    fn new(append: &Arc<Append>, index: usize) -> Self {
        struct Data(Arc<Append>, usize);
        impl AsRef<[u8]> for Data {
            fn as_ref(&self) -> &[u8] {
                self.0.events[self.1].body.data.get().as_bytes()
            }
        }
        let (before, after) = append.events[index].body.json_around_data();
        Self([before.into(), Bytes::from_owner(Data(append.clone(), index)), after.into()])
    }

    fn size(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}

impl Transactions {
    pub fn new(commands: Commands, features: Features) -> Self {
        Self { commands, features, allowed: Mutex::new(true) }
    }

    /// Gives `None` if nothing was stored. The script then meets and reports any trouble itself.
    pub async fn append(
        &self,
        keys: &ChannelKeys,
        append: &Arc<Append>,
    ) -> RedisResult<Option<Vec<Appended>>> {
        let mut allowed = self.allowed.lock().await;
        if !*allowed {
            return Ok(None);
        }
        let bodies: Vec<_> = (0..append.events.len()).map(|index| BodyParts::new(append, index)).collect();
        for _ in 0..MAX_ATTEMPTS {
            // The empty transaction drops what an earlier call left watched. It also shows that `MULTI` is allowed,
            // without which the writes would run one by one.
            let mut watch = redis::pipe();
            watch.cmd("MULTI").cmd("EXEC").cmd("WATCH").arg(keys.head()).arg(keys.log());
            if let Some(error) = self.commands.errors_of(&watch, watch.len()).await?.first() {
                *allowed = !matches!(error.code(), Some("NOPERM" | "ERR" | "EXECABORT"));
                break;
            }
            let call = self.plan_call(keys, append, &bodies);
            let Ok(reply) = PLAN.send(&self.commands, self.features.scripting, call).await else { break };
            let Ok(plan) = reply.read(Plan::read) else { break };

            let replies = self.commands.send_all(self.writes(keys, append, &bodies, &plan)).await?;
            match &replies[..] {
                [Ok(_), .., Ok(Value::Nil)] => continue,
                [Ok(_), .., Err(error)] if error.code() == Some("EXECABORT") => break,
                _ => replies.into_iter().try_for_each(|reply| reply.map(drop))?,
            }
            return Ok(Some(plan.events.iter().map(|(position, _)| Appended::Stored(*position)).collect()));
        }
        Ok(None)
    }

    fn plan_call(&self, keys: &ChannelKeys, append: &Append, bodies: &[BodyParts]) -> Command {
        let Append { events, retention, .. } = append;
        let mut names = vec![keys.head(), keys.log(), keys.state()];
        let idempotency_keys = events.iter().filter_map(|event| event.idempotency_key.as_ref());
        names.extend(idempotency_keys.map(|key| keys.idempotency(key, self.features.braces)));
        let mut call = PLAN.command(self.features.scripting, &names, bodies.len() * ARGUMENT_OVERHEAD);
        let ([_, log_ttl], ends) = (retention.renewed_lifetimes(), events.iter().any(|event| event.end));
        call.number(retention.bytes).number(millis(retention.age)).number(millis(log_ttl));
        call.number(u8::from(ends)).text(keys.topic()).text(IGNORED_MESSAGE);
        bodies.iter().for_each(|body| _ = call.number(body.size()));
        call
    }

    /// The commands from `MULTI` to `EXEC`.
    fn writes(&self, keys: &ChannelKeys, append: &Append, bodies: &[BodyParts], plan: &Plan<'_>) -> Batch {
        let (log, topic) = (keys.log(), keys.topic());
        let publish = self.features.scripting.pubsub.command("PUBLISH");
        let [head_ttl, log_ttl] = append.retention.renewed_lifetimes().map(millis);
        // Plain `PUBLISH` counts only the followers on one server, and a proxy may have put some on another.
        let is_followed = plan.followers > 0 || self.features.scripting.pubsub == PubSub::Plain;
        let mut batch = Batch::default();
        batch.add(&mut Command::new("MULTI", 0));
        for ((event, body), (position, header)) in append.events.iter().zip(bodies).zip(&plan.events) {
            let Position { offset, stamp } = position;
            let id = format!("{stamp}-{offset}");
            batch.add_ending_with(Command::new("XADD", 0).text(&log).text(id).text("r"), header, &body.0);
            if is_followed {
                batch.add_ending_with(Command::new(&publish, 0).text(&topic), header, &body.0);
            }
            if let Some(key) = &event.idempotency_key {
                let (key, value) = (keys.idempotency(key, self.features.braces), format!("{offset} {stamp}"));
                batch.add(
                    Command::new("SET", 0)
                        .text(key)
                        .text(value)
                        .text("PX")
                        .number(millis(IDEMPOTENCY_WINDOW)),
                );
            }
        }
        // Redis holds each command until `EXEC`, so events that nobody awaits are sent only once. An empty message
        // sends a node that began to follow after the plan to the log.
        if !is_followed {
            batch.add(Command::new(&publish, 0).text(&topic).text(""));
        }
        batch.add(Command::new("SET", 0).text(keys.head()).text(plan.head).text("PX").number(head_ttl));
        batch.add(Command::new("XTRIM", 0).text(&log).text("MAXLEN").number(append.retention.events));
        batch.add(Command::new("XTRIM", 0).text(&log).text("MINID").number(plan.oldest_kept));
        batch.add(Command::new("PEXPIRE", 0).text(&log).number(log_ttl));
        batch.add(&mut Command::new("EXEC", 0));
        batch
    }
}

impl<'a> Plan<'a> {
    fn read(values: &mut Values<'a>) -> Option<Self> {
        let (_parts, head, oldest_kept) = (values.array()?, values.text()?, values.number()?);
        let followers = values.number()?;
        let events = (0..values.array()?).map(|_| {
            let (_parts, offset, stamp) = (values.array()?, values.number()?, values.number()?);
            Some((Position { offset, stamp }, values.text()?))
        });
        Some(Self { head, oldest_kept, followers, events: events.collect::<Option<_>>()? })
    }
}
