//! The live feed and the bus. `poll` finds what followers are told.

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::params;

use super::store::SqliteStore;
use crate::store::{Bus, Feed, Follower, Result};

impl Feed for SqliteStore {
    fn follow(&self, channel: &Arc<str>, follower: Arc<dyn Follower>) {
        self.shared.followers.insert(channel.clone(), follower.clone());
        follower.following();
    }

    fn unfollow(&self, channel: &str) {
        self.shared.followers.remove(channel);
    }
}

#[async_trait]
impl Bus for SqliteStore {
    async fn broadcast(&self, channel: &str, line: String) -> Result<()> {
        let channel = channel.to_owned();
        let sql = "INSERT INTO broadcasts (channel, line, sent_at) VALUES (?1, ?2, ?3)";
        self.write(move |change| change.run(sql, params![channel, line, change.now]).map(drop)).await
    }
}
