//! One run: a fresh server, its subscribers and publishers, and the figures that it yields.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use super::deliveries::{Deliveries, LatencyMode};
use super::options::Bench;
use super::publisher::RawPublisher;
use super::server::{BenchStore, Server};
use super::subscriber::Subscriber;
use super::target::{Feature, Target, Transport};
use crate::usage;

/// Channel 0 takes the publish that tells whether a server is up.
pub const FIRST_CHANNEL: usize = 1;
/// Below the smallest accept queue among the targets; an overflow costs a second.
pub const HANDSHAKES: usize = 256;
/// `flood` never pauses while subscribers are fewer than this many events behind.
const MIN_ALLOWED_BACKLOG: u64 = 32;
/// The share of a core, in percent, above which it counts as full.
const SATURATED_PERCENT: f64 = 90.0;

pub struct BenchRun<'a> {
    pub options: &'a Bench,
    pub target: Target,
    pub store: &'a BenchStore,
    // Dropped before the subscribers, so that it does not have to handle their disconnects.
    pub server: Server,
    pub deliveries: Rc<RefCell<Deliveries>>,
    pub figures: Vec<(String, f64)>,
    pub generator_was_the_limit: bool,
    listeners: JoinSet<()>,
}

/// What one subscriber asks for.
pub struct Subscription<'a> {
    pub channels: Range<usize>,
    pub after: Option<&'a Value>,
    pub latency: LatencyMode,
}

impl Subscription<'_> {
    pub fn live(channel: usize) -> Self {
        Self { channels: channel..channel + 1, after: None, latency: LatencyMode::Ignored }
    }
}

/// The counters at one moment.
pub struct Counters {
    at: Instant,
    delivered: u64,
    /// Of the server, Redis and the generator.
    cpu: [Duration; 3],
}

/// What happened between a `Counters` and the last delivery.
pub struct Measurement {
    pub seconds: f64,
    pub deliveries: f64,
    cpu_seconds: [f64; 3],
}

impl<'a> BenchRun<'a> {
    /// Counts deliveries on `channels` channels, and on one more for the `neighbour` row.
    pub async fn start(
        options: &'a Bench,
        target: Target,
        feature: Option<Feature>,
        store: &'a BenchStore,
        channels: usize,
    ) -> Result<Self> {
        Ok(Self {
            options,
            target,
            store,
            server: Server::start(options, target, feature, store).await?,
            deliveries: Rc::new(RefCell::new(Deliveries::new(FIRST_CHANNEL + channels + 1)?)),
            figures: Vec::new(),
            generator_was_the_limit: false,
            listeners: JoinSet::new(),
        })
    }

    /// Subscribes, `at_once` at a time, and hands each subscriber to `then`.
    pub async fn connect(
        &self,
        transport: Transport,
        subscriptions: impl Iterator<Item = Subscription<'_>>,
        at_once: usize,
        mut then: impl FnMut(Subscriber),
    ) -> Result<()> {
        let handshakes = stream::iter(subscriptions).map(|subscription| async move {
            let index = self
                .deliveries
                .borrow_mut()
                .add_subscriber(subscription.channels.clone(), subscription.latency);
            let counter = Some((self.deliveries.clone(), index));
            let mut subscriber = Subscriber::connect(self.server.address(), counter).await?;
            subscriber.subscribe(self.target, transport, subscription.channels, subscription.after).await?;
            anyhow::Ok(subscriber)
        });
        let mut handshakes = handshakes.buffer_unordered(at_once);
        while let Some(subscriber) = handshakes.try_next().await? {
            then(subscriber);
        }
        Ok(())
    }

    /// Subscribes, and counts what arrives from then on.
    pub async fn subscribe(
        &mut self,
        transport: Transport,
        subscriptions: impl Iterator<Item = Subscription<'_>>,
        at_once: usize,
    ) -> Result<()> {
        let mut listeners = std::mem::take(&mut self.listeners);
        let listen = |subscriber: Subscriber| drop(listeners.spawn_local(subscriber.listen()));
        self.connect(transport, subscriptions, at_once, listen).await?;
        self.listeners = listeners;
        Ok(())
    }

    pub fn listen(&mut self, subscriber: Subscriber) {
        self.listeners.spawn_local(subscriber.listen());
    }

    pub async fn publishers(&self, count: usize) -> Result<Vec<RawPublisher>> {
        try_join_all((0..count).map(|_| RawPublisher::connect(self.target, self.server.address()))).await
    }

    /// Publishes back to back for `duration`, going round `channels` with `batch` events a request.
    ///
    /// Some servers acknowledge far faster than they deliver. Publishers therefore pause while more is
    /// outstanding than has been delivered so far, and so catching up takes no longer than the run did.
    pub async fn flood(
        &self,
        publishers: &mut [RawPublisher],
        channels: Range<usize>,
        batch: usize,
        duration: Duration,
    ) -> Result<()> {
        let (end, delivered_before) = (Instant::now() + duration, self.deliveries.borrow().delivered);
        let min_allowed = MIN_ALLOWED_BACKLOG * self.deliveries.borrow().subscriber_count(channels.start);
        let is_far_ahead = || {
            let deliveries = self.deliveries.borrow();
            deliveries.owed.saturating_sub(deliveries.delivered)
                > min_allowed.max(deliveries.delivered - delivered_before)
        };
        let next_channels = RefCell::new(channels.cycle());
        let loops = publishers.iter_mut().map(async |publisher| {
            let mut channels = Vec::with_capacity(batch);
            loop {
                channels.clear();
                channels.extend(next_channels.borrow_mut().by_ref().take(batch));
                publisher.publish(&self.deliveries, &channels, Instant::now()).await?;
                while is_far_ahead() && Instant::now() < end {
                    sleep(Duration::from_millis(1)).await;
                }
                if Instant::now() >= end {
                    return anyhow::Ok(());
                }
            }
        });
        try_join_all(loops).await.map(drop)
    }

