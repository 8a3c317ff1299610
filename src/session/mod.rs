//! One subscriber as plain data and a state machine. It has no socket, task, clock or store.
//!
//! Bytes, the time, a drain slot and the outcomes of requests go in. Bytes, requests and a deadline come out.

mod calls;
mod commands;
mod end;
mod hints;
mod leaving;
#[cfg(test)]
mod passing_tests;
mod request;
mod saved;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;

use segue_protocol::{
    Accepted, ClientFrame, Code, Rejected, RequestId, ServerFrame, Subscribed, Unsubscribed,
};
use smallvec::SmallVec;
use tokio::time::Instant;

pub use self::{
    hints::{disconnect_frame, restart_wait},
    request::{Outcome, Request, Subscription},
};
use crate::{
    auth::{self, Identity, Removal},
    clock::unix_micros,
    config::Config,
    dialect::{Action, CloseReason, Command, Dialect, Inbound},
    lifecycle::{DrainSlot, Replacement},
    node_id::NodeId,
    rate::RateLimit,
    refusal::Refusal,
    telemetry::METRICS,
    transport::outbox::Outbox,
};
use commands::{Commands, Running};
use end::EndReason;
use timers::{Due, Phase, Timers};

/// How many pongs may wait for a client that does not read. After that its input is no longer read either.
const MAX_BLOCKED_PONGS: u8 = 32;
/// On a socket with compression, a message counts as one frame for each this many bytes.
const INFLATED_BYTES_PER_FRAME: usize = 4 << 10;

pub struct Session<D> {
    config: Arc<Config>,
    node_id: NodeId,
    dialect: D,
    outbox: Outbox,
    /// Most connections have one, which then needs no allocation.
    subscriptions: SmallVec<[Subscription; 1]>,
    identity: Option<Box<Identity>>,
    commands: Option<Box<Commands>>,
    drain: Option<Box<(DrainSlot, Replacement)>>,
    timers: Timers,
    /// In Unix milliseconds.
    connected_at: u64,
    frame_rate: RateLimit,
    end_reason: EndReason,
    input: Input,
    blocked_pongs: u8,
    changed: bool,
}

/// The state of the client's direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Open,
    /// The client has sent its close.
    Closed,
    /// Frame boundaries are unknown, so further input is thrown away.
    Broken,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// `advance` is to be called again by this time.
    Running { deadline: Instant },
    /// The socket can be closed without losing anything.
    Finished,
    /// The client did not complete the close in time, and is to be cut.
    Overdue,
}

/// The parts of a session that delivering events changes.
pub struct Output<'a, D> {
    pub subscriptions: &'a mut [Subscription],
    pub dialect: &'a mut D,
    pub outbox: &'a mut Outbox,
}

impl<D: Dialect> Session<D> {
    /// `head` is the HTTP response's head, which goes out in the same write as the first frames.
    pub fn new(config: Arc<Config>, node_id: NodeId, dialect: D, head: &[u8], now: Instant) -> Self {
        let mut outbox = Outbox::default();
        outbox.buffer().extend_from_slice(head);
        Self {
            timers: Timers::new(now, D::TWO_WAY, &config.settings),
            connected_at: unix_micros() / 1000,
            config,
            node_id,
            dialect,
            outbox,
            subscriptions: SmallVec::new(),
            identity: None,
            commands: None,
            drain: None,
            frame_rate: RateLimit::new(now),
            end_reason: EndReason::Client,
            input: Input::Open,
            blocked_pongs: 0,
            changed: true,
        }
    }

    /// Starts with what the client was granted when it connected.
    pub fn admit(&mut self, identity: Option<Identity>, subscriptions: Vec<Subscription>, now: Instant) {
        self.identity = identity.map(Box::new);
        self.subscriptions.reserve_exact(subscriptions.len());
        subscriptions.into_iter().for_each(|subscription| self.add(subscription, now));
        self.move_before_hook_answer_expires(now);
    }

    pub fn has_config(&self, config: &Arc<Config>) -> bool {
        Arc::ptr_eq(&self.config, config)
    }

