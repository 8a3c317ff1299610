//! What comes of a call.

use std::{sync::Arc, time::Duration};

use segue_protocol::{Member, Position};

use super::call::Since;
use crate::{hub::Entry, node_id::NodeId};

pub enum Answer {
    /// To a connect or a refresh. `token_lifetime` is given if the call brought a token.
    Admitted {
        node: NodeId,
        heartbeat: Duration,
        token_lifetime: Option<Duration>,
    },
    Subscribed {
        slot: usize,
        stamp: u64,
        recovery: Recovery,
    },
    Members(Vec<Arc<Member>>),
    MemberCount(usize),
    History {
        entries: Vec<Arc<Entry>>,
        head: Position,
    },
    /// To a call whose answer holds nothing.
    Done,
    Declined(Decline),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    NotAsked,
    /// All that the client has missed follows.
    Complete,
    Failed,
}

/// The refusals that Segue's own protocol has no code for.
pub enum Decline {
    AlreadySubscribed,
    /// Events after the position that the client gave are gone.
    Gap,
    NotOffered(String),
    UnknownMethod,
}

impl Since {
    /// Whether a client that stands here misses nothing by going on from `position`.
    pub fn is_at(self, position: Position) -> bool {
        match self {
            Self::Stamp(0) => position.offset == 0,
            Self::Stamp(stamp) => position.stamp == stamp,
            Self::Foreign => false,
        }
    }
}
