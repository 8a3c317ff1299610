//! A session as it passes to another process in an upgrade. `upgrade/messages.rs` has the rules for changing it.

use std::sync::Arc;

use anyhow::Context;
use segue_protocol::{ClientFrame, Code, Cursor, Cursors, RequestId};
use serde::{Deserialize, Serialize};

use super::{
    Session,
    commands::Commands,
    end::EndReason,
    request::Subscription,
    timers::{Phase, Timers},
};
use crate::{
    auth::SavedIdentity,
    config::Config,
    dialect::{Action, Command, Dialect, call::Call},
    hub::{Mode, Progress},
    moment::Moment,
    node_id::NodeId,
    rate::RateLimit,
    refusal::Refusal,
    saved::{Timeline, base64_bytes},
    transport::outbox::Outbox,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedSession<D> {
    dialect: D,
    connected_at: u64,
    subscriptions: Vec<SavedSubscription>,
    identity: Option<SavedIdentity>,
    /// What the socket has not taken yet. It may begin in the middle of a frame.
    #[serde(with = "base64_bytes")]
    output: Vec<u8>,
    output_blocked: bool,
    blocked_pongs: u8,
    commands: Vec<(SavedCommand, usize)>,
    #[serde(with = "base64_bytes")]
    undecoded: Vec<u8>,
    frame_rate: i64,
    timers: SavedTimers,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedSubscription {
    channel: String,
    cursor: String,
    at_end: bool,
    mode: Mode,
    erased: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
enum SavedCommand {
    /// JSON text.
    Frame(String),
    Call(Call),
    Refused {
        id: Option<RequestId>,
        code: Code,
        message: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedTimers {
    heartbeat_ms: u32,
    last_frame_at: i64,
    ping_at: Option<i64>,
    unanswered_since: Option<i64>,
    blocked_since: Option<i64>,
    unused_since: Option<i64>,
    move_at: Option<i64>,
    /// If the client has been told to move: the time of the close, and its wait in milliseconds.
    noticed: Option<(i64, u32)>,
}

impl<D: Dialect> Session<D> {
    /// Call it only while no request runs. Gives `None` for a session that is closing or has a drain slot, which
    /// ends in this process.
    pub fn save(&self, timeline: Timeline) -> Option<SavedSession<&D>> {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            dialect,
            connected_at,
            subscriptions,
            identity,
            outbox,
            blocked_pongs,
            commands,
            frame_rate,
            timers,
            drain: None,
            config: _,
            node_id: _,
            end_reason: _,
            input: _,
            changed: _,
        } = self
        else {
            return None;
        };
        let waiting = commands.iter().flat_map(|commands| commands.waiting());
        Some(SavedSession {
            dialect,
            connected_at: *connected_at,
            subscriptions: subscriptions.iter().map(SavedSubscription::of).collect(),
            identity: identity.as_ref().map(|identity| SavedIdentity::of(identity, timeline)),
            output: outbox.to_vec(),
            output_blocked: outbox.is_blocked(),
            blocked_pongs: *blocked_pongs,
            commands: waiting.map(|(command, bytes)| (SavedCommand::of(command), bytes)).collect(),
            undecoded: commands.as_ref().map(|commands| commands.undecoded.clone()).unwrap_or_default(),
            frame_rate: timeline.save(frame_rate.full_at()),
            timers: SavedTimers::of(timers, timeline)?,
        })
    }

    /// Call `reconfigure` next, which judges the session by this process's settings.
    pub fn restore(
        saved: SavedSession<D>,
        config: Arc<Config>,
        node_id: NodeId,
        timeline: Timeline,
    ) -> anyhow::Result<Self> {
        let mut commands = Commands::default();
        commands.undecoded = saved.undecoded;
        for (command, bytes) in saved.commands {
            commands.push(command.restore()?, bytes);
        }
        let subscriptions = saved.subscriptions.into_iter().map(SavedSubscription::restore);
        Ok(Self {
            connected_at: saved.connected_at,
            subscriptions: subscriptions.collect::<Option<_>>().context("a cursor is unreadable")?,
            identity: saved.identity.map(|identity| identity.restore(timeline).map(Box::new)).transpose()?,
            outbox: Outbox::restore(saved.output, saved.output_blocked),
            blocked_pongs: saved.blocked_pongs,
            commands: (!commands.is_empty()).then(|| Box::new(commands)),
            frame_rate: RateLimit::new(timeline.restore(saved.frame_rate)),
            timers: saved.timers.restore(timeline),
            ..Self::new(config, node_id, saved.dialect, &[], timeline.saved_at)
        })
    }
}

impl SavedSubscription {
    fn of(Subscription { channel, progress }: &Subscription) -> Self {
        let Progress { place, at_end, mode, erased } = *progress;
        Self {
            channel: channel.to_string(),
            cursor: Cursor::new(channel, place).to_string(),
            at_end,
            mode,
            erased,
        }
    }

    fn restore(self) -> Option<Subscription> {
        let Self { at_end, mode, erased, .. } = self;
        let progress =
            Progress { place: Cursors::parse(&self.cursor).place(&self.channel)?, at_end, mode, erased };
        Some(Subscription { channel: self.channel.into(), progress })
    }
}

impl SavedCommand {
    fn of(command: &Command) -> Self {
        match command {
            Ok(Action::Frame(frame)) => Self::Frame(frame.to_json()),
            Ok(Action::Call(call)) => Self::Call(call.clone()),
            Err((id, refusal)) => {
                Self::Refused { id: id.clone(), code: refusal.code, message: refusal.message.to_string() }
            }
        }
    }

    fn restore(self) -> anyhow::Result<Command> {
        Ok(match self {
            Self::Frame(json) => Ok(Action::Frame(ClientFrame::parse(&json)?)),
            Self::Call(call) => Ok(Action::Call(call)),
            Self::Refused { id, code, message } => Err((id, Refusal::new(code, message))),
        })
    }
}

impl SavedTimers {
    fn of(timers: &Timers, timeline: Timeline) -> Option<Self> {
        let Timers {
            phase,
            heartbeat_ms,
            last_frame_at,
            ping_at,
            unanswered_since,
            blocked_since,
            unused_since,
            move_at,
            move_reason: _,
        } = *timers;
        let save = |at: Moment| timeline.save(at.into());
        Some(Self {
            heartbeat_ms,
            last_frame_at: save(last_frame_at),
            ping_at: ping_at.map(save),
            unanswered_since: unanswered_since.map(save),
            blocked_since: blocked_since.map(save),
            unused_since: unused_since.map(save),
            move_at: move_at.map(save),
            noticed: match phase {
                Phase::Open => None,
                Phase::Noticed { close_at, retry_after_ms } => Some((save(close_at), retry_after_ms)),
                Phase::Closing { .. } => return None,
            },
        })
    }

    fn restore(self, timeline: Timeline) -> Timers {
        let restore = |at| Moment::from(timeline.restore(at));
        Timers {
            phase: self.noticed.map_or(Phase::Open, |(close_at, retry_after_ms)| Phase::Noticed {
                close_at: restore(close_at),
                retry_after_ms,
            }),
            heartbeat_ms: self.heartbeat_ms,
            last_frame_at: restore(self.last_frame_at),
            ping_at: self.ping_at.map(restore),
            unanswered_since: self.unanswered_since.map(restore),
            blocked_since: self.blocked_since.map(restore),
            unused_since: self.unused_since.map(restore),
            move_at: self.move_at.map(restore),
            move_reason: EndReason::MaxAge,
        }
    }
}
