//! Wakes a channel's subscribers. Each wake costs a write, so this decides how many events a write carries.

use std::{num::NonZeroU64, task::Waker, time::Duration};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep};

/// Subscribers woken between two yields, so that one huge channel does not hold up the others. Each yield
/// costs a system call.
const SLICE: usize = 32;
/// The same while more events already wait. Publishes get in between the slices, and ride on the writes that follow.
const BUSY_SLICE: usize = 4;
/// From this many events a millisecond, a channel waits for more between two passes. Below it, the wait would only
/// add delay.
const FLOOD_RATE: u128 = 4;
/// It waits at most about as long as a pass takes, and never longer than `MAX_GATHER`. Twice these times gave a tenth
/// more deliveries, and nearly twice the p99.
const GATHER_PER_SUBSCRIBER: Duration = Duration::from_micros(25);
const MAX_GATHER: Duration = Duration::from_millis(25);
/// It stops waiting once it has a full write for each subscriber.
const GATHER_BYTES: u32 = 96 << 10;

pub type WakerKey = NonZeroU64;

/// What a channel has gained for its subscribers.
#[derive(Default, Clone, Copy)]
pub struct News {
    pub events: u32,
    /// About the size of the events' frames.
    pub bytes: u32,
}

#[must_use]
#[derive(PartialEq, Eq)]
pub enum Waking {
    /// All are woken, or a running pass will see to it.
    Arranged,
    /// The caller must have `run_passes` run in a task of its own.
    NeedsPasses,
}

#[derive(Default)]
pub struct Wakers(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// Sorted by key. A removed waker leaves a hole, until holes are half of the list. Most channels only ever
    /// have one subscriber, which then needs no allocation.
    list: SmallVec<[(WakerKey, Option<Waker>); 1]>,
    holes: u32,
    /// Since the latest pass began.
    news: News,
    pass_running: bool,
    pass_wanted: bool,
}

impl Wakers {
    pub fn add(&self, waker: &Waker) -> WakerKey {
        let list = &mut self.0.lock().list;
        let key = list.last().map_or(WakerKey::MIN, |(last, _)| last.saturating_add(1));
        list.push((key, Some(waker.clone())));
        key
    }

    pub fn remove(&self, key: WakerKey) {
        let Inner { list, holes, .. } = &mut *self.0.lock();
        if let Ok(index) = list.binary_search_by_key(&key, |(key, _)| *key) {
            list[index].1 = None;
            *holes += 1;
        }
        if *holes as usize * 2 > list.len() {
            list.retain(|(_, waker)| waker.is_some());
            list.shrink_to_fit();
            *holes = 0;
        }
    }

    /// Wakes one slice at most. A larger channel's subscribers are woken in passes.
    pub fn wake_all(&self, news: News) -> Waking {
        let mut inner = self.0.lock();
        if inner.list.len() <= SLICE {
            inner.list.iter().filter_map(|(_, waker)| waker.as_ref()).for_each(Waker::wake_by_ref);
            return Waking::Arranged;
        }
        inner.news.events = inner.news.events.saturating_add(news.events);
        inner.news.bytes = inner.news.bytes.saturating_add(news.bytes);
        inner.pass_wanted = true;
        if std::mem::replace(&mut inner.pass_running, true) { Waking::Arranged } else { Waking::NeedsPasses }
    }

    pub async fn run_passes(&self) {
        while self.begin_pass() {
            let mut next = Some(WakerKey::MIN);
            while let Some(first) = next {
                next = self.wake_slice(first);
                tokio::task::yield_now().await;
            }
            self.gather().await;
        }
    }

    /// Holds back the next pass while events pour in, until they fill a write.
    async fn gather(&self) {
        let (subscribers, mut news) = self.size_and_news();
        let longest = (GATHER_PER_SUBSCRIBER * subscribers as u32).min(MAX_GATHER);
        let (started, mut needed) = (Instant::now(), 1);
        while news.events >= needed && news.bytes < GATHER_BYTES && started.elapsed() < longest {
            let (before, since) = (news.events, Instant::now());
            sleep(Duration::from_millis(1)).await;
            news = self.size_and_news().1;
            needed = before.saturating_add((since.elapsed().as_micros() * FLOOD_RATE / 1000) as u32);
        }
    }

    fn size_and_news(&self) -> (usize, News) {
        let inner = self.0.lock();
        (inner.list.len(), inner.news)
    }

    fn begin_pass(&self) -> bool {
        let mut inner = self.0.lock();
        inner.news = News::default();
        inner.pass_running = std::mem::take(&mut inner.pass_wanted);
        inner.pass_running
    }

    /// Returns the key at which the next slice begins, if any subscribers remain.
    fn wake_slice(&self, first: WakerKey) -> Option<WakerKey> {
        let inner = self.0.lock();
        let rest = &inner.list[inner.list.partition_point(|(key, _)| *key < first)..];
        let mut wakers = rest.iter().filter_map(|(key, waker)| Some((*key, waker.as_ref()?)));
        let slice = if inner.pass_wanted { BUSY_SLICE } else { SLICE };
        wakers.by_ref().take(slice).for_each(|(_, waker)| waker.wake_by_ref());
        wakers.next().map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_shrinks_after_a_crowd_has_left_even_if_its_last_arrival_stays() {
        let wakers = Wakers::default();
        let keys: Vec<_> = (0..10_000).map(|_| wakers.add(Waker::noop())).collect();
        keys[..9_999].iter().for_each(|key| wakers.remove(*key));
        let inner = wakers.0.lock();
        assert!(inner.list.capacity() <= 2, "{} places for one waker", inner.list.capacity());
        assert!(inner.list.iter().any(|(key, waker)| *key == keys[9_999] && waker.is_some()));
    }
}
