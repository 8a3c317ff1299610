//! The work that a session asks for, and what comes of it. A session has one request running at most.

use std::sync::Arc;

use segue_protocol::{Position, Signal};

use crate::{
    auth::Identity,
    dialect::{answer::Answer, call::HistoryRange},
    hub::{Origin, Progress},
    publish::Publication,
};

pub enum Request {
    Subscribe {
        channel: String,
        origin: Origin,
    },
    /// Also waits until the node knows who is present, so that every later join and leave is a change to that.
    SubscribeWithRoster {
        channel: String,
        origin: Origin,
    },
    Authenticate {
        token: String,
    },
    Publish {
        sub: Arc<str>,
        publication: Publication,
    },
    Signal {
        sub: Arc<str>,
        signal: Signal,
    },
    Members(String),
    CountMembers(String),
    History {
        channel: String,
        range: HistoryRange,
    },
}

impl Request {
    /// The size of the `data` of an event or a signal. Other requests write nothing.
    pub fn sent_bytes(&self) -> Option<usize> {
        match self {
            Self::Publish { publication, .. } => Some(publication.event.body.data.get().len()),
            Self::Signal { signal, .. } => Some(signal.data.get().len()),
            _ => None,
        }
    }
}

pub enum Outcome {
    Subscribed(Subscription),
    Authenticated(Identity),
    Published {
        channel: Arc<str>,
        position: Position,
        duplicate: bool,
    },
    Signalled,
    /// Of a request for members or history.
    Read(Answer),
}

/// A connection's position in one channel.
#[derive(Debug, Clone)]
pub struct Subscription {
    pub channel: Arc<str>,
    pub progress: Progress,
}
