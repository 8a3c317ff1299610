//! Disconnects, kept in the store as channels of Segue's own.
//!
//! Each user has a channel whose head records the latest disconnect, and new tokens are checked against that.
//! Every node also subscribes to one common channel, to close the connections that are already open.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{
    notices::{self, Listener},
    users::Users,
};
use crate::{
    clock::unix_micros,
    config::{Policy, Retention, SharedConfig},
    hub::Hub,
    publish::Publisher,
    refusal::Refusal,
    store::Span,
};

#[derive(Serialize, Deserialize)]
pub struct Disconnect {
    sub: String,
    stamp: u64,
}

pub struct Revocations {
    pub hub: Arc<Hub>,
    pub publisher: Arc<Publisher>,
    pub users: Arc<Users>,
    pub config: SharedConfig,
}

fn user_channel(sub: &str) -> String {
    format!("*disconnect:{sub}")
}

/// A token's `iat` has whole seconds. So only a token that is signed after this wait can be told from those that
/// were signed before `stamp`, which the store has just given.
pub async fn next_second(stamp: u64) {
    const SECOND: u64 = 1_000_000;
    // The issuer's clock may follow the store's or this node's, so wait until both have passed the second.
    let now = stamp.min(unix_micros());
    sleep(Duration::from_micros(((stamp / SECOND + 1) * SECOND - now).min(2 * SECOND))).await;
}

impl Revocations {
    fn user_retention(&self) -> Retention {
        let ttl = self.config.get().settings.revocation_ttl.0;
        Policy::internal(1, ttl.min(Duration::from_secs(1)), ttl).retention
    }

    pub async fn disconnect(&self, sub: &str) -> Result<(), Refusal> {
        let stamp = self.publisher.note(&user_channel(sub), self.user_retention(), &()).await?.stamp;
        self.users.disconnect(sub, stamp);
        let disconnect = Disconnect { sub: sub.into(), stamp };
        notices::send::<Self>(&self.publisher, &disconnect).await?;
        next_second(stamp).await;
        Ok(())
    }

    /// The stamp of the user's latest disconnect.
    pub async fn latest(&self, sub: &str) -> Result<Option<u64>, Refusal> {
        let page = self.hub.read_existing(&user_channel(sub), self.user_retention(), Span::Head).await?;
        Ok(page.map(|page| page.head.position.stamp))
    }
}

impl Listener for Revocations {
    const CHANNEL: &str = "*disconnects";
    type Notice = Disconnect;

    fn hear(&self, Disconnect { sub, stamp }: Disconnect) {
        self.users.disconnect(&sub, stamp);
    }

    async fn look_up(&self, sub: &str) -> Result<(), Refusal> {
        self.users.disconnect(sub, self.latest(sub).await?.unwrap_or(0));
        Ok(())
    }
}
