//! What is measured, and on which servers.

use std::mem::discriminant;

use super::target::Feature;
use super::target::Target::{
    self, BothCores, Bun, Centrifugo, Embedded, Floor, Nchan, Segue, SegueCentrifuge, Socketio,
};
use super::target::Transport::{self, Sse, WebSocket};

#[derive(Clone, Copy)]
pub enum Work {
    FanOut { publishers: usize },
    Paced { rate: f64 },
    Quiet(Transport),
    Channels,
    PacedChannels { rate: f64 },
    Accept,
    Resume { events: usize },
    Neighbour,
    Churn,
    Largest,
}

pub struct Row {
    pub name: &'static str,
    pub group: &'static str,
    pub title: &'static str,
    pub work: Work,
    pub feature: Option<Feature>,
    pub connections: usize,
    pub channels: usize,
    pub targets: &'static [Target],
}

impl Row {
    const fn with(self, feature: Feature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    /// Whether the two are the same work at different sizes.
    pub fn is_compared_with(&self, other: &Self) -> bool {
        [self.group, other.group] == ["growth"; 2] && discriminant(&self.work) == discriminant(&other.work)
    }

    /// The targets in `asked_for` that can do this row. If none was asked for, the row's default targets.
    pub fn targets(&self, asked_for: &[Target]) -> Vec<Target> {
        if asked_for.is_empty() {
            return self.targets.to_vec();
        }
        let takes_any = self.feature.is_none()
            && matches!(self.work, Work::FanOut { .. } | Work::Paced { .. } | Work::Quiet(WebSocket));
        let mut targets = Vec::new();
        for &target in asked_for {
            let speaks_segue = target.is_segue() && target != SegueCentrifuge;
            // A target may be asked for twice, under two names.
            if (takes_any || speaks_segue || self.targets.contains(&target)) && !targets.contains(&target) {
                targets.push(target);
            }
        }
        targets
    }
}

const fn row(
    (group, name): (&'static str, &'static str),
    title: &'static str,
    work: Work,
    (connections, channels): (usize, usize),
    targets: &'static [Target],
) -> Row {
    Row { name, group, title, work, feature: None, connections, channels, targets }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row(("table", "fanout-8"), "1,000 subscribers of one channel, 8 publishers back to back",
        Work::FanOut { publishers: 8 }, (1000, 1), &[Segue, BothCores, Embedded, SegueCentrifuge, Bun, Centrifugo, Nchan, Socketio]),
    row(("table", "fanout-128"), "1,000 subscribers of one channel, 128 publishers back to back",
        Work::FanOut { publishers: 128 }, (1000, 1), &[Segue, Embedded, Bun]),
    row(("table", "paced"), "1,000 subscribers of one channel, 2,000 events a second offered",
        Work::Paced { rate: 2000.0 }, (1000, 1), &[Segue, Embedded, Bun]),
    row(("table", "quiet-ws"), "10,000 WebSockets, idle and then at 4 events a second",
        Work::Quiet(WebSocket), (10_000, 1), &[Segue, Embedded, SegueCentrifuge, Floor, Bun, Centrifugo, Nchan, Socketio]),
    row(("table", "quiet-sse"), "10,000 SSE streams, idle and then at 4 events a second",
        Work::Quiet(Sse), (10_000, 1), &[Segue, Embedded, Floor, Nchan]),
    row(("table", "channels"), "10,000 channels with one subscriber each",
        Work::Channels, (10_000, 10_000), &[Segue, Embedded, Centrifugo]),
    row(("table", "channels-paced"), "10,000 channels with one subscriber each, 4,000 events a second offered",
        Work::PacedChannels { rate: 4000.0 }, (10_000, 10_000), &[Segue, Embedded, Bun, Centrifugo]),
    row(("table", "accept"), "10,000 clients connect, each to a channel of its own",
        Work::Accept, (10_000, 10_000), &[Segue, Embedded, Bun, Centrifugo]),
    row(("table", "reconnect-one"), "10,000 clients reconnect, each 100 events behind on one channel",
        Work::Resume { events: 100 }, (10_000, 1), &[Segue, Embedded, Centrifugo]),
    row(("table", "reconnect-each"), "10,000 clients reconnect, each 100 events behind on a channel of its own",
        Work::Resume { events: 100 }, (10_000, 10_000), &[Segue, Embedded, Centrifugo]),

    row(("features", "tls"), "10,000 WebSockets over TLS, idle and then at 4 events a second",
        Work::Quiet(WebSocket), (10_000, 1), &[Segue, Centrifugo]).with(Feature::Tls),
    row(("features", "compression"), "10,000 compressed WebSockets, idle and then at 4 JSON events of 1 kB a second",
        Work::Quiet(WebSocket), (10_000, 1), &[Segue, Centrifugo]).with(Feature::Compression),

    row(("growth", "connections-1k"), "1,000 WebSockets, idle and then at 4 events a second",
        Work::Quiet(WebSocket), (1000, 1), &[Segue]),
    row(("growth", "connections-19k"), "19,000 WebSockets, idle and then at 4 events a second",
        Work::Quiet(WebSocket), (19_000, 1), &[Segue]),
    row(("growth", "channels-1k"), "1,000 channels on 1,000 WebSockets",
        Work::Channels, (1000, 1000), &[Segue]),
    row(("growth", "channels-100k"), "100,000 channels on 2,000 WebSockets",
        Work::Channels, (2000, 100_000), &[Segue]),
    row(("growth", "replay-1k"), "100 clients replay 1,000 events of a channel each",
        Work::Resume { events: 1000 }, (100, 100), &[Segue]),
    row(("growth", "replay-10k"), "10 clients replay 10,000 events of a channel each",
        Work::Resume { events: 10_000 }, (10, 10), &[Segue]),
    row(("growth", "neighbour"), "a small channel, alone and beside 10,000 subscribers at full rate",
        Work::Neighbour, (10_000, 1), &[Segue]),

    row(("leaks", "churn"), "200,000 connections to a new channel each, all aborted",
        Work::Churn, (64, 200_000), &[Segue]),
    row(("leaks", "largest"), "5,000 WebSockets each send and receive a message of the largest size",
        Work::Largest, (5000, 1), &[Segue]),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ["table", "features", "growth", "leaks"].into_iter().chain(ROWS.iter().map(|row| row.name))
}
