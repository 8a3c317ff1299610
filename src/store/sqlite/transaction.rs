//! The write transaction that every change runs in.

use std::{collections::HashMap, sync::Arc, time::Duration};

use rusqlite::{Connection, OptionalExtension, Params, Result, Row};

use crate::store::Record;

/// The transaction under way.
pub struct Change<'a> {
    pub connection: &'a Connection,
    pub now: u64,
    /// What followers are told once it has committed.
    pub notices: Vec<(Arc<str>, Notice)>,
    /// For channels whose old events cannot be deleted because of damage: the stamp up to which they are left alone.
    pub undeletable: &'a HashMap<Arc<str>, u64>,
}

pub enum Notice {
    Events(Vec<Record>),
    Erased { stamp: u64, row: i64 },
    Broadcast(String),
}

impl Change<'_> {
    /// Only the channel's events after this stamp may be deleted.
    pub fn deletable_after(&self, channel: &str) -> u64 {
        self.undeletable.get(channel).copied().unwrap_or(0)
    }

    /// Gives the number of rows changed.
    pub fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(values)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_map(values, read)?.collect()
    }

    /// The first column of the first row, or 0 if there is no row.
    pub fn number(&self, sql: &str, values: impl Params) -> Result<u64> {
        Ok(self.connection.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()?.unwrap_or(0))
    }
}

/// The file holds times in microseconds.
pub fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}