    /// Takes new settings, and ends the subscriptions that they do not grant.
    pub fn reconfigure(&mut self, config: Arc<Config>, now: Instant) {
        if let Some(identity) = &mut self.identity {
            identity.grant_user_channels(&config.settings.user_channels);
        }
        (self.config, self.changed) = (config, true);
        self.drop_ungranted_channels(now);
    }

    pub fn subscriptions(&self) -> &[Subscription] {
        &self.subscriptions
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_deref()
    }

    pub fn connected_at(&self) -> u64 {
        self.connected_at
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn input(&self) -> Input {
        self.input
    }

    pub fn end_reason(&self) -> &'static str {
        self.end_reason.as_str()
    }

    /// Whether the client has been told to move, or the connection is closing.
    pub fn is_leaving(&self) -> bool {
        self.timers.phase != Phase::Open
    }

    /// Whether the client has been told to move, and still gets events.
    pub fn has_notice(&self) -> bool {
        matches!(self.timers.phase, Phase::Noticed { .. })
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.timers.phase, Phase::Closing { .. })
    }

    /// Whether the subscriptions, the identity or the phase have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// When the next thing is due. For a closing session that is its cut.
    pub fn deadline(&self) -> Instant {
        self.next_due().0
    }

    pub fn status(&self, now: Instant) -> Status {
        match self.next_due() {
            (_, Due::Cut) if self.outbox.is_empty() && (!D::TWO_WAY || self.input == Input::Closed) => {
                Status::Finished
            }
            (at, Due::Cut) if at <= now => Status::Overdue,
            (deadline, _) => Status::Running { deadline },
        }
    }

    // Input from the client.

    pub fn wants_input(&self) -> bool {
        self.can_decode() && self.commands.as_ref().is_none_or(|commands| commands.undecoded.is_empty())
    }

    fn can_decode(&self) -> bool {
        self.blocked_pongs < MAX_BLOCKED_PONGS
            && !self.commands.as_ref().is_some_and(|commands| commands.is_full())
    }

    /// The memory that unfinished messages and unanswered commands take.
    pub fn input_bytes(&self) -> usize {
        self.dialect.buffered_bytes() + self.commands.as_ref().map_or(0, |commands| commands.bytes())
    }

    /// Takes bytes from the socket. Call it only while `wants_input`.
    pub fn receive(&mut self, mut bytes: &[u8], now: Instant) {
        while self.input == Input::Open && !bytes.is_empty() {
            if !self.can_decode() {
                self.commands.get_or_insert_default().undecoded = bytes.into();
                return;
            }
            if let Some(inbound) = self.dialect.receive(&mut bytes, &self.config.settings, &mut self.outbox) {
                self.on_inbound(inbound, now);
            }
        }
    }

    fn on_inbound(&mut self, inbound: Inbound, now: Instant) {
        self.timers.unanswered_since = None;
        match inbound {
            Inbound::KeepAlive if self.is_closing() => {}
            Inbound::KeepAlive => self.blocked_pongs += u8::from(self.outbox.is_blocked()),
            Inbound::Command(..) | Inbound::Commands(_) if self.is_closing() => {}
            Inbound::Command(command, bytes) => self.queue_command(command, bytes, now),
            Inbound::Commands(commands) => {
                commands.into_iter().for_each(|(command, bytes)| self.queue_command(command, bytes, now))
            }
            Inbound::Close => {
                self.input = Input::Closed;
                self.stop(EndReason::Client, now);
            }
            Inbound::Violation(refusal) => self.refuse_input(&refusal, now),
        }
    }

    fn queue_command(&mut self, mut command: Command, bytes: usize, now: Instant) {
        let rate = self.config.settings.max_client_frame_rate;
        let further_frames = if self.dialect.inflates() { bytes / INFLATED_BYTES_PER_FRAME } else { 0 };
        if !self.frame_rate.allow(now, rate) {
            let refusal =
                Refusal::new(Code::RateLimited, format!("a socket may send {rate} frames a second"));
            // The inflating has been done by now, so refusing one message after another would save nothing.
            if further_frames > 0 {
                return self.refuse_input(&refusal, now);
            }
            command = Err((command.map_or_else(|(id, _)| id, |action| Some(action.id())), refusal));
        }
        self.frame_rate.spend(further_frames, rate);
        self.commands.get_or_insert_default().push(command, bytes);
    }

    /// Frees all input, reads no more, and closes the connection.
    pub fn refuse_input(&mut self, refusal: &Refusal, now: Instant) {
        self.input = Input::Broken;
        self.dialect.discard_input();
        self.disconnect(refusal, now);
        self.commands = None;
    }

    // Commands.

    /// Does what is due by `now`, and gives the next request if one can start. Call it before delivering events,
    /// so that a notice goes ahead of a backlog and an expired token gets nothing more.
    pub fn advance(&mut self, now: Instant) -> Option<Request> {
        let request = if self.commands.is_some() { self.run_commands(now) } else { None };
        let unused = self.identity.is_none() && self.subscriptions.is_empty();
        self.timers.unused_since = unused.then(|| self.timers.unused_since.unwrap_or_else(|| now.into()));
        loop {
            match self.next_due() {
                (at, due) if at <= now && due != Due::Cut => self.on_due(due, now),
                _ => return request.filter(|_| !self.is_closing()),
            }
        }
    }

    fn run_commands(&mut self, now: Instant) -> Option<Request> {
        loop {
            if self.can_decode() {
                let undecoded = std::mem::take(&mut self.commands.as_mut()?.undecoded);
                self.receive(&undecoded, now);
            }
            self.commands.take_if(|commands| commands.is_empty());
            // No command starts while the client takes no answers, so answers cannot pile up.
            match self.commands.as_mut().filter(|_| !self.outbox.is_blocked())?.start_next()? {
                Ok(Action::Frame(ClientFrame::Unsubscribe(command))) => {
                    if let Some(slot) = self.slot_of(&command.channel) {
                        self.remove(slot);
                    }
                    self.commands.as_mut()?.finish();
                    self.send(&ServerFrame::Ok(Accepted::new(command.id)), now);
                }
                Ok(Action::Call(call)) => {
                    if let Some(request) = self.start_call(call, now) {
                        return Some(request);
                    }
                }
                Ok(Action::Frame(frame)) => {
                    match commands::request_for(frame, &self.config, self.identity(), &self.subscriptions) {
                        Ok(request) => return Some(request),
                        Err(refusal) => self.complete(Err(refusal), now),
                    }
                }
                Err((id, refusal)) => self.reject(id, &refusal, now),
            }
        }
    }

    /// Takes the outcome of the request that `advance` gave. It is answered even while the socket is blocked.
    pub fn complete(&mut self, outcome: Result<Outcome, Refusal>, now: Instant) {
        let id = match self.commands.as_mut().and_then(|commands| commands.finish()) {
            Some(Running::Frame(id)) => id,
            Some(Running::Call(call)) => return self.complete_call(&call, outcome, now),
            None => return,
        };
        match outcome {
            Ok(Outcome::Subscribed(subscription)) => {
                self.changed = true;
                // The token may have expired while the request ran.
                if let Err(refusal) =
                    auth::may_subscribe(&self.config.rules, self.identity(), &subscription.channel)
                {
                    return self.reject(Some(id), &refusal, now);
                }
                self.send(&ServerFrame::Ok(Accepted::new(id)), now);
                self.subscriptions.reserve_exact(1);
                self.add(subscription, now);
            }
            Ok(Outcome::Authenticated(identity)) => {
                self.send(&ServerFrame::Ok(Accepted::new(id)), now);
                (self.identity, self.changed) = (Some(Box::new(identity)), true);
                self.drop_ungranted_channels(now);
            }
            Ok(Outcome::Published { channel, position, duplicate }) => {
                self.send(&ServerFrame::Ok(Accepted::published(id, &channel, position, duplicate)), now)
            }
            Ok(Outcome::Signalled | Outcome::Read(_)) => self.send(&ServerFrame::Ok(Accepted::new(id)), now),
            Err(refusal) => self.reject(Some(id), &refusal, now),
        }
    }

    fn add(&mut self, subscription: Subscription, now: Instant) {
        let Subscription { channel, progress } = &subscription;
        let heartbeat_ms = self.timers.heartbeat_ms.into();
        let mut subscribed =
            Subscribed::new(channel, progress.place, &self.node_id.to_string(), heartbeat_ms);
        subscribed.end = progress.at_end;
        subscribed.sub = self.identity().and_then(|identity| Some(identity.sub.as_deref()?.into()));
        self.dialect.frame(
            Some(self.subscriptions.len()),
            &ServerFrame::Subscribed(subscribed),
            &mut self.outbox,
        );
        self.timers.last_frame_at = now.into();
        self.subscriptions.push(subscription);
    }

    /// Ends the subscriptions from which the backend has removed the user.
    pub fn apply_removals(&mut self, removals: &[Removal], now: Instant) {
        match self.identity.as_mut().map(|identity| identity.apply_removals(removals)) {
            Some(Err(refusal)) => self.disconnect(&refusal, now),
            _ => self.drop_ungranted_channels(now),
        }
    }

    fn drop_ungranted_channels(&mut self, now: Instant) {
        let mut slot = 0;
        while let Some(Subscription { channel, .. }) = self.subscriptions.get(slot) {
            if auth::may_subscribe(&self.config.rules, self.identity(), channel).is_ok() {
                slot += 1;
                continue;
            }
            let dropped = self.remove(slot);
            self.refuse_channel(&dropped.channel, now);
        }
    }

    fn slot_of(&self, channel: &str) -> Option<usize> {
        self.subscriptions.iter().position(|subscription| *subscription.channel == *channel)
    }

    fn remove(&mut self, slot: usize) -> Subscription {
        self.dialect.remove(slot);
        self.changed = true;
        self.subscriptions.remove(slot)
    }

    /// Tells the client that it does not have this channel.
    pub fn refuse_channel(&mut self, channel: &str, now: Instant) {
        self.send(&ServerFrame::Unsubscribed(Unsubscribed::new(channel, Code::Forbidden)), now);
    }

    fn reject(&mut self, id: Option<RequestId>, refusal: &Refusal, now: Instant) {
        METRICS.refusals.get_or_create(&[("reason", refusal.code.as_str())]).inc();
        self.send(&ServerFrame::Error(Rejected::new(id, refusal.code, &refusal.message)), now);
    }

    // Output to the client.

    fn send(&mut self, frame: &ServerFrame, now: Instant) {
        self.dialect.frame(None, frame, &mut self.outbox);
        self.timers.last_frame_at = now.into();
    }

    /// Gives `None` while no events may be added.
    pub fn output(&mut self) -> Option<Output<'_, D>> {
        let can_take_events = !self.is_closing() && !self.outbox.is_blocked();
        let Self { subscriptions, dialect, outbox, .. } = self;
        can_take_events.then_some(Output { subscriptions, dialect, outbox })
    }

    /// Notes that events were added, which puts off the next heartbeat.
    pub fn note_delivery(&mut self, now: Instant) {
        self.timers.last_frame_at = now.into();
    }

    /// Takes how many bytes of the outbox the socket accepted. If that is not all of them, the socket is blocked.
    pub fn note_written(&mut self, written: usize, now: Instant) {
        self.outbox.consume(written);
        // A ping can wait long behind a backlog, but a client that takes bytes after refusing some is alive.
        if written > 0 && self.timers.blocked_since.take().is_some() {
            self.timers.unanswered_since = None;
        }
        if self.outbox.is_blocked() {
            self.timers.blocked_since.get_or_insert(now.into());
            return;
        }
        self.blocked_pongs = 0;
        if !D::TWO_WAY
            && !self.is_closing()
            && self.subscriptions.iter().all(|channel| channel.progress.at_end)
        {
            self.close(CloseReason::ChannelsEnded, EndReason::ChannelsEnded, now);
        }
    }
}
