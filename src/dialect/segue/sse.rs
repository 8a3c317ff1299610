//! Segue's frames as server-sent events. The `id:` of a message holds the cursors of all of the stream's channels.

use std::sync::Arc;

use segue_protocol::{Cursor, Cursors, Place, ServerFrame};
use serde::{Deserialize, Serialize};

use super::encodings::{event_json, live_json, raw_data, snapshot_json};
use crate::{
    clock::jitter,
    dialect::{CloseReason, Dialect},
    hub::{Entry, LiveFrame, Snapshot},
    saved::base64_bytes,
    transport::{
        outbox::{Outbox, Payload},
        sse::{Framing, Message},
    },
};

/// A stream that has lost all of its channels ends on a cursor of this name, which no channel can have.
const NO_CHANNELS: &str = "*none";

/// What an event's `data:` holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataFormat {
    /// The whole frame.
    Json,
    /// Only the payload.
    Raw,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SegueSse {
    /// Every channel's cursor, joined by commas.
    #[serde(with = "base64_bytes")]
    id: Box<[u8]>,
    framing: Framing,
    format: DataFormat,
    retry_is_set: bool,
}

impl SegueSse {
    pub fn new(cursors: impl Iterator<Item = Cursor>, framing: Framing, format: DataFormat) -> Self {
        let id = cursors.map(|cursor| cursor.to_string()).collect::<Vec<_>>().join(",");
        Self { id: id.into_bytes().into(), framing, format, retry_is_set: false }
    }

    /// A whole stream of one frame, for a client that is turned away.
    pub fn single_frame(frame: &ServerFrame) -> Vec<u8> {
        let mut out = Outbox::default();
        Self::new([].into_iter(), Framing::UntilClose, DataFormat::Json).frame(None, frame, &mut out);
        out.to_vec()
    }

    /// Whether the client has been told that its stream has no channel left.
    pub fn knows_of_no_channels(presented: &Cursors) -> bool {
        presented.place(NO_CHANNELS) == Some(Place::Start)
    }

    fn set_cursor(&mut self, slot: usize, cursor: &[u8]) {
        self.id[slot * (Cursor::LENGTH + 1)..][..Cursor::LENGTH].copy_from_slice(cursor);
    }
}

impl Dialect for SegueSse {
    const NAME: &'static str = "segue/sse";
    const TRANSPORT: &'static str = "sse";
    const TWO_WAY: bool = false;

    /// `retry:` and `id:` always share a message with data, since Firefox ignores them otherwise.
    fn frame(&mut self, slot: Option<usize>, frame: &ServerFrame, out: &mut Outbox) {
        let retry_ms = match frame {
            // Browsers add no jitter of their own, so without this a crash would bring all back at once.
            ServerFrame::Subscribed(_) if !std::mem::replace(&mut self.retry_is_set, true) => {
                Some(jitter(1000..=3000).as_millis() as u64)
            }
            ServerFrame::ServerRestarting(notice) => Some(notice.retry_after_ms),
            ServerFrame::Disconnect(disconnect) => disconnect.retry_after_ms,
            _ => None,
        };
        if let (Some(slot), ServerFrame::Gap(gap)) = (slot, frame) {
            self.set_cursor(slot, gap.cursor.as_bytes());
        }
        let (retry, json) = (retry_ms.map(|ms| ms.to_string()).unwrap_or_default(), frame.to_json());
        let last_id = (self.id.is_empty() && matches!(frame, ServerFrame::Unsubscribed(_)))
            .then(|| Cursor::new(NO_CHANNELS, Place::Start));
        let id =
            if slot.is_some() { &self.id[..] } else { last_id.as_ref().map_or(&[][..], Cursor::as_bytes) };
        let data = Payload::Copied(json.as_bytes());
        self.framing.write(Message { event: frame.kind(), retry: &retry, data, id }, out);
    }

    fn event(&mut self, slot: usize, entry: &Arc<Entry>, out: &mut Outbox) {
        self.set_cursor(slot, entry.cursor.as_bytes());
        let data = match self.format {
            DataFormat::Json => event_json(entry),
            DataFormat::Raw => Payload::of(entry, raw_data, Entry::bytes),
        };
        let event = entry.body.event.as_deref().unwrap_or_default();
        self.framing.write(Message { event, retry: "", data, id: &self.id }, out);
    }

    fn snapshot(&mut self, slot: usize, snapshot: &Arc<Snapshot>, out: &mut Outbox) {
        self.set_cursor(slot, snapshot.cursor.as_bytes());
        let data = snapshot_json(snapshot);
        self.framing.write(Message { event: Snapshot::KIND, retry: "", data, id: &self.id }, out);
    }

    fn live(&mut self, _: usize, frame: &Arc<LiveFrame>, out: &mut Outbox) {
        self.framing.write(Message { event: frame.kind, retry: "", data: live_json(frame), id: &[] }, out);
    }

    fn close(&mut self, _: CloseReason, out: &mut Outbox) {
        self.framing.end(out);
    }

    fn remove(&mut self, slot: usize) {
        let mut cursors: Vec<_> = self.id.split(|byte| *byte == b',').collect();
        cursors.remove(slot);
        self.id = cursors.join(&b',').into();
    }

    fn rewind(&mut self, slot: usize, channel: &str, place: Place) {
        self.set_cursor(slot, Cursor::new(channel, place).as_bytes());
    }
}
