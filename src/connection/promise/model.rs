//! A store in memory whose mishaps, and whose timing, a test decides.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use segue_protocol::Position;
use serde_json::value::to_raw_value;

use crate::store::{self, jobs::*, presence::*, *};

pub const CHANNELS: [&str; 2] = ["a", "b"];

#[derive(Clone)]
pub struct Log {
    pub head: Head,
    pub records: VecDeque<Record>,
    pub state: State,
}

/// Each value is the stamp of the event that set it.
pub type State = BTreeMap<String, u64>;

pub type Logs = BTreeMap<Arc<str>, Log>;

#[derive(Clone)]
enum Notice {
    Event(Record),
    Erased(u64),
}

#[derive(Default)]
struct Feed {
    followers: BTreeMap<Arc<str>, Arc<dyn Follower>>,
    in_flight: VecDeque<(Arc<str>, Notice)>,
    broken: bool,
    /// Counts reconnects. A read does not survive one.
    connection: u32,
}

#[derive(Default)]
pub struct World {
    pub logs: Logs,
    /// Every state that the logs have been in.
    pub history: Vec<Logs>,
    /// The predecessor of every event ever stored, by stamp.
    pub predecessors: BTreeMap<u64, Position>,
    pub read_delay: Duration,
    snapshot: Logs,
    clock: u64,
    feeds: [Feed; 2],
}

impl World {
    fn log(&mut self, channel: &str) -> &mut Log {
        self.clock += 1;
        let head = Head::new(self.clock);
        self.logs.entry(channel.into()).or_insert(Log { head, records: VecDeque::new(), state: State::new() })
    }

    fn changed(&mut self) {
        self.history.push(self.logs.clone());
    }

    pub fn publish(&mut self, channel: &str) {
        self.append(channel, None, Some);
    }

    pub fn set(&mut self, channel: &str, key: u8) {
        self.append(channel, Some(key), Some);
    }

    pub fn remove(&mut self, channel: &str, key: u8) {
        self.append(channel, Some(key), |_| None);
    }

    fn append(&mut self, channel: &str, key: Option<u8>, data_for_stamp: fn(u64) -> Option<u64>) {
        let previous = self.log(channel).head.position;
        let position = Position { offset: previous.offset + 1, stamp: self.clock + 1 };
        let (key, data) = (key.map(|key| key.to_string()), data_for_stamp(position.stamp));
        let body = Body { key: key.clone(), ..Body::new(None, to_raw_value(&data).unwrap()) };
        let record = Record { position, previous, end: false, body };
        let log = self.log(channel);
        log.head.position = position;
        log.records.push_back(record.clone());
        match (key, data) {
            (Some(key), Some(data)) => log.state.insert(key, data),
            (Some(key), None) => log.state.remove(&key),
            (None, _) => None,
        };
        // One channel claims to have a large state, since nodes share the snapshots of those differently.
        log.head.state_bytes = if channel == "b" { 20_000 } else { log.state.len() * 10 };
        self.predecessors.insert(position.stamp, previous);
        self.tell(channel, &Notice::Event(record));
    }

    pub fn erase(&mut self, channel: &str) {
        let log = self.log(channel);
        let stamp = log.head.position.stamp;
        (log.records, log.state, log.head.state_bytes, log.head.erased) =
            (VecDeque::new(), State::new(), 0, stamp);
        self.tell(channel, &Notice::Erased(stamp));
    }

    fn tell(&mut self, channel: &str, notice: &Notice) {
        for feed in self.feeds.iter_mut().filter(|feed| !feed.broken && feed.followers.contains_key(channel))
        {
            feed.in_flight.push_back((channel.into(), notice.clone()));
        }
        self.changed();
    }

    pub fn trim(&mut self, channel: &str, keep: usize) {
        let records = &mut self.log(channel).records;
        records.drain(..records.len().saturating_sub(keep));
        self.changed();
    }

    /// As by `FLUSHALL` or expiry: nobody is told.
    pub fn forget(&mut self, channel: &str) {
        self.logs.remove(channel);
    }

    pub fn take_snapshot(&mut self) {
        self.snapshot = self.logs.clone();
    }

    /// A restart from the snapshot, which hands out the same offsets again.
    pub fn roll_back(&mut self) {
        self.logs = self.snapshot.clone();
        self.changed();
        for node in 0..self.feeds.len() {
            self.break_feed(node);
            self.reconnect(node);
        }
    }

    /// Reads that are under way fail.
    pub fn break_feed(&mut self, node: usize) {
        let feed = &mut self.feeds[node];
        feed.in_flight.clear();
        (feed.connection, feed.broken) = (feed.connection + 1, true);
        feed.followers.values().for_each(|follower| follower.clone().interrupted());
    }

