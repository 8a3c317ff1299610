//! Turns a client's bytes into messages, however they are split.
//!
//! Tungstenite parses the headers. Its own reader is not used, because its buffers never shrink and it reserves
//! whatever length a header claims.

use std::io::Cursor;

use serde::{Deserialize, Serialize};
use tokio_tungstenite::tungstenite::{
    Error,
    error::ProtocolError,
    protocol::frame::{
        FrameHeader,
        coding::{Control, Data, OpCode},
    },
};

use super::deflate::{Deflate, inflate};
use crate::saved::base64_bytes;

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    Text(String),
    Binary(Vec<u8>),
    Ping(Vec<u8>),
    Pong,
    /// The code and the reason, if the client gave any.
    Close(Option<(u16, String)>),
}

/// Why nothing more can be read from a client.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a message may have {0} bytes")]
    TooLarge(usize),
    #[error("not a valid WebSocket frame: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("a text frame must be UTF-8")]
    NotUtf8,
    #[error("a compressed message cannot be inflated")]
    NotDeflate,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decoder {
    /// The start of a header whose rest has not come yet.
    #[serde(with = "base64_bytes")]
    partial_header: Vec<u8>,
    frame: Option<OpenFrame>,
    message: Option<OpenMessage>,
    /// A control frame's payload. It may arrive between the fragments of a message.
    #[serde(with = "base64_bytes")]
    control: Vec<u8>,
}

/// A frame whose header has been read.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OpenFrame {
    /// As on the wire.
    opcode: u8,
    is_final: bool,
    /// Rotated so that its first byte applies to the next byte of the payload.
    mask: [u8; 4],
    remaining: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OpenMessage {
    #[serde(with = "base64_bytes")]
    bytes: Vec<u8>,
    /// For text, how many of the bytes are known to be UTF-8. `None` for a binary message.
    valid_text: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_compressed: bool,
}

impl Decoder {
    /// Whether the input so far ended between two messages.
    pub fn is_idle(&self) -> bool {
        self.partial_header.is_empty() && self.frame.is_none() && self.message.is_none()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.bytes.capacity())
    }

    /// Takes bytes from the front of `input` until a message is whole, or until there are no more.
    pub fn next(
        &mut self,
        input: &mut &[u8],
        max_bytes: usize,
        deflate: Option<Deflate>,
    ) -> Result<Option<Message>, Violation> {
        loop {
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => match self.read_header(input)? {
                    Some((header, length)) => self.open_frame(header, length, max_bytes, deflate)?,
                    None => return Ok(None),
                },
            };
            self.read_payload(&mut frame, input)?;
            if frame.remaining > 0 {
                self.frame = Some(frame);
                return Ok(None);
            }
            if frame.is_final {
                return self.finish(frame.opcode.into(), max_bytes).map(Some);
            }
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<(FrameHeader, u64)>, Violation> {
        let known = self.partial_header.len();
        let offered = input.len().min(MAX_HEADER_BYTES - known);
        self.partial_header.extend_from_slice(&input[..offered]);
        let mut cursor = Cursor::new(&self.partial_header);
        let header = FrameHeader::parse(&mut cursor).map_err(|error| match error {
            Error::Protocol(error) => error,
            _ => ProtocolError::InvalidOpcode(self.partial_header[0] & 0x0f),
        })?;
        let used = if header.is_some() { cursor.position() as usize - known } else { offered };
        *input = &input[used..];
        if header.is_some() {
            self.partial_header.clear();
        }
        Ok(header)
    }

    fn open_frame(
        &mut self,
        header: FrameHeader,
        length: u64,
        max_bytes: usize,
        deflate: Option<Deflate>,
    ) -> Result<OpenFrame, Violation> {
        let FrameHeader { is_final, rsv1, rsv2, rsv3, opcode, mask } = header;
        let may_be_compressed =
            deflate.is_some() && matches!(opcode, OpCode::Data(Data::Text | Data::Binary));
        if (rsv1 && !may_be_compressed) || rsv2 || rsv3 {
            return Err(ProtocolError::NonZeroReservedBits.into());
        }
        let received = self.message.as_ref().map_or(0, |message| message.bytes.len());
        if matches!(opcode, OpCode::Data(_)) && length > max_bytes.saturating_sub(received) as u64 {
            return Err(Violation::TooLarge(max_bytes));
        }
        let mask = mask.ok_or(ProtocolError::UnmaskedFrameFromClient)?;
        match (opcode, &self.message) {
            (OpCode::Control(_), _) if !is_final => Err(ProtocolError::FragmentedControlFrame)?,
            (OpCode::Control(_), _) if length > MAX_CONTROL_BYTES => Err(ProtocolError::ControlFrameTooBig)?,
            (OpCode::Control(_), _) | (OpCode::Data(Data::Continue), Some(_)) => {}
            (OpCode::Data(Data::Continue), None) => Err(ProtocolError::UnexpectedContinueFrame)?,
            (OpCode::Data(kind), Some(_)) => Err(ProtocolError::ExpectedFragment(kind))?,
            (OpCode::Data(kind), None) => {
                let valid_text = (kind == Data::Text).then_some(0);
                self.message = Some(OpenMessage { bytes: Vec::new(), valid_text, is_compressed: rsv1 });
            }
        }
        Ok(OpenFrame { opcode: opcode.into(), is_final, mask, remaining: length as usize })
    }

    fn read_payload(&mut self, frame: &mut OpenFrame, input: &mut &[u8]) -> Result<(), Violation> {
        let (masked, rest) = input.split_at(frame.remaining.min(input.len()));
        let mask = frame.mask;
        frame.mask.rotate_left(masked.len() % 4);
        frame.remaining -= masked.len();
        *input = rest;
        match (frame.opcode.into(), &mut self.message) {
            (OpCode::Data(_), Some(message)) => {
                append_unmasked(&mut message.bytes, masked, mask);
                message.check_text()
            }
            _ => {
                append_unmasked(&mut self.control, masked, mask);
                Ok(())
            }
        }
    }

    fn finish(&mut self, opcode: OpCode, max_bytes: usize) -> Result<Message, Violation> {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).map_err(|_| Violation::NotUtf8);
        let control = std::mem::take(&mut self.control);
        Ok(match opcode {
            OpCode::Data(_) => {
                match self.message.take().expect("a data frame opens a message").inflated(max_bytes)? {
                    OpenMessage { bytes, valid_text: Some(_), .. } => Message::Text(text(bytes)?),
                    OpenMessage { bytes, valid_text: None, .. } => Message::Binary(bytes),
                }
            }
            OpCode::Control(Control::Ping) => Message::Ping(control),
            OpCode::Control(Control::Close) => Message::Close(match control.split_first_chunk() {
                Some((code, reason)) => Some((u16::from_be_bytes(*code), text(reason.into())?)),
                None if control.is_empty() => None,
                None => Err(ProtocolError::InvalidCloseSequence)?,
            }),
            OpCode::Control(_) => Message::Pong,
        })
    }
}

