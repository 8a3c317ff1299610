//! The work of the rows that measure speed and size.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join;
use serde_json::Value;
use tokio::time::sleep;

use super::deliveries::LatencyMode;
use super::run::{BenchRun, FIRST_CHANNEL, HANDSHAKES, Subscription};
use super::stamp::Digest;
use super::target::Transport;

/// Timing every subscriber would cost the generator more than counting does.
const TIMED_ONE_IN: usize = 10;
/// Handshakes at a time in the rows that measure memory. Hundreds at once would leave freed buffers in
/// the allocator, and those would be counted as memory per connection.
pub const FEW_HANDSHAKES: usize = 16;
/// Lets a server finish with its last handshakes before its memory is read.
pub const SETTLE_TIME: Duration = Duration::from_millis(200);
/// Handshakes at a time in a reconnect storm: as many as an accept queue of 4,096 safely takes.
const STORM_HANDSHAKES: usize = 2000;
const EVENTS_PER_ARRAY: usize = 100;

fn on_one_channel(count: usize) -> impl Iterator<Item = Subscription<'static>> {
    (0..count).map(|_| Subscription::live(FIRST_CHANNEL))
}

/// A channel's first event creates it in the store.
async fn publish_to_each(run: &BenchRun<'_>, channels: Range<usize>) -> Result<()> {
    let size = if run.target.takes_arrays() { EVENTS_PER_ARRAY } else { 1 };
    run.publish_all(groups(channels, size).map(Vec::from_iter)).await?;
    run.settle().await;
    Ok(())
}

fn groups(all: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(size).map(move |first| first..(first + size).min(all.end))
}

/// Also for the first reading, since memory that a server gives back after its start would count in its favour.
pub async fn settled_kib(run: &BenchRun<'_>) -> Result<f64> {
    sleep(SETTLE_TIME).await;
    run.resident_kib()
}

/// Lets compilers, caches and buffers get ready.
fn warm_up(run: &BenchRun) -> Duration {
    run.options.duration() / 5
}

pub async fn fan_out(run: &mut BenchRun<'_>, subscribers: usize, publishers: usize) -> Result<()> {
    run.subscribe(Transport::WebSocket, on_one_channel(subscribers), HANDSHAKES).await?;
    let (mut publishers, channels) = (run.publishers(publishers).await?, FIRST_CHANNEL..FIRST_CHANNEL + 1);
    run.flood(&mut publishers, channels.clone(), 1, warm_up(run)).await?;
    run.settle().await;

    let start = run.counters()?;
    run.flood(&mut publishers, channels, 1, run.options.duration()).await?;
    let measured = run.since(start).await?;
    run.note("deliveries a second", measured.deliveries / measured.seconds);
    run.note_cpu("", &measured);
    Ok(())
}

pub async fn paced(run: &mut BenchRun<'_>, subscribers: usize, rate: f64) -> Result<()> {
    let subscriptions = on_one_channel(subscribers).enumerate().map(|(n, subscription)| {
        if n % TIMED_ONE_IN == 0 {
            Subscription { latency: LatencyMode::Measured, ..subscription }
        } else {
            subscription
        }
    });
    run.subscribe(Transport::WebSocket, subscriptions, HANDSHAKES).await?;
    offer(run, FIRST_CHANNEL..FIRST_CHANNEL + 1, rate).await
}

/// Every channel has one subscriber, and events come too far apart for much batching.
pub async fn paced_channels(run: &mut BenchRun<'_>, channels: usize, rate: f64) -> Result<()> {
    let all = FIRST_CHANNEL..FIRST_CHANNEL + channels;
    let timed = |channel| Subscription { latency: LatencyMode::Measured, ..Subscription::live(channel) };
    run.subscribe(Transport::WebSocket, all.clone().map(timed), HANDSHAKES).await?;
    publish_to_each(run, all.clone()).await?;
    sleep(SETTLE_TIME).await;
    offer(run, all, rate).await
}