    /// Mends a feed that is broken, and otherwise breaks it first.
    pub fn reconnect(&mut self, node: usize) {
        if !self.feeds[node].broken {
            self.break_feed(node);
        }
        self.feeds[node].broken = false;
        self.feeds[node].followers.values().for_each(|follower| follower.clone().following());
    }

    /// A store loses the notice of an erasure only together with its feed.
    pub fn lose_frame(&mut self, node: usize) {
        self.feeds[node].in_flight.pop_front_if(|(_, notice)| matches!(notice, Notice::Event(_)));
    }

    pub fn deliver_frames(&mut self, node: usize, count: usize) {
        let Feed { followers, in_flight, .. } = &mut self.feeds[node];
        for (channel, notice) in in_flight.drain(..count.min(in_flight.len())) {
            match (followers.get(&channel).cloned(), notice) {
                (Some(follower), Notice::Event(record)) => follower.events(vec![record]),
                (Some(follower), Notice::Erased(stamp)) => follower.erased(stamp),
                (None, _) => {}
            }
        }
    }

    fn page(&mut self, read: &Read) -> Option<Page> {
        if read.create {
            self.log(&read.channel);
            self.changed();
        }
        let log = self.logs.get(&read.channel)?;
        let records = log.records.iter().cloned();
        // Tiny pages, so that mishaps fall between them.
        let records = match read.span {
            Span::Head | Span::State | Span::BeforeLast(_) => Vec::new(),
            Span::After { stamp, .. } => {
                records.filter(|record| record.position.stamp > stamp).take(2).collect()
            }
            Span::Newest => records.rev().take(1).collect(),
        };
        let first_of_last = match read.span {
            Span::BeforeLast(count) => log.records.get(log.records.len().saturating_sub(count as usize)),
            _ => None,
        };
        Some(Page {
            head: log.head,
            records,
            // So that mishaps also meet readers who get one page at a time.
            mean_event_bytes: if &*read.channel == "b" { 1 << 20 } else { 0 },
            start: first_of_last.map(|first| first.previous),
            state: (read.span == Span::State).then(|| to_raw_value(&log.state).unwrap()),
        })
    }
}

/// One node's view of the world.
pub struct ModelStore {
    pub world: Arc<Mutex<World>>,
    pub node: usize,
}

fn not_modelled<T>() -> Result<T> {
    Err(StoreError::temporary("the model is only read and followed"))
}

#[async_trait]
impl store::Log for ModelStore {
    /// The answer is late, so that it can be older than the feed, or than a client from the other node.
    async fn read(&self, read: Read) -> Result<Option<Page>> {
        let (page, delay, connection) = {
            let mut world = self.world.lock();
            (world.page(&read), world.read_delay, world.feeds[self.node].connection)
        };
        tokio::time::sleep(delay).await;
        match self.world.lock().feeds[self.node].connection == connection {
            true => Ok(page),
            false => Err(StoreError::temporary("the connection broke")),
        }
    }

    async fn append(&self, _: Append) -> Result<Vec<Appended>> {
        not_modelled()
    }

    async fn erase(&self, _: &Arc<str>, _: crate::config::Retention) -> Result<Option<Head>> {
        not_modelled()
    }

    async fn position_of(&self, _: &str, _: &str) -> Result<Option<Position>> {
        not_modelled()
    }
}

impl store::Feed for ModelStore {
    fn follow(&self, channel: &Arc<str>, follower: Arc<dyn Follower>) {
        self.world.lock().feeds[self.node].followers.insert(channel.clone(), follower.clone());
        follower.following();
    }

    fn unfollow(&self, channel: &str) {
        self.world.lock().feeds[self.node].followers.remove(channel);
    }
}

#[async_trait]
impl Store for ModelStore {
    fn is_up(&self) -> bool {
        true
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        not_modelled()
    }

    async fn close(&self) -> Result<()> {
        not_modelled()
    }
}

#[async_trait]
impl Bus for ModelStore {
    async fn broadcast(&self, _: &str, _: String) -> Result<()> {
        not_modelled()
    }
}

#[async_trait]
impl PresenceStore for ModelStore {
    async fn update_presence(&self, _: PresenceUpdate) -> Result<PresenceOutcome> {
        not_modelled()
    }

    async fn members(&self, _: &str, _: Option<u64>) -> Result<Members> {
        not_modelled()
    }
}

#[async_trait]
impl JobQueue for ModelStore {
    async fn count_jobs(&self) -> Result<u64> {
        not_modelled()
    }

    async fn put_job(&self, _: Job, _: Duration) -> Result<Put> {
        not_modelled()
    }

    async fn claim_jobs(&self, _: usize, _: Duration) -> Result<Vec<Job>> {
        not_modelled()
    }

    async fn settle_job(&self, _: &str, _: Option<Duration>) -> Result<()> {
        not_modelled()
    }
}
