//! A page from the store as entries, and the walk through it that finds gaps.

use std::sync::Arc;

use segue_protocol::{Gap, Place, Position};

use super::{entry::Entry, progress::Progress, sink::Sink, snapshot::Snapshot};
use crate::store::{Head, gap_before};

#[derive(Debug)]
pub struct EntryPage {
    pub head: Head,
    /// The position before the first entry or the one that was asked for, or else the head's.
    pub start: Position,
    pub entries: Vec<Arc<Entry>>,
    /// For a read of the state, which has no entries.
    pub snapshot: Option<Arc<Snapshot>>,
    /// The memory that the entries or the snapshot take.
    pub bytes: usize,
    /// Over all events that the channel has had.
    pub mean_event_bytes: usize,
}

#[derive(Clone)]
pub struct FetchedPage {
    pub page: Arc<EntryPage>,
    /// The tail's epoch when the read began.
    pub epoch: u32,
}

impl EntryPage {
    pub fn new(head: Head, entries: Vec<Arc<Entry>>) -> Self {
        let start = entries.first().map_or(head.position, |first| first.previous);
        let bytes = entries.iter().map(|entry| entry.bytes()).sum();
        Self { head, start, entries, snapshot: None, bytes, mean_event_bytes: 0 }
    }

    pub fn of_snapshot(head: Head, snapshot: Snapshot) -> Self {
        Self { bytes: snapshot.bytes(), snapshot: Some(Arc::new(snapshot)), ..Self::new(head, Vec::new()) }
    }

    /// Whether an erasure with this stamp came after the read, and took the snapshot or entry `next`.
    pub fn has_erased_data(&self, next: usize, erased: u64) -> bool {
        let oldest = self.entries.get(next).map_or(self.head.position, |entry| entry.position);
        self.head.erased < erased && oldest.stamp <= erased
    }

    /// Delivers from entry `next` on while the sink has room, and returns the index to go on from.
    ///
    /// The read must have been for the events after the subscriber's place, and must have begun after the
    /// subscriber presented that place. An older page can be behind a client that comes from another node, and
    /// would report a gap where there is none.
    pub fn deliver(
        &self,
        channel: &str,
        mut next: usize,
        progress: &mut Progress,
        sink: &mut impl Sink,
    ) -> usize {
        if let Some(snapshot) = &self.snapshot {
            sink.snapshot(snapshot);
            *progress = snapshot.progress;
        } else if self.entries.is_empty() {
            self.skip_to(channel, self.head.position, progress, sink);
        }
        while let Some(entry) = self.entries.get(next).filter(|_| sink.has_room()) {
            self.skip_to(channel, entry.previous, progress, sink);
            progress.deliver(entry, sink);
            next += 1;
        }
        next
    }

    fn skip_to(&self, channel: &str, to: Position, progress: &mut Progress, sink: &mut impl Sink) {
        let reason = gap_before(progress.place, to, self.head.born);
        let Progress { place, at_end, .. } = Progress::at(Place::At(to), &self.head);
        (progress.place, progress.at_end) = (place, at_end);
        if let Some(reason) = reason {
            let mut gap = Gap::new(channel, reason, to);
            gap.end = progress.at_end;
            sink.gap(gap);
        }
    }
}
