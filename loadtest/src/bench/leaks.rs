//! The rows that look for leaks of memory, descriptors and Redis subscriptions.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::stream::{self, StreamExt, TryStreamExt};
use tokio::time::sleep;

use super::run::{BenchRun, FIRST_CHANNEL, Subscription};
use super::subscriber::Subscriber;
use super::target::Transport;
use super::work::{FEW_HANDSHAKES, SETTLE_TIME, settled_kib};
use crate::usage;

/// Segue's defaults for `max_frame_bytes` and `max_event_bytes`.
const MAX_FRAME_BYTES: usize = 278_528;
const MAX_EVENT_BYTES: usize = 262_144;
/// How long a node gets to release what closed connections held.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(15);

struct Resources {
    resident_mib: f64,
    descriptors: f64,
    subscriptions: f64,
}

impl Resources {
    async fn read(run: &BenchRun<'_>) -> Result<Self> {
        let mut subscriptions = 0;
        if let Some(redis) = &run.store.redis {
            for kind in ["channels", "shardchannels"] {
                subscriptions += redis.cli(&["pubsub", kind]).await?.lines().count();
            }
        }
        Ok(Self {
            resident_mib: run.resident_kib()? / 1024.0,
            descriptors: usage::descriptors(run.server.process.pid())?,
            subscriptions: subscriptions as f64,
        })
    }
}

/// Memory is also read halfway: an allocator's reserve stops growing, and a leak does not.
pub async fn churn(run: &mut BenchRun<'_>, cycles: usize) -> Result<()> {
    sleep(SETTLE_TIME).await;
    let start = Resources::read(run).await?;
    connect_and_abort(run, 0..cycles / 2).await?;
    let halfway = run.resident_kib()? / 1024.0;
    connect_and_abort(run, cycles / 2..cycles).await?;

    let deadline = Instant::now() + RELEASE_TIMEOUT;
    let end = loop {
        sleep(SETTLE_TIME).await;
        let now = Resources::read(run).await?;
        let is_back = now.descriptors <= start.descriptors && now.subscriptions <= start.subscriptions;
        if is_back || Instant::now() > deadline {
            break now;
        }
    };
    run.note("MiB at the start", start.resident_mib);
    run.note("MiB halfway", halfway);
    run.note("MiB at the end", end.resident_mib);
    run.note("descriptors at the start", start.descriptors);
    run.note("descriptors at the end", end.descriptors);
    if run.store.redis.is_some() {
        run.note("Redis subscriptions at the start", start.subscriptions);
        run.note("Redis subscriptions at the end", end.subscriptions);
    }
    Ok(())
}

/// Alternates between the transports. A quarter of the connections are reset right after their request,
/// and the others once they are subscribed.
async fn connect_and_abort(run: &BenchRun<'_>, cycles: Range<usize>) -> Result<()> {
    let cycle = async |cycle: usize| {
        let transport = [Transport::WebSocket, Transport::Sse][cycle % 2];
        let channels = FIRST_CHANNEL + cycle..FIRST_CHANNEL + cycle + 1;
        let mut subscriber = Subscriber::connect(run.server.address(), None).await?;
        if cycle % 8 < 2 {
            subscriber.request(&run.target.subscription(transport, channels, None).0, transport).await
        } else {
            subscriber.subscribe(run.target, transport, channels, None).await
        }
    };
    stream::iter(cycles).map(cycle).buffer_unordered(64).try_collect().await
}

pub async fn largest(run: &mut BenchRun<'_>, connections: usize) -> Result<()> {
    // The first subscribers trigger one-time set-up, which must not count as memory per connection.
    let unused = (0..FEW_HANDSHAKES).map(|_| Subscription::live(FIRST_CHANNEL + 1));
    run.subscribe(Transport::WebSocket, unused, FEW_HANDSHAKES).await?;
    let empty = settled_kib(run).await?;
    let per_connection = |run: &BenchRun| anyhow::Ok((run.resident_kib()? - empty) / connections as f64);
    let mut subscribers = Vec::new();
    let subscriptions = (0..connections).map(|_| Subscription::live(FIRST_CHANNEL));
    run.connect(Transport::WebSocket, subscriptions, FEW_HANDSHAKES, |subscriber| {
        subscribers.push(subscriber)
    })
    .await?;
    sleep(SETTLE_TIME).await;
    run.note("KiB per idle connection", per_connection(run)?);

    // A command that is answered and leaves nothing in the store, filled up with blanks.
    let command = r#"{"type":"unsubscribe","id":1,"channel":"none"}"#;
    let frame = command.to_owned() + &" ".repeat(MAX_FRAME_BYTES - command.len());
    let exchanges = stream::iter(&mut subscribers).map(async |subscriber| {
        subscriber.send(&frame).await?;
        subscriber.expect(r#""type":"ok""#).await
    });
    exchanges.buffer_unordered(16).try_collect::<()>().await?;
    sleep(SETTLE_TIME).await;
    run.note("KiB after sending", per_connection(run)?);

    subscribers.into_iter().for_each(|subscriber| run.listen(subscriber));
    for mut publisher in run.publishers(1).await? {
        publisher.payload_bytes = MAX_EVENT_BYTES;
        publisher.publish(&run.deliveries, &[FIRST_CHANNEL], Instant::now()).await?;
    }
    run.settle().await;
    // Allocators hand pages back after a delay.
    sleep(run.options.duration() * 2).await;
    run.note("KiB after sending and receiving", per_connection(run)?);
    Ok(())
}
