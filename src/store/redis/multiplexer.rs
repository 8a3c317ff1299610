//! Lets many callers share one socket to Redis, which answers in the order in which it is asked.

use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use redis::{Cmd, ErrorKind, Pipeline, RedisError, RedisFuture, RedisResult, Value, aio::ConnectionLike};
use smallvec::{SmallVec, smallvec};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
};

use super::{
    command::Batch,
    resp::{Framer, Values},
};

/// Further callers wait until there is room.
const QUEUED_REQUESTS: usize = 1024;
/// The size of a read, and up to which small requests are joined into one write.
const BUFFER_BYTES: usize = 64 << 10;

/// What Redis sends without being asked.
pub enum Push<'a> {
    Message {
        topic: &'a str,
        message: &'a [u8],
    },
    Subscribed(&'a str),
    Unsubscribed(&'a str),
    /// The connection has ended.
    Closed,
}

/// A whole reply that is not an error.
pub struct Reply(Vec<u8>);

impl Reply {
    /// Fails if `read` finds other values than it expects.
    pub fn read<'a, T>(&'a self, read: impl FnOnce(&mut Values<'a>) -> Option<T>) -> RedisResult<T> {
        let unexpected = || (ErrorKind::UnexpectedReturnType, "the answer has an unexpected form").into();
        read(&mut Values(&self.0)).ok_or_else(unexpected)
    }
}

/// A request's bytes. Most have one part.
type Parts = SmallVec<[Bytes; 1]>;

struct Request {
    parts: Parts,
    caller: Caller,
}

struct Caller {
    missing_replies: usize,
    /// Those that have come, one after another.
    replies: Vec<u8>,
    sender: oneshot::Sender<Vec<u8>>,
}

#[derive(Default)]
struct Status {
    bytes_read: AtomicUsize,
    failure: OnceLock<io::Error>,
}

/// Sends commands. Calls through this have no time limit of their own.
#[derive(Clone)]
pub struct Commands {
    requests: mpsc::Sender<Request>,
    status: Arc<Status>,
    database: i64,
}

impl Commands {
    /// The future runs the socket until it fails. It calls `on_push` itself: with no queue in between, TCP slows
    /// a Redis that is ahead.
    pub fn new(
        stream: impl AsyncRead + AsyncWrite,
        database: i64,
        on_push: impl Fn(Push<'_>),
    ) -> (Self, impl Future<Output = ()>) {
        let (requests, mut queued) = mpsc::channel(QUEUED_REQUESTS);
        let commands = Self { requests, status: Arc::default(), database };
        let status = commands.status.clone();
        let running = async move {
            let ((reader, writer), callers) = (tokio::io::split(stream), Mutex::default());
            let ended = tokio::select! {
                ended = write_requests(writer, &mut queued, &callers) => ended,
                ended = read_replies(reader, &callers, &status, &on_push) => ended,
            };
            status.failure.get_or_init(|| ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
            on_push(Push::Closed);
        };
        (commands, running)
    }

    pub fn bytes_read(&self) -> usize {
        self.status.bytes_read.load(Relaxed)
    }

    /// Leaves the reply unparsed.
    pub async fn send(&self, packed: impl Into<Bytes>) -> RedisResult<Reply> {
        let reply = self.exchange(packed, 1).await?;
        if matches!(reply.first(), Some(b'-' | b'!')) {
            redis::parse_redis_value(&reply)?.extract_error()?;
        }
        Ok(Reply(reply))
    }

    /// Gives the errors among the next `count` replies. The confirmation of a subscription counts as a reply.
    pub async fn errors_of(&self, commands: &Pipeline, count: usize) -> RedisResult<Vec<RedisError>> {
        let replies = self.exchange(commands.get_packed_pipeline(), count).await?;
        let errors = each(&replies).filter(|reply| matches!(reply.first(), Some(b'-' | b'!')));
        Ok(errors
            .filter_map(|error| redis::parse_redis_value(error).and_then(Value::extract_error).err())
            .collect())
    }

    /// Gives a result for each command. An array that holds an error counts as that error.
    pub async fn send_all(&self, batch: Batch) -> RedisResult<Vec<RedisResult<Value>>> {
        let replies = self.exchange_parts(batch.parts.into(), batch.count).await?;
        Ok(each(&replies).map(|reply| redis::parse_redis_value(reply)?.extract_error()).collect())
    }

    fn exchange(
        &self,
        packed: impl Into<Bytes>,
        replies: usize,
    ) -> impl Future<Output = RedisResult<Vec<u8>>> {
        self.exchange_parts(smallvec![packed.into()], replies)
    }

    async fn exchange_parts(&self, parts: Parts, missing_replies: usize) -> RedisResult<Vec<u8>> {
        let (sender, replies) = oneshot::channel();
        let caller = Caller { missing_replies, replies: Vec::new(), sender };
        drop(self.requests.send(Request { parts, caller }).await);
        replies.await.map_err(|_| match self.status.failure.get() {
            Some(failure) => io::Error::new(failure.kind(), failure.to_string()).into(),
            None => io::Error::from(io::ErrorKind::BrokenPipe).into(),
        })
    }
}

fn each(replies: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut values = Values(replies);
    std::iter::from_fn(move || Some(values.value()?.0))
}

/// So that the client library's commands, scripts and conversions work over it.
impl ConnectionLike for Commands {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async { redis::parse_redis_value(&self.exchange(command.get_packed_command(), 1).await?) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        skipped: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let replies = self.exchange(commands.get_packed_pipeline(), skipped + count).await?;
            each(&replies).skip(skipped).map(redis::parse_redis_value).collect()
        })
    }

    fn get_db(&self) -> i64 {
        self.database
    }
}

async fn write_requests(
    mut writer: impl AsyncWrite + Unpin,
    queued: &mut mpsc::Receiver<Request>,
    callers: &Mutex<VecDeque<Caller>>,
) -> io::Result<()> {
    let mut output = Vec::new();
    while let Some(first) = queued.recv().await {
        let mut next = Some(first);
        while let Some(Request { parts, caller }) = next {
            // Nothing is sent for a caller that has given up.
            if !caller.sender.is_closed() {
                callers.lock().push_back(caller);
                for part in parts {
                    if output.len() + part.len() > BUFFER_BYTES {
                        writer.write_all(&output).await?;
                        output.clear();
                    }
                    match part.len() {
                        ..BUFFER_BYTES => output.extend_from_slice(&part),
                        _ => writer.write_all(&part).await?,
                    }
                }
            }
            next = queued.try_recv().ok();
        }
        writer.write_all(&output).await?;
        writer.flush().await?;
        output.clear();
    }
    Ok(())
}

async fn read_replies(
    mut reader: impl AsyncRead + Unpin,
    callers: &Mutex<VecDeque<Caller>>,
    status: &Status,
    on_push: &impl Fn(Push<'_>),
) -> io::Result<()> {
    let (mut input, mut framer) = (Vec::new(), Framer::default());
    loop {
        input.reserve(BUFFER_BYTES);
        match (&mut reader).take(BUFFER_BYTES as u64).read_buf(&mut input).await? {
            0 => return Ok(()),
            count => status.bytes_read.fetch_add(count, Relaxed),
        };
        let mut start = 0;
        while let Some(length) = framer.reply_length(&input[start..])? {
            dispatch(&input[start..start + length], callers, on_push);
            start += length;
        }
        input.drain(..start);
        // A roster or a state can be megabytes.
        if input.is_empty() {
            input.shrink_to(2 * BUFFER_BYTES);
        }
    }
}

fn dispatch(reply: &[u8], callers: &Mutex<VecDeque<Caller>>, on_push: &impl Fn(Push<'_>)) {
    if reply[0] == b'>' {
        let push = push_of(Values(reply));
        let is_reply = matches!(push, Some(Push::Subscribed(_)));
        push.map(on_push);
        if !is_reply {
            return;
        }
    }
    let mut callers = callers.lock();
    let Some(caller) = callers.front_mut() else { return };
    caller.replies.extend_from_slice(reply);
    caller.missing_replies = caller.missing_replies.saturating_sub(1);
    if let Some(Caller { sender, replies, .. }) = callers.pop_front_if(|caller| caller.missing_replies == 0) {
        let _ = sender.send(replies);
    }
}

fn push_of(mut values: Values<'_>) -> Option<Push<'_>> {
    values.array()?;
    let (kind, topic) = (values.text()?, str::from_utf8(values.text()?).ok()?);
    match kind {
        b"smessage" | b"message" => Some(Push::Message { topic, message: values.text()? }),
        b"ssubscribe" | b"subscribe" => Some(Push::Subscribed(topic)),
        b"sunsubscribe" | b"unsubscribe" => Some(Push::Unsubscribed(topic)),
        _ => None,
    }
}
