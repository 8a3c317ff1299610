//! The two ways to put messages into a WebSocket message: lines of JSON, and protobuf with a length before each.

use prost::Message;
use segue_protocol::Code;
use serde::{Deserialize, Serialize};

use super::messages::{Command, Reply};
use crate::refusal::Refusal;

/// An SDK sends its connect and all of its subscribes together, and a socket may have 256 channels.
pub const MAX_COMMANDS_PER_MESSAGE: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Protobuf,
}

impl Format {
    /// Gives each command with its size. An error never quotes the message, which may hold a token.
    pub fn decode(self, mut message: &[u8]) -> Result<Vec<(Command, usize)>, Refusal> {
        let mut commands = Vec::new();
        loop {
            if self == Self::Json {
                message = message.trim_ascii_start();
            }
            if message.is_empty() {
                return Ok(commands);
            }
            if commands.len() == MAX_COMMANDS_PER_MESSAGE {
                let limit = format!("a message may hold {MAX_COMMANDS_PER_MESSAGE} commands");
                return Err(Refusal::new(Code::TooLarge, limit));
            }
            let (command, size) = self.first_command(message).ok_or_else(|| {
                let expected = if self == Self::Json { "JSON" } else { "length-prefixed protobuf" };
                let number = commands.len() + 1;
                Refusal::bad_request(format!("part {number} of the message is not a command in {expected}"))
            })?;
            commands.push((command, size));
            message = &message[size..];
        }
    }

    fn first_command(self, message: &[u8]) -> Option<(Command, usize)> {
        match self {
            // Serde would also fill a struct from an array.
            Self::Json if !message.starts_with(b"{") => None,
            Self::Json => {
                let mut values = serde_json::Deserializer::from_slice(message).into_iter();
                Some((values.next()?.ok()?, values.byte_offset()))
            }
            Self::Protobuf => {
                let mut rest = message;
                let length = prost::decode_length_delimiter(&mut rest).ok()?;
                let (command, rest) = rest.split_at_checked(length)?;
                Some((Command::decode(command).ok()?, message.len() - rest.len()))
            }
        }
    }

    pub fn encode(self, reply: &Reply) -> Vec<u8> {
        match self {
            Self::Json => serde_json::to_vec(reply).expect("a reply holds only text, numbers and valid JSON"),
            Self::Protobuf => reply.encode_length_delimited_to_vec(),
        }
    }

    /// Several replies as one message.
    pub fn encode_all(self, replies: impl Iterator<Item = Reply>) -> Vec<u8> {
        let encoded: Vec<_> = replies.map(|reply| self.encode(&reply)).collect();
        encoded.join(if self == Self::Json { &b"\n"[..] } else { &[] })
    }
}
