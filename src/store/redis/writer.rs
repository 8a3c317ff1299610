//! A connection that appends, with the state that Redis keeps for each connection: watched keys and what `WAIT` covers.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use redis::RedisResult;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::Connection,
    features::Features,
    log::{
        append::PreparedAppend,
        batcher::{Answer, Batcher},
        transaction::Transactions,
    },
};

/// How long a publish waits for replicas. `WAIT` holds up the writes behind it for as long.
const REPLICA_TIMEOUT_MS: u64 = 1000;

pub struct Writer {
    pub connection: Connection,
    pub transactions: Transactions,
    batcher: Batcher,
    _sending: AbortOnDropHandle<()>,
    waits_begun: AtomicU64,
    /// The number of the latest finished `WAIT`, and how many replicas it counted.
    latest_wait: Mutex<(u64, u16)>,
}

impl Writer {
    pub fn new(connection: Connection, features: Features) -> Self {
        let (batcher, sending) = Batcher::new(connection.commands(), features);
        Self {
            transactions: Transactions::new(connection.commands(), features),
            connection,
            batcher,
            _sending: AbortOnDropHandle::new(tokio::spawn(sending)),
            waits_begun: AtomicU64::new(0),
            latest_wait: Mutex::default(),
        }
    }

    pub async fn append(&self, prepared: Arc<PreparedAppend>) -> RedisResult<Answer> {
        let stopped = || Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        self.batcher.append(prepared).await.unwrap_or_else(stopped)
    }

    /// Waits for `replicas` to have what was written so far, and gives how many do. Those who wait together share
    /// one `WAIT`.
    pub async fn wait_for_replicas(&self, replicas: u16) -> RedisResult<u16> {
        let too_early = self.waits_begun.load(SeqCst);
        let mut latest = self.latest_wait.lock().await;
        if latest.0 <= too_early {
            let number = self.waits_begun.fetch_add(1, SeqCst) + 1;
            let (mut wait, mut commands) = (redis::cmd("WAIT"), self.connection.commands());
            *latest = (number, wait.arg(replicas).arg(REPLICA_TIMEOUT_MS).query_async(&mut commands).await?);
        }
        Ok(latest.1)
    }
}
