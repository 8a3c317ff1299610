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
/// The shortest time that Tokio can sleep.
const TICK: Duration = Duration::from_millis(1);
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
    probes: Probes,
}

/// A pass on a busy node holds up publishers, so some floods show only in a wait after it. Such a probe delays a channel
/// that is not flooded, and so each one that finds nothing makes them rarer.
#[derive(Default)]
struct Probes {
    /// In passes.
    interval: u8,
    skipped: u8,
}

impl Probes {
    /// Counts a pass as skipped if no probe is due.
    fn is_due(&mut self) -> bool {
        let is_due = self.skipped >= self.interval;
        self.skipped += u8::from(!is_due);
        is_due
    }

    fn record(&mut self, found_flood: bool) {
        let interval = if found_flood { 0 } else { self.interval.saturating_mul(4).max(1) };
        *self = Self { interval, skipped: 0 };
    }
}

fn is_flood(events: u32, time: Duration) -> bool {
    u128::from(events) >= time.max(TICK).as_micros() * FLOOD_RATE / 1000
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
            let (started, mut next) = (Instant::now(), Some(WakerKey::MIN));
            while let Some(first) = next {
                next = self.wake_slice(first);
                tokio::task::yield_now().await;
            }
            self.gather(started.elapsed()).await;
        }
    }

    /// Holds back the next pass while events pour in, until they fill a write.
    async fn gather(&self, pass_time: Duration) {
        let (subscribers, mut news) = self.size_and_news();
        if news.events == 0 || news.bytes >= GATHER_BYTES {
            return;
        }
        if !is_flood(news.events, pass_time) && !self.0.lock().probes.is_due() {
            return;
        }
        let longest = (GATHER_PER_SUBSCRIBER * subscribers as u32).min(MAX_GATHER);
        let (started, mut found_flood) = (Instant::now(), false);
        while news.bytes < GATHER_BYTES && started.elapsed() < longest {
            let (before, since) = (news.events, Instant::now());
            sleep(TICK).await;
            news = self.size_and_news().1;
            if !is_flood(news.events - before, since.elapsed()) {
                break;
            }
            found_flood = true;
        }
        self.0.lock().probes.record(found_flood);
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
    use std::{
        sync::{
            Arc,
            atomic::{AtomicU32, Ordering::Relaxed},
        },
        task::Wake,
    };

    use tokio::task::yield_now;

    use super::*;

    /// The paused clock moves only while no task can run, so a test yields this often to let a pass end in no time.
    const TURNS_FOR_A_PASS: u32 = 600;

    /// A thousand subscribers, of which the first counts the passes.
    #[derive(Default)]
    struct Crowd {
        wakers: Wakers,
        passes: AtomicU32,
    }

    impl Wake for Crowd {
        fn wake(self: Arc<Self>) {
            self.passes.fetch_add(1, Relaxed);
        }
    }

    impl Crowd {
        fn new() -> Arc<Self> {
            let crowd = Arc::new(Self::default());
            crowd.wakers.add(&crowd.clone().into());
            (1..1000).for_each(|_| _ = crowd.wakers.add(Waker::noop()));
            crowd
        }

        fn publish(self: &Arc<Self>, events: u32) {
            if self.wakers.wake_all(News { events, bytes: events * 200 }) == Waking::NeedsPasses {
                let crowd = self.clone();
                tokio::spawn(async move { crowd.wakers.run_passes().await });
            }
        }

        /// One event comes during each pass, and none in between. Returns how many passes were held back.
        async fn trickle(self: &Arc<Self>, passes: u32) -> u32 {
            let mut held_back = 0;
            for _ in 0..passes {
                let (before, began) = (self.passes.load(Relaxed), Instant::now());
                self.publish(1);
                for turn in 0.. {
                    match self.passes.load(Relaxed) > before {
                        true => break,
                        false if turn < TURNS_FOR_A_PASS => yield_now().await,
                        false => sleep(Duration::from_millis(1)).await,
                    }
                }
                held_back += u32::from(!began.elapsed().is_zero());
            }
            held_back
        }

        /// Each millisecond, one event begins a pass, some come during it and eight after it. Returns the passes made.
        async fn flood(self: &Arc<Self>, millis: u32, during_pass: u32) -> u32 {
            let before = self.passes.load(Relaxed);
            for _ in 0..millis {
                for (events, turns) in [(1, 2), (during_pass, TURNS_FOR_A_PASS), (8, 0)] {
                    self.publish(events);
                    for _ in 0..turns {
                        yield_now().await;
                    }
                }
                sleep(Duration::from_millis(1)).await;
            }
            self.passes.load(Relaxed) - before
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_steady_channel_that_is_not_flooded_is_seldom_held_back() {
        let held_back = Crowd::new().trickle(1000).await;
        assert!(held_back < 10, "{held_back} of 1000 passes");
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_gathered_after_a_steady_spell_too() {
        // A busy node lets few events in during a pass, so it notices the flood later.
        for (during_pass, millis_to_notice) in [(7, 0), (1, 300)] {
            let crowd = Crowd::new();
            crowd.trickle(100).await;
            crowd.flood(millis_to_notice, during_pass).await;
            let passes = crowd.flood(200, during_pass).await;
            // A wait of 25 ms at most leaves room for seven. Without any wait, each millisecond would have several.
            assert!((7..40).contains(&passes), "{passes} passes with {during_pass} events during each");
        }
    }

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
