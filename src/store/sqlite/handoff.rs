//! Passes work from the async runtime to a thread, and its results back, a group at a time.
//!
//! Waking the other side costs more than a small write does. Where both share a core, the one that is woken also
//! tends to run at once, so that a wake-up for each request would leave every group with a single request.

use std::{
    io,
    sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel},
    thread,
    time::Duration,
};

use tokio::{sync::mpsc, task::yield_now};

use crate::store::{Result, StoreError};

/// Several times what the publisher and the hub let in at once, so that only a stuck disk fills it.
const QUEUE: usize = 8192;
/// How many groups the thread may be ahead of the runtime before it waits.
const UNREPORTED_GROUPS: usize = 16;

/// Answers callers and tells followers. It runs on the runtime, where waking a task is cheap.
pub type Report = Box<dyn FnOnce() + Send>;

/// The runtime's end.
pub struct Queue<R> {
    requests: SyncSender<R>,
    /// Dropped after `requests`, so that the thread's last wake-up finds the queue closed.
    bell: mpsc::Sender<()>,
}

/// The thread's end.
pub struct Inbox<R> {
    requests: Receiver<R>,
    reports: mpsc::Sender<Report>,
}

pub fn spawn<R: Send + 'static>(
    name: &str,
    run: impl FnOnce(Inbox<R>) + Send + 'static,
) -> io::Result<Queue<R>> {
    let (requests, received) = sync_channel(QUEUE);
    let (reports, mut reported) = mpsc::channel::<Report>(UNREPORTED_GROUPS);
    let inbox = Inbox { requests: received, reports };
    let thread = thread::Builder::new().name(name.into()).spawn(move || run(inbox))?.thread().clone();
    let (bell, mut rings) = mpsc::channel(1);
    tokio::spawn(async move {
        while rings.recv().await.is_some() {
            // Tasks that are ready add their requests first. With a core to itself, the thread needs no such
            // help: its next group is whatever came during the last.
            yield_now().await;
            let _ = rings.try_recv();
            thread.unpark();
        }
        thread.unpark();
    });
    tokio::spawn(async move {
        while let Some(report) = reported.recv().await {
            report();
        }
    });
    Ok(Queue { requests, bell })
}

impl<R> Queue<R> {
    pub fn push(&self, request: R) -> Result<()> {
        let pushed = self.requests.try_send(request);
        let _ = self.bell.try_send(());
        pushed.map_err(|_| StoreError::temporary("the embedded store is overloaded or closed"))
    }
}

impl<R> Inbox<R> {
    /// Up to `limit` requests, or none if none comes within `patience`. Gives `None` once the queue is dropped.
    pub fn next_group(&self, limit: usize, patience: Duration) -> Option<Vec<R>> {
        let mut first = self.requests.try_recv();
        if matches!(first, Err(TryRecvError::Empty)) {
            thread::park_timeout(patience);
            first = self.requests.try_recv();
        }
        match first {
            Ok(first) => Some([first].into_iter().chain(self.requests.try_iter()).take(limit).collect()),
            Err(TryRecvError::Empty) => Some(Vec::new()),
            Err(TryRecvError::Disconnected) => None,
        }
    }

    /// Reports run in the order in which they are given.
    pub fn report(&self, report: impl FnOnce() + Send + 'static) {
        // It fails only when the runtime has stopped, and nobody is left to tell.
        let _ = self.reports.blocking_send(Box::new(report));
    }
}
