//! A channel's newest events, as an unbroken chain that ends at the head that this node knows.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use segue_protocol::Position;
use tokio::time::Instant;

use super::entry::{Entry, mean_frame_bytes};
use crate::budget::{Lease, Pressure};

/// About 5,000 small events, which is seconds of a hot channel. Readers further behind use the store.
const TAIL_BYTES: usize = 3 << 20;
/// Longer than a client takes to reconnect, so that a deploy is served from memory.
const TAIL_AGE: Duration = Duration::from_secs(5);
/// The same when memory is short, or every reader is blocked. Readers that keep up have had an event long before this.
const SHORT_TAIL_AGE: Duration = Duration::from_millis(500);

/// Whether any of a channel's readers can take events now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Active,
    AllBlocked,
}

pub struct Tail {
    /// `None` until the store has said where the channel stands, and again while its feed is broken.
    head: Option<Position>,
    entries: VecDeque<Arc<Entry>>,
    lease: Lease,
    /// Counts the times that the chain was broken off.
    epoch: u32,
    /// The stamp of the latest erasure that this node knows of. No entry is as old as that.
    erased: u64,
    /// `erased` has been read from the store since the feed last broke, so no erasure can have been missed.
    verified: bool,
    /// Counts the times that `verified` was put in doubt.
    doubts: u32,
}

/// What a tail knew of erasures when a read began.
#[derive(Clone, Copy)]
pub struct ErasureMark {
    erased: u64,
    doubts: u32,
}

impl Tail {
    pub fn new(lease: Lease) -> Self {
        Self { head: None, entries: VecDeque::new(), lease, epoch: 0, erased: 0, verified: false, doubts: 0 }
    }