impl OpenMessage {
    fn inflated(mut self, max_bytes: usize) -> Result<Self, Violation> {
        if self.is_compressed {
            self.bytes = inflate(&self.bytes, max_bytes).map_err(|_| Violation::NotDeflate)?;
        }
        if self.bytes.len() > max_bytes { Err(Violation::TooLarge(max_bytes)) } else { Ok(self) }
    }

    /// Fails at the first bad byte, without waiting for the rest. A character that is cut off may yet be completed.
    fn check_text(&mut self) -> Result<(), Violation> {
        let Some(valid) = self.valid_text.as_mut().filter(|_| !self.is_compressed) else { return Ok(()) };
        *valid += match str::from_utf8(&self.bytes[*valid..]) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(_) => return Err(Violation::NotUtf8),
        };
        Ok(())
    }
}

/// Works on four bytes at a time, which the compiler widens further.
fn append_unmasked(bytes: &mut Vec<u8>, masked: &[u8], mask: [u8; 4]) {
    let start = bytes.len();
    bytes.extend_from_slice(masked);
    let (words, rest) = bytes[start..].as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;

    use super::*;

    fn masked(mut frame: Frame) -> Vec<u8> {
        frame.header_mut().mask = Some([1, 20, 130, 240]);
        let mut bytes = Vec::new();
        frame.format(&mut bytes).unwrap();
        bytes
    }

    fn decode<'a>(
        reads: impl Iterator<Item = &'a [u8]>,
        max_bytes: usize,
    ) -> Result<Vec<Message>, Violation> {
        let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
        for mut read in reads {
            while let Some(message) = decoder.next(&mut read, max_bytes, None)? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    fn fragment(bytes: &[u8], kind: Data, is_final: bool) -> Vec<u8> {
        masked(Frame::message(bytes.to_vec(), OpCode::Data(kind), is_final))
    }

    proptest! {
        #[test]
        fn a_fragmented_text_around_a_ping_is_the_same_however_it_is_split(
            text in "\\PC{0,200}", cut in any::<prop::sample::Index>(), read_bytes in 1..40usize,
        ) {
            let (first, second) = text.as_bytes().split_at(cut.index(text.len() + 1));
            let ping = masked(Frame::ping(&b"hi"[..]));
            let bytes = [fragment(first, Data::Text, false), ping, fragment(second, Data::Continue, true)].concat();
            let expected = vec![Message::Ping(b"hi".into()), Message::Text(text.clone())];
            prop_assert_eq!(decode(bytes.chunks(read_bytes), 1000), Ok(expected));
        }

        #[test]
        fn no_input_panics(bytes in prop::collection::vec(any::<u8>(), 0..300), read_bytes in 1..40usize) {
            prop_assert_eq!(decode(bytes.chunks(read_bytes), 100), decode([&bytes[..]].into_iter(), 100));
        }
    }

    #[test]
    fn fragments_count_together_and_are_refused_by_their_header() {
        let bytes = [fragment(&[b'x'; 60], Data::Text, false), fragment(&[b'x'; 60], Data::Continue, true)];
        assert_eq!(decode([&bytes[0][..], &bytes[1][..6]].into_iter(), 100), Err(Violation::TooLarge(100)));
    }
}
