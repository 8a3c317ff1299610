//! Opens the SQLite file, and gives it its schema.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rusqlite::Connection;

use crate::store::{Result, StoreError};

/// What each format adds to the one before it.
const SCHEMAS: [&str; 3] =
    [include_str!("schema_1.sql"), include_str!("schema_2.sql"), include_str!("schema_3.sql")];
/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a checkpoint waits for readers, while it holds up the writers of every process.
const CHECKPOINT_BUSY_TIMEOUT: Duration = Duration::from_millis(20);
/// The pause before a lock is tried again grows by this much each time, up to the longest. SQLite's own pauses
/// start at 1 ms and soon reach 25, though a commit takes a fraction of a millisecond.
const BUSY_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_BUSY_PAUSE: Duration = Duration::from_millis(2);

pub struct File {
    pub location: Location,
    pub writing: Connection,
    pub reading: Connection,
    pub checkpointing: Connection,
}

/// Where the file was opened, and which file that was.
#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    device_and_inode: (u64, u64),
}

impl Location {
    /// SQLite goes on writing to a deleted file, which no other process can ever read.
    pub fn check(&self) -> Result<()> {
        if fs::metadata(&self.path).is_ok_and(|file| (file.dev(), file.ino()) == self.device_and_inode) {
            return Ok(());
        }
        Err(StoreError::lasting(format!(
            "{} was deleted or replaced, so new events would be lost; restart this node",
            self.path.display()
        )))
    }
}

pub fn open(folder: &Path) -> anyhow::Result<File> {
    fs::create_dir_all(folder)?;
    let path = folder.join("segue.db");
    // Switching to WAL ignores the busy timeout, so processes that start together queue up here.
    let lock = fs::File::create(folder.join("open.lock"))?;
    lock.lock()?;
    let writing = connect(&path)?;
    migrate(&writing)?;
    let (reading, mut checkpointing) = (connect(&path)?, connect(&path)?);
    wait_for_locks(&mut checkpointing, CHECKPOINT_BUSY_TIMEOUT)?;
    let file = fs::metadata(&path)?;
    Ok(File {
        writing,
        reading,
        checkpointing,
        location: Location { path, device_and_inode: (file.dev(), file.ino()) },
    })
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    wait_for_locks(&mut connection, BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // In WAL mode NORMAL survives a killed process; only a power cut can cost the latest commits.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    // See `checkpoint`. Cutting the log's file is slow, so the limit of 40 MiB is above its longest usual length.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 41943040;")?;
    Ok(connection)
}

fn wait_for_locks(connection: &mut Connection, timeout: Duration) -> rusqlite::Result<()> {
    let mut since = Instant::now();
    connection.busy_handler(Some(move |tries: i32| {
        if tries == 0 {
            since = Instant::now();
        }
        thread::sleep((BUSY_PAUSE * (tries.unsigned_abs() + 1)).min(LONGEST_BUSY_PAUSE));
        since.elapsed() < timeout
    }))
}

/// A file of a later format is used as it is, since formats only add.
fn migrate(connection: &Connection) -> rusqlite::Result<()> {
    let current: usize = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    for (schema, format) in SCHEMAS.iter().zip(1..).skip(current) {
        connection
            .execute_batch(&format!("BEGIN IMMEDIATE; {schema} PRAGMA user_version = {format}; COMMIT;"))?;
    }
    Ok(())
}