    pub fn head(&self) -> Option<Position> {
        self.head
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn restart_at(&mut self, head: Option<Position>) {
        (self.head, self.entries, self.epoch) = (head, VecDeque::new(), self.epoch.wrapping_add(1));
        self.lease.resize(0);
        self.doubt();
    }

    pub fn erased(&self) -> u64 {
        self.erased
    }

    pub fn is_verified(&self) -> bool {
        self.verified
    }

    /// The feed may have missed an erasure.
    pub fn doubt(&mut self) {
        (self.verified, self.doubts) = (false, self.doubts.wrapping_add(1));
    }

    pub fn erasure_mark(&self) -> ErasureMark {
        ErasureMark { erased: self.erased, doubts: self.doubts }
    }

    /// Whether the feed has worked without a break since the mark was taken.
    pub fn is_unbroken_since(&self, mark: ErasureMark) -> bool {
        self.doubts == mark.doubts
    }

    /// Takes the latest erasure from a read during which the feed did not break. After a rollback it can be older
    /// than the one that was known.
    pub fn verify(&mut self, mark: ErasureMark, erased: u64) {
        if self.erased == mark.erased {
            self.erased = self.erased.min(erased);
        }
        self.erase_through(erased);
        self.verified = true;
    }

    pub fn erase_through(&mut self, stamp: u64) {
        self.erased = self.erased.max(stamp);
        self.drop_while(|tail, oldest| oldest.position.stamp <= tail.erased);
    }

    pub fn mean_frame_bytes(&self) -> usize {
        mean_frame_bytes(self.lease.bytes(), self.entries.len())
    }

    /// What follows `position`, or `None` if that is not on this chain.
    pub fn after(&self, position: Position) -> Option<impl Iterator<Item = &Arc<Entry>>> {
        let head = self.head?;
        let behind = usize::try_from(head.offset.checked_sub(position.offset)?).ok()?;
        let index = self.entries.len().checked_sub(behind)?;
        let there = self.entries.get(index).map_or(head, |entry| entry.previous);
        (there == position).then(|| self.entries.range(index..))
    }

    /// Takes a live event. One that does not continue the chain starts a new one, so that every reader
    /// who has not reached it goes to the store for what lies between.
    ///
    /// A tail whose readers are all blocked uses only the first half of the pool. That leaves the second half
    /// to readers that keep up, however many others stall.
    pub fn push(&mut self, entry: Arc<Entry>, readers: Readers, now: Instant) {
        if self.head != Some(entry.previous) {
            if self.after(entry.position).is_some() {
                return;
            }
            self.restart_at(None);
        }
        self.head = Some(entry.position);
        if entry.position.stamp <= self.erased {
            return;
        }
        let (max_bytes, min_events) = match (self.lease.pressure(), readers) {
            (Pressure::Low, _) | (Pressure::High, Readers::Active) => (TAIL_BYTES, 1),
            (Pressure::Full, Readers::Active) => (self.lease.bytes(), 1),
            (_, Readers::AllBlocked) => (0, 0),
        };
        self.lease.grow(entry.bytes());
        self.entries.push_back(entry);
        let max_age = if readers == Readers::AllBlocked { SHORT_TAIL_AGE } else { self.max_age() };
        self.drop_while(|tail, oldest| {
            tail.entries.len() > min_events
                && (tail.lease.bytes() > max_bytes || oldest.created_at + max_age < now)
        });
    }

    /// Extends the chain backwards from a page, so that those who resume next need not read it again. Any client
    /// can cause this, so it too uses only the first half of the pool.
    pub fn backfill(&mut self, page: &[Arc<Entry>]) {
        for entry in page.iter().rev() {
            let oldest = self.entries.front().map(|oldest| oldest.previous).or(self.head);
            let fits =
                self.lease.bytes() + entry.bytes() <= TAIL_BYTES && self.lease.pressure() == Pressure::Low;
            if oldest == Some(entry.position) && fits && entry.position.stamp > self.erased {
                self.lease.grow(entry.bytes());
                self.entries.push_front(entry.clone());
            }
        }
    }

    pub fn drop_through(&mut self, last: Position) {
        self.drop_while(|_, oldest| oldest.position.stamp <= last.stamp);
    }

    /// Drops old events, and counts the encodings that have been made of the others.
    pub fn sweep(&mut self, now: Instant) {
        let max_age = self.max_age();
        self.drop_while(|_, oldest| oldest.created_at + max_age < now);
        self.lease.resize(self.entries.iter().map(|entry| entry.bytes()).sum());
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
    }

    fn max_age(&self) -> Duration {
        if self.lease.pressure() == Pressure::Low { TAIL_AGE } else { SHORT_TAIL_AGE }
    }

    fn drop_while(&mut self, unwanted: impl Fn(&Self, &Entry) -> bool) {
        while self.entries.front().is_some_and(|oldest| unwanted(self, oldest)) {
            self.lease.shrink(self.entries.pop_front().map_or(0, |oldest| oldest.bytes()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;
    use crate::{
        budget::Pool,
        store::{Body, Record},
    };

    const START: Position = Position { offset: 0, stamp: 10 };

    fn push(tail: &mut Tail, previous: Position, stamp: u64, readers: Readers) -> Position {
        let (position, now) = (Position { offset: previous.offset + 1, stamp }, Instant::now());
        let record =
            Record { position, previous, end: false, body: Body::new(None, RawValue::NULL.to_owned()) };
        tail.push(Arc::new(Entry::new(&"a".into(), record, now)), readers, now);
        position
    }

    fn filled(pool: &Arc<Pool>, events: usize, readers: Readers) -> Tail {
        let mut tail = Tail::new(pool.lease());
        (0..events).fold(START, |head, _| push(&mut tail, head, head.stamp + 1, readers));
        tail
    }

    #[test]
    fn an_event_that_follows_by_offset_alone_starts_a_new_chain() {
        let mut tail = filled(&Pool::new(1 << 20), 1, Readers::Active);
        assert_eq!(tail.after(START).map(Iterator::count), Some(1));

        let other_first = Position { offset: 1, stamp: 21 };
        push(&mut tail, other_first, 22, Readers::Active);
        assert!(tail.after(START).is_none());
        assert_eq!(tail.after(other_first).map(Iterator::count), Some(1));
    }

    #[test]
    fn tails_of_blocked_readers_leave_half_of_the_pool_to_the_others() {
        let pool = Pool::new(1 << 20);
        let _stalled: Vec<_> = (0..100).map(|_| filled(&pool, 100, Readers::AllBlocked)).collect();
        assert!((400 << 10..520 << 10).contains(&pool.held()), "{} bytes", pool.held());
        assert_eq!(filled(&pool, 1000, Readers::Active).after(START).map(Iterator::count), Some(1000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_tail_that_nobody_reads_keeps_events_only_briefly() {
        for (readers, kept) in [(Readers::Active, 20), (Readers::AllBlocked, 6)] {
            let (mut tail, mut head) = (Tail::new(Pool::new(1 << 20).lease()), START);
            for _ in 0..20 {
                tokio::time::advance(Duration::from_millis(100)).await;
                head = push(&mut tail, head, head.stamp + 1, readers);
            }
            assert_eq!(tail.entries.len(), kept);
        }
    }

    #[test]
    fn a_full_pool_stops_tails_from_growing_and_is_given_back_with_them() {
        let pool = Pool::new(100 << 10);
        let tail = filled(&pool, 5000, Readers::Active);
        assert!((100 << 10..101 << 10).contains(&pool.held()), "{} bytes", pool.held());
        drop(tail);
        assert_eq!(pool.held(), 0);
    }
}
