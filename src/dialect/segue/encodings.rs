//! How an event is written. Each encoding is made once, by the first connection that needs it.

use std::sync::Arc;

use serde_bytes::ByteBuf;

use crate::{
    hub::{Encoding, Entry, FRAME_OVERHEAD, LiveFrame, Snapshot},
    store::Body,
    transport::{
        outbox::{Payload, SharedBytes},
        sse::data_lines,
        websocket::compress,
    },
};

/// What follows an event's data in its frame.
const FRAME_END: &[u8] = b"}";

/// The `event` frame. A large event's data is sent from where it lies, since a frame would double its memory.
#[inline(always)]
pub fn event_json(entry: &Arc<Entry>) -> Payload<'_> {
    match entry.is_large {
        false => Payload::of(entry, encoded_json, Entry::bytes),
        true => Payload::Enclosed(encoded_json(entry), SharedBytes::of(entry, data, Entry::bytes), FRAME_END),
    }
}

#[inline(always)]
fn encoded_json(entry: &Entry) -> &[u8] {
    entry.encoded(Encoding::Json, || encode_event(entry))
}

fn data(entry: &Entry) -> &[u8] {
    entry.body.data.get().as_bytes()
}

/// Writes what the protocol's `Event` would. Only texts go through serde, which would also scan every name and the
/// cursor for characters to escape.
#[inline(never)]
fn encode_event(entry: &Entry) -> Vec<u8> {
    let Body { event, sub, idempotency_key, key, data: _ } = &entry.body;
    let (data, end) = if entry.is_large { Default::default() } else { (data(entry), FRAME_END) };
    let mut json = FrameWriter(Vec::with_capacity(FRAME_OVERHEAD + data.len()));
    json.raw(r#"{"type":"event""#).text(r#","channel":"#, Some(&entry.channel));
    json.raw(r#","offset":"#).number(entry.position.offset);
    json.raw(r#","cursor":""#).raw(entry.cursor.as_bytes());
    json.raw(r#"","time":"#).number(entry.position.stamp / 1000);
    json.text(r#","event":"#, event.as_deref()).raw(if entry.end { r#","end":true"# } else { "" });
    json.text(r#","sub":"#, sub.as_deref()).text(r#","idempotency_key":"#, idempotency_key.as_deref());
    json.text(r#","key":"#, key.as_deref()).raw(r#","data":"#).raw(data).raw(end);
    json.0
}

struct FrameWriter(Vec<u8>);

impl FrameWriter {
    fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Without a text, the name is left out too.
    fn text(&mut self, name: &str, text: Option<&str>) -> &mut Self {
        if let Some(text) = text {
            serde_json::to_writer(&mut self.raw(name).0, text).expect("any text can be written as JSON");
        }
        self
    }
}

/// The same for permessage-deflate.
pub fn deflated_event(entry: &Entry) -> &[u8] {
    entry.encoded(Encoding::DeflatedJson, || match entry.is_large {
        false => compress(encoded_json(entry)),
        true => compress(&[encoded_json(entry), data(entry), FRAME_END].concat()),
    })
}

/// What follows `data: ` under `format=raw`: a string's text, and any other payload's JSON.
pub fn raw_data(entry: &Entry) -> &[u8] {
    let json = entry.body.data.get();
    if !json.starts_with('"') {
        return json.as_bytes();
    }
    entry.encoded(Encoding::RawText, || data_lines(&text_of(json)).into())
}

/// JSON may escape half of a surrogate pair, which UTF-8 cannot hold. Each such half becomes U+FFFD.
fn text_of(json_string: &str) -> String {
    // Read as bytes, such a half comes out as three invalid ones, of which the first is always this.
    const SURROGATE_START: u8 = 0xed;
    let bytes: ByteBuf = serde_json::from_str(json_string).unwrap_or_default();
    let pieces = bytes.utf8_chunks().flat_map(|chunk| {
        [chunk.valid(), if chunk.invalid().first() == Some(&SURROGATE_START) { "\u{fffd}" } else { "" }]
    });
    pieces.collect()
}

pub fn live_json(frame: &Arc<LiveFrame>) -> Payload<'_> {
    Payload::of(frame, |frame| frame.json.as_bytes(), LiveFrame::bytes)
}

pub fn snapshot_json(snapshot: &Arc<Snapshot>) -> Payload<'_> {
    Payload::of(snapshot, |snapshot| snapshot.json.as_bytes(), Snapshot::bytes)
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*};
    use segue_protocol::{Position, ServerFrame};
    use serde_json::value::RawValue;
    use tokio::time::Instant;

    use super::*;
    use crate::{store::Record, transport::outbox::Outbox};

    proptest! {
        #[test]
        fn an_event_is_written_as_the_protocol_crate_writes_it(
            channel in ".{1,8}",
            [event, sub, idempotency_key, key] in prop::array::uniform4(option::of("(?s).{0,4}")),
            end: bool,
            padding in prop::sample::select(&[0, 5000, 20_000][..]),
            [offset, stamp] in prop::array::uniform2(1..1u64 << 53),
        ) {
            let body = Body { event, sub, idempotency_key, key, data: RawValue::from_string(format!("[1.5{}]", "0".repeat(padding))).unwrap() };
            let record = Record { position: Position { offset, stamp }, previous: Position::default(), end, body };
            let entry = Arc::new(Entry::new(&channel.into(), record, Instant::now()));
            let expected = ServerFrame::Event(entry.event()).to_json();
            let mut out = Outbox::default();
            out.push(event_json(&entry));
            prop_assert_eq!(event_json(&entry).size(), expected.len());
            prop_assert!(deflated_event(&entry) == compress(expected.as_bytes()));
            prop_assert_eq!(String::from_utf8(out.to_vec()).unwrap(), expected);
            prop_assert!(encoded_json(&entry).len() < 6000, "large data was copied");
        }
    }
}
