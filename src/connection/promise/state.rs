//! The promise for `from=state`: whatever befalls the store and wherever a stream is cut, a client never holds a
//! state that the store did not have at its cursor, and ends with the store's.

use std::{cell::Cell, collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use proptest::prelude::*;
use segue_protocol::{Cursors, Place, ServerFrame, StartAt};

use super::{
    CHANNELS, CLIENTS, CheckingClient, Step, any_step,
    client::Client,
    for_many_cases,
    model::{Log, State, World},
    settle, start_nodes,
};
use crate::config::SharedConfig;

#[derive(Debug, Clone)]
enum StateStep {
    Common(Step),
    Set {
        channel: &'static str,
        keys: Vec<u8>,
    },
    Remove {
        channel: &'static str,
        key: u8,
    },
    Erase {
        channel: &'static str,
    },
    /// The feed stays away until the node reconnects, while reads work.
    BreakFeed {
        node: usize,
    },
}

fn step() -> impl Strategy<Value = StateStep> {
    let (channel, key) = (|| prop::sample::select(&CHANNELS[..]), || 0..5u8);
    let keys = prop_oneof![6 => prop::collection::vec(key(), 1..3), 1 => prop::collection::vec(key(), 20)];
    prop_oneof![
        20 => any_step().prop_map(StateStep::Common),
        6 => (channel(), keys).prop_map(|(channel, keys)| StateStep::Set { channel, keys }),
        2 => (channel(), key()).prop_map(|(channel, key)| StateStep::Remove { channel, key }),
        2 => channel().prop_map(|channel| StateStep::Erase { channel }),
        1 => (0..2usize).prop_map(|node| StateStep::BreakFeed { node }),
        1 => (0..2usize).prop_map(|node| StateStep::Common(Step::Reconnect { node })),
    ]
}

/// An EventSource that keeps a map for each channel.
struct Board {
    client: Client,
    states: BTreeMap<String, State>,
    snapshots: usize,
}

impl Board {
    async fn read(&mut self, frames: usize, world: &Mutex<World>) {
        for _ in 0..frames {
            let Some(frame) = self.client.next_frame().await else { return };
            self.apply(&frame);
            for channel in CHANNELS.into_iter().filter(|channel| self.states.contains_key(*channel)) {
                let world = world.lock();
                let mut logs = world.history.iter().rev().filter_map(|logs| logs.get(channel));
                assert!(
                    logs.any(|log| self.matches(channel, log)),
                    "{:?} after {frame}",
                    self.states[channel]
                );
            }
        }
    }

    fn apply(&mut self, text: &str) {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        if let Some(id) = field("id: ") {
            self.client.last_event_id = id.into();
        }
        match ServerFrame::parse(field("data: ").unwrap()).unwrap().unwrap() {
            ServerFrame::Snapshot(snapshot) => {
                self.states.insert(snapshot.channel, serde_json::from_str(snapshot.state.get()).unwrap());
                self.snapshots += 1;
            }
            ServerFrame::Event(event) => {
                let state = self.states.get_mut(&event.channel).expect("an event came before any snapshot");
                match (event.key, serde_json::from_str(event.data.get()).unwrap()) {
                    (Some(key), Some(value)) => state.insert(key, value),
                    (Some(key), None) => state.remove(&key),
                    (None, _) => None,
                };
                self.client.events += 1;
            }
            ServerFrame::Gap(gap) => panic!("{gap:?}"),
            _ => {}
        }
    }

    /// Whether the client's cursor and state are those of this log.
    fn matches(&self, channel: &str, log: &Log) -> bool {
        let Some(Place::At(at)) = Cursors::parse(&self.client.last_event_id).place(channel) else {
            return false;
        };
        let head = log.head.position;
        let is_at_erasure = at.stamp == 0 && at.offset == head.offset && log.head.erased == head.stamp;
        (at == head || is_at_erasure) && self.states.get(channel) == Some(&log.state)
    }
}

/// Returns how many events and snapshots the clients got.
async fn play(steps: Vec<StateStep>, config: SharedConfig) -> (usize, usize) {
    let world = Arc::<Mutex<World>>::default();
    let nodes = start_nodes(&world, config).await;
    let mut boards = [0; CLIENTS].map(|snapshots| Board {
        client: Client::new(StartAt::State),
        states: BTreeMap::new(),
        snapshots,
    });
    for (index, board) in boards.iter_mut().enumerate() {
        board.client.connect(nodes[index % 2].clone(), &world.lock());
    }

    for step in steps {
        match step {
            StateStep::Set { channel, keys } => {
                keys.into_iter().for_each(|key| world.lock().set(channel, key))
            }
            StateStep::Remove { channel, key } => world.lock().remove(channel, key),
            StateStep::Erase { channel } => world.lock().erase(channel),
            StateStep::BreakFeed { node } => world.lock().break_feed(node),
            StateStep::Common(Step::Read { client, frames }) => boards[client].read(frames, &world).await,
            StateStep::Common(Step::CutAndResume { client, node }) => {
                boards[client].client.connect(nodes[node].clone(), &world.lock())
            }
            StateStep::Common(step) => step.befall(&world).await,
        }
        settle().await;
    }

    world.lock().read_delay = Duration::ZERO;
    for _ in 0..16 {
        for board in &mut boards {
            board.read(usize::MAX, &world).await;
            if board.client.was_turned_away() {
                board.client.connect(nodes[0].clone(), &world.lock());
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    for (board, channel) in boards.iter().flat_map(|board| CHANNELS.map(|channel| (board, channel))) {
        let log = &world.lock().logs[channel];
        assert!(board.matches(channel, log), "{:?} in place of {:?}", board.states.get(channel), log.state);
    }
    boards.iter().fold((0, 0), |(events, snapshots), board| {
        (events + board.client.events, snapshots + board.snapshots)
    })
}

#[test]
fn a_subscriber_of_the_state_only_holds_what_the_store_had_and_ends_with_what_it_has() {
    let cases = Cell::new(0);
    let (events, snapshots) = for_many_cases(step(), async |steps, config| {
        cases.update(|cases| cases + 1);
        play(steps, config).await
    });
    let later_snapshots = snapshots - cases.get() * CLIENTS * CHANNELS.len();
    assert!(
        events > 1000 && later_snapshots > 300,
        "only {events} events and {later_snapshots} later snapshots"
    );
}
