//! Finds out which primary serves which slots. Outside a cluster, one serves them all.

use std::ops::RangeInclusive;

use redis::{RedisResult, Value, from_redis_value_ref};

use super::{connection::Connection, dialer::Dialer, hello::Hello, keys::SLOTS};
use crate::{
    config::{Address, Topology},
    store::{Result, StoreError},
};

pub type Layout = Vec<(RangeInclusive<u16>, Address)>;

pub struct Discovery {
    /// Whom to ask: the seeds, and in a cluster every primary seen last. The first is asked first.
    candidates: Vec<Address>,
    connection: Option<Connection>,
    /// `None` until the server at a plain URL has said whether it is part of a cluster.
    topology: Option<Topology>,
}

impl Discovery {
    pub fn new(dialer: &Dialer) -> Self {
        let topology =
            Some(dialer.url.topology.clone()).filter(|given| !matches!(given, Topology::Standalone));
        Self { candidates: dialer.url.seeds.clone(), connection: None, topology }
    }

    /// Turns to the next candidate, as after an answer that did not work: this one may be cut off.
    pub fn try_next_candidate(&mut self) {
        self.connection = None;
        self.candidates.rotate_left(1);
    }

    pub async fn layout(&mut self, dialer: &Dialer) -> Result<Layout> {
        let mut attempts_left = self.candidates.len();
        loop {
            attempts_left -= 1;
            match self.ask(dialer).await {
                Ok(layout) => return Ok(layout),
                Err(error) if attempts_left == 0 => {
                    self.try_next_candidate();
                    return Err(error);
                }
                Err(_) => self.try_next_candidate(),
            }
        }
    }

    async fn ask(&mut self, dialer: &Dialer) -> Result<Layout> {
        let candidate = self.candidates[0].clone();
        let explain = |error| dialer.explain(&candidate, &error);
        let everything = |address| vec![(0..=SLOTS - 1, address)];
        let topology = match self.topology.clone() {
            Some(known) => known,
            None => {
                let hello =
                    Hello::ask(&dialer.dial(&candidate).await.map_err(explain)?).await.map_err(explain)?;
                self.topology
                    .insert(if hello.is_cluster() { Topology::Cluster } else { Topology::Standalone })
                    .clone()
            }
        };
        match &topology {
            Topology::Standalone => Ok(everything(candidate)),
            Topology::Sentinel { primary_name, login } => {
                let mut question = redis::cmd("SENTINEL");
                question.arg("GET-MASTER-ADDR-BY-NAME").arg(primary_name);
                let primary: Option<(String, u16)> =
                    self.query(dialer, login, &question).await.map_err(explain)?;
                let (host, port) = primary.ok_or_else(|| {
                    StoreError::lasting(format!(
                        "the sentinel at {candidate} knows no primary named {primary_name:?}"
                    ))
                })?;
                Ok(everything(Address { host, port }))
            }
            Topology::Cluster => {
                let ranges: Vec<Vec<Value>> = self
                    .query(dialer, &dialer.url.login, redis::cmd("CLUSTER").arg("SLOTS"))
                    .await
                    .map_err(explain)?;
                let layout: Layout =
                    ranges.iter().filter_map(|range| slot_range(range, &candidate)).collect();
                if layout.is_empty() {
                    return Err(StoreError::temporary(format!(
                        "the cluster at {candidate} has no slots assigned"
                    )));
                }
                self.candidates.truncate(1);
                for address in dialer.url.seeds.iter().chain(layout.iter().map(|(_, address)| address)) {
                    if !self.candidates.contains(address) {
                        self.candidates.push(address.clone());
                    }
                }
                Ok(layout)
            }
        }
    }

    async fn query<T: redis::FromRedisValue>(
        &mut self,
        dialer: &Dialer,
        login: &redis::RedisConnectionInfo,
        question: &redis::Cmd,
    ) -> RedisResult<T> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            empty => empty.insert(dialer.dial_with(&self.candidates[0], login, |_| {}).await?),
        };
        connection.query(question).await
    }
}

/// One element of `CLUSTER SLOTS`: first slot, last slot, primary, replicas.
fn slot_range(range: &[Value], candidate: &Address) -> Option<(RangeInclusive<u16>, Address)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    // A node that does not know its own address leaves it out, and means the one that it was reached at.
    let host = from_redis_value_ref::<String>(primary.first()?).ok().filter(|host| !host.is_empty());
    let port = from_redis_value_ref(primary.get(1)?).ok()?;
    let address = Address { host: host.unwrap_or_else(|| candidate.host.clone()), port };
    let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
    (!slots.is_empty() && *slots.end() < SLOTS).then_some((slots, address))
}
