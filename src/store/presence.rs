//! Who is present in which channel, across all nodes.
//!
//! A node holds a *membership* for each user that it has in a channel, and one lease covers all its
//! memberships. A user is a member while any node holds such a membership, and for a grace period after that.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use segue_protocol::Member;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::error::Result;

/// Memberships or leaves that one call handles, which keeps it to a few milliseconds.
pub const PRESENCE_BATCH: usize = 500;

#[async_trait]
pub trait PresenceStore: Send + Sync {
    async fn update_presence(&self, update: PresenceUpdate) -> Result<PresenceOutcome>;
    async fn members(&self, channel: &str, known_version: Option<u64>) -> Result<Members>;
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MemberKey {
    pub channel: Arc<str>,
    pub sub: Arc<str>,
}

#[derive(Debug, Clone)]
pub struct Membership {
    pub key: MemberKey,
    pub info: Option<Box<RawValue>>,
    /// Queue a job for this member's join and leave, in the same step as the change itself.
    pub notify: bool,
}

/// Renews a node's lease, and adds and removes its memberships. Repeating it changes nothing.
#[derive(Debug, Clone)]
pub struct PresenceUpdate {
    /// A random name for the node's lease.
    pub holder: String,
    pub lease: Duration,
    pub grace: Duration,
    pub take: Vec<Membership>,
    pub give_up: Vec<MemberKey>,
    /// Also remove the members of dead nodes, and those whose grace has ended.
    pub sweep: bool,
    /// Skip the sweep if the holder's previous update is older than this. The store may have been frozen, and
    /// then no other node could renew its lease either.
    pub max_silence: Duration,
}

#[derive(Debug, Default, Deserialize)]
pub struct PresenceOutcome {
    /// How many memberships the store knows this holder to have.
    pub memberships: usize,
    pub changes: Vec<MemberChange>,
    /// Jobs for which the queue had no room.
    pub jobs_dropped: u64,
}

/// A join or a leave. Its JSON is also the stored form of the job that reports it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberChange {
    pub channel: String,
    pub sub: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub info: Option<Box<RawValue>>,
    pub joined: bool,
    /// Unix microseconds, above that of every earlier change.
    pub stamp: u64,
    /// The channel's version before this change.
    pub previous: u64,
}

#[derive(Debug)]
pub struct Members {
    /// The stamp of the channel's latest change, or 0 if it has no members.
    pub version: u64,
    /// The stamp of the latest change to any channel.
    pub as_of: u64,
    /// Left out if the caller knew this version, or should keep its list while a lost store fills again.
    pub members: Option<Vec<Member>>,
}
