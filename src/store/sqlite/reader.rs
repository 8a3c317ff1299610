//! The thread that runs queries in groups.

use std::time::Duration;

use rusqlite::Connection;

use super::{
    handoff::{Inbox, Report},
    request::{Request, split},
};

/// Queries that share a snapshot. After any commit, a new snapshot starts with an empty page cache. All of a group
/// are answered at its end, which keeps it small.
const GROUP: usize = 32;

/// Is given the connection inside a transaction, so that it sees the file as of one instant.
pub type Query = Box<dyn FnOnce(rusqlite::Result<&Connection>) -> Report + Send>;

pub fn run(connection: Connection, inbox: &Inbox<Request<Query>>) {
    while let Some(requests) = inbox.next_group(GROUP, Duration::MAX) {
        let (queries, close) = split(requests);
        if !queries.is_empty() {
            // The snapshot starts after the whole group was asked for, so it is new enough for each query.
            let answers: Vec<_> = queries.into_iter().map(|query| query(snapshot(&connection))).collect();
            let _ = execute(&connection, "ROLLBACK");
            inbox.report(|| answers.into_iter().for_each(|answer| answer()));
        }
        if let Some(reply) = close {
            let _ = reply.send(connection.close().map_err(|(_, error)| error.into()));
            return;
        }
    }
}

/// Is asked before each query, since some errors end a transaction.
fn snapshot(connection: &Connection) -> rusqlite::Result<&Connection> {
    if connection.is_autocommit() {
        execute(connection, "BEGIN")?;
    }
    Ok(connection)
}

fn execute(connection: &Connection, sql: &str) -> rusqlite::Result<usize> {
    connection.prepare_cached(sql)?.execute([])
}
