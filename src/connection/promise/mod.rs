//! The promise, as a seeded property of the real hub, session and dialects on two nodes: whatever
//! befalls the store and wherever a stream is cut, a client that resumes from its last position gets every event
//! once, or a gap, and no gap while the store holds all that it missed.

mod client;
mod model;
mod sdk;
mod state;

use std::{cell::Cell, sync::Arc, time::Duration};

use parking_lot::Mutex;
use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRunner},
};
use segue_protocol::{Position, StartAt};

use crate::{
    config::{Config, SharedConfig},
    dialect::centrifuge::Format,
    lifecycle::Lifecycle,
    node::Node,
};
use {
    client::Client,
    model::{CHANNELS, ModelStore, World},
    sdk::Sdk,
};

const CLIENTS: usize = 3;

/// A subscriber of every channel, which panics at a frame that breaks the promise.
trait CheckingClient {
    /// Drops whatever it has not yet read, and comes back with nothing but its positions.
    fn connect(&mut self, node: Arc<Node>, world: &World);
    async fn read(&mut self, frames: usize, world: &Mutex<World>);
    fn was_turned_away(&self) -> bool;
    fn is_at(&self, channel: &str, position: Position) -> bool;
    fn events_and_gaps(&self) -> (usize, usize);
}

#[derive(Debug, Clone)]
enum Step {
    Publish { channel: &'static str, count: usize },
    DeliverFrames { node: usize, count: usize },
    LoseFrame { node: usize },
    Reconnect { node: usize },
    SetReadDelay { millis: u64 },
    Wait { millis: u64 },
    Read { client: usize, frames: usize },
    CutAndResume { client: usize, node: usize },
    Trim { channel: &'static str, keep: usize },
    Forget { channel: &'static str },
    TakeSnapshot,
    RollBack,
}

impl Step {
    /// Takes a step that is not a client's.
    async fn befall(self, world: &Mutex<World>) {
        match self {
            Self::Publish { channel, count } => (0..count).for_each(|_| world.lock().publish(channel)),
            Self::DeliverFrames { node, count } => world.lock().deliver_frames(node, count),
            Self::LoseFrame { node } => world.lock().lose_frame(node),
            Self::Reconnect { node } => world.lock().reconnect(node),
            Self::SetReadDelay { millis } => world.lock().read_delay = Duration::from_millis(millis),
            Self::Wait { millis } => tokio::time::sleep(Duration::from_millis(millis)).await,
            Self::Trim { channel, keep } => world.lock().trim(channel, keep),
            Self::Forget { channel } => world.lock().forget(channel),
            Self::TakeSnapshot => world.lock().take_snapshot(),
            Self::RollBack => world.lock().roll_back(),
            Self::Read { .. } | Self::CutAndResume { .. } => unreachable!("{self:?} needs a client"),
        }
    }
}

/// Steps after which the store still holds everything.
fn harmless_step() -> impl Strategy<Value = Step> {
    let channel = prop::sample::select(&CHANNELS[..]);
    prop_oneof![
        6 => (channel, 1..4usize).prop_map(|(channel, count)| Step::Publish { channel, count }),
        5 => (0..2usize, 1..8usize).prop_map(|(node, count)| Step::DeliverFrames { node, count }),
        1 => (0..2usize).prop_map(|node| Step::LoseFrame { node }),
        1 => (0..2usize).prop_map(|node| Step::Reconnect { node }),
        1 => prop::sample::select(&[0, 0, 3, 10][..]).prop_map(|millis| Step::SetReadDelay { millis }),
        5 => prop::sample::select(&[1, 3, 10, 30, 700, 6000][..]).prop_map(|millis| Step::Wait { millis }),
        8 => (0..CLIENTS, 1..7usize).prop_map(|(client, frames)| Step::Read { client, frames }),
        3 => (0..CLIENTS, 0..2usize).prop_map(|(client, node)| Step::CutAndResume { client, node }),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    let channel = || prop::sample::select(&CHANNELS[..]);
    prop_oneof![
        24 => harmless_step(),
        2 => (channel(), 0..3usize).prop_map(|(channel, keep)| Step::Trim { channel, keep }),
        1 => channel().prop_map(|channel| Step::Forget { channel }),
        1 => Just(Step::TakeSnapshot),
        1 => Just(Step::RollBack),
    ]
}

/// Lets the nodes' tasks run without letting time pass.
async fn settle() {
    for _ in 0..4 {
        tokio::task::yield_now().await;
    }
}

async fn start_nodes(world: &Arc<Mutex<World>>, config: SharedConfig) -> [Arc<Node>; 2] {
    let nodes = [0, 1].map(|node| {
        Node::new(
            config.clone(),
            Lifecycle::new(),
            Arc::new(ModelStore { world: world.clone(), node }),
            usize::MAX,
        )
        .unwrap()
    });
    futures::future::join_all(nodes.iter().map(|node| node.become_ready())).await;
    nodes
}

/// Returns how many events and gaps the clients got.
async fn play(
    mut clients: [impl CheckingClient; CLIENTS],
    steps: Vec<Step>,
    config: SharedConfig,
) -> (usize, usize) {
    let world = Arc::<Mutex<World>>::default();
    let nodes = start_nodes(&world, config).await;
    for (index, client) in clients.iter_mut().enumerate() {
        client.connect(nodes[index % 2].clone(), &world.lock());
    }

    for step in steps {
        match step {
            Step::Read { client, frames } => clients[client].read(frames, &world).await,
            Step::CutAndResume { client, node } => {
                clients[client].connect(nodes[node].clone(), &world.lock())
            }
            step => step.befall(&world).await,
        }
        settle().await;
    }

    // Silence is a failure too: with nothing more published, and frames in flight never arriving, all catch up.
    world.lock().read_delay = Duration::ZERO;
    for _ in 0..16 {
        for client in &mut clients {
            client.read(usize::MAX, &world).await;
            if client.was_turned_away() {
                client.connect(nodes[0].clone(), &world.lock());
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    for (client, channel) in clients.iter().flat_map(|client| CHANNELS.map(|channel| (client, channel))) {
        let head = world.lock().logs[channel].head.position;
        assert!(client.is_at(channel, head), "a client was left behind {head:?} in {channel}");
    }
    let counts = clients.iter().map(CheckingClient::events_and_gaps);
    counts.fold((0, 0), |(all_events, all_gaps), (events, gaps)| (all_events + events, all_gaps + gaps))
}

async fn play_sse(steps: Vec<Step>, config: SharedConfig) -> (usize, usize) {
    play([StartAt::Now, StartAt::Start, StartAt::Last(2)].map(Client::new), steps, config).await
}

async fn play_sdks(steps: Vec<Step>, config: SharedConfig) -> (usize, usize) {
    let sdks =
        [Sdk::new(Format::Json, None), Sdk::new(Format::Protobuf, None), Sdk::new(Format::Protobuf, Some(0))];
    play(sdks, steps, config).await
}

/// Adds up the two counts that each case gives.
fn for_many_cases<S: Strategy>(
    step: S,
    play: impl AsyncFn(Vec<S::Value>, SharedConfig) -> (usize, usize),
) -> (usize, usize) {
    let config = SharedConfig::new(Config::from_flags(&["--dev", "--write-timeout=1h"]).unwrap());
    let totals = Cell::new((0, 0));
    // `PROPTEST_CASES` sets how many; the default is 256.
    let seeded = ProptestConfig {
        rng_seed: RngSeed::Fixed(1012),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(seeded).run(&prop::collection::vec(step, 1..80), |steps| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (events, gaps) = runtime.block_on(play(steps, config.clone()));
        totals.update(|(all_events, all_gaps)| (all_events + events, all_gaps + gaps));
        Ok(())
    });
    outcome.unwrap();
    totals.get()
}

#[test]
fn while_the_store_holds_everything_each_event_comes_once_and_no_gap_does() {
    let (events, gaps) = for_many_cases(harmless_step(), play_sse);
    assert!(events > 1000, "only {events} events were checked");
    assert_eq!(gaps, 0);
}

#[test]
fn through_trims_expiry_and_rollbacks_each_event_comes_once_or_a_true_gap_does() {
    let (events, gaps) = for_many_cases(any_step(), play_sse);
    assert!(events > 1000 && gaps > 100, "only {events} events and {gaps} gaps were checked");
}

#[test]
fn while_the_store_holds_everything_an_sdk_gets_each_event_once_and_always_recovers() {
    let (events, gaps) = for_many_cases(harmless_step(), play_sdks);
    assert!(events > 1000, "only {events} events were checked");
    assert_eq!(gaps, 0);
}

#[test]
fn through_trims_expiry_and_rollbacks_an_sdk_gets_each_event_once_or_a_true_failed_recovery() {
    let (events, gaps) = for_many_cases(any_step(), play_sdks);
    assert!(events > 1000 && gaps > 100, "only {events} events and {gaps} gaps were checked");
}
