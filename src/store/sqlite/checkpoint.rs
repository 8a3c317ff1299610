//! Copies the write-ahead log into the file, without making commits wait for the disk.
//!
//! A thread does the copying while commits go on. The log can only start over once all of it is copied, so now and
//! then the writer pauses to copy the few pages that came last.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use rusqlite::{Connection, Result};

use crate::store::throttle::log_failure;

// All in pages of 4 KiB.

/// A checkpoint syncs the log, so this is about what a power cut can cost. It is SQLite's own default.
const COPY_EVERY: u64 = 1000;
/// The log's usual length. Starting over makes the writer wait for three syncs, which must stay rare.
const RESTART_AFTER: u64 = 4000;
/// Few enough for the writer to copy in about the time of a sync.
const FEW: u64 = 250;
/// The writer waits here if the disk does not keep up with it.
const LONGEST: u64 = 8000;

#[derive(Clone, Copy)]
struct Log {
    pages: u64,
    copied: u64,
}

pub struct Checkpointer {
    /// Locked by whichever thread is copying.
    connection: Arc<Mutex<Connection>>,
    start_copying: SyncSender<()>,
    thread: JoinHandle<()>,
    /// The log's length when copying was last started.
    started_at: u64,
    /// Its length at the last restart, until it is seen to be shorter.
    restarted_at: Option<u64>,
}

impl Checkpointer {
    pub fn start(connection: Connection) -> io::Result<Self> {
        let connection = Arc::new(Mutex::new(connection));
        let (start_copying, asked) = sync_channel(1);
        let own = connection.clone();
        let copy = move || asked.iter().for_each(|()| checkpoint(&own.lock(), "PASSIVE"));
        let thread = thread::Builder::new().name("sqlite-checkpoint".into()).spawn(copy)?;
        Ok(Self { connection, start_copying, thread, started_at: 0, restarted_at: None })
    }

    /// The writer calls this after each commit, with its own connection.
    pub fn keep_up(&mut self, writing: &Connection) {
        let Ok(Log { pages, copied }) = measure(writing) else { return };
        if pages < self.started_at {
            (self.started_at, self.restarted_at) = (0, None);
        }
        // If a long read in another process has kept the log from starting over, the next try can wait.
        let is_long = pages >= self.restarted_at.map_or(RESTART_AFTER, |pages| pages + COPY_EVERY);
        let is_idle = !self.connection.is_locked();
        if is_long && (pages >= LONGEST || is_idle && pages.saturating_sub(copied) <= FEW) {
            checkpoint(&self.connection.lock(), "RESTART");
            (self.started_at, self.restarted_at) = (pages, Some(pages));
        } else if is_idle && pages >= self.started_at + if is_long { FEW } else { COPY_EVERY } {
            self.started_at = pages;
            let _ = self.start_copying.try_send(());
        }
    }

    /// Copies what is left, without holding up another process's writes, and closes the connection.
    pub fn finish(self) -> Result<()> {
        drop(self.start_copying);
        let _ = self.thread.join();
        self.connection.lock().execute_batch("PRAGMA wal_checkpoint(PASSIVE)")
    }
}

fn measure(connection: &Connection) -> Result<Log> {
    let mut query = connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
    query.query_row([], |row| Ok(Log { pages: row.get(1)?, copied: row.get(2)? }))
}

/// After a failure the pages stay in the log, where they are safe.
fn checkpoint(connection: &Connection, mode: &str) {
    if let Err(error) = connection.execute_batch(&format!("PRAGMA wal_checkpoint({mode})")) {
        log_failure("checkpoint", &error.into());
    }
}

#[cfg(test)]
mod tests {
    use super::{super::file, *};

    /// Commits about 100 pages, and gives the log's length.
    fn commit(writing: &Connection, checkpointer: &mut Checkpointer) -> u64 {
        writing.execute("REPLACE INTO filler VALUES (1, randomblob(400000))", []).unwrap();
        checkpointer.keep_up(writing);
        measure(writing).unwrap().pages
    }

    #[test]
    fn the_log_starts_over_under_steady_writes_and_after_a_long_read() {
        let folder = tempfile::tempdir().unwrap();
        let file::File { writing, reading, checkpointing, .. } = file::open(folder.path()).unwrap();
        writing.execute_batch("CREATE TABLE filler (id INTEGER PRIMARY KEY, bytes BLOB)").unwrap();
        let mut checkpointer = Checkpointer::start(checkpointing).unwrap();
        let longest_until_restart = |checkpointer: &mut Checkpointer| {
            let mut longest = 0;
            loop {
                match commit(&writing, checkpointer) {
                    pages if pages < longest => return longest,
                    pages => longest = pages,
                }
                assert!(longest < LONGEST + COPY_EVERY + FEW, "the log has {longest} pages");
            }
        };
        assert!(longest_until_restart(&mut checkpointer) >= RESTART_AFTER);

        reading.execute_batch("BEGIN; SELECT count(*) FROM filler").unwrap();
        while commit(&writing, &mut checkpointer) < LONGEST {}
        reading.execute_batch("ROLLBACK").unwrap();
        assert!(longest_until_restart(&mut checkpointer) > LONGEST);
    }
}
