//! The parts of the node that connections use.

use std::{sync::Arc, time::Duration};

use segue_protocol::{Code, StartAt};
use tokio::time::{Instant, sleep};

use super::LargeSends;
use crate::{
    auth::Auth,
    budget::Budget,
    config::SharedConfig,
    dialect::Dialect,
    hub::{Hub, MemberMap, Origin, Progress, Reader},
    lifecycle::Lifecycle,
    node_id::NodeId,
    notify::Notifier,
    presence::Presence,
    publish::Publisher,
    refusal::Refusal,
    session::Session,
    store::Store,
    telemetry::METRICS,
};

/// A node reads a channel's roster as soon as it follows the channel, which takes a few milliseconds.
const ROSTER_WAIT: Duration = Duration::from_secs(2);
const ROSTER_POLL: Duration = Duration::from_millis(5);

pub struct Services {
    pub node_id: NodeId,
    /// Random. A connection's id is added to it, which tells its signals from those of other nodes' connections.
    pub first_sender_id: u64,
    pub config: SharedConfig,
    pub lifecycle: Arc<Lifecycle>,
    pub budget: Arc<Budget>,
    pub auth: Arc<Auth>,
    pub hub: Arc<Hub>,
    pub store: Arc<dyn Store>,
    pub publisher: Arc<Publisher>,
    pub large_sends: LargeSends,
    pub presence: Arc<Presence>,
    pub notifier: Option<Arc<Notifier>>,
}

impl Services {
    /// Holds a session against the present settings, which may not be those that let it in.
    pub(super) fn judge<D: Dialect>(&self, session: &mut Session<D>, now: Instant) {
        // Taken first. If a reload comes in between, the session has the older settings and is judged once more.
        let config = self.config.get();
        if session.identity().is_some_and(|identity| !self.auth.still_trusts(identity)) {
            let message = "the gateway's settings have changed, and no longer accept this credential";
            session.lose_identity(&Refusal::new(Code::Unauthorized, message), now);
        }
        session.reconfigure(config, now);
    }

    pub(super) async fn subscribe(
        &self,
        channel: &str,
        origin: Origin,
    ) -> Result<(Reader, Progress), Refusal> {
        let policy = self.config.get().rules.policy(channel);
        let opened = match self.hub.subscribe(channel, policy, origin).await {
            // The head may still be readable, and the subscriber then gets past the damage with a gap.
            Err(refusal) if refusal.channel_is_damaged && matches!(origin, Origin::Stamp(_)) => {
                self.hub.subscribe(channel, policy, Origin::From(StartAt::Now)).await?
            }
            opened => opened?,
        };
        if origin.is_resume() {
            METRICS.resumes.inc();
        }
        Ok(opened)
    }

    /// For a channel that has presence and a reader on this node.
    pub(super) async fn with_roster<T>(
        &self,
        channel: &str,
        look: impl Fn(&MemberMap) -> T,
    ) -> Result<T, Refusal> {
        let deadline = Instant::now() + ROSTER_WAIT;
        while Instant::now() < deadline {
            if let Some(seen) = self.hub.with_roster(channel, &look) {
                return Ok(seen);
            }
            sleep(ROSTER_POLL).await;
        }
        Err(Refusal::new(Code::StoreUnavailable, "the channel's members could not be read in time"))
    }
}