/// Latency and CPU at `rate` events a second.
async fn offer(run: &mut BenchRun<'_>, channels: Range<usize>, rate: f64) -> Result<()> {
    let mut publishers = run.publishers(128).await?;
    run.pace(&mut publishers, channels.clone(), rate, warm_up(run)).await?;
    run.settle().await;
    run.deliveries.borrow_mut().latency.reset();

    let start = run.counters()?;
    run.pace(&mut publishers, channels, rate, run.options.duration()).await?;
    let measured = run.since(start).await?;
    note_latency(run, "");
    run.note("ms behind at the end", (measured.seconds - run.options.seconds).max(0.0) * 1e3);
    run.note_cpu("", &measured);
    Ok(())
}

/// Memory while subscribers are idle, then CPU when every delivery needs a write of its own.
pub async fn quiet(run: &mut BenchRun<'_>, transport: Transport, subscribers: usize) -> Result<()> {
    // The first subscribers trigger one-time set-up, which must not count as memory per connection.
    let first = FEW_HANDSHAKES.min(subscribers / 2);
    run.subscribe(transport, on_one_channel(first), FEW_HANDSHAKES).await?;
    let before = settled_kib(run).await?;
    run.subscribe(transport, on_one_channel(subscribers - first), FEW_HANDSHAKES).await?;
    let grown = settled_kib(run).await? - before;
    run.note("KiB per idle connection", grown / (subscribers - first) as f64);

    let mut publishers = run.publishers(1).await?;
    run.publish_all([vec![FIRST_CHANNEL]].into_iter()).await?;
    run.settle().await;
    let compressed = run.server.address().compressed.clone();
    compressed.messages.store(0, Ordering::Relaxed);
    compressed.bytes.store(0, Ordering::Relaxed);
    let start = run.counters()?;
    // Waiting for each event's last delivery keeps a slow server from saving writes by joining events.
    for _ in 0..(run.options.seconds * 4.0).ceil() as usize {
        let interval = sleep(Duration::from_millis(250));
        publishers[0].publish(&run.deliveries, &[FIRST_CHANNEL], Instant::now()).await?;
        run.settle().await;
        interval.await;
    }
    let measured = run.since(start).await?;
    run.note_cpu("", &measured);
    if run.server.address().protocols.compression {
        let messages = compressed.messages.load(Ordering::Relaxed) as f64;
        ensure!(
            messages >= measured.deliveries,
            "only {messages} of {} deliveries were compressed",
            measured.deliveries
        );
        run.note("bytes per compressed event", compressed.bytes.load(Ordering::Relaxed) as f64 / messages);
    }
    Ok(())
}

/// Every channel has one subscriber, so a publish is a delivery.
pub async fn channels(run: &mut BenchRun<'_>, channels: usize, connections: usize) -> Result<()> {
    let all = FIRST_CHANNEL..FIRST_CHANNEL + channels;
    let each = channels.div_ceil(connections);
    let subscriptions = groups(all.clone(), each).map(|channels| Subscription {
        channels,
        after: None,
        latency: LatencyMode::Ignored,
    });
    let before = settled_kib(run).await?;
    run.subscribe(Transport::WebSocket, subscriptions, HANDSHAKES / each + 1).await?;
    publish_to_each(run, all.clone()).await?;
    let grown = settled_kib(run).await? - before;
    run.note("KiB per channel and its subscriber", grown / channels as f64);

    for (prefix, publishers, batch) in [("single: ", 128, 1), ("arrays: ", 8, EVENTS_PER_ARRAY)] {
        let mut publishers = run.publishers(publishers).await?;
        let start = run.counters()?;
        run.flood(&mut publishers, all.clone(), batch, run.options.duration()).await?;
        let measured = run.since(start).await?;
        run.note(format!("{prefix}publishes a second"), measured.deliveries / measured.seconds);
        run.note_cpu(prefix, &measured);
    }
    Ok(())
}

