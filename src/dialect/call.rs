//! The commands of a client that keeps a stamp in place of a cursor, and that learns of a gap only when it subscribes.
//!
//! A call that has not begun passes to the successor in an upgrade, so its serialised form is a stored format.

use segue_protocol::RequestId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub id: u32,
    pub method: Method,
}

impl Call {
    pub fn request_id(&self) -> RequestId {
        u64::from(self.id).into()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Method {
    /// Without a token, the client keeps the identity that its handshake gave it.
    Connect {
        token: Option<String>,
    },
    Refresh {
        token: String,
    },
    Subscribe {
        channel: String,
        since: Option<Since>,
        on_gap: OnGap,
        joins_and_leaves: bool,
    },
    Unsubscribe {
        channel: String,
    },
    Publish {
        channel: String,
        data: Box<RawValue>,
    },
    Members {
        channel: String,
    },
    CountMembers {
        channel: String,
    },
    History {
        channel: String,
        range: HistoryRange,
    },
    Ping,
    /// A feature of the protocol that Segue lacks, by name.
    NotOffered(String),
    Unknown,
}

/// Where a client says that it stands in a channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Since {
    /// Just after the event with this stamp. 0 is the start of the channel.
    Stamp(u64),
    /// At a position that Segue did not give out.
    Foreign,
}

/// What a subscribe does if it cannot go on from `since`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnGap {
    Report,
    Refuse,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryRange {
    /// The event at this place is left out, in either order.
    pub since: Option<Since>,
    pub limit: u32,
    pub order: Order,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    OldestFirst,
    NewestFirst,
}
