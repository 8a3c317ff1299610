//! What the store's threads are asked to do.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::transaction::Change;
use crate::store::Result;

pub type Reply<T> = oneshot::Sender<Result<T>>;

pub enum Request<W> {
    Work(W),
    Close(Reply<()>),
}

/// A group's work, and who waits for the thread to end after it.
pub fn split<W>(requests: Vec<Request<W>>) -> (Vec<W>, Option<Reply<()>>) {
    let (mut group, mut close) = (Vec::with_capacity(requests.len()), None);
    for request in requests {
        match request {
            Request::Work(work) => group.push(work),
            Request::Close(reply) => close = Some(reply),
        }
    }
    (group, close)
}

/// A change, and the caller that waits to hear whether it was committed.
pub trait Write: Send {
    /// The channel whose rows it changes, if there is one.
    fn channel(&self) -> Option<&Arc<str>>;
    /// Is called again if another write of the same transaction meets damage.
    fn apply(&mut self, change: &mut Change) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

pub fn write<T: Send + 'static>(
    channel: Option<Arc<str>>,
    reply: Reply<T>,
    change: impl Fn(&mut Change) -> rusqlite::Result<T> + Send + 'static,
) -> Box<dyn Write> {
    Box::new(Pending { channel, change, outcome: None, reply })
}

struct Pending<F, T> {
    channel: Option<Arc<str>>,
    change: F,
    outcome: Option<T>,
    reply: Reply<T>,
}

impl<F: Fn(&mut Change) -> rusqlite::Result<T> + Send, T: Send> Write for Pending<F, T> {
    fn channel(&self) -> Option<&Arc<str>> {
        self.channel.as_ref()
    }

    fn apply(&mut self, change: &mut Change) -> rusqlite::Result<()> {
        self.outcome = Some((self.change)(change)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { outcome, reply, .. } = *self;
        let _ =
            reply.send(committed.map(|()| outcome.expect("every write of a committed group was applied")));
    }
}
