//! Collects for followers what this process has committed, and what other processes have.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use rusqlite::{Connection, Result};

use super::{
    reads::{self, RECORD_COLUMNS},
    shared::Shared,
    transaction::Notice,
};
use crate::store::Follower;

/// How late another process's first event can be. An idle poll costs a few microseconds.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How late its further events can be, as long as they are at most `SHARED_FOR` apart.
const SHARED_POLL_INTERVAL: Duration = Duration::from_millis(1);
const SHARED_FOR: Duration = Duration::from_secs(1);

type News = Vec<(Arc<dyn Follower>, Notice)>;

pub struct Poller {
    shared: Arc<Shared>,
    /// What followers have yet to be told, in order.
    news: News,
    /// When another process's event was last found. At first it is the start, as a new process may be a successor.
    shared_at: Instant,
    /// The last row of each table that has been collected.
    last_event: i64,
    last_erasure: i64,
    last_broadcast: i64,
}

impl Poller {
    pub fn new(connection: &Connection, shared: Arc<Shared>) -> Result<Self> {
        let last_erasure =
            connection.query_row("SELECT coalesce(max(id), 0) FROM erasures", [], |row| row.get(0))?;
        let (last_event, shared_at) = (last_event(connection)?, Instant::now());
        Ok(Self { shared, news: Vec::new(), shared_at, last_event, last_erasure, last_broadcast: 0 })
    }

    pub fn interval(&self) -> Duration {
        if self.shared_at.elapsed() < SHARED_FOR { SHARED_POLL_INTERVAL } else { POLL_INTERVAL }
    }

    pub fn take_news(&mut self) -> News {
        mem::take(&mut self.news)
    }

    /// Finds what other processes have written. Must run inside a transaction.
    /// Erasures come first, since every event that is left follows them.
    pub fn find_changes(&mut self, connection: &Connection) -> Result<()> {
        let mut query =
            connection.prepare_cached("SELECT id, channel, stamp FROM erasures WHERE id > ?1 ORDER BY id")?;
        let mut rows = query.query([self.last_erasure])?;
        while let Some(row) = rows.next()? {
            self.last_erasure = row.get(0)?;
            if let Some(follower) = self.shared.followers.get(row.get_ref(1)?.as_str()?) {
                self.news
                    .push((follower.clone(), Notice::Erased { stamp: row.get(2)?, row: self.last_erasure }));
            }
        }

        let sql = format!("SELECT {RECORD_COLUMNS}, id, channel FROM events WHERE id > ?1 ORDER BY id");
        let mut query = connection.prepare_cached(&sql)?;
        let mut rows = query.query([self.last_event])?;
        while let Some(row) = rows.next()? {
            (self.last_event, self.shared_at) = (row.get(5)?, Instant::now());
            if let Some(follower) = self.shared.followers.get(row.get_ref(6)?.as_str()?) {
                self.news.push((follower.clone(), Notice::Events(reads::record(row).into_iter().collect())));
            }
        }
        Ok(())
    }

    /// `last_event` is the last row of `events` in the transaction that was committed.
    pub fn note_commit(&mut self, notices: Vec<(Arc<str>, Notice)>, last_event: i64) {
        self.last_event = self.last_event.max(last_event);
        for (channel, notice) in notices {
            if let Notice::Erased { row, .. } = notice {
                self.last_erasure = row;
            }
            if let Some(follower) = self.shared.followers.get(&channel) {
                self.news.push((follower.clone(), notice));
            }
        }
    }

    /// This process's own broadcasts come this way too.
    pub fn find_broadcasts(&mut self, connection: &Connection) -> Result<()> {
        let mut query = connection
            .prepare_cached("SELECT id, channel, line FROM broadcasts WHERE id > ?1 ORDER BY id")?;
        let mut rows = query.query([self.last_broadcast])?;
        while let Some(row) = rows.next()? {
            self.last_broadcast = row.get(0)?;
            if let Some(follower) = self.shared.followers.get(row.get_ref(1)?.as_str()?) {
                self.news.push((follower.clone(), Notice::Broadcast(row.get(2)?)));
            }
        }
        Ok(())
    }
}

pub fn tell(follower: Arc<dyn Follower>, notice: Notice) {
    match notice {
        Notice::Events(records) => follower.events(records),
        Notice::Erased { stamp, .. } => follower.erased(stamp),
        Notice::Broadcast(line) => follower.broadcast(&line),
    }
}

pub fn last_event(connection: &Connection) -> Result<i64> {
    connection.prepare_cached("SELECT coalesce(max(id), 0) FROM events")?.query_row([], |row| row.get(0))
}
