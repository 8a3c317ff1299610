//! Starts the embedded store's threads, and hands work to them.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Context;
use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{
    checkpoint::Checkpointer,
    damage,
    file::{self, File},
    handoff::{self, Queue},
    reader::{self, Query},
    request::{self, Reply, Request, Write},
    shared::Shared,
    transaction::Change,
    writer::Writer,
};
use crate::{
    config::{Settings, names},
    store::{Diagnosis, Result, Store, StoreError, empty_heads::EmptyHeads},
};

pub struct SqliteStore {
    path: PathBuf,
    pub(super) shared: Arc<Shared>,
    pub(super) empty_heads: EmptyHeads,
    writes: Queue<Request<Box<dyn Write>>>,
    queries: Queue<Request<Query>>,
}

impl SqliteStore {
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        Self::start(settings).with_context(|| {
            format!(
                "cannot use the data folder {}; make it writable or change {}",
                settings.data_dir.display(),
                names("data_dir")
            )
        })
    }

    fn start(settings: &Settings) -> anyhow::Result<Self> {
        let File { location, writing, reading, checkpointing } = file::open(&settings.data_dir)?;
        let path = location.path.clone();
        let shared = Arc::<Shared>::default();
        let writer = Writer::new(writing, Checkpointer::start(checkpointing)?, location, shared.clone())?;
        let writes = handoff::spawn("sqlite-writer", move |inbox| writer.run(&inbox))?;
        let queries = handoff::spawn("sqlite-reader", move |inbox| reader::run(reading, &inbox))?;
        Ok(Self { path, shared, empty_heads: EmptyHeads::new(settings.max_empty_channels), writes, queries })
    }

    /// Answers once the change is committed. It may be applied and rolled back several times before that.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        change: impl Fn(&mut Change) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        ask(&self.writes, |reply| Request::Work(request::write(None, reply, change))).await
    }

    /// Like `write`, and damage is blamed on the channel.
    pub(super) async fn write_channel<T: Send + 'static>(
        &self,
        channel: Arc<str>,
        change: impl Fn(&mut Change) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        ask(&self.writes, |reply| Request::Work(request::write(Some(channel), reply, change))).await
    }

    /// For a change that may be lost.
    pub(super) fn write_later(
        &self,
        channel: Arc<str>,
        change: impl Fn(&mut Change) -> rusqlite::Result<()> + Send + 'static,
    ) {
        let _ = self.writes.push(Request::Work(request::write(Some(channel), oneshot::channel().0, change)));
    }

    /// Runs on the reading thread, and sees the file as of one instant. Damage is blamed on `channel`.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        channel: Option<Arc<str>>,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let request = |reply: Reply<T>| -> Query {
            Box::new(move |snapshot| {
                let found =
                    snapshot.and_then(query).map_err(|error| damage::blame(channel.as_deref(), error));
                Box::new(move || drop(reply.send(found)))
            })
        };
        ask(&self.queries, |reply| Request::Work(request(reply))).await
    }
}

async fn ask<R, T>(queue: &Queue<R>, request: impl FnOnce(Reply<T>) -> R) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    queue.push(request(reply))?;
    answer.await.map_err(|_| StoreError::temporary("the embedded store is closed"))?
}

#[async_trait]
impl Store for SqliteStore {
    fn is_up(&self) -> bool {
        !self.shared.failing.load(Relaxed)
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        let path = self.path.clone();
        if let Some(damage) = self.query(None, move |connection| damage::find(connection, &path)).await? {
            return Err(damage);
        }
        self.write(|_| Ok(())).await?;
        Ok(Diagnosis {
            summary: format!("the embedded store at {}", self.path.display()),
            warnings: Vec::new(),
        })
    }

    async fn close(&self) -> Result<()> {
        // The writer's connection goes last. If no other process has the file open, SQLite then removes the log.
        let reading = ask(&self.queries, Request::Close).await;
        ask(&self.writes, Request::Close).await.and(reading)
    }
}
