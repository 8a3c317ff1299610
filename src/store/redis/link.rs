//! The connections to one primary. They live and die together, so that nothing is read from a server
//! before followers have heard that it may be a different one.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use redis::{RedisError, RedisResult};
use tokio::sync::{Notify, OnceCell};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    connection::Connection,
    dialer::Dialer,
    errors::explain,
    features::Features,
    hello::Hello,
    keys::Keys,
    log::{append::APPEND, append_plain::APPEND_PLAIN},
    multiplexer::{Commands, Push},
    permissions::Permissions,
    repointing,
    writer::Writer,
};
use crate::{
    config::{Address, Topology},
    store::{Result, StoreError, throttle},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Subscriptions per round trip, so that a reconnect with many channels does not hold up Redis.
const SUBSCRIBE_BATCH: usize = 1000;

/// Hears what happens on a link. Calls come from the connection's own task, so they must not block.
pub trait LinkObserver: Send + Sync {
    /// The link has failed, or Redis says that a slot has moved.
    fn on_layout_changed(&self);
    fn on_message(&self, link: &Arc<Link>, topic: &str, message: &[u8]);
    fn on_subscribed(&self, link: &Arc<Link>, topic: &str);
    /// Redis has answered the request for this topic, by granting or by refusing it.
    fn on_subscribe_answered(&self, topic: &str);
    fn on_unsubscribed(&self, link: &Arc<Link>, topic: &str);
}

/// Which of a link's connections a command takes. Reads have their own, since `WAIT` blocks a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Writes,
    /// Large appends. Redis reads a connection a piece at a time between its other work, so they take long to pass.
    BulkWrites,
    Reads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TopicChange {
    Subscribe,
    Unsubscribe,
}

pub struct Link {
    pub address: Address,
    pub version: String,
    pub features: Features,
    dialer: Arc<Dialer>,
    writes: Writer,
    /// Opened on first use. `None` if Redis would not take another connection.
    bulk_writes: OnceCell<Option<Writer>>,
    reads: Connection,
    subscriber: Connection,
    /// Changes that are yet to be sent. Only the latest for each topic is kept.
    topic_changes: Mutex<HashMap<Arc<str>, TopicChange>>,
    topics_changed: Notify,
    failure: OnceLock<StoreError>,
    failed: CancellationToken,
    observer: Weak<dyn LinkObserver>,
}

impl Link {
    pub async fn connect(
        observer: Weak<dyn LinkObserver>,
        dialer: &Arc<Dialer>,
        keys: &Keys,
        permissions: &Permissions,
        address: &Address,
        slots: &RangeInclusive<u16>,
    ) -> Result<Arc<Self>> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let receiver = this.clone();
        let on_push = move |push: Push<'_>| {
            if let Some(link) = receiver.get().and_then(Weak::upgrade) {
                link.on_push(push);
            }
        };
        let dial = || dialer.dial_with(address, &dialer.url.login, on_push.clone());
        let explain = |error| dialer.explain(address, &error);
        let (writes, reads, subscriber) = tokio::try_join!(dial(), dial(), dial()).map_err(explain)?;

        let (hello, probe) = (Hello::ask(&writes).await.map_err(explain)?, keys.probe(slots));
        hello.check(address)?;
        // Fails while Redis is still loading its data.
        ping(&writes).await.map_err(explain)?;
        let trials = writes.unless_silent(async {
            let features = Features::detect(&mut writes.commands(), keys, &probe).await?;
            for script in [&APPEND, &APPEND_PLAIN] {
                script.prepare(features.scripting).load_async(&mut writes.commands()).await?;
            }
            Ok(Features { is_sharded: features.is_sharded || hello.is_cluster(), ..features })
        });
        let features = trials.await.map_err(|error| {
            let mut explained = explain(error);
            if hello.is_older_than([7, 0]) {
                explained.message += &format!("; it has version {}, so try 7 or later", hello.version);
            }
            explained
        })?;
        permissions.check(address, &writes, features.scripting, &probe).await?;

        let link = Arc::new(Self {
            address: address.clone(),
            version: format!("{} {}", hello.server, hello.version),
            features,
            dialer: dialer.clone(),
            writes: Writer::new(writes, features),
            bulk_writes: OnceCell::new(),
            reads,
            subscriber,
            topic_changes: Mutex::default(),
            topics_changed: Notify::new(),
            failure: OnceLock::new(),
            failed: CancellationToken::new(),
            observer,
        });
        this.get_or_init(|| Arc::downgrade(&link));
        tokio::spawn(link.clone().supervise());
        // Sentinels and clusters announce a new primary themselves.
        if matches!(dialer.url.topology, Topology::Standalone) && !hello.is_cluster() {
            tokio::spawn(link.clone().follow_address(probe.named("link")));
        }
        Ok(link)
    }

    /// Ends the link for good. The supervisor makes a new one.
    pub fn fail(&self, error: StoreError) {
        if self.failure.set(error).is_ok() {
            self.failed.cancel();
            self.layout_changed();
        }
    }

    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.get()
    }

    /// Explains an error, and ends the link if the error shows that it is broken or that the server has changed.
    pub fn failed_with(&self, error: &RedisError) -> StoreError {
        let explained = explain(&self.address, error);
        if error.is_io_error()
            || (error.code() == Some("CROSSSLOT") && !self.features.is_sharded)
            || matches!(error.code(), Some("READONLY" | "MASTERDOWN" | "LOADING" | "UNBLOCKED"))
        {
            self.fail(explained.clone());
        }
        explained
    }

    /// Runs a call, but no longer than the link lives.
    pub async fn while_alive<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let answer = self.failed.run_until_cancelled(call).await;
        answer.ok_or_else(|| self.failure().cloned().expect("a link is cancelled only by failing"))
    }

    /// The lane's writer, after opening its connection if need be.
    pub async fn open_writer(&self, lane: Lane) -> &Writer {
        if lane == Lane::BulkWrites {
            let open = || Box::pin(self.dial_bulk_writer());
            self.bulk_writes.get_or_init(open).await;
        }
        self.writer(lane)
    }

    async fn dial_bulk_writer(&self) -> Option<Writer> {
        let dialed = self.dialer.dial(&self.address).await;
        let warn = |error: &RedisError| {
            let error = self.dialer.explain(&self.address, error).message;
            warn!(
                event = "redis_bulk_connection_failed",
                error, "small publishes will wait behind large ones"
            );
        };
        Some(Writer::new(dialed.inspect_err(warn).ok()?, self.features))
    }

    fn writer(&self, lane: Lane) -> &Writer {
        match self.bulk_writes.get() {
            Some(Some(bulk_writes)) if lane == Lane::BulkWrites => bulk_writes,
            _ => &self.writes,
        }
    }

    pub fn connection(&self, lane: Lane) -> Commands {
        match lane {
            Lane::Reads => self.reads.commands(),
            _ => self.writer(lane).connection.commands(),
        }
    }

    pub fn change_topic(&self, topic: &Arc<str>, change: TopicChange) {
        self.topic_changes.lock().insert(topic.clone(), change);
        self.topics_changed.notify_one();
    }

    /// Waits until `replicas` have what was written in this lane so far.
    pub async fn replicated(&self, lane: Lane, replicas: u16) -> Result<()> {
        let count = self.while_alive(self.writer(lane).wait_for_replicas(replicas)).await?;
        let count = count.map_err(|error| match error.code() {
            Some("ERR") => StoreError::lasting(format!(
                "Redis at {} refuses WAIT ({error}); set redis_wait_replicas to 0",
                self.address
            )),
            _ => self.failed_with(&error),
        })?;
        match count {
            count if count >= replicas => Ok(()),
            count => Err(StoreError::temporary(format!(
                "Redis at {}: {count} of {replicas} replicas answered",
                self.address
            ))),
        }
    }

    fn layout_changed(&self) {
        if let Some(observer) = self.observer.upgrade() {
            observer.on_layout_changed();
        }
    }

    fn on_push(self: Arc<Self>, push: Push<'_>) {
        let Some(observer) = self.observer.upgrade() else { return };
        match push {
            Push::Message { topic, message } => observer.on_message(&self, topic, message),
            Push::Subscribed(topic) => observer.on_subscribed(&self, topic),
            Push::Unsubscribed(topic) => observer.on_unsubscribed(&self, topic),
            Push::Closed => {
                self.fail(StoreError::temporary(format!("Redis at {} closed the connection", self.address)));
            }
        }
    }

    async fn supervise(self: Arc<Self>) {
        let ended = self.while_alive(async {
            tokio::select! {
                error = self.keep_subscriptions() => error,
                error = self.keep_probing() => error,
            }
        });
        if let Ok(Err(error)) = ended.await {
            self.fail(error);
        }
    }

    async fn follow_address(self: Arc<Self>, key: String) {
        if self.while_alive(repointing::wait(&self.reads, &self.dialer, &self.address, &key)).await.is_ok() {
            self.fail(StoreError::temporary(format!("{} now leads to another Redis", self.address)));
        }
    }

    /// Confirmations are taken from the pushes, since Redis also sends some that nobody asked for.
    async fn keep_subscriptions(&self) -> Result<()> {
        let pubsub = self.features.scripting.pubsub;
        loop {
            self.topics_changed.notified().await;
            let changes: Vec<_> = std::mem::take(&mut *self.topic_changes.lock()).into_iter().collect();
            for batch in changes.chunks(SUBSCRIBE_BATCH) {
                let topics = |wanted| {
                    batch.iter().filter(move |(_, change)| *change == wanted).map(|(topic, _)| &**topic)
                };
                let mut commands = redis::pipe();
                for (command, wanted) in
                    [("SUBSCRIBE", TopicChange::Subscribe), ("UNSUBSCRIBE", TopicChange::Unsubscribe)]
                {
                    let command = pubsub.command(command);
                    topics(wanted).for_each(|topic| _ = commands.cmd(&command).arg(topic));
                }
                // Redis also ends subscriptions unasked, so the confirmation of an unsubscribe is not counted as a
                // reply. A refused one is then a reply too many, which is why none is matched to its command.
                let count = topics(TopicChange::Subscribe).count() + 1;
                let errors = self.subscriber.commands().errors_of(commands.cmd("PING"), count).await;
                for error in errors.map_err(|error| explain(&self.address, &error))? {
                    self.on_subscriber_answer(Err(error)).map_err(|error| explain(&self.address, &error))?;
                }
                if let Some(observer) = self.observer.upgrade() {
                    topics(TopicChange::Subscribe).for_each(|topic| observer.on_subscribe_answered(topic));
                }
            }
        }
    }

    fn on_subscriber_answer(&self, answer: RedisResult<()>) -> RedisResult<()> {
        match answer {
            Err(error) if error.is_cluster_error() => {
                self.layout_changed();
                Ok(())
            }
            // Redis 8 takes no subscription at `maxmemory`, but still serves reads.
            Err(error) if error.code() == Some("OOM") => {
                throttle::log_failure("subscribe", &explain(&self.address, &error));
                Ok(())
            }
            answer => alive(answer),
        }
    }

    /// Ends the link when a connection goes silent, and with it every call that waits there.
    /// A demoted primary keeps its connections and answers `PING`, so the role is asked for too.
    async fn keep_probing(&self) -> Result<()> {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let feed = async { self.on_subscriber_answer(ping(&self.subscriber).await) };
            let writers = [Some(&self.writes), self.bulk_writes.get().and_then(Option::as_ref)];
            let writes = try_join_all(writers.into_iter().flatten().map(|writer| ping(&writer.connection)));
            let (hello, ..) = tokio::try_join!(Hello::ask(&self.reads), writes, feed)
                .map_err(|error| explain(&self.address, &error))?;
            hello.check_role(&self.address)?;
        }
    }
}

async fn ping(connection: &Connection) -> RedisResult<()> {
    alive(connection.query(&redis::cmd("PING")).await)
}

/// A server that cannot save refuses `PING` along with writes, but still serves reads.
fn alive(answer: RedisResult<()>) -> RedisResult<()> {
    answer.or_else(|error| if error.code() == Some("MISCONF") { Ok(()) } else { Err(error) })
}
