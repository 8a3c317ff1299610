//! Server-sent events, as the body of an HTTP response.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::outbox::{Outbox, Payload};

/// How the response's body is delimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    Chunked,
    /// For HTTP/1.0 and HTTP/2, where the body ends with the connection or the stream.
    UntilClose,
}

/// One message. An empty field is left out. None may hold a line break, except that `data` may go on in
/// further `data:` lines.
pub struct Message<'a> {
    pub event: &'a str,
    pub retry: &'a str,
    pub data: Payload<'a>,
    pub id: &'a [u8],
}

impl Framing {
    /// `id:` comes last, because some libraries adopt it before the message is whole. A connection that was
    /// cut in between would then skip the event.
    pub fn write(self, message: Message<'_>, out: &mut Outbox) {
        let Message { event, retry, data, id } = message;
        let [event, retry, id] = [("event: ", event.as_bytes()), ("retry: ", retry.as_bytes()), ("id: ", id)];
        let buffer = out.buffer();
        if self == Self::Chunked {
            let fields = [event, retry, id].into_iter().filter(|(_, value)| !value.is_empty());
            let length: usize = fields.map(|(name, value)| name.len() + value.len() + 1).sum();
            let _ = write!(buffer, "{:x}\r\n", length + "data: \n\n".len() + data.size());
        }
        write_field(event, buffer);
        write_field(retry, buffer);
        buffer.extend_from_slice(b"data: ");
        out.push(data);
        let buffer = out.buffer();
        buffer.push(b'\n');
        write_field(id, buffer);
        buffer.extend_from_slice(if self == Self::Chunked { b"\n\r\n" } else { b"\n" });
    }

    pub fn end(self, out: &mut Outbox) {
        if self == Self::Chunked {
            out.buffer().extend_from_slice(b"0\r\n\r\n");
        }
    }
}

fn write_field((name, value): (&str, &[u8]), buffer: &mut Vec<u8>) {
    if !value.is_empty() {
        buffer.extend_from_slice(name.as_bytes());
        buffer.extend_from_slice(value);
        buffer.push(b'\n');
    }
}

/// Any text as a message's `data`: each line break becomes the start of another `data:` line.
pub fn data_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\ndata: ")
}
