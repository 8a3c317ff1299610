//! Removals of a user from one channel, kept in the store as channels of Segue's own.
//!
//! A user's own channel lists them, for credentials that are presented later. A common channel tells every node,
//! with the same promise as any subscriber has. Neither is a channel of disconnects, since a node of an earlier
//! version takes whatever it finds in those for a disconnect.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    identity::{MAX_REMOVALS, Removal},
    notices::{self, Listener},
    users::Users,
};
use crate::{
    config::{Policy, Retention, SharedConfig},
    hub::Hub,
    publish::Publisher,
    refusal::Refusal,
    store::{Record, Span},
};

/// Holds `MAX_REMOVALS` of the longest names.
const READ_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Notice {
    sub: String,
    channel: String,
    stamp: u64,
}

pub struct Removals {
    pub hub: Arc<Hub>,
    pub publisher: Arc<Publisher>,
    pub users: Arc<Users>,
    pub config: SharedConfig,
}

/// Some of a user's removals.
#[derive(Default)]
pub struct Listed {
    pub removals: Vec<Removal>,
    /// Removals from this stamp on apply to the credential. It is never past the user's next removal, so that one
    /// applies even if the issuer's clock is ahead of the store's.
    pub apply_from: u64,
}

fn user_channel(sub: &str) -> String {
    format!("*removals:{sub}")
}

impl Removals {
    fn user_retention(&self) -> Retention {
        let ttl = self.config.get().settings.revocation_ttl.0;
        Policy::internal(MAX_REMOVALS, ttl, ttl).retention
    }

    /// Gives the removal's stamp.
    pub async fn remove(&self, sub: &str, channel: &str) -> Result<u64, Refusal> {
        let stamp = self.publisher.note(&user_channel(sub), self.user_retention(), &channel).await?.stamp;
        let notice = Notice { sub: sub.into(), channel: channel.into(), stamp };
        notices::send::<Self>(&self.publisher, &notice).await?;
        Ok(stamp)
    }

    /// Tells the user's connections on this node.
    pub fn apply(&self, sub: &str, channel: &str, stamp: u64) {
        self.users.post_removals(sub, &[Removal { stamp, channel: Some(channel.into()) }]);
    }

    /// The user's removals from the stamp `since` on.
    pub async fn list(&self, sub: &str, since: u64) -> Result<Listed, Refusal> {
        let span = Span::After { stamp: since.saturating_sub(1), events: MAX_REMOVALS, bytes: READ_BYTES };
        let Some(page) = self.hub.read_existing(&user_channel(sub), self.user_retention(), span).await?
        else {
            return Ok(Listed::default());
        };
        let removal = |record: &Record| Removal {
            stamp: record.position.stamp,
            channel: serde_json::from_str::<String>(record.body.data.get()).ok().map(Into::into),
        };
        let mut removals: Vec<_> = page.records.iter().map(removal).collect();
        // A full list may have lost older removals, from any channel.
        if removals.len() >= MAX_REMOVALS {
            removals.push(Removal { stamp: removals[0].stamp, channel: None });
        }
        Ok(Listed { removals, apply_from: since.min(page.head.position.stamp + 1) })
    }
}

impl Listener for Removals {
    const CHANNEL: &str = "*removals";
    type Notice = Notice;

    fn hear(&self, Notice { sub, channel, stamp }: Notice) {
        self.apply(&sub, &channel, stamp);
    }

    async fn look_up(&self, sub: &str) -> Result<(), Refusal> {
        self.users.post_removals(sub, &self.list(sub, 0).await?.removals);
        Ok(())
    }
}
