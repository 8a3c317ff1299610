//! Joins the appends that wait for one primary into few script calls. Starting a script costs Redis about
//! as much as storing an event, so under load this is most of the throughput.

use std::sync::Arc;

use futures::{
    StreamExt,
    future::{join, join_all},
    stream::FuturesUnordered,
};
use redis::RedisResult;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{
    append::{self, AppendOptions, PreparedAppend},
    append_plain,
};
use crate::store::{
    Appended,
    redis::{features::Features, multiplexer::Commands},
};

/// Appends that are taken from the queue at once. With 128, the node and Redis each waited for the other half the time.
const ROUND: usize = 32;
/// Redis works on one while the node prepares the next. With more, fewer appends would be joined.
const ROUNDS_AT_ONCE: usize = 4;
/// Beyond this many, a round leaves only when it is full.
const SMALL_ROUNDS_AT_ONCE: usize = 2;
/// A call takes no further append once it has this much, which bounds how long it holds up Redis.
const CALL_BYTES: usize = 128 << 10;
const CALL_EVENTS: usize = 256;
/// Appends of this size have a connection of their own, and wait for each other before they join its queue.
pub const BULKY_APPEND_BYTES: usize = 32 << 10;
/// About two milliseconds of Redis's time. A larger append goes alone.
const BULKY_BYTES_AT_ONCE: usize = 512 << 10;

/// An append's outcomes, or an error that concerns only its channel.
pub type Answer = Result<Vec<Appended>, String>;

struct QueuedAppend {
    prepared: Arc<PreparedAppend>,
    reply: oneshot::Sender<RedisResult<Answer>>,
}

impl AsRef<PreparedAppend> for QueuedAppend {
    fn as_ref(&self) -> &PreparedAppend {
        &self.prepared
    }
}

pub struct Batcher {
    queue: mpsc::Sender<QueuedAppend>,
    bulky_bytes: Semaphore,
}

impl Batcher {
    /// The future sends what is queued, for as long as it is polled.
    pub fn new(commands: Commands, features: Features) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(ROUND * ROUNDS_AT_ONCE);
        (
            Self { queue, bulky_bytes: Semaphore::new(BULKY_BYTES_AT_ONCE) },
            keep_sending(queued, commands, features),
        )
    }

    /// Gives `None` if the sending has stopped.
    pub async fn append(&self, prepared: Arc<PreparedAppend>) -> Option<RedisResult<Answer>> {
        let _permit = match prepared.bytes() {
            ..BULKY_APPEND_BYTES => None,
            bytes => Some(self.bulky_bytes.acquire_many(bytes.min(BULKY_BYTES_AT_ONCE) as u32).await),
        };
        let (reply, answer) = oneshot::channel();
        self.queue.send(QueuedAppend { prepared, reply }).await.ok()?;
        answer.await.ok()
    }
}

async fn keep_sending(mut queued: mpsc::Receiver<QueuedAppend>, commands: Commands, features: Features) {
    let (mut round, mut sent) = (Vec::new(), FuturesUnordered::new());
    loop {
        let room = ROUND - round.len();
        tokio::select! {
            biased;
            count = queued.recv_many(&mut round, room), if room > 0 => if count == 0 { return },
            Some(_) = sent.next() => {}
        }
        let limit = if round.len() == ROUND { ROUNDS_AT_ONCE } else { SMALL_ROUNDS_AT_ONCE };
        if !round.is_empty() && sent.len() < limit {
            let calls = calls(round.drain(..), features).into_iter();
            sent.push(join_all(calls.map(|call| call.send(&commands, features))));
        }
    }
}

struct Call {
    /// `None` if one call may name keys of any slots.
    slot: Option<u16>,
    options: AppendOptions,
    waiting: Vec<QueuedAppend>,
    events: usize,
    bytes: usize,
}

