//! The hub's way to the store. It limits how many reads run at once, and how fast new channels appear.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use segue_protocol::Code;
use serde_json::value::RawValue;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};

use super::{entry::Interner, page::EntryPage, snapshot::Snapshot};
use crate::{
    clock::unix_micros,
    config::{Policy, Retention, SharedConfig},
    rate::RateLimit,
    refusal::Refusal,
    store::{Append, Body, NewEvent, Page, Read, Span, Store, StoreError, presence::Members, timed},
};

/// Enough to keep the connection to Redis busy. The rest of a storm waits, and shares reads while it does.
const CONCURRENT_SMALL_READS: usize = 128;
/// Redis answers in order, so a small read can wait behind this many pages: some tens of milliseconds.
const CONCURRENT_LARGE_READS: usize = 32;
/// A publish waits behind the reads that Redis has been sent, and each of these takes it about a millisecond.
const CONCURRENT_FULL_READS: usize = 2;
/// A read for a newcomer is followed by a rest of this many times its duration, up to a limit. The busier the store or
/// the node is, the longer reads take, and so the more room this leaves for live events.
const REST_FACTOR: u32 = 3;
const MAX_REST: Duration = Duration::from_millis(50);
const MAX_WAIT_FOR_PERMIT: Duration = Duration::from_secs(5);
/// The name of the event that ends a channel whose producer went quiet.
const IDLE_EVENT: &str = "segue.idle";

/// Each size has permits of its own, so that clients who resume long backlogs cannot keep others from connecting.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReadSize {
    /// A head, or one of Segue's own notes.
    Small,
    /// Events, or a channel's state or members.
    Large,
    /// The same, of a channel whose pages are full.
    Full,
    /// The same, for a subscriber that has taken no event yet. Asking for a page costs a client nothing, so these run
    /// one at a time with rests in between.
    FullForNewcomer,
}

impl ReadSize {
    pub fn of(span: Span) -> Self {
        if span == Span::Head { Self::Small } else { Self::Large }
    }
}

/// Whether creating a channel counts against `max_new_channel_rate`.
#[derive(Clone, Copy)]
pub enum Creation {
    Unlimited,
    /// For subscribers, who are not trusted with the store's memory.
    RateLimited,
}

pub struct Source {
    pub store: Arc<dyn Store>,
    pub interner: Interner,
    config: SharedConfig,
    small_reads: Semaphore,
    large_reads: Semaphore,
    full_reads: Semaphore,
    newcomer_reads: Semaphore,
    new_channels: Mutex<RateLimit>,
}

/// A permit for one read of the store.
pub struct ReadPermit<'a> {
    source: &'a Source,
    size: ReadSize,
    granted_at: Instant,
    _permit: SemaphorePermit<'a>,
}

impl Source {
    pub fn new(store: Arc<dyn Store>, config: SharedConfig) -> Self {
        Self {
            store,
            interner: Interner::default(),
            config,
            small_reads: Semaphore::new(CONCURRENT_SMALL_READS),
            large_reads: Semaphore::new(CONCURRENT_LARGE_READS),
            full_reads: Semaphore::new(CONCURRENT_FULL_READS),
            newcomer_reads: Semaphore::new(1),
            new_channels: Mutex::new(RateLimit::new(Instant::now())),
        }
    }

    pub async fn permit(&self, size: ReadSize) -> Result<ReadPermit<'_>, Refusal> {
        let permits = match size {
            ReadSize::Small => &self.small_reads,
            ReadSize::Large => &self.large_reads,
            ReadSize::Full => &self.full_reads,
            ReadSize::FullForNewcomer => &self.newcomer_reads,
        };
        match timeout(MAX_WAIT_FOR_PERMIT, permits.acquire()).await {
            Ok(Ok(permit)) => {
                Ok(ReadPermit { source: self, size, granted_at: Instant::now(), _permit: permit })
            }
            _ => Err(StoreError::temporary("too many reads are waiting").into()),
        }
    }
}

impl ReadPermit<'_> {
    pub async fn read_existing(
        self,
        channel: &str,
        retention: Retention,
        span: Span,
    ) -> Result<Option<Page>, Refusal> {
        Ok(self.call(Read { channel: channel.into(), span, retention, create: false }).await?)
    }

    pub async fn members(self, channel: &str, known_version: Option<u64>) -> Result<Members, Refusal> {
        Ok(timed("presence", self.source.store.members(channel, known_version)).await?)
    }

    /// Creates the channel if it does not exist, and ends it if it has been idle for too long.
    pub async fn read(
        &self,
        channel: &Arc<str>,
        policy: &Policy,
        span: Span,
        creation: Creation,
    ) -> Result<EntryPage, Refusal> {
        let read = |create| Read { channel: channel.clone(), span, retention: policy.retention, create };
        let page = match self.call(read(false)).await? {
            Some(page) if !page.head.ended && policy.is_idle(page.head.position, unix_micros()) => {
                // If the store takes no writes just now, the page is still good, and the next read tries again.
                let _ = timed("append", self.source.store.append(idle_end(channel, policy))).await;
                self.call(read(false)).await?.unwrap_or(page)
            }
            Some(page) => page,
            None => {
                self.check_rate(creation)?;
                self.call(read(true)).await?.ok_or_else(|| StoreError::temporary("a new head vanished"))?
            }
        };
        let mut entry_page = match page.state {
            Some(state) => EntryPage::of_snapshot(page.head, Snapshot::new(channel, &page.head, state)),
            None => EntryPage::new(page.head, self.source.interner.entries(channel, page.records)),
        };
        entry_page.start = page.start.unwrap_or(entry_page.start);
        entry_page.mean_event_bytes = page.mean_event_bytes;
        Ok(entry_page)
    }

    /// Gives the permit back, after the rest that its size asks for.
    pub async fn release(self) {
        if self.size == ReadSize::FullForNewcomer {
            sleep(MAX_REST.min(self.granted_at.elapsed() * REST_FACTOR)).await;
        }
    }

    async fn call(&self, read: Read) -> Result<Option<Page>, StoreError> {
        timed("read", self.source.store.read(read)).await
    }

    fn check_rate(&self, creation: Creation) -> Result<(), Refusal> {
        let rate = self.source.config.get().settings.max_new_channel_rate;
        match creation {
            Creation::RateLimited if !self.source.new_channels.lock().allow(Instant::now(), rate) => {
                Err(Refusal::new(Code::RateLimited, format!("this node takes {rate} new channels a second")))
            }
            _ => Ok(()),
        }
    }
}

fn idle_end(channel: &Arc<str>, policy: &Policy) -> Append {
    let body = Body::new(Some(IDLE_EVENT.into()), RawValue::NULL.to_owned());
    Append {
        channel: channel.clone(),
        events: vec![NewEvent { body, end: true, idempotency_key: None, queued: None }],
        retention: policy.retention,
        only_if_idle: policy.end_after_idle,
    }
}
