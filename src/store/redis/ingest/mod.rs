//! The ingest queue: a Redis stream with a lease, a consumer group and dead letters.
//!
//! The lease only spares nodes from doing the same work. Messages are stored once and in order because every
//! batch starts at the oldest message that is not acknowledged, and each channel has a *mark*: the id of the
//! latest message that it has stored. In a cluster a channel and the stream are on different servers, so
//! storing and acknowledging cannot be one step.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::try_join_all;
use redis::{FromRedisValue, ScriptInvocation};

use super::{
    client::Client,
    connection::Connection,
    errors::explain,
    keys::QueueKeys,
    link::{Lane, Link},
    script::{Flags, Script, millis},
};
use crate::store::{
    Result,
    ingest::{Content, IngestBatch, IngestFetch, IngestQueue, Message, Outcome, Ticket},
};

const GROUP: &str = "segue";
/// How long a killed holder stalls the queue. A call to the store gives up within the same time.
const LEASE: Duration = Duration::from_secs(5);
/// How far apart the clocks of a cluster's servers may be.
const CLUSTER_SKEW: Duration = Duration::from_secs(120);
/// Outlasts every ticket for the message: the lease, and the skew in both directions.
const SPENT_MARK_LIFETIME: Duration = Duration::from_secs(300);
/// How long an idle holder waits for a message before it renews the lease.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// A batch takes Redis a few milliseconds.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
const MAX_DEAD_LETTERS: usize = 10_000;

const OWNER: &str = include_str!("owner.lua");
static INSPECT: Script = Script::new(
    Flags::NoWrites,
    &[OWNER, "return select(2, consumers_of(KEYS[1], ARGV[1], ARGV[2])) or redis.call('XLEN', KEYS[1])"],
);
// All these may run at `maxmemory`, since they make room or take next to none.
static FETCH: Script = Script::new(Flags::AllowOom, &[OWNER, include_str!("fetch.lua")]);
static ACKNOWLEDGE: Script = Script::new(Flags::AllowOom, &[include_str!("acknowledge.lua")]);
static EXPIRE_IF: Script = Script::new(Flags::AllowOom, &[include_str!("expire_if.lua")]);
static FORGET: Script = Script::new(Flags::AllowOom, &["redis.call('SREM', KEYS[1], unpack(ARGV))"]);

/// An id, and the fields' names and values in one list.
type RawMessage = (String, Option<Vec<Vec<u8>>>);
/// The answer of `fetch.lua`.
type FetchAnswer = (u64, Option<(String, u64, String, Vec<String>, Vec<RawMessage>)>);

/// The number of messages that wait. Fails if the stream is not one that this deployment can use.
pub async fn inspect(client: &Client, stream: &str) -> Result<u64> {
    let QueueKeys { owner, slot, .. } = &client.keys.queue(stream);
    let waiting = client.run(*slot, Lane::Reads, &INSPECT, |call| {
        call.key(stream).arg(GROUP).arg(owner);
    });
    Ok(waiting.await?.0)
}

pub struct RedisQueue {
    client: Arc<Client>,
    keys: QueueKeys,
    /// A connection for the blocking read, which would hold up a shared one, and the link that it belongs to.
    blocking: Option<(Arc<Link>, Connection)>,
}

impl RedisQueue {
    pub fn new(client: Arc<Client>, stream: &str) -> Self {
        Self { keys: client.keys.queue(stream), client, blocking: None }
    }

    /// Lets marks expire, unless they have moved on to a message that is not acknowledged yet.
    async fn expire_marks(&self, spent: &[String]) -> Result<()> {
        if spent.is_empty() {
            return Ok(());
        }
        let calls = spent.iter().filter_map(|mark| {
            let (generation, rest) = mark.split_once(' ')?;
            let (id, channel) = rest.split_once(' ')?;
            let keys = self.client.keys.channel(channel);
            Some(self.run::<()>(keys.slot, &EXPIRE_IF, move |call| {
                call.key(keys.ingested(generation)).arg("").arg(id).arg(millis(SPENT_MARK_LIFETIME));
            }))
        });
        try_join_all(calls.collect::<Vec<_>>()).await?;
        let forgotten = self.run(self.keys.slot, &FORGET, |call| {
            call.key(&self.keys.spent_marks).arg(spent);
        });
        forgotten.await
    }

    async fn run<T: FromRedisValue>(
        &self,
        slot: u16,
        script: &Script,
        fill: impl Fn(&mut ScriptInvocation),
    ) -> Result<T> {
        Ok(self.client.run(slot, Lane::Writes, script, fill).await?.0)
    }
}

