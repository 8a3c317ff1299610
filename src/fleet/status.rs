//! Each node's figures, for the dashboard.
//!
//! Nodes write them to the store only while they are wanted. A node that wants them publishes a request to
//! `*watch`, which every node follows. The nodes then report to `*status` for a while.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use schemars::JsonSchema;
use segue_protocol::StartAt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use crate::{
    VERSION,
    clock::{jitter, unix_micros},
    config::{Policy, SharedConfig},
    hub::{Hub, Items, Origin},
    lifecycle::{Lifecycle, State},
    publish::Publisher,
    refusal::Refusal,
    store::Store,
    telemetry::METRICS,
};

const WATCH_CHANNEL: &str = "*watch";
const STATUS_CHANNEL: &str = "*status";

/// Short enough to show a drain of a few seconds as a slope.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How long nodes keep reporting after a request. It covers a restart of the node that serves the dashboard.
const WATCH_LEASE: Duration = Duration::from_secs(20);
const WATCH_RENEWAL: Duration = Duration::from_secs(5);
/// As far back as the dashboard's charts go.
const HISTORY: Duration = Duration::from_secs(300);

fn policy(events: usize) -> Policy {
    Policy::internal(events, HISTORY, HISTORY)
}

fn watch_policy() -> Policy {
    policy(1)
}

/// All of `HISTORY` for 16 nodes, in about 5 MB.
fn status_policy() -> Policy {
    policy(10_000)
}

/// One node at one moment. Counts are since its start. Nodes of other versions read it, so it only gains fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    pub node: String,
    pub version: String,
    pub host: String,
    /// Where it listens for clients.
    pub address: Option<SocketAddr>,
    pub state: String,
    pub store_up: bool,
    pub uptime_ms: u64,
    pub websockets: u64,
    pub streams: u64,
    pub channels: usize,
    pub published: u64,
    pub delivered: u64,
    pub resumes: u64,
    pub replayed: u64,
    pub gaps: u64,
    /// It has a `rebalance_rate`.
    pub rebalances: bool,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready.as_str() && self.store_up
    }
}

pub struct Statuses {
    pub(super) node_id: Arc<str>,
    config: SharedConfig,
    lifecycle: Arc<Lifecycle>,
    store: Arc<dyn Store>,
    hub: Arc<Hub>,
    publisher: Arc<Publisher>,
    host: String,
    address: OnceLock<SocketAddr>,
    started: Instant,
    /// Until when this node is to report.
    watched_until: Mutex<Instant>,
    /// When this node last asked for reports, and the store's clock at that moment.
    last_request: Mutex<Option<(Instant, u64)>>,
    finished: CancellationToken,
}

impl Statuses {
    pub fn new(
        node_id: Arc<str>,
        config: SharedConfig,
        lifecycle: Arc<Lifecycle>,
        store: Arc<dyn Store>,
        hub: Arc<Hub>,
        publisher: Arc<Publisher>,
    ) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            node_id,
            config,
            lifecycle,
            store,
            hub,
            publisher,
            host: hostname::get().unwrap_or_default().to_string_lossy().into_owned(),
            address: OnceLock::new(),
            started: now,
            watched_until: Mutex::new(now),
            last_request: Mutex::default(),
            finished: CancellationToken::new(),
        })
    }

    pub fn own(&self) -> Status {
        let Self { node_id, lifecycle, store, hub, .. } = self;
        let connections = |transport| METRICS.connections.get_or_create(&[("transport", transport)]).get();
        let gaps = |reason| METRICS.gaps.get_or_create(&[("reason", reason)]).get();
        Status {
            node: node_id.to_string(),
            version: VERSION.into(),
            host: self.host.clone(),
            address: self.address.get().copied(),
            state: lifecycle.state().as_str().into(),
            store_up: store.is_up(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            websockets: connections("websocket") as u64,
            streams: connections("sse") as u64,
            channels: hub.user_channels().count(),
            published: METRICS.publishes.get_or_create(&[("outcome", "stored")]).get(),
            delivered: METRICS.deliveries.get(),
            resumes: METRICS.resumes.get(),
            replayed: METRICS.replayed_events.get(),
            gaps: gaps("trimmed") + gaps("reset"),
            rebalances: self.config.get().settings.rebalance_rate > 0,
        }
    }

    /// Every node's reports after a stamp, or else the recent ones. Keeps the nodes reporting.
    pub async fn read(&self, after: Option<u64>) -> Result<Notes<Status>, Refusal> {
        if self.last_request.lock().is_none_or(|(at, _)| at.elapsed() >= WATCH_RENEWAL) {
            let request = self.publisher.note(WATCH_CHANNEL, watch_policy().retention, &()).await?;
            *self.last_request.lock() = Some((Instant::now(), request.stamp));
        }
        let oldest = self.store_micros().saturating_sub(HISTORY.as_micros() as u64);
        Notes::read(&self.hub, STATUS_CHANNEL, &status_policy(), after.unwrap_or(0).max(oldest)).await
    }

    /// The time by the store's clock, which is the one that dates the reports.
    pub fn store_micros(&self) -> u64 {
        self.last_request
            .lock()
            .map_or_else(unix_micros, |(at, stamp)| stamp + at.elapsed().as_micros() as u64)
    }

    /// Starts to report on request. That goes on during a drain, until `finish` is called.
    pub fn start(self: &Arc<Self>, address: SocketAddr) {
        self.address.get_or_init(|| address);
        let this = self.clone();
        tokio::spawn(async move { this.finished.run_until_cancelled(this.keep_reporting()).await });
    }

    /// Writes a last report, if reports are wanted.
    pub async fn finish(&self) {
        self.finished.cancel();
        if self.is_watched() {
            self.report().await;
        }
    }

    fn is_watched(&self) -> bool {
        Instant::now() < *self.watched_until.lock()
    }

    async fn keep_reporting(&self) {
        self.lifecycle.reached(State::Ready).await;
        let mut requests = loop {
            match self.follow_requests().await {
                Ok(requests) => break requests,
                Err(_) => sleep(jitter(500..=1500)).await,
            }
        };
        let mut due = Instant::now();
        loop {
            tokio::select! {
                _ = requests.next() => *self.watched_until.lock() = Instant::now() + WATCH_LEASE,
                () = sleep_until(due), if self.is_watched() => {
                    due = Instant::now() + REPORT_INTERVAL;
                    self.report().await;
                }
            }
        }
    }

    /// Starts at the latest request, so that a node that starts in the middle of a deploy shows at once.
    async fn follow_requests(&self) -> Result<Items, Refusal> {
        Ok(Items::new(
            self.hub.subscribe(WATCH_CHANNEL, watch_policy(), Origin::From(StartAt::Last(1))).await?,
        ))
    }

    /// A report that fails is not repeated: the next one has the same counts or newer.
    pub(super) async fn report(&self) {
        let _ = self.publisher.note(STATUS_CHANNEL, status_policy().retention, &self.own()).await;
    }
}
