//! Lua scripts, and the form in which they are sent to a server.

use std::{sync::OnceLock, time::Duration};

use redis::{RedisResult, ScriptInvocation};

use super::{
    command::{ARGUMENT_OVERHEAD, Command},
    multiplexer::{Commands, Reply},
};
use crate::clock::unix_micros;

/// When Redis may start a script. It refuses a flagged script whole, where one without flags could stop halfway.
#[derive(Clone, Copy)]
pub enum Flags {
    /// Not at `maxmemory`, and not on a replica.
    Writes,
    /// At `maxmemory` too.
    AllowOom,
    /// Always.
    NoWrites,
}

/// What a server's scripts can use.
#[derive(Debug, Clone, Copy)]
pub struct Scripting {
    /// It takes a `#!lua` line.
    pub flags: bool,
    pub pubsub: PubSub,
    pub clock: Clock,
}

/// Where a script gets the time from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Server,
    /// For a server that refuses `TIME` in scripts. Each call brings the node's time, plus these microseconds.
    Node {
        correction: i64,
    },
}

impl Clock {
    fn given_time(self) -> Option<u64> {
        let Self::Node { correction } = self else { return None };
        Some(unix_micros().saturating_add_signed(correction))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PubSub {
    Sharded,
    /// For a server that has no `SPUBLISH`.
    Plain,
}

impl PubSub {
    /// Gives this kind's name for `PUBLISH`, `SUBSCRIBE` or `UNSUBSCRIBE`.
    pub fn command(self, plain: &str) -> String {
        if self == Self::Sharded { format!("S{plain}") } else { plain.into() }
    }
}

/// Every script can use `PUBLISH`, the name of that command, and `now_in_microseconds()`.
pub struct Script {
    flags: Flags,
    /// Joined in this order, so that scripts can share functions.
    sources: &'static [&'static str],
    /// One for each form that `Scripting` can ask for.
    built: [OnceLock<redis::Script>; 8],
}

impl Script {
    pub const fn new(flags: Flags, sources: &'static [&'static str]) -> Self {
        Self { flags, sources, built: [const { OnceLock::new() }; 8] }
    }

    pub fn prepare(&self, scripting: Scripting) -> ScriptInvocation<'_> {
        let mut call = self.built(scripting).prepare_invoke();
        call.arg(scripting.clock.given_time());
        call
    }

    /// Begins a call for `send`. The caller adds the arguments, of which those that may be large take `payload_bytes`.
    pub fn command(&self, scripting: Scripting, keys: &[String], payload_bytes: usize) -> Command {
        // Room for an argument of about the same size beside each key, and for what the keys share.
        let key_bytes: usize = keys.iter().map(|key| key.len() + ARGUMENT_OVERHEAD).sum();
        let mut call = Command::new("EVALSHA", 2 * key_bytes + payload_bytes + 320);
        call.text(self.built(scripting).get_hash()).number(keys.len());
        keys.iter().for_each(|key| _ = call.text(key));
        if let Some(time) = scripting.clock.given_time() {
            call.number(time);
        }
        call
    }

    /// For the calls that are made most. It copies the arguments less than `prepare`, and leaves the reply unparsed.
    pub async fn send(&self, commands: &Commands, scripting: Scripting, call: Command) -> RedisResult<Reply> {
        let packed = call.pack();
        match commands.send(packed.clone()).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                Box::pin(self.built(scripting).load_async(&mut commands.clone())).await?;
                commands.send(packed).await
            }
            reply => reply,
        }
    }

    fn built(&self, scripting: Scripting) -> &redis::Script {
        let Scripting { flags, pubsub, clock } = scripting;
        let index = 4 * usize::from(flags) + 2 * pubsub as usize + usize::from(clock == Clock::Server);
        self.built[index].get_or_init(|| self.build(scripting))
    }

    fn build(&self, scripting: Scripting) -> redis::Script {
        let shebang = match self.flags {
            _ if !scripting.flags => "",
            Flags::Writes => "#!lua",
            Flags::AllowOom => "#!lua flags=allow-oom",
            Flags::NoWrites => "#!lua flags=no-writes",
        };
        // Redis has Lua 5.1 and Dragonfly 5.4, which keep `unpack` in different places.
        let prelude = format!(
            "local PUBLISH, unpack = '{}', table.unpack or unpack",
            scripting.pubsub.command("PUBLISH")
        );
        let clock = match scripting.clock {
            Clock::Server => {
                "local function now_in_microseconds() local time = redis.call('TIME') return time[1] * 1000000 + time[2] end"
            }
            Clock::Node { .. } => {
                "local given_time = tonumber(table.remove(ARGV, 1)) local function now_in_microseconds() return given_time end"
            }
        };
        redis::Script::new(&format!("{shebang}\n{prelude}\n{clock}\n{}", self.sources.concat()))
    }
}

/// Scripts take durations in milliseconds.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