fn calls(round: impl Iterator<Item = QueuedAppend>, features: Features) -> Vec<Call> {
    let mut calls = Vec::<Call>::new();
    // Nothing is stored for a caller that has given up.
    for waiting in round.filter(|waiting| !waiting.reply.is_closed()) {
        let PreparedAppend { keys, events, options, .. } = &*waiting.prepared;
        let slot = features.is_sharded.then_some(keys.slot);
        let has_room = |call: &Call| call.events < CALL_EVENTS && call.bytes < CALL_BYTES;
        let open =
            calls.iter().position(|call| (call.slot, &call.options) == (slot, options) && has_room(call));
        let index = open.unwrap_or_else(|| {
            calls.push(Call { slot, options: *options, waiting: Vec::new(), events: 0, bytes: 0 });
            calls.len() - 1
        });
        let call = &mut calls[index];
        call.events += events.len();
        call.bytes += waiting.prepared.bytes();
        call.waiting.push(waiting);
    }
    calls
}

impl Call {
    /// A channel with a single plain event tries the cheaper script first. Several events of one channel are
    /// cheaper together, in the other.
    async fn send(self, commands: &Commands, features: Features) {
        let Self { options, mut waiting, .. } = self;
        waiting.sort_by(|a, b| a.prepared.keys.cmp(&b.prepared.keys));
        let is_plain: Vec<_> = (by_channel(&waiting))
            .flat_map(|same| same.iter().map(|one| same.len() == 1 && append_plain::is_plain(&one.prepared)))
            .collect();
        let mut is_plain = is_plain.into_iter();
        let others = waiting.extract_if(.., |_| is_plain.next() != Some(true)).collect();
        let plain = async {
            let left = send_plain(commands, features, &options, waiting).await;
            send_general(commands, features, &options, left).await;
        };
        join(plain, send_general(commands, features, &options, others)).await;
    }
}

fn by_channel(waiting: &[QueuedAppend]) -> impl Iterator<Item = &[QueuedAppend]> {
    waiting.chunk_by(|a, b| a.prepared.keys == b.prepared.keys)
}

/// Returns the appends that the script has left alone.
async fn send_plain(
    commands: &Commands,
    features: Features,
    options: &AppendOptions,
    mut waiting: Vec<QueuedAppend>,
) -> Vec<QueuedAppend> {
    if waiting.is_empty() {
        return waiting;
    }
    waiting.sort_by_key(|waiting| waiting.prepared.events[0].idempotency_key.is_none());
    let positions = append_plain::send(commands, features, options.retention, &waiting).await;
    let mut left = Vec::new();
    for (index, waiting) in waiting.into_iter().enumerate() {
        match positions.as_ref().map(|positions| positions[index]) {
            Ok(Some(position)) => _ = waiting.reply.send(Ok(Ok(vec![Appended::Stored(position)]))),
            Ok(None) if waiting.reply.is_closed() => {}
            Ok(None) => left.push(waiting),
            Err(error) => _ = waiting.reply.send(Err(error.clone())),
        }
    }
    left
}

async fn send_general(
    commands: &Commands,
    features: Features,
    options: &AppendOptions,
    waiting: Vec<QueuedAppend>,
) {
    if waiting.is_empty() {
        return;
    }
    let channels: Vec<_> = by_channel(&waiting).collect();
    let answers = append::send(commands, features, options, &channels).await;
    let sizes: Vec<_> = channels.into_iter().map(<[_]>::len).collect();

    let mut waiting = waiting.into_iter();
    for (index, size) in sizes.into_iter().enumerate() {
        let answer = answers.as_ref().map(|answers| answers.get(index).map_or("", String::as_str));
        let mut lines = answer.unwrap_or_default().lines();
        for QueuedAppend { prepared, reply } in waiting.by_ref().take(size) {
            let outcomes: Option<_> =
                prepared.events.iter().map(|_| append::outcome(lines.next()?)).collect();
            let _ = reply.send(answer.map(|text| outcomes.ok_or_else(|| text.into())).map_err(Clone::clone));
        }
    }
}
