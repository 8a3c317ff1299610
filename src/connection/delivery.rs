//! Fills a session's outbox from the readers of its channels, and takes back what the socket refuses.

use std::{sync::Arc, task::Context};

use segue_protocol::{Gap, GapReason, ServerFrame};
use smallvec::SmallVec;

use crate::{
    dialect::Dialect,
    hub::{Bookmark, Entry, Fetching, LiveFrame, Pause, Reader, Sink, Snapshot},
    refusal::Refusal,
    session::{Output, Subscription},
    telemetry::METRICS,
    transport::outbox::Outbox,
};

/// Bytes per write. A hot channel delivers a sixth more than with 64 KiB. Larger writes gain nothing, and make a
/// notice wait longer.
const WRITE_BYTES: usize = 96 << 10;
/// A write can be taken back in steps of this size. A blocked connection keeps about one step. Steps of 2 KiB
/// slow a hot channel down.
const STEP_BYTES: usize = 8 << 10;
/// Pages that one connection may hold or await at once.
const CONCURRENT_FETCHES: usize = 4;

/// A reader for each of a session's subscriptions, in the same order.
#[derive(Default)]
pub struct Readers {
    /// Most connections have one, which then needs no allocation.
    readers: SmallVec<[Reader; 1]>,
    /// The reader that goes first in the next write, so that a busy channel cannot crowd out the others.
    first: usize,
}

/// What was added to the outbox for one write.
#[derive(Default)]
pub struct Batch {
    marks: Vec<Mark>,
    counts: Counts,
    /// More is ready, and nothing will wake the task for it.
    pub has_more: bool,
    /// Why one of the channels cannot go on.
    pub damage: Option<Refusal>,
    /// The slot that came to a gap, in a dialect where that ends the subscription.
    pub ended_at_gap: Option<usize>,
}

/// A point that a batch can be cut back to.
struct Mark {
    outbox_len: usize,
    /// The reader that delivered from here on, and its state before it did.
    slot: usize,
    bookmark: Bookmark,
    /// The reader that goes first in the next write, if the batch is cut here.
    next_first: usize,
    counts: Counts,
}

#[derive(Default, Clone, Copy)]
struct Counts {
    events: u32,
    replayed: u32,
    trimmed_gaps: u32,
    reset_gaps: u32,
    snapshots: u32,
}

impl Readers {
    pub fn add(&mut self, reader: Reader) {
        self.readers.reserve_exact(1);
        self.readers.push(reader);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reader> {
        self.readers.iter()
    }

    /// Drops the readers of channels that the session no longer has.
    pub fn keep_only(&mut self, subscriptions: &[Subscription]) {
        let mut wanted = subscriptions.iter().peekable();
        self.readers.retain(|reader| wanted.next_if(|wanted| wanted.channel == *reader.channel()).is_some());
    }

    /// Adds what the channels have ready, up to the size of one write. `me` is this connection as a sender of signals.
    pub fn fill<D: Dialect>(&mut self, cx: &mut Context<'_>, me: u64, output: Output<'_, D>) -> Batch {
        let Output { subscriptions, dialect, outbox } = output;
        let (start, count, mut marks) = (outbox.len(), self.readers.len(), Vec::new());
        let mut sink = Writer {
            dialect,
            outbox,
            me,
            slot: 0,
            began_at: 0,
            step_end: 0,
            counts: Counts::default(),
            damage: None,
            ended_at_gap: None,
        };
        let mut fetches = self.readers.iter().filter(|reader| reader.is_fetching()).count();
        let (mut deferred, mut unfinished, mut after_page) = (None, None, None);

        'channels: for slot in (self.first..self.first + count).map(|slot| slot % count) {
            let waits_for_full_page = fetches > 0 && self.waits_for_full_page(slot);
            let (reader, progress) = (&mut self.readers[slot], &mut subscriptions[slot].progress);
            let had_page = reader.is_fetching();
            (sink.slot, sink.began_at) = (slot, reader.began_at());
            let mut next_first = slot;
            loop {
                let outbox_len = sink.outbox.len();
                if outbox_len >= start + WRITE_BYTES {
                    unfinished = Some(next_first);
                    break 'channels;
                }
                if outbox_len >= start + STEP_BYTES {
                    let bookmark = reader.bookmark(*progress);
                    marks.push(Mark { outbox_len, slot, bookmark, next_first, counts: sink.counts });
                }
                sink.step_end = outbox_len + STEP_BYTES;
                fetches -= usize::from(reader.is_fetching());
                let may_fetch = fetches < CONCURRENT_FETCHES && !waits_for_full_page;
                let fetching = if may_fetch { Fetching::Allowed } else { Fetching::Deferred };
                let pause = reader.deliver(cx, progress, fetching, &mut sink);
                fetches += usize::from(reader.is_fetching());
                if D::RESUBSCRIBES_AT_GAP && sink.ended_at_gap.is_some() {
                    unfinished = Some(slot);
                    break 'channels;
                }
                match pause {
                    Pause::Full => next_first = slot + 1,
                    Pause::Waiting => break,
                    // It has had its turn, so the others that are behind go first.
                    Pause::Behind if had_page => {
                        after_page = Some(slot + 1);
                        break;
                    }
                    Pause::Behind => {
                        deferred = deferred.or(Some(slot));
                        break;
                    }
                }
            }
        }
        let may_fetch = |slot: &usize| fetches < CONCURRENT_FETCHES && !self.waits_for_full_page(*slot);
        let next_first = deferred.filter(may_fetch).or(unfinished).or(after_page);
        self.first = next_first.unwrap_or(self.first);
        Batch {
            marks,
            counts: sink.counts,
            has_more: next_first.is_some(),
            damage: sink.damage,
            ended_at_gap: sink.ended_at_gap,
        }
    }

