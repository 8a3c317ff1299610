//! Works out the records of a large append before it is sent.
//!
//! Lua hashes every byte of each text that it makes, and Redis serves nobody meanwhile. Putting headers before 4 MB of
//! bodies takes it 6 ms. So the node reads the head and adds the headers itself. The script still makes its own, and
//! uses a record as it comes only if both agree, which they do unless another event has come in between.

use redis::RedisResult;
use segue_protocol::Position;

use crate::store::{
    NewEvent,
    redis::{
        keys::ChannelKeys,
        multiplexer::Commands,
        script::{Flags, Script, Scripting},
    },
};

/// Below this, the headers take Redis less time than a round trip takes.
const LARGE_APPEND_BYTES: usize = 512 << 10;

static EXPECTED: Script =
    Script::new(Flags::NoWrites, &[include_str!("head.lua"), include_str!("expected.lua")]);

pub fn is_large(events: &[NewEvent]) -> bool {
    events.iter().map(|event| event.body.data.get().len()).sum::<usize>() >= LARGE_APPEND_BYTES
}

/// Where a log is expected to stand when an append reaches it.
#[derive(Clone, Copy)]
pub struct ExpectedHead {
    position: Position,
    bytes: u64,
    /// The store's time when the head was read.
    now: u64,
}

impl ExpectedHead {
    /// Gives `None` for a channel without a head.
    pub async fn read(
        commands: Commands,
        scripting: Scripting,
        keys: &ChannelKeys,
    ) -> RedisResult<Option<Self>> {
        let call = EXPECTED.command(scripting, &[keys.head()], 0);
        EXPECTED.send(&commands, scripting, call).await?.read(|answer| {
            if answer.is_null() {
                return Some(None);
            }
            answer.array()?;
            let position = Position { offset: answer.number()?, stamp: answer.number()? };
            Some(Some(Self { position, bytes: answer.number()?, now: answer.number()? }))
        })
    }

    /// Moves past one event, and gives the header of its record.
    pub fn next_header(&mut self, end: bool, body_bytes: usize) -> String {
        let Self { position: previous, bytes, now } = *self;
        let (offset, stamp) = (previous.offset + 1, now.max(previous.stamp + 1));
        (self.position, self.bytes) = (Position { offset, stamp }, bytes + body_bytes as u64);
        format!("{offset} {stamp} {} {} {bytes} ", previous.stamp, u8::from(end))
    }
}
