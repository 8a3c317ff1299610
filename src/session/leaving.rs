//! What a session does when its time comes: heartbeats, expiry, the notice to move, and the close.

use segue_protocol::{Code, ServerFrame, ServerRestarting};
use tokio::time::Instant;

use super::{
    Session,
    end::EndReason,
    hints::{disconnect_frame, restart_wait},
    request::Subscription,
    timers::{Due, Phase, UNUSED_LIMIT},
};
use crate::{
    auth::{self, Proof},
    dialect::{CloseReason, Dialect},
    lifecycle::{DrainSlot, Replacement},
    moment::Moment,
    refusal::Refusal,
};

impl<D: Dialect> Session<D> {
    /// Takes the connection's part in the node's drain. It may be called again with newer news of a replacement.
    pub fn drain(&mut self, slot: DrainSlot, replacement: Replacement) {
        **self.drain.get_or_insert_with(|| Box::new((slot, replacement))) = (slot, replacement);
    }

    /// Tells the client to move, so that another node gets it.
    pub fn rebalance(&mut self, now: Instant) {
        if self.timers.phase == Phase::Open {
            (self.timers.move_at, self.timers.move_reason) = (Some(now.into()), EndReason::Rebalance);
        }
    }

    pub(super) fn next_due(&self) -> (Instant, Due) {
        let expires_at = self.identity.as_ref().map(|identity| identity.expires_at);
        self.timers.next(&self.config.settings, self.drain.as_deref().map(|(slot, _)| slot), expires_at)
    }

    pub(super) fn on_due(&mut self, due: Due, now: Instant) {
        let timeout = |message: String| Refusal::new(Code::Timeout, message);
        match due {
            Due::Heartbeat if self.outbox.is_blocked() => self.timers.last_frame_at = now.into(),
            Due::Heartbeat => self.send(&ServerFrame::Heartbeat, now),
            Due::Ping => {
                self.timers.ping_at = Some((now + self.timers.heartbeat()).into());
                self.timers.unanswered_since.get_or_insert(now.into());
                self.dialect.ping(&mut self.outbox);
            }
            Due::NoPong => self.disconnect(&timeout("no answer to a ping for two heartbeats".into()), now),
            Due::Stalled => self.disconnect(&Refusal::new(Code::TooSlow, "the client stopped reading"), now),
            Due::Unused => {
                self.disconnect(&timeout(format!("neither a channel nor a token for {UNUSED_LIMIT:?}")), now)
            }
            Due::Expired => self.on_expiry(now),
            Due::Notice => self.give_notice(now),
            Due::Close { retry_after } => {
                let reason = if self.drain.is_some() { EndReason::Drain } else { self.timers.move_reason };
                self.close(CloseReason::Restart { retry_after }, reason, now);
            }
            Due::Cut => {}
        }
    }

    pub(super) fn move_before_hook_answer_expires(&mut self, now: Instant) {
        let Some(identity) = self.identity().filter(|identity| identity.proof == Proof::Hook) else { return };
        let lifetime = identity.expires_at - now;
        let age = lifetime.mul_f64(rand::random_range(0.9..0.99)).saturating_sub(self.config.timing.notice);
        // The answer is cached for half of its lifetime. A client that moved sooner would get the same one again.
        let at = Moment::from(now + age.max(lifetime / 2));
        self.timers.move_at = Some(self.timers.move_at.map_or(at, |other| other.min(at)));
    }

    fn on_expiry(&mut self, now: Instant) {
        // A client of the hook has no token to renew, so a final code would strand it. It is moved at once.
        if self.identity().is_some_and(|identity| identity.proof == Proof::Hook) {
            if self.timers.phase == Phase::Open {
                self.give_notice(now);
            }
            return self.close(
                CloseReason::Restart { retry_after: self.restart_wait() },
                EndReason::MaxAge,
                now,
            );
        }
        self.lose_identity(&auth::expired(), now);
    }

    /// Disconnects the client, unless the identity came from a cookie that none of its channels needs.
    pub fn lose_identity(&mut self, refusal: &Refusal, now: Instant) {
        let from_cookie = self.identity.take().is_some_and(|identity| identity.proof == Proof::Cookie);
        self.changed = true;
        let is_public = |subscription: &Subscription| self.config.rules.is_public(&subscription.channel);
        if !(from_cookie && self.subscriptions.iter().all(is_public)) {
            self.disconnect(refusal, now);
        }
    }

    fn restart_wait(&self) -> std::time::Duration {
        // A WebSocket client uses the wait once, and then backs off by itself. Outside a drain, this node is ready.
        restart_wait(
            self.drain
                .as_deref()
                .filter(|_| !D::TWO_WAY)
                .map_or(Replacement::Ready, |(_, replacement)| *replacement),
        )
    }

    fn give_notice(&mut self, now: Instant) {
        let (notice, retry_after) = (self.config.timing.notice, self.restart_wait());
        let close_at =
            self.drain.as_deref().map_or(now + notice, |(slot, _)| slot.close_at.min(now + notice));
        (self.timers.phase, self.changed) = (
            Phase::Noticed { close_at: close_at.into(), retry_after_ms: retry_after.as_millis() as u32 },
            true,
        );
        let notice = ServerRestarting::new(retry_after.as_millis() as u64, notice.as_millis() as u64);
        self.send(&ServerFrame::ServerRestarting(notice), now);
    }

    /// Tells the client why, and closes.
    pub fn disconnect(&mut self, refusal: &Refusal, now: Instant) {
        if !self.is_closing() {
            self.send(&disconnect_frame(refusal), now);
            self.close(CloseReason::Disconnect(refusal.code), EndReason::Disconnect(refusal.code), now);
        }
    }

    pub(super) fn close(&mut self, close: CloseReason, reason: EndReason, now: Instant) {
        self.dialect.close(close, &mut self.outbox);
        self.stop(reason, now);
    }

    /// After this no frame is added and no command is run. Input is still decoded, to find the client's close.
    pub(super) fn stop(&mut self, reason: EndReason, now: Instant) {
        if self.is_closing() {
            return;
        }
        self.timers.phase = Phase::Closing { cut_at: (now + self.config.timing.straggler).into() };
        (self.end_reason, self.changed, self.blocked_pongs) = (reason, true, 0);
        (self.subscriptions, self.identity) = Default::default();
        if let Some(commands) = self.commands.take() {
            self.receive(&commands.undecoded, now);
        }
    }
}