    /// Offers `rate` events a second, going round `channels`. One that goes out late keeps the time at which it was due.
    pub async fn pace(
        &self,
        publishers: &mut [RawPublisher],
        channels: Range<usize>,
        rate: f64,
        duration: Duration,
    ) -> Result<()> {
        let (start, next) = (Instant::now(), Cell::new(0));
        let events = (rate * duration.as_secs_f64()).ceil() as usize;
        let loops = publishers.iter_mut().map(async |publisher| {
            while next.get() < events {
                let number = next.replace(next.get() + 1);
                let due = start + Duration::from_secs_f64(number as f64 / rate);
                let channel = channels.start + number % channels.len();
                sleep_until(due.into()).await;
                publisher.publish(&self.deliveries, &[channel], due).await?;
            }
            anyhow::Ok(())
        });
        try_join_all(loops).await.map(drop)
    }

    /// Makes each request once, and gives the answers in the same order.
    pub async fn publish_all(&self, requests: impl Iterator<Item = Vec<usize>>) -> Result<Vec<Vec<u8>>> {
        let (requests, answers) = (RefCell::new(requests.enumerate()), RefCell::new(Vec::new()));
        let next = || requests.borrow_mut().next();
        let loops = self.publishers(32).await?.into_iter().map(async |mut publisher| {
            while let Some((index, channels)) = next() {
                let answer = publisher.publish(&self.deliveries, &channels, Instant::now()).await?;
                answers.borrow_mut().push((index, answer.to_vec()));
            }
            anyhow::Ok(())
        });
        try_join_all(loops).await?;
        let mut answers = answers.into_inner();
        answers.sort_unstable();
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Waits until all that is owed has arrived, or nothing arrives any more.
    pub async fn settle(&self) {
        let start = Instant::now();
        let is_waiting = || {
            let deliveries = self.deliveries.borrow();
            deliveries.delivered < deliveries.owed
                && deliveries.last_delivery.max(start).elapsed() < self.options.patience
        };
        while is_waiting() {
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// Starts a measurement, which `since` ends.
    pub fn counters(&self) -> Result<Counters> {
        let redis = self.store.redis.as_ref().map_or(Ok(Duration::ZERO), |redis| usage::cpu(redis.pid()))?;
        let cpu = [usage::cpu(self.server.process.pid())?, redis, usage::cpu(std::process::id())?];
        Ok(Counters { at: Instant::now(), delivered: self.deliveries.borrow().delivered, cpu })
    }

    /// Waits for the outstanding deliveries, and ends the measurement.
    pub async fn since(&self, start: Counters) -> Result<Measurement> {
        self.settle().await;
        let end = self.counters()?;
        Ok(Measurement {
            seconds: (self.deliveries.borrow().last_delivery - start.at).as_secs_f64(),
            deliveries: (end.delivered - start.delivered) as f64,
            cpu_seconds: [0, 1, 2].map(|who| end.cpu[who].saturating_sub(start.cpu[who]).as_secs_f64()),
        })
    }

    /// What the server and Redis have used since `start`, in microseconds.
    pub fn cpu_since(&self, start: &Counters) -> Result<[f64; 2]> {
        let end = self.counters()?;
        Ok([0, 1].map(|who| end.cpu[who].saturating_sub(start.cpu[who]).as_secs_f64() * 1e6))
    }

    pub fn resident_kib(&self) -> Result<f64> {
        usage::resident_kib(self.server.process.pid())
    }

    pub fn note(&mut self, figure: impl Into<String>, value: f64) {
        self.figures.push((figure.into(), value));
    }

    /// Notes what a delivery cost, and how busy the two sides were. `prefix` starts each figure's name.
    pub fn note_cpu(&mut self, prefix: &str, measured: &Measurement) {
        let [server_us, redis_us, _] = measured.cpu_seconds.map(|cpu| cpu * 1e6 / measured.deliveries);
        let [server, redis, generator] = measured.cpu_seconds.map(|cpu| cpu * 100.0 / measured.seconds);
        self.note(format!("{prefix}server µs per delivery"), server_us);
        self.note(format!("{prefix}server CPU %"), server);
        if self.store.redis.is_some() {
            self.note(format!("{prefix}Redis µs per delivery"), redis_us);
            self.note(format!("{prefix}Redis CPU %"), redis);
        }
        self.note(format!("{prefix}generator CPU %"), generator);
        let generator_core = if self.options.unpinned { generator } else { generator + redis };
        self.generator_was_the_limit |= generator_core > SATURATED_PERCENT && generator_core > server;
    }
}
