//! What a reader delivers, and where to.

use std::sync::{Arc, OnceLock};

use segue_protocol::{Gap, Place};
use tokio::time::Instant;

use super::{entry::Entry, progress::Progress, snapshot::Snapshot};
use crate::refusal::Refusal;

/// Where a reader's frames go.
pub trait Sink {
    fn has_room(&self) -> bool;
    fn event(&mut self, entry: &Arc<Entry>);
    fn gap(&mut self, gap: Gap);
    fn snapshot(&mut self, _snapshot: &Arc<Snapshot>) {}
    fn live(&mut self, _frame: &Arc<LiveFrame>) {}
    /// Not even the channel's head can be read. If the reader is kept, it tries again.
    fn damaged(&mut self, _refusal: Refusal) {}
}

/// A frame from outside the log: a signal, or news of presence.
pub struct LiveFrame {
    /// The frame's `type`.
    pub kind: &'static str,
    pub json: Box<str>,
    /// The connection that sent a signal, and must not get it back.
    pub sender: Option<u64>,
    /// It lists all of the channel's members.
    pub is_snapshot: bool,
    /// For a change of presence, the version of the roster that it applies to.
    pub(super) applies_to: u64,
    pub(super) created_at: Instant,
    /// Its forms in another dialect.
    pub(super) encodings: [OnceLock<Box<[u8]>>; 2],
}

impl LiveFrame {
    pub(super) fn new(kind: &'static str, json: Box<str>) -> Self {
        let (created_at, encodings) = (Instant::now(), Default::default());
        Self { kind, json, sender: None, is_snapshot: false, applies_to: 0, created_at, encodings }
    }

    /// `encode` runs only the first time that this form is asked for.
    pub fn encoded(&self, form: usize, encode: impl FnOnce() -> Vec<u8>) -> &[u8] {
        self.encodings[form].get_or_init(|| encode().into())
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.json.len()
    }
}

impl Progress {
    #[inline(always)]
    pub(super) fn deliver(&mut self, entry: &Arc<Entry>, sink: &mut impl Sink) {
        sink.event(entry);
        *self = Self { place: Place::At(entry.position), at_end: entry.end, erased: false, ..*self };
    }
}
