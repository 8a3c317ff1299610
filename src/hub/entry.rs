//! An event in the node's memory, shared by all of its subscribers.

use std::sync::{Arc, OnceLock, Weak};

use dashmap::DashMap;
use segue_protocol::{Cursor, Event, Place, Position};
use tokio::time::Instant;

use crate::store::{Body, Record};

/// About what a frame adds to its payload.
pub const FRAME_OVERHEAD: usize = 160;
/// Stalled connections keep events of this size alive, so the node holds only one copy of each.
const LARGE_EVENT_BYTES: usize = 16 << 10;

/// The forms in which dialects send an event.
#[derive(Debug, Clone, Copy)]
pub enum Encoding {
    /// Of a large event, only the part before its data.
    Json,
    CentrifugeJson,
    CentrifugeProtobuf,
    RawText,
    DeflatedJson,
}

const ENCODINGS: usize = 5;

/// A stored record, and the encodings that have been made of it so far.
///
/// The fields that every delivery reads come first, so that they share a cache line.
#[derive(Debug)]
#[repr(C)]
pub struct Entry {
    pub position: Position,
    pub end: bool,
    pub is_large: bool,
    encodings: [OnceLock<Box<[u8]>>; ENCODINGS],
    pub channel: Arc<str>,
    pub previous: Position,
    pub body: Body,
    pub cursor: Cursor,
    pub(super) created_at: Instant,
}

impl Entry {
    pub fn new(channel: &Arc<str>, record: Record, now: Instant) -> Self {
        let Record { position, previous, end, body } = record;
        let cursor = Cursor::new(channel, Place::At(position));
        let (encodings, is_large) = (Default::default(), is_large(&body));
        Self {
            channel: channel.clone(),
            position,
            previous,
            end,
            is_large,
            body,
            cursor,
            created_at: now,
            encodings,
        }
    }

    /// The event in one encoding. `encode` runs only the first time that it is asked for.
    #[inline(always)]
    pub fn encoded(&self, encoding: Encoding, encode: impl FnOnce() -> Vec<u8>) -> &[u8] {
        self.encodings[encoding as usize].get_or_init(|| encode().into())
    }

    /// The memory that it takes. One whole encoding is always counted, since any subscriber may ask for one.
    pub fn bytes(&self) -> usize {
        let data = self.body.data.get().len();
        let encoded: usize = self.encodings.iter().filter_map(|encoding| Some(encoding.get()?.len())).sum();
        size_of::<Self>() + data + encoded.max(self.frame_bytes())
    }

    /// About how large its frame is.
    pub fn frame_bytes(&self) -> usize {
        self.body.data.get().len() + FRAME_OVERHEAD
    }

    pub fn event(&self) -> Event {
        let body = self.body.clone();
        let mut event = Event::new(&self.channel, self.position, body.data);
        (event.event, event.end) = (body.event, self.end);
        (event.sub, event.idempotency_key) = (body.sub, body.idempotency_key);
        event.key = body.key;
        event
    }
}

fn is_large(body: &Body) -> bool {
    body.data.get().len() >= LARGE_EVENT_BYTES
}

/// About how large the frames of `count` entries are, from the memory that they take.
pub fn mean_frame_bytes(entry_bytes: usize, count: usize) -> usize {
    let data_and_frame = (entry_bytes / count.max(1)).saturating_sub(size_of::<Entry>());
    (data_and_frame + FRAME_OVERHEAD).div_ceil(2).max(FRAME_OVERHEAD)
}

/// Makes entries, and gives out the existing one for a large event that is still in memory.
#[derive(Default)]
pub struct Interner(DashMap<(Arc<str>, Position), Weak<Entry>>);

impl Interner {
    pub fn entries(&self, channel: &Arc<str>, records: Vec<Record>) -> Vec<Arc<Entry>> {
        let now = Instant::now();
        records.into_iter().map(|record| self.entry(channel, record, now)).collect()
    }

    pub fn entry(&self, channel: &Arc<str>, record: Record, now: Instant) -> Arc<Entry> {
        if !is_large(&record.body) {
            return Arc::new(Entry::new(channel, record, now));
        }
        let mut known = self.0.entry((channel.clone(), record.position)).or_default();
        let entry = known.upgrade().unwrap_or_else(|| Arc::new(Entry::new(channel, record, now)));
        *known = Arc::downgrade(&entry);
        entry
    }

    /// Forgets the entries that have been freed.
    pub fn sweep(&self) {
        self.0.retain(|_, entry| entry.strong_count() > 0);
    }
}
