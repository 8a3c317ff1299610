//! The server's side of a WebSocket after its handshake: framing, pongs and the closing handshake.

mod decoder;
mod deflate;

use serde::{Deserialize, Serialize};
use tokio_tungstenite::tungstenite::protocol::{
    CloseFrame,
    frame::{Frame, coding::CloseCode},
};

pub use self::{
    decoder::{Message, Violation},
    deflate::{Deflate, compress},
};
use super::outbox::{Outbox, Payload};
use decoder::Decoder;

/// The first byte of a message that is sent as one frame.
#[derive(Clone, Copy)]
pub enum Kind {
    Text = 0x81,
    Binary = 0x82,
    /// The payload comes from `compress`.
    CompressedText = 0xc1,
    CompressedBinary = 0xc2,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebSocket {
    /// Exists only in the middle of a message, so an idle connection holds no buffer.
    decoder: Option<Box<Decoder>>,
    close_sent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deflate: Option<Deflate>,
}

impl WebSocket {
    pub fn new(deflate: Option<Deflate>) -> Self {
        Self { deflate, ..Self::default() }
    }

    pub fn has_sent_close(&self) -> bool {
        self.close_sent
    }

    pub fn inflates(&self) -> bool {
        self.deflate.is_some()
    }

    /// Whether a message of this size is to be sent compressed.
    #[inline]
    pub fn compresses(&self, bytes: usize) -> bool {
        self.deflate.is_some_and(|deflate| deflate.suits(bytes))
    }

    /// Takes the next message from the front of `input`, and answers it if it is a ping or a close. After a
    /// close or a violation the caller must offer no more input.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        max_bytes: usize,
        out: &mut Outbox,
    ) -> Result<Option<Message>, Violation> {
        let mut decoder = self.decoder.take().unwrap_or_default();
        let message = decoder.next(input, max_bytes, self.deflate)?;
        self.decoder = (!decoder.is_idle()).then_some(decoder);
        match &message {
            _ if self.close_sent => {}
            Some(Message::Ping(payload)) => write_control(Frame::pong(payload.clone()), out),
            Some(Message::Close(Some((code, reason)))) if CloseCode::from(*code).is_allowed() => {
                self.close(*code, reason, out)
            }
            Some(Message::Close(Some(_))) => {
                self.close(CloseCode::Protocol.into(), "Protocol violation", out)
            }
            Some(Message::Close(None)) => {
                self.close_sent = true;
                write_control(Frame::close(None), out);
            }
            _ => {}
        }
        Ok(message)
    }

    /// The memory that an unfinished message takes.
    pub fn buffered_bytes(&self) -> usize {
        self.decoder.as_ref().map_or(0, |decoder| decoder.buffered_bytes())
    }

    /// Frees an unfinished message. The caller must offer no more input.
    pub fn discard_input(&mut self) {
        self.decoder = None;
    }

    /// This runs once per delivery, where tungstenite's general header writer took a twentieth of a busy
    /// node's time.
    #[inline(always)]
    pub fn send(&self, kind: Kind, payload: Payload<'_>, out: &mut Outbox) {
        let (first, buffer) = (kind as u8, out.buffer());
        match payload.size() {
            short @ ..126 => buffer.extend_from_slice(&[first, short as u8]),
            medium @ ..65_536 => buffer.extend_from_slice(&[first, 126, (medium >> 8) as u8, medium as u8]),
            long => write_long_header(first, long, buffer),
        }
        out.push(payload);
    }

    pub fn ping(&self, out: &mut Outbox) {
        write_control(Frame::ping(Vec::new()), out);
    }

    /// The reason may have 123 bytes. A browser reports a close with a longer one as 1006.
    pub fn close(&mut self, code: u16, reason: &str, out: &mut Outbox) {
        self.close_sent = true;
        write_control(Frame::close(Some(CloseFrame { code: code.into(), reason: reason.into() })), out);
    }
}

#[cold]
fn write_long_header(first: u8, length: usize, buffer: &mut Vec<u8>) {
    buffer.extend([first, 127].into_iter().chain((length as u64).to_be_bytes()));
}

fn write_control(frame: Frame, out: &mut Outbox) {
    frame.format(out.buffer()).expect("a Vec takes every write");
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

    use super::*;

    #[test]
    fn text_frames_equal_tungstenites_on_both_sides_of_each_length_form() {
        for length in [0, 125, 126, 65_535, 65_536] {
            let (text, mut ours, mut theirs) = ("x".repeat(length), Outbox::default(), Vec::new());
            WebSocket::default().send(Kind::Text, Payload::Copied(text.as_bytes()), &mut ours);
            Frame::message(text, OpCode::Data(Data::Text), true).format(&mut theirs).unwrap();
            assert!(ours.to_vec() == theirs, "at {length} bytes");
        }
    }
}
