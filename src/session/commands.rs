//! A client's commands: the queue in which they wait, and the checks that turn each into a request.

use std::collections::VecDeque;

use segue_protocol::{
    ClientFrame, Code, Cursors, Publish, RequestId, SendSignal, Signal, Subscribe, check_channel,
    check_event_name,
};

use super::request::{Request, Subscription};
use crate::{
    auth::{self, Identity, Sending},
    config::{Config, Settings},
    dialect::{Action, Command, call::Call},
    hub::Origin,
    publish::{Draft, one_line},
    refusal::Refusal,
};

const MAX_CHANNELS: usize = 256;
/// Past this no more input is decoded or read, so TCP slows the client down. It is some dozens of subscribes.
const MAX_QUEUED_BYTES: usize = 8 << 10;

/// Commands run one at a time, so that each sees the effect of the last.
#[derive(Default)]
pub struct Commands {
    /// Input that has been read from the socket, and is decoded when the queue has room.
    pub undecoded: Vec<u8>,
    /// Each command, with the memory that it takes.
    waiting: VecDeque<(Command, usize)>,
    running: Option<(Running, usize)>,
    queued_bytes: usize,
}

/// What is needed to answer the command that is running.
pub enum Running {
    Frame(RequestId),
    Call(Call),
}

impl Commands {
    pub fn is_full(&self) -> bool {
        self.queued_bytes >= MAX_QUEUED_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.undecoded.is_empty() && self.waiting.is_empty() && self.running.is_none()
    }

    pub fn bytes(&self) -> usize {
        self.undecoded.capacity() + self.queued_bytes
    }

    pub fn push(&mut self, command: Command, message_bytes: usize) {
        let bytes = size_of::<Command>() + message_bytes;
        self.queued_bytes += bytes;
        self.waiting.push_back((command, bytes));
    }

    /// Each command that has not begun, with the size of its message.
    pub fn waiting(&self) -> impl Iterator<Item = (&Command, usize)> {
        self.waiting.iter().map(|(command, bytes)| (command, bytes - size_of::<Command>()))
    }

    /// Takes the next command, unless one is still running. It counts as running until `finish`.
    pub fn start_next(&mut self) -> Option<Command> {
        let (command, bytes) = self.waiting.pop_front_if(|_| self.running.is_none())?;
        match &command {
            Ok(Action::Frame(frame)) => self.running = Some((Running::Frame(frame.id().clone()), bytes)),
            Ok(Action::Call(call)) => self.running = Some((Running::Call(call.clone()), bytes)),
            Err(_) => self.queued_bytes -= bytes,
        }
        Some(command)
    }

    /// Gives the command that was running.
    pub fn finish(&mut self) -> Option<Running> {
        let (running, bytes) = self.running.take()?;
        self.queued_bytes -= bytes;
        Some(running)
    }
}

/// Checks a command against the connection's grants and the limits, and says what it needs done.
pub fn request_for(
    frame: ClientFrame,
    config: &Config,
    identity: Option<&Identity>,
    subscriptions: &[Subscription],
) -> Result<Request, Refusal> {
    match frame {
        ClientFrame::Subscribe(command) => subscribe(command, config, identity, subscriptions),
        ClientFrame::Auth(command) => Ok(Request::Authenticate { token: command.token }),
        ClientFrame::Publish(command) => publish(command, &config.settings, identity),
        ClientFrame::Signal(command) => signal(command, &config.settings, identity),
        _ => Err(Refusal::bad_request("this gateway does not know the frame's type")),
    }
}

fn subscribe(
    command: Subscribe,
    config: &Config,
    identity: Option<&Identity>,
    subscriptions: &[Subscription],
) -> Result<Request, Refusal> {
    let Subscribe { channel, cursor, from, .. } = command;
    check_channel(&channel)?;
    let from = from.map(|from| from.parse()).transpose()?.unwrap_or_default();
    check_subscribe(&channel, config, identity, subscriptions)?;
    let origin = Origin::of(&channel, &Cursors::parse(&cursor.unwrap_or_default()), from);
    Ok(Request::Subscribe { channel, origin })
}

pub fn check_subscribe(
    channel: &str,
    config: &Config,
    identity: Option<&Identity>,
    subscriptions: &[Subscription],
) -> Result<(), Refusal> {
    auth::may_subscribe(&config.rules, identity, channel)?;
    if subscriptions.iter().any(|subscription| *subscription.channel == *channel) {
        return Err(Refusal::bad_request(format!("this socket is already subscribed to {channel:?}")));
    }
    if subscriptions.len() >= MAX_CHANNELS {
        return Err(Refusal::new(Code::TooLarge, format!("a socket may have {MAX_CHANNELS} channels")));
    }
    Ok(())
}

pub fn publish(
    command: Publish,
    settings: &Settings,
    identity: Option<&Identity>,
) -> Result<Request, Refusal> {
    let Publish { channel, data, event, idempotency_key, key, .. } = command;
    check_channel(&channel)?;
    let sub = auth::may_send(identity, Sending::Publish, &channel)?;
    let draft = Draft { channel, data: &data, event, idempotency_key, key, end: false };
    Ok(Request::Publish { publication: draft.check(settings)?.sent_by(&sub), sub })
}

fn signal(command: SendSignal, settings: &Settings, identity: Option<&Identity>) -> Result<Request, Refusal> {
    let SendSignal { channel, data, event, .. } = command;
    check_channel(&channel)?;
    let sub = auth::may_send(identity, Sending::Signal, &channel)?;
    event.as_deref().map(check_event_name).transpose()?;
    let data = one_line("data", &data, settings.max_signal_bytes, settings.max_json_depth)?;
    let mut signal = Signal::new(&channel, &sub, data);
    signal.event = event;
    Ok(Request::Signal { sub, signal })
}
