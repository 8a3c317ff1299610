//! Presence.

mod members;

use std::{fmt::Display, sync::Arc};

use async_trait::async_trait;
use serde_json::{json, value::RawValue};

use self::members::MembersRead;
use super::{
    jobs,
    link::{Lane, Link},
    script::{Flags, Script, millis},
    store::RedisStore,
};
use crate::store::{
    Result, StoreError,
    jobs::MAX_JOB_BYTES,
    presence::{MemberKey, Members, PRESENCE_BATCH, PresenceOutcome, PresenceStore, PresenceUpdate},
};

/// A full Redis must not end leases. What this adds is bounded by the number of connections and by the job
/// queue's own limit.
static UPDATE: Script = Script::new(Flags::AllowOom, &[jobs::SHARED, include_str!("update.lua")]);

fn member(key: &MemberKey) -> String {
    format!("{}\n{}", json!(*key.channel), json!(*key.sub))
}

fn damaged(cause: impl Display) -> StoreError {
    StoreError::lasting(format!("presence data in Redis is damaged: {cause}"))
}

#[async_trait]
impl PresenceStore for RedisStore {
    async fn update_presence(&self, update: PresenceUpdate) -> Result<PresenceOutcome> {
        let answer = self.client.run_on_presence_and_jobs::<String>(&UPDATE, |call| {
            call.arg(&update.holder).arg(millis(update.lease)).arg(millis(update.grace));
            call.arg(if update.sweep { millis(update.max_silence) } else { 0 });
            call.arg(PRESENCE_BATCH).arg(MAX_JOB_BYTES);
            for membership in &update.take {
                let info = membership.info.as_deref().unwrap_or(RawValue::NULL);
                call.arg(member(&membership.key)).arg(format!("{} {info}", u8::from(membership.notify)));
            }
            for key in &update.give_up {
                call.arg(member(key)).arg("");
            }
        });
        serde_json::from_str(&answer.await?).map_err(damaged)
    }

    async fn members(&self, channel: &str, known_version: Option<u64>) -> Result<Members> {
        let (slot, keys) = &self.client.keys.presence_and_jobs();
        let attempt = |link: Arc<Link>| {
            let (scripting, commands) = (link.features.scripting, link.connection(Lane::Reads));
            MembersRead { keys, channel, known_version, scripting, commands }.members()
        };
        let (members, _) = self.client.on_primary(*slot, attempt).await?;
        members.ok_or_else(|| damaged(format_args!("a member of {channel:?} is not JSON")))
    }
}