/// The CPU that it takes to accept a client and subscribe it to a channel of its own.
pub async fn accept(run: &mut BenchRun<'_>, clients: usize) -> Result<()> {
    // The first tenth warm the server up.
    let (first_measured, end) = (FIRST_CHANNEL + clients / 10, FIRST_CHANNEL + clients);
    run.subscribe(Transport::WebSocket, (FIRST_CHANNEL..first_measured).map(Subscription::live), HANDSHAKES)
        .await?;
    sleep(SETTLE_TIME).await;

    let start = run.counters()?;
    run.subscribe(Transport::WebSocket, (first_measured..end).map(Subscription::live), HANDSHAKES).await?;
    // Work that a server puts off until after its answer counts too.
    sleep(SETTLE_TIME).await;
    let [server, redis] = run.cpu_since(&start)?.map(|cpu| cpu / (end - first_measured) as f64);
    run.note("server µs per client", server);
    if run.store.redis.is_some() {
        run.note("Redis µs per client", redis);
    }
    // The deliveries prove that every client is subscribed.
    publish_to_each(run, FIRST_CHANNEL..end).await
}

/// Events in a store, and the positions just before them. Filling takes long, so a row's runs share one.
pub struct Backlog {
    positions: Vec<Value>,
    published: Vec<Digest>,
}

pub async fn fill(run: &BenchRun<'_>, channels: usize, events: usize) -> Result<Backlog> {
    let all = FIRST_CHANNEL..FIRST_CHANNEL + channels;
    let answers = run.publish_all(all.clone().map(|channel| vec![channel])).await?;
    let positions = answers.iter().map(|answer| serde_json::from_slice(answer)).collect::<Result<_, _>>()?;
    run.deliveries.borrow_mut().published.fill(Digest::default());
    let arrays = |channel| {
        (0..events)
            .step_by(EVENTS_PER_ARRAY)
            .map(move |done| vec![channel; EVENTS_PER_ARRAY.min(events - done)])
    };
    run.publish_all(all.flat_map(arrays)).await?;
    Ok(Backlog { positions, published: run.deliveries.borrow().published.clone() })
}

/// Clients come to a server that has just started, as after a deploy.
pub async fn resume(run: &mut BenchRun<'_>, clients: usize, backlog: &Backlog) -> Result<()> {
    run.deliveries.borrow_mut().published.clone_from(&backlog.published);
    let positions = backlog.positions.iter().zip(FIRST_CHANNEL..).cycle().take(clients);
    let subscriptions = positions
        .map(|(position, channel)| Subscription { after: Some(position), ..Subscription::live(channel) });
    let start = run.counters()?;
    run.subscribe(Transport::WebSocket, subscriptions, STORM_HANDSHAKES).await?;
    let measured = run.since(start).await?;
    run.note("ms until all have caught up", measured.seconds * 1e3);
    run.note_cpu("", &measured);
    Ok(())
}

/// A channel of ten subscribers and 200 events a second, first alone and then beside one at full rate.
pub async fn neighbour(run: &mut BenchRun<'_>, hot_subscribers: usize) -> Result<()> {
    let (small, duration) = (FIRST_CHANNEL + 1, run.options.duration());
    let subscriptions = (0..10)
        .map(|_| Subscription { latency: LatencyMode::Measured, ..Subscription::live(small) })
        .chain(on_one_channel(hot_subscribers));
    run.subscribe(Transport::WebSocket, subscriptions, HANDSHAKES).await?;
    let (mut calm, mut hot) = (run.publishers(32).await?, run.publishers(8).await?);
    run.pace(&mut calm, small..small + 1, 200.0, duration / 2).await?;
    run.settle().await;
    note_latency(run, "alone: ");
    run.deliveries.borrow_mut().latency.reset();

    let start = run.counters()?;
    let flood = run.flood(&mut hot, FIRST_CHANNEL..small, 1, duration);
    try_join(flood, run.pace(&mut calm, small..small + 1, 200.0, duration)).await?;
    let measured = run.since(start).await?;
    ensure!(!run.deliveries.borrow().latency.is_empty(), "the small channel got nothing");
    note_latency(run, "beside: ");
    run.note("deliveries a second", measured.deliveries / measured.seconds);
    run.note_cpu("", &measured);
    Ok(())
}

fn note_latency(run: &mut BenchRun, prefix: &str) {
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let latency = run.deliveries.borrow().latency_ms(quantile);
        run.note(format!("{prefix}{name} ms"), latency);
    }
}
