//! One channel on this node: keeps its tail true to the store, and shares reads among its readers.

mod comparison;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use segue_protocol::{Code, Position};
use tokio::{runtime::Handle, sync::oneshot, task::yield_now, time::Instant};

use super::{
    live::{Applied, BusMessage, Live},
    page::FetchedPage,
    registry::Registry,
    roster_snapshot::SnapshotWriter,
    snapshots::Snapshots,
    source::{Creation, ReadPermit, ReadSize, Source},
    tail::{Readers, Tail},
    wakers::{News, Wakers, Waking},
};
use crate::{
    budget::Pool,
    clock::unix_micros,
    config::Policy,
    refusal::Refusal,
    shared_call::SharedCalls,
    store::{Follower, Head, Record, Span},
};

/// The memory that the entries of a full page take, at least.
const FULL_PAGE_BYTES: usize = 256 << 10;
/// A few events of this size fill a page.
const PAGE_FILLING_EVENT_BYTES: usize = 32 << 10;

/// What all of a node's channels have in common.
pub struct Common {
    pub channels: Registry,
    pub source: Source,
    pub tails: Arc<Pool>,
    /// The embedded store calls followers from a thread outside the runtime.
    pub runtime: Handle,
}

type ReadResult = Result<FetchedPage, Refusal>;

/// Whom a read is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// A subscriber that has taken no event of this channel yet, and so may never read at all.
    Newcomer,
    Reading,
}

pub struct Channel {
    pub name: Arc<str>,
    policy: RwLock<Policy>,
    pub tail: RwLock<Tail>,
    pub live: OnceLock<Box<RwLock<Live>>>,
    pub wakers: Wakers,
    /// Changed only under the lock of the registry's map.
    pub readers: AtomicUsize,
    pub blocked_readers: AtomicUsize,
    snapshots: OnceLock<Box<Snapshots>>,
    pub common: Arc<Common>,
    followed: AtomicBool,
    /// Creating it does not count against the rate of new channels: it is Segue's own, or has had a subscriber.
    is_admitted: AtomicBool,
    /// Its events are large, or the last read of events or state filled a page, so the next one probably will.
    has_full_pages: AtomicBool,
    /// Reads that have not begun. Only those may be joined, as `EntryPage::deliver` explains.
    waiting_reads: Mutex<SharedCalls<(Span, ReadSize), ReadResult>>,
    comparison: Mutex<Comparison>,
}

/// The state of comparing the tail's head, and any roster, with the store's.
struct Comparison {
    running: bool,
    wanted: bool,
    /// When the store last told this node where the channel stands.
    heard_at: Instant,
    ended: bool,
    /// The channel's first reader, who waits for the head that the next comparison reads.
    first_reader: Option<oneshot::Sender<ReadResult>>,
}

impl Channel {
    pub fn new(common: Arc<Common>, name: Arc<str>, policy: Policy) -> Self {
        let comparison = Comparison {
            running: false,
            wanted: false,
            heard_at: Instant::now(),
            ended: false,
            first_reader: None,
        };
        Self {
            is_admitted: AtomicBool::new(name.starts_with('*')),
            name,
            policy: RwLock::new(policy),
            tail: RwLock::new(Tail::new(common.tails.lease())),
            live: OnceLock::new(),
            wakers: Wakers::default(),
            readers: AtomicUsize::new(0),
            blocked_readers: AtomicUsize::new(0),
            snapshots: OnceLock::new(),
            common,
            followed: AtomicBool::new(false),
            has_full_pages: AtomicBool::new(false),
            waiting_reads: Mutex::new(SharedCalls::new()),
            comparison: Mutex::new(comparison),
        }
    }

    pub fn policy(&self) -> Policy {
        *self.policy.read()
    }

    pub fn set_policy(self: &Arc<Self>, policy: Policy) {
        let before = std::mem::replace(&mut *self.policy.write(), policy);
        match (before.presence, policy.presence) {
            (false, true) => self.ask_for_comparison(),
            (true, false) => self.live().write().forget_roster(),
            _ => {}
        }
    }

