//! What Segue aims for.

use self::Bound::{About, AtLeast, AtMost};
use super::target::Target::{
    self, BothCores, Bun, Centrifugo, Embedded, Floor, Nchan, Segue, SegueCentrifuge, Socketio,
};

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// Shown without a verdict.
    About(f64),
}

/// A row, a target, and the name of one of its figures.
pub type Figure = (&'static str, Target, &'static str);

pub struct Goal {
    pub ours: Figure,
    /// What our figure is divided by. Without it, the bound is on the figure itself.
    pub against: Option<Figure>,
    pub bound: Bound,
}

impl Goal {
    /// The goal for another target than Segue on Redis.
    const fn of(self, target: Target) -> Self {
        Self { ours: (self.ours.0, target, self.ours.2), ..self }
    }
}

/// Compares with another target in the same row.
const fn peer(row: &'static str, figure: &'static str, peer: Target, bound: Bound) -> Goal {
    Goal { ours: (row, Segue, figure), against: Some((row, peer, figure)), bound }
}

/// Compares with a smaller row: the cost per unit should stay the same.
const fn flat(row: &'static str, figure: &'static str, small_row: &'static str) -> Goal {
    Goal { ours: (row, Segue, figure), against: Some((small_row, Segue, figure)), bound: About(1.0) }
}

/// Compares with an earlier figure of the same run, to which this one should return.
const fn back(row: &'static str, figure: &'static str, earlier: &'static str) -> Goal {
    Goal { ours: (row, Segue, figure), against: Some((row, Segue, earlier)), bound: About(1.0) }
}

const RATE: &str = "deliveries a second";
const SINGLE_RATE: &str = "single: publishes a second";
const CPU: &str = "server µs per delivery";
const REDIS_CPU: &str = "Redis µs per delivery";
const SINGLE_REDIS_CPU: &str = "single: Redis µs per delivery";
const MEMORY: &str = "KiB per idle connection";
const CAUGHT_UP: &str = "ms until all have caught up";
const A_THIRD: Bound = AtMost(1.0 / 3.0);

/// Where a figure has two goals, the first is the least that it must keep.
pub const GOALS: &[Goal] = &[
    peer("fanout-8", RATE, Bun, AtLeast(5.0)),
    peer("fanout-8", RATE, Bun, AtLeast(7.0)),
    peer("fanout-8", RATE, Segue, AtLeast(1.0)).of(BothCores),
    peer("fanout-8", RATE, Centrifugo, AtLeast(10.0)).of(SegueCentrifuge),
    peer("fanout-128", RATE, Bun, AtLeast(2.0)),
    peer("paced", "p99 ms", Bun, AtMost(0.05)),
    peer("quiet-ws", CPU, Floor, AtMost(1.1)),
    peer("quiet-sse", CPU, Floor, AtMost(1.1)),
    peer("quiet-ws", MEMORY, Bun, AtMost(1.5)),
    peer("quiet-ws", MEMORY, Centrifugo, A_THIRD),
    peer("quiet-ws", MEMORY, Centrifugo, AtMost(0.2)).of(SegueCentrifuge),
    peer("quiet-ws", MEMORY, Nchan, A_THIRD),
    peer("quiet-ws", MEMORY, Socketio, A_THIRD),
    Goal { ours: ("quiet-sse", Segue, MEMORY), against: Some(("quiet-ws", Bun, MEMORY)), bound: AtMost(1.5) },
    peer("quiet-sse", MEMORY, Nchan, A_THIRD),
    peer("channels", SINGLE_RATE, Centrifugo, AtLeast(1.5)),
    peer("channels", SINGLE_RATE, Centrifugo, AtLeast(2.5)),
    peer("channels", SINGLE_REDIS_CPU, Centrifugo, AtMost(0.6)),
    peer("channels", SINGLE_RATE, Segue, AtLeast(1.0)).of(Embedded),
    peer("channels", "arrays: publishes a second", Centrifugo, AtLeast(1.5)),
    Goal {
        ours: ("channels", Segue, "KiB per channel and its subscriber"),
        against: None,
        bound: AtMost(2.5),
    },
    peer("channels-paced", "p99 ms", Bun, AtMost(3.0)),
    peer("channels-paced", REDIS_CPU, Centrifugo, AtMost(1.0)),
    peer("accept", "server µs per client", Bun, AtMost(1.3)),
    peer("reconnect-one", CAUGHT_UP, Centrifugo, AtMost(0.5)),
    peer("reconnect-each", CAUGHT_UP, Centrifugo, AtMost(0.4)),
    peer("tls", CPU, Centrifugo, AtMost(0.5)),
    peer("tls", MEMORY, Centrifugo, A_THIRD),
    peer("compression", CPU, Centrifugo, AtMost(0.2)),
    flat("connections-19k", MEMORY, "connections-1k"),
    flat("connections-19k", CPU, "connections-1k"),
    flat("channels-100k", "single: server µs per delivery", "channels-1k"),
    flat("channels-100k", SINGLE_REDIS_CPU, "channels-1k"),
    flat("replay-10k", CPU, "replay-1k"),
    flat("replay-10k", REDIS_CPU, "replay-1k"),
    back("churn", "MiB at the end", "MiB at the start"),
    back("churn", "descriptors at the end", "descriptors at the start"),
    back("largest", "KiB after sending and receiving", MEMORY),
];
