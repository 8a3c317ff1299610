//! Fan-out: follows the channels that have readers on this node, and keeps their newest events in memory.

mod channel;
mod entry;
mod items;
mod live;
mod page;
mod progress;
mod reader;
mod registry;
mod roster_snapshot;
mod sink;
mod snapshot;
mod snapshots;
mod source;
mod tail;
mod wakers;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use segue_protocol::Place;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep_until},
};

pub use self::{
    entry::{Encoding, Entry, FRAME_OVERHEAD},
    items::{Item, Items},
    live::BusMessage,
    page::EntryPage,
    progress::{Mode, Progress},
    reader::{Bookmark, Fetching, Origin, Pause, Reader, span_after},
    roster_snapshot::MemberMap,
    sink::{LiveFrame, Sink},
    snapshot::Snapshot,
};
use crate::{
    budget::Pool,
    config::{Policy, Retention, Rules, SharedConfig},
    refusal::Refusal,
    store::{Page, Span, Store},
};
use channel::{Channel, Common};
use registry::Registry;
use source::{Creation, ReadSize, Source};

/// How often a quiet channel is compared with the store, unless there are too many channels for that.
const COMPARE_INTERVAL: Duration = Duration::from_secs(5);
/// The most comparisons a second, which take a few percent of a Redis.
const COMPARE_RATE: u32 = 2000;
/// A sweep over all channels is spread out in steps, so that its comparisons do not reach the store in one burst.
const SWEEP_STEP: Duration = Duration::from_millis(4);
/// Spares a node with few channels most of the steps.
const FEWEST_SWEPT_AT_ONCE: usize = 32;

pub struct Hub {
    common: Arc<Common>,
}

impl Hub {
    pub fn start(store: Arc<dyn Store>, config: SharedConfig, tails: Arc<Pool>) -> Arc<Self> {
        let source = Source::new(store, config.clone());
        let common = Common { channels: Registry::default(), source, tails, runtime: Handle::current() };
        let hub = Arc::new(Self { common: Arc::new(common) });
        tokio::spawn(keep_sweeping(Arc::downgrade(&hub), config));
        hub
    }

    /// Gives a reader of the channel, and the subscriber's place in it.
    pub async fn subscribe(
        &self,
        name: &str,
        policy: Policy,
        origin: Origin,
    ) -> Result<(Reader, Progress), Refusal> {
        let channel = self.common.channels.join(name, |name| Channel::new(self.common.clone(), name, policy));
        Reader::open(channel, origin).await
    }

    /// A reader for a subscriber from another process, which already has its place.
    pub fn resume(&self, name: &str, policy: Policy, roster_version: Option<u64>) -> Reader {
        Reader::new(
            self.common.channels.join(name, |name| Channel::new(self.common.clone(), name, policy)),
            0,
            roster_version,
        )
    }

    /// A read for the backend, which needs no subscription.
    pub async fn read(&self, name: &str, policy: &Policy, span: Span) -> Result<EntryPage, Refusal> {
        let permit = self.common.source.permit(ReadSize::of(span)).await?;
        permit.read(&name.into(), policy, span, Creation::Unlimited).await
    }

    /// Where a subscription from this origin would begin.
    pub async fn place_of(&self, name: &str, policy: &Policy, origin: Origin) -> Result<Place, Refusal> {
        match origin.given_place() {
            Some(place) => Ok(place),
            None => Ok(Place::At(self.read(name, policy, origin.span()).await?.start)),
        }
    }

    /// Reads a head or one small event, and does not create the channel.
    pub async fn read_existing(
        &self,
        name: &str,
        retention: Retention,
        span: Span,
    ) -> Result<Option<Page>, Refusal> {
        self.common.source.permit(ReadSize::Small).await?.read_existing(name, retention, span).await
    }

    /// Frees what this node holds of the channel's events and state up to the stamp.
    pub fn erase_through(&self, name: &str, stamp: u64) {
        if let Some(channel) = self.common.channels.get(name) {
            channel.erase_through(stamp);
        }
    }

    /// The channels that have readers here, without Segue's own, and how many each has.
    pub fn user_channels(&self) -> impl Iterator<Item = (Arc<str>, usize)> {
        let channels =
            self.common.channels.all().into_iter().filter(|channel| !channel.name.starts_with('*'));
        channels.map(|channel| (channel.name.clone(), channel.readers.load(Relaxed)))
    }

    /// Gives new rules to the channels that already have readers.
    pub fn apply_rules(&self, rules: &Rules) {
        for channel in self.common.channels.all().iter().filter(|channel| !channel.name.starts_with('*')) {
            channel.set_policy(rules.policy(&channel.name));
        }
    }

    /// Looks at this node's copy of a channel's members. It has one only while it follows the channel.
    pub fn with_roster<T>(&self, name: &str, look: impl Fn(&MemberMap) -> T) -> Option<T> {
        self.common.channels.get(name)?.live.get()?.read().members().map(look)
    }

    pub fn readers_of(&self, name: &str) -> usize {
        self.common.channels.get(name).map_or(0, |channel| channel.readers.load(Relaxed))
    }
}

async fn keep_sweeping(hub: Weak<Hub>, config: SharedConfig) {
    let mut applied = config.get();
    while let Some(hub) = hub.upgrade() {
        // A reload misses a channel whose first reader arrives at that very moment.
        if !Arc::ptr_eq(&applied, &config.get()) {
            applied = config.get();
            hub.apply_rules(&applied.rules);
        }
        let (started, channels) = (Instant::now(), hub.common.channels.all_weakly());
        hub.common.source.interner.sweep();
        drop(hub);
        let interval = COMPARE_INTERVAL.max(Duration::from_secs(1) * channels.len() as u32 / COMPARE_RATE);
        // Heads must be renewed well within their lifetime, however short that is set.
        let period =
            (config.get().rules.shortest_retention() / 4).clamp(SWEEP_STEP * 3, Duration::from_secs(1));
        let most_steps = (period.as_millis() / SWEEP_STEP.as_millis()) as usize;
        let per_step = channels.len().div_ceil(most_steps).max(FEWEST_SWEPT_AT_ONCE);
        let steps = channels.len().div_ceil(per_step).max(1) as u32;
        let mut channels = channels.into_iter();
        for step in 1..=steps {
            let now = Instant::now();
            for channel in channels.by_ref().take(per_step).filter_map(|channel| channel.upgrade()) {
                // Channels that began together, as after a deploy, should not stay in step.
                channel.sweep(now, interval.mul_f32(rand::random_range(0.7..1.0)));
            }
            sleep_until((started + period * step / steps).max(now + SWEEP_STEP / 4)).await;
        }
    }
}