    pub fn follow(self: &Arc<Self>) {
        self.is_admitted.store(true, Relaxed);
        if !self.followed.swap(true, Relaxed) {
            self.common.source.store.follow(&self.name, self.clone());
        }
    }

    pub fn unfollow(&self) {
        if self.followed.swap(false, Relaxed) {
            self.common.source.store.unfollow(&self.name);
        }
    }

    pub fn has_full_pages(&self) -> bool {
        self.has_full_pages.load(Relaxed)
    }

    pub fn snapshots(&self) -> &Snapshots {
        self.snapshots.get_or_init(|| Box::new(Snapshots::new(&self.common.tails)))
    }

    /// Frees the events and the state up to the stamp. Readers are woken, and free their pages.
    pub fn erase_through(self: &Arc<Self>, stamp: u64) {
        if stamp > self.tail.read().erased() {
            self.tail.write().erase_through(stamp);
            self.snapshots.get().inspect(|snapshots| snapshots.erase_through(stamp));
            self.wake_readers();
        }
    }

    /// Lets all other tasks run between the writer's steps.
    pub fn finish_roster_snapshot(self: &Arc<Self>, mut writer: SnapshotWriter) {
        let channel = self.clone();
        self.common.runtime.spawn(async move {
            while writer.step() {
                yield_now().await;
            }
            channel.live().read().finish_snapshot(writer);
            channel.wake_readers();
        });
    }

    fn wake_readers(self: &Arc<Self>) {
        self.wake_readers_for(News::default());
    }

    fn wake_readers_for(self: &Arc<Self>, news: News) {
        if self.wakers.wake_all(news) == Waking::NeedsPasses {
            let channel = self.clone();
            self.common.runtime.spawn(async move { channel.wakers.run_passes().await });
        }
    }

    /// A read that begins after this call. It runs in a task of its own, so a stalled reader holds no permit.
    pub async fn read(self: &Arc<Self>, span: Span, asker: Asker) -> ReadResult {
        let size = match ReadSize::of(span) {
            size if size == ReadSize::Small || !self.has_full_pages() => size,
            _ if asker == Asker::Newcomer && span != Span::State => ReadSize::FullForNewcomer,
            _ => ReadSize::Full,
        };
        let answer = {
            let mut waiting = self.waiting_reads.lock();
            waiting.join(&(span, size)).unwrap_or_else(|| {
                let (reply, answer) = waiting.open((span, size));
                self.common.runtime.spawn(self.clone().run_read(span, size, reply));
                answer
            })
        };
        answer.await.unwrap_or_else(|_| Err(Refusal::new(Code::StoreUnavailable, "the read was cut short")))
    }

    async fn run_read(self: Arc<Self>, span: Span, size: ReadSize, mut reply: oneshot::Sender<ReadResult>) {
        let mut state_guard = None;
        let permit = async {
            if span == Span::State {
                state_guard = Some(Box::pin(self.snapshots().read_guard()).await);
            }
            self.common.source.permit(size).await
        };
        let permit = tokio::select! {
            biased;
            () = reply.closed() => None,
            permit = permit => Some(permit),
        };
        self.waiting_reads.lock().close(&(span, size));
        match permit {
            Some(Ok(permit)) => {
                let _ = reply.send(self.read_with(&permit, span).await);
                permit.release().await;
            }
            Some(Err(refusal)) => _ = reply.send(Err(refusal)),
            None => {}
        }
    }

