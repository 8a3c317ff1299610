//! The thread that commits writes in groups. Between groups it polls for other processes' events, and sweeps.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::{
    checkpoint::Checkpointer,
    damage::{blame, is_damage},
    expiry::{self, SWEEP_BATCH},
    file::Location,
    handoff::Inbox,
    poll::{self, Poller},
    request::{self, Request, Write},
    shared::Shared,
    transaction::Change,
};
use crate::{
    clock::unix_micros,
    store::{Result, throttle::log_failure},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Writes per commit: enough to spread its cost, and few enough to let another process take the lock.
const GROUP: usize = 256;
/// Writes to any further channel with undeletable events fail.
const MAX_UNDELETABLE: usize = 10_000;

/// How a transaction ended, if the store as a whole works.
enum Attempt {
    Committed,
    /// The write at this index met damage. SQLite allows no write after that, so all were rolled back.
    Damaged(usize, rusqlite::Error),
}

pub struct Writer {
    connection: Connection,
    checkpointer: Checkpointer,
    location: Location,
    shared: Arc<Shared>,
    poller: Poller,
    /// See `Change::undeletable`.
    undeletable: HashMap<Arc<str>, u64>,
    sweep_at: Instant,
}

impl Writer {
    pub fn new(
        connection: Connection,
        checkpointer: Checkpointer,
        location: Location,
        shared: Arc<Shared>,
    ) -> rusqlite::Result<Self> {
        let poller = Poller::new(&connection, shared.clone())?;
        Ok(Self {
            connection,
            checkpointer,
            location,
            shared,
            poller,
            undeletable: HashMap::new(),
            sweep_at: Instant::now(),
        })
    }

    pub fn run(mut self, inbox: &Inbox<Request<Box<dyn Write>>>) {
        while let Some(requests) = inbox.next_group(GROUP, self.poller.interval()) {
            let (mut group, close) = request::split(requests);
            let (has_writes, mut committed) = (!group.is_empty(), Ok(()));
            if has_writes {
                committed = self.commit(&mut group);
                self.note_health(&committed);
            } else {
                // After a failure, the next poll starts from the same row.
                let _ =
                    self.connection.transaction().and_then(|snapshot| self.poller.find_changes(&snapshot));
            }
            let _ = self.poller.find_broadcasts(&self.connection);
            self.report(inbox, group, committed);
            if let Some(reply) = close {
                let closed = self.close();
                return inbox.report(|| drop(reply.send(closed)));
            }
            let is_sweep_due = Instant::now() >= self.sweep_at;
            if is_sweep_due {
                self.sweep();
                self.report(inbox, Vec::new(), Ok(()));
            }
            if has_writes || is_sweep_due {
                self.checkpointer.keep_up(&self.connection);
            }
        }
    }

    /// Followers hear of a write before its caller does.
    fn report(
        &mut self,
        inbox: &Inbox<Request<Box<dyn Write>>>,
        group: Vec<Box<dyn Write>>,
        committed: Result<()>,
    ) {
        let news = self.poller.take_news();
        if !news.is_empty() || !group.is_empty() {
            inbox.report(move || {
                news.into_iter().for_each(|(follower, notice)| poll::tell(follower, notice));
                group.into_iter().for_each(|write| write.answer(committed.clone()));
            });
        }
    }

    /// Moves the write-ahead log into the file, so that a copy of the file alone is whole.
    fn close(self) -> Result<()> {
        self.checkpointer.finish()?;
        self.connection.close().map_err(|(_, error)| error.into())
    }

    /// Writes that meet damage are answered here and leave the group. The result is that of all the others.
    fn commit(&mut self, group: &mut Vec<Box<dyn Write>>) -> Result<()> {
        self.location.check()?;
        let mut retried = HashSet::new();
        while let Attempt::Damaged(index, error) = self.attempt(group)? {
            let channel = group[index].channel().cloned();
            let error = blame(channel.as_deref(), error);
            let Some(channel) = channel else {
                group.remove(index).answer(Err(error));
                continue;
            };
            // Deleting a row can need a damaged page, also one next to its own that holds only another channel's
            // rows. The channel can go on if its old events stay where they are.
            if self.undeletable.len() < MAX_UNDELETABLE && retried.insert(channel.clone()) {
                log_failure("expire", &error);
                self.undeletable.insert(channel, unix_micros());
            } else {
                let failed = group.extract_if(.., |write| write.channel() == Some(&channel));
                failed.for_each(|write| write.answer(Err(error.clone())));
            }
        }
        Ok(())
    }

    fn attempt(&mut self, group: &mut [Box<dyn Write>]) -> rusqlite::Result<Attempt> {
        // A deferred transaction that has read could not wait for another process's write; it would fail.
        let transaction = Transaction::new(&mut self.connection, TransactionBehavior::Immediate)?;
        self.poller.find_changes(&transaction)?;
        let (now, undeletable) = (unix_micros(), &self.undeletable);
        let mut change = Change { connection: &transaction, now, notices: Vec::new(), undeletable };
        for (index, write) in group.iter_mut().enumerate() {
            match write.apply(&mut change) {
                Err(error) if is_damage(&error) => return Ok(Attempt::Damaged(index, error)),
                applied => applied?,
            }
        }
        let (notices, last_event) = (change.notices, poll::last_event(&transaction)?);
        transaction.commit()?;
        self.poller.note_commit(notices, last_event);
        Ok(Attempt::Committed)
    }

    fn sweep(&mut self) {
        self.sweep_at = Instant::now() + SWEEP_INTERVAL;
        if let gone @ Err(_) = self.location.check() {
            return self.note_health(&gone);
        }
        let channels = expiry::expired_channels(&self.connection, unix_micros()).unwrap_or_else(|error| {
            log_failure("expire", &error.into());
            Vec::new()
        });
        let mut answers = Vec::new();
        let mut reply = || {
            let (reply, answer) = oneshot::channel();
            answers.push(answer);
            reply
        };
        let mut group = vec![
            request::write(None, reply(), expiry::expire_idempotency_keys),
            request::write(None, reply(), expiry::expire_broadcasts),
        ];
        group.extend(channels.into_iter().map(|channel| {
            request::write(Some(channel.clone()), reply(), move |change| {
                expiry::expire_channel(change, &channel)
            })
        }));
        let committed = self.commit(&mut group);
        group.into_iter().for_each(|write| write.answer(committed.clone()));

        let results = answers.iter_mut().filter_map(|answer| answer.try_recv().ok());
        let removed =
            results.filter_map(|result| result.inspect_err(|error| log_failure("expire", error)).ok());
        // A sweep that was far from empty is followed by the next at once.
        if removed.sum::<usize>() >= SWEEP_BATCH / 2 {
            self.sweep_at = Instant::now();
        }
    }

    fn note_health(&self, committed: &Result<()>) {
        match (self.shared.failing.swap(committed.is_err(), Relaxed), committed) {
            (false, Err(error)) => tracing::error!(event = "store_down", error = error.message),
            (true, Ok(())) => tracing::info!(event = "store_up"),
            _ => {}
        }
    }
}