#[async_trait]
impl IngestQueue for RedisQueue {
    async fn fetch(&self, node: &str, max_message_bytes: usize) -> Result<IngestFetch> {
        let QueueKeys { stream, lease, spent_marks, owner, slot, .. } = &self.keys;
        let fetch = self.client.run::<FetchAnswer>(*slot, Lane::Writes, &FETCH, |call| {
            call.key(&[stream, lease, spent_marks]).arg(GROUP).arg(node).arg(millis(LEASE));
            call.arg(&[BATCH_MESSAGES, BATCH_BYTES, max_message_bytes]).arg(owner);
        });
        let ((waiting, held), link) = fetch.await?;
        let Some((generation, now, last_id, spent_marks, messages)) = held else {
            return Ok(IngestFetch { waiting, batch: None });
        };
        // A replica that took over without this generation would start another, and store the batch again.
        if !messages.is_empty() {
            self.client.replicated(&link, Lane::Writes).await?;
        }
        self.expire_marks(&spent_marks).await?;

        let validity = if link.features.is_sharded { LEASE + CLUSTER_SKEW } else { LEASE };
        let (generation, valid_until) = (Arc::<str>::from(generation), now + validity.as_micros() as u64);
        let messages = messages.into_iter().map(|(id, fields)| {
            let ticket = Ticket { generation: generation.clone(), id: id.parse()?, valid_until };
            Ok(Message { ticket, content: content(fields) })
        });
        let batch = IngestBatch { messages: messages.collect::<Result<_>>()?, last_id: last_id.parse()? };
        Ok(IngestFetch { waiting, batch: Some(batch) })
    }

    /// The batch's marks are given their expiry by the next fetch, whichever node makes it.
    async fn acknowledge(&self, batch: &IngestBatch, outcomes: &[Outcome]) -> Result<Vec<String>> {
        let Some(Message { ticket: last, .. }) = batch.messages.last() else { return Ok(Vec::new()) };
        let marks: BTreeSet<_> = (outcomes.iter())
            .filter_map(|outcome| match outcome {
                Outcome::Stored { channel } | Outcome::Refused { channel, .. } => {
                    Some(format!("{} {} {channel}", last.generation, last.id.sortable()))
                }
                Outcome::Invalid { .. } => None,
            })
            .collect();
        let QueueKeys { stream, dead_letters, spent_marks, slot, .. } = &self.keys;
        let acknowledged = self.run(*slot, &ACKNOWLEDGE, |call| {
            call.key(&[stream, dead_letters, spent_marks]);
            call.arg(GROUP).arg(&*last.generation).arg(MAX_DEAD_LETTERS).arg(marks.len()).arg(&marks);
            for (message, outcome) in batch.messages.iter().zip(outcomes) {
                let reason = match outcome {
                    Outcome::Invalid { reason } | Outcome::Refused { reason, .. } => reason,
                    Outcome::Stored { .. } => "",
                };
                call.arg(message.ticket.id.to_string()).arg(reason);
            }
        });
        acknowledged.await
    }

    async fn wait_after(&mut self, batch: &IngestBatch) -> Result<()> {
        let (link, dialer) = (self.client.router.link(self.keys.slot)?, &self.client.dialer);
        let kept = self.blocking.take().filter(|(its_link, _)| Arc::ptr_eq(its_link, &link));
        let mut read = redis::cmd("XREAD");
        read.arg("COUNT").arg(1).arg("BLOCK").arg(millis(IDLE_WAIT));
        read.arg("STREAMS").arg(&self.keys.stream).arg(batch.last_id.to_string());
        let wait = async {
            let connection = match kept {
                Some((_, connection)) => connection,
                None => dialer.dial(&link.address).await?,
            };
            connection.query(&read).await.map(|()| connection)
        };
        let connection = link.while_alive(wait).await?.map_err(|error| explain(&link.address, &error))?;
        self.blocking = Some((link, connection));
        Ok(())
    }

    async fn release(&self, node: &str) -> Result<()> {
        let released = self.run(self.keys.slot, &EXPIRE_IF, |call| {
            call.key(&self.keys.lease).arg(node).arg(node).arg(0);
        });
        released.await
    }
}

fn content(fields: Option<Vec<Vec<u8>>>) -> Content {
    match fields {
        None => Content::Deleted,
        Some(fields) if fields.is_empty() => Content::TooLarge,
        Some(fields) => {
            let mut fields = fields.into_iter();
            Content::Fields(std::iter::from_fn(|| fields.next().zip(fields.next())).collect())
        }
    }
}