    /// A connection gets one full page at a time, and the next only once its socket has taken that. So a client that
    /// does not read costs the store one page, however many channels it is behind in.
    fn waits_for_full_page(&self, slot: usize) -> bool {
        self.readers[slot].has_full_pages()
            && self.readers.iter().any(|reader| reader.is_fetching() && reader.has_full_pages())
    }

    /// Takes back the frames that lie beyond the step in which the socket stopped. The channels' positions go back
    /// with them, so they are delivered again later, and a blocked connection holds almost nothing.
    pub fn take_back<D: Dialect>(&mut self, batch: &mut Batch, written: usize, output: Output<'_, D>) {
        while let Some(mark) = batch.marks.pop_if(|mark| mark.outbox_len > written) {
            let Subscription { channel, progress } = &mut output.subscriptions[mark.slot];
            self.readers[mark.slot].rewind(mark.bookmark, progress);
            output.dialect.rewind(mark.slot, channel, progress.resume_place());
            output.outbox.truncate(mark.outbox_len);
            (self.first, batch.counts) = (mark.next_first, mark.counts);
        }
    }

    /// Marks every reader as blocked, and returns the memory that their pages take.
    pub fn block(&mut self, cx: &mut Context<'_>) -> usize {
        self.readers.iter_mut().map(|reader| reader.block(cx)).sum()
    }

    pub fn unblock(&mut self) {
        self.readers.iter_mut().for_each(Reader::unblock);
    }

    pub fn drop_pages(&mut self) {
        self.readers.iter_mut().for_each(Reader::drop_page);
    }
}

impl Batch {
    pub fn count_in_metrics(&self) {
        let Counts { events, replayed, trimmed_gaps, reset_gaps, snapshots } = self.counts;
        for (counter, count) in [
            (&METRICS.deliveries, events),
            (&METRICS.replayed_events, replayed),
            (&METRICS.snapshots, snapshots),
        ] {
            if count > 0 {
                counter.inc_by(count.into());
            }
        }
        for (reason, count) in [("trimmed", trimmed_gaps), ("reset", reset_gaps)] {
            if count > 0 {
                METRICS.gaps.get_or_create(&[("reason", reason)]).inc_by(count.into());
            }
        }
    }
}

/// Writes one reader's frames in the connection's dialect.
struct Writer<'a, D> {
    dialect: &'a mut D,
    outbox: &'a mut Outbox,
    me: u64,
    slot: usize,
    began_at: u64,
    step_end: usize,
    counts: Counts,
    damage: Option<Refusal>,
    ended_at_gap: Option<usize>,
}

impl<D: Dialect> Sink for Writer<'_, D> {
    fn has_room(&self) -> bool {
        self.outbox.len() < self.step_end
    }

    #[inline(always)]
    fn event(&mut self, entry: &Arc<Entry>) {
        // The event after a gap comes together with it.
        if D::RESUBSCRIBES_AT_GAP && self.ended_at_gap.is_some() {
            return;
        }
        self.dialect.event(self.slot, entry, self.outbox);
        self.counts.events += 1;
        self.counts.replayed += u32::from(entry.position.stamp <= self.began_at);
    }

    fn snapshot(&mut self, snapshot: &Arc<Snapshot>) {
        self.dialect.snapshot(self.slot, snapshot, self.outbox);
        self.counts.snapshots += 1;
    }

    fn live(&mut self, frame: &Arc<LiveFrame>) {
        if frame.sender != Some(self.me) {
            self.dialect.live(self.slot, frame, self.outbox);
        }
    }

    fn damaged(&mut self, refusal: Refusal) {
        self.damage = Some(refusal);
    }

    fn gap(&mut self, gap: Gap) {
        if D::RESUBSCRIBES_AT_GAP {
            (self.ended_at_gap, self.step_end) = (Some(self.slot), 0);
            return;
        }
        match gap.reason {
            GapReason::Trimmed => self.counts.trimmed_gaps += 1,
            _ => self.counts.reset_gaps += 1,
        }
        self.dialect.frame(Some(self.slot), &ServerFrame::Gap(gap), self.outbox);
    }
}