    async fn read_with(self: &Arc<Self>, permit: &ReadPermit<'_>, span: Span) -> ReadResult {
        let (known, epoch) = self.known_head();
        let creation =
            if self.is_admitted.load(Relaxed) { Creation::Unlimited } else { Creation::RateLimited };
        let page = permit.read(&self.name, &self.policy(), span, creation).await?;
        let is_full = page.bytes >= FULL_PAGE_BYTES || page.mean_event_bytes >= PAGE_FILLING_EVENT_BYTES;
        if is_full || matches!(span, Span::After { .. } | Span::State) {
            self.has_full_pages.store(is_full, Relaxed);
        }

        self.erase_through(page.head.erased);
        if known.is_some_and(|known| is_of_a_lost_log(known, &page.head)) {
            self.tail.write().restart_at(None);
            self.ask_for_comparison();
        } else if self.readers.load(Relaxed) > 1 && !page.entries.is_empty() {
            self.tail.write().backfill(&page.entries);
        }
        let fetched = FetchedPage { page: Arc::new(page), epoch };
        if span == Span::State {
            self.snapshots().keep(&fetched, &self.tail);
        }
        Ok(fetched)
    }

    fn known_head(&self) -> (Option<Position>, u32) {
        let tail = self.tail.read();
        (tail.head(), tail.epoch())
    }

    /// Drops old events, and compares a channel that has been quiet for `interval` with the store. That finds a
    /// last event that the feed lost, keeps the head from expiring, and ends a stream whose producer has died.
    pub fn sweep(self: &Arc<Self>, now: Instant, interval: Duration) {
        let head = {
            let mut tail = self.tail.write();
            tail.sweep(now);
            tail.head()
        };
        if let Some(live) = self.live.get() {
            live.write().sweep(now);
        }
        self.snapshots.get().inspect(|snapshots| snapshots.sweep(now));
        let comparison = self.comparison.lock();
        let idle = head.is_some_and(|head| !comparison.ended && self.policy().is_idle(head, unix_micros()));
        let due = idle || now >= comparison.heard_at + interval.min(self.policy().retention.age / 2);
        drop(comparison);
        if due && self.followed.load(Relaxed) {
            self.ask_for_comparison();
        }
    }

    fn live(&self) -> &RwLock<Live> {
        self.live.get_or_init(|| Box::new(RwLock::new(Live::new(&self.common.tails))))
    }
}

/// Whether a position that was known before the store gave this head cannot be part of its log.
fn is_of_a_lost_log(known: Position, head: &Head) -> bool {
    known != head.position && (known.stamp >= head.position.stamp || known.stamp < head.born)
}

impl Follower for Channel {
    fn events(self: Arc<Self>, records: Vec<Record>) {
        let Some(last) = records.last() else { return self.ask_for_comparison() };
        let now = Instant::now();
        let mut comparison = self.comparison.lock();
        comparison.ended = last.end;
        // An event shows that the head is current, but says nothing of the roster.
        if !self.policy().presence {
            comparison.heard_at = now;
        }
        drop(comparison);

        let any_active = self.readers.load(Relaxed) > self.blocked_readers.load(Relaxed);
        let readers = if any_active { Readers::Active } else { Readers::AllBlocked };
        let (mut tail, mut news) = (self.tail.write(), News::default());
        for record in records {
            let entry = self.common.source.interner.entry(&self.name, record, now);
            news = News {
                events: news.events + 1,
                bytes: news.bytes.saturating_add(entry.frame_bytes() as u32),
            };
            tail.push(entry, readers, now);
        }
        drop(tail);
        self.wake_readers_for(news);
    }

    fn broadcast(self: Arc<Self>, line: &str) {
        match serde_json::from_str(line) {
            Ok(BusMessage::Signal { sender, frame }) => self.live().write().add_signal(sender, frame),
            Ok(BusMessage::Presence(changes)) if self.policy().presence => {
                if self.live().write().apply(changes) == Applied::OutOfStep {
                    self.ask_for_comparison();
                }
            }
            _ => return,
        }
        self.wake_readers();
    }

    fn erased(self: Arc<Self>, stamp: u64) {
        self.erase_through(stamp);
    }

    fn following(self: Arc<Self>) {
        self.tail.write().doubt();
        self.ask_for_comparison();
    }

    fn interrupted(self: Arc<Self>) {
        self.tail.write().restart_at(None);
    }
}
