//! Finds out by trying what a server allows. Managed services differ, and their version numbers do not tell how.

use redis::RedisResult;

use super::{
    keys::{Braces, ChannelKeys, Keys},
    multiplexer::Commands,
    script::{Clock, Flags, PubSub, Script, Scripting},
};
use crate::clock::unix_micros;

static TIME: Script = Script::new(Flags::NoWrites, &["return now_in_microseconds()"]);
static NOTHING: Script = Script::new(Flags::NoWrites, &["return 1"]);
/// How servers say that they lack a command.
const MISSING_COMMAND: [&str; 4] = ["unknown command", "not available", "not supported", "unsupported"];

#[derive(Debug, Clone, Copy)]
pub struct Features {
    pub scripting: Scripting,
    /// One call may name only keys of one slot, and the shards have clocks of their own.
    pub is_sharded: bool,
    pub braces: Braces,
}

impl Features {
    /// `probe` is a channel that the server has the slot of.
    pub async fn detect(connection: &mut Commands, keys: &Keys, probe: &ChannelKeys) -> RedisResult<Self> {
        let flagged = Scripting { flags: true, pubsub: PubSub::Sharded, clock: Clock::Server };
        let flags = match NOTHING.prepare(flagged).load_async(connection).await {
            Err(error) if error.code() == Some("ERR") => false,
            loaded => loaded.map(|_| true)?,
        };
        let pubsub = match redis::cmd("SPUBLISH").arg(probe.topic()).arg("").exec_async(connection).await {
            Err(error) if error.is_io_error() => return Err(error),
            Err(error)
                if MISSING_COMMAND.iter().any(|words| error.to_string().to_lowercase().contains(words)) =>
            {
                PubSub::Plain
            }
            // Any other refusal may pass, and all nodes must make the same choice.
            _ => PubSub::Sharded,
        };
        let mut scripting = Scripting { flags, pubsub, clock: Clock::Server };
        match TIME.prepare(scripting).key(probe.head()).invoke_async::<()>(connection).await {
            Err(error) if error.is_io_error() => return Err(error),
            Err(error) if error.to_string().contains("not allowed from script") => {
                scripting.clock = Clock::Node { correction: clock_correction(connection).await? };
            }
            _ => {}
        }

        let mut cross_slots = async |names: &[String]| match NOTHING
            .prepare(scripting)
            .key(names)
            .invoke_async::<()>(connection)
            .await
        {
            Err(error) if error.is_io_error() => Err(error),
            answer => Ok(answer.err().filter(|error| error.code() == Some("CROSSSLOT"))),
        };
        if let Some(error) = cross_slots(&[probe.head(), probe.log()]).await? {
            return Err(error);
        }
        // Many, in case the server compares shards and not slots.
        let others = (0..16).map(|number| keys.channel(&format!("*probe:{number}")).head());
        let is_sharded =
            cross_slots(&[probe.head()].into_iter().chain(others).collect::<Vec<_>>()).await?.is_some();
        let braces = match cross_slots(&[probe.head(), probe.idempotency("{other}", Braces::Kept)]).await? {
            Some(_) => Braces::Escaped,
            None => Braces::Kept,
        };
        Ok(Self { scripting, is_sharded, braces })
    }
}

/// The least that has to be added to this node's clock for it to agree with the server's, in microseconds.
async fn clock_correction(connection: &mut Commands) -> RedisResult<i64> {
    let before = unix_micros() as i64;
    let (seconds, micros): (i64, i64) = redis::cmd("TIME").query_async(connection).await?;
    let (server, after) = (seconds * 1_000_000 + micros, unix_micros() as i64);
    Ok(server - server.min(after).max(before))
}
