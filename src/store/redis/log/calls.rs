//! The log's trait, in terms of the append and read scripts.

use std::sync::Arc;

use async_trait::async_trait;
use segue_protocol::Position;

use super::{append::PreparedAppend, batcher::BULKY_APPEND_BYTES, read::PageRead, transaction};
use crate::{
    config::Retention,
    store::{
        Append, Appended, Head, Log, Page, Read, Result, Span, StoreError,
        redis::{
            keys::ChannelKeys,
            link::{Lane, Link},
            router::ERASURE_MARK,
            script::{Flags, Script, millis},
            store::RedisStore,
        },
    },
};

/// Runs at `maxmemory` too, since it makes room.
static ERASE: Script = Script::new(
    Flags::AllowOom,
    &[include_str!("head.lua"), include_str!("state.lua"), include_str!("erase.lua")],
);

/// Blames the channel for an error that only its own keys can have caused.
fn blame(channel: &str, error: StoreError) -> StoreError {
    let causes = ["WRONGTYPE", "The ID specified in XADD", "exhausted the last possible ID"];
    match causes.iter().any(|cause| error.message.contains(cause)) {
        true => StoreError::channel_damaged(channel, format_args!("{error}; erase the channel to repair it")),
        false => error,
    }
}

impl RedisStore {
    /// Gives `None` if the append is left for a script.
    async fn append_in_transaction(
        &self,
        keys: &ChannelKeys,
        append: &Arc<Append>,
    ) -> Result<Option<Vec<Appended>>> {
        let attempt = |link: Arc<Link>| async move {
            link.open_writer(Lane::BulkWrites).await.transactions.append(keys, append).await
        };
        let answer = self.client.on_primary(keys.slot, attempt).await;
        let (outcomes, link) = answer.map_err(|error| blame(&append.channel, error))?;
        if outcomes.is_some() {
            self.client.replicated(&link, Lane::BulkWrites).await?;
        }
        Ok(outcomes)
    }
}

#[async_trait]
impl Log for RedisStore {
    async fn append(&self, mut append: Append) -> Result<Vec<Appended>> {
        let channel = append.channel.clone();
        let keys = self.client.keys.channel(&channel);
        if transaction::is_suitable(&append) {
            let shared = Arc::new(append);
            // Boxed, since few appends need it.
            if let Some(outcomes) = Box::pin(self.append_in_transaction(&keys, &shared)).await? {
                return Ok(outcomes);
            }
            append = Arc::unwrap_or_clone(shared);
        }
        let prepared = &Arc::new(PreparedAppend::new(keys, append));
        let lane = if prepared.bytes() < BULKY_APPEND_BYTES { Lane::Writes } else { Lane::BulkWrites };
        let attempt =
            |link: Arc<Link>| async move { link.open_writer(lane).await.append(prepared.clone()).await };
        let (answer, link) = self.client.on_primary(prepared.keys.slot, attempt).await?;
        let outcomes = answer.map_err(|error| {
            blame(&channel, StoreError::temporary(format!("Redis at {}: {error}", link.address)))
        })?;
        self.client.replicated(&link, lane).await?;
        Ok(outcomes)
    }

    async fn read(&self, mut read: Read) -> Result<Option<Page>> {
        let (keys, empty_heads) = (&self.client.keys.channel(&read.channel), &self.empty_heads);
        loop {
            let attempt = |link: Arc<Link>| {
                PageRead {
                    keys,
                    read: &read,
                    empty_heads,
                    scripting: link.features.scripting,
                    commands: link.connection(Lane::Reads),
                }
                .page()
            };
            let answer = self.client.on_primary(keys.slot, attempt).await;
            let (Some((page, more_after)), _) = answer.map_err(|error| blame(&read.channel, error))? else {
                return Ok(None);
            };
            read.span = match (read.span, more_after.filter(|_| page.records.is_empty())) {
                (Span::State, _) if page.state.is_none() => {
                    return Err(StoreError::channel_damaged(&read.channel, "its state is not JSON"));
                }
                // Everything looked at was damaged, and an empty page would claim that nothing follows.
                (Span::After { events, bytes, .. }, Some(stamp)) => Span::After { stamp, events, bytes },
                (_, Some(stamp)) => Span::After { stamp, events: 1, bytes: 1 },
                (_, None) => return Ok(Some(page)),
            };
        }
    }

    async fn erase(&self, channel: &Arc<str>, retention: Retention) -> Result<Option<Head>> {
        let keys = self.client.keys.channel(channel);
        let erasure =
            self.client.run::<Option<(u64, u64, u64, bool)>>(keys.slot, Lane::Writes, &ERASE, |call| {
                call.key(keys.head()).key(keys.log()).key(keys.state());
                call.arg(millis(retention.head_lifetime(false))).arg(millis(retention.head_lifetime(true)));
                call.arg(keys.topic()).arg(&[ERASURE_MARK]);
            });
        let (head, link) = erasure.await?;
        self.client.replicated(&link, Lane::Writes).await?;
        Ok(head.map(|(offset, stamp, born, ended)| Head {
            position: Position { offset, stamp },
            ended,
            erased: stamp,
            ..Head::new(born)
        }))
    }

    async fn position_of(&self, channel: &str, idempotency_key: &str) -> Result<Option<Position>> {
        let keys = &self.client.keys.channel(channel);
        let attempt = |link: Arc<Link>| async move {
            let mut connection = link.connection(Lane::Reads);
            redis::cmd("GET")
                .arg(keys.idempotency(idempotency_key, link.features.braces))
                .query_async(&mut connection)
                .await
        };
        let (stored, _): (Option<String>, _) =
            self.client.on_primary(keys.slot, attempt).await.map_err(|error| blame(channel, error))?;
        Ok(stored.and_then(|text| {
            let (offset, stamp) = text.split_once(' ')?;
            Some(Position { offset: offset.parse().ok()?, stamp: stamp.parse().ok()? })
        }))
    }
}
