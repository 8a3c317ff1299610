//! A dialect says what a transport's bytes mean: it writes a session's frames, and reads its client's commands.

pub mod answer;
pub mod call;
pub mod centrifuge;
pub mod segue;

use std::{sync::Arc, time::Duration};

use segue_protocol::{ClientFrame, Code, Place, RequestId, ServerFrame};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    config::Settings,
    hub::{Entry, LiveFrame, Snapshot},
    refusal::Refusal,
    transport::{outbox::Outbox, websocket::Violation},
};
use {answer::Answer, call::Call};

/// What a client asks for, or why that could not be read.
pub type Command = Result<Action, (Option<RequestId>, Refusal)>;

#[derive(Debug)]
pub enum Action {
    /// Answered with frames.
    Frame(ClientFrame),
    /// Answered through `Dialect::answer`, or with an `error` frame.
    Call(Call),
}

impl Action {
    pub fn id(&self) -> RequestId {
        match self {
            Self::Frame(frame) => frame.id().clone(),
            Self::Call(call) => call.request_id(),
        }
    }
}

/// Something that the client sent.
pub enum Inbound {
    /// A command, and the size of the message that held it.
    Command(Command, usize),
    /// The commands of one message, each with its size.
    Commands(Vec<(Command, usize)>),
    /// A ping, which has been answered, or a pong.
    KeepAlive,
    /// The client's close, which has been answered if need be.
    Close,
    /// Nothing more can be read.
    Violation(Refusal),
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        let code =
            if matches!(violation, Violation::TooLarge(_)) { Code::TooLarge } else { Code::BadRequest };
        Self::new(code, violation.to_string())
    }
}

/// Why the server closes a connection.
#[derive(Debug, Clone, Copy)]
pub enum CloseReason {
    Restart { retry_after: Duration },
    Disconnect(Code),
    ChannelsEnded,
}

/// One connection's dialect, together with its transport. A `slot` is the index of a channel among the
/// connection's subscriptions.
///
/// Its serialised form passes to the successor in an upgrade, and so is a stored format.
pub trait Dialect: Serialize + DeserializeOwned + Send + Unpin + 'static {
    /// Its name in that format.
    const NAME: &'static str;
    /// The transport's name in metrics and logs.
    const TRANSPORT: &'static str;
    /// The client can answer: it is pinged, may change its channels, and has to return the close.
    const TWO_WAY: bool;
    /// The client can be told of a gap only in the answer to a subscribe. So a gap ends its subscription, and the
    /// `gap` frame stands for "subscribe again".
    const RESUBSCRIBES_AT_GAP: bool = false;

    /// `slot` is given for a frame that carries a cursor.
    fn frame(&mut self, slot: Option<usize>, frame: &ServerFrame, out: &mut Outbox);
    fn event(&mut self, slot: usize, entry: &Arc<Entry>, out: &mut Outbox);
    fn snapshot(&mut self, slot: usize, snapshot: &Arc<Snapshot>, out: &mut Outbox);
    fn live(&mut self, slot: usize, frame: &Arc<LiveFrame>, out: &mut Outbox);
    fn close(&mut self, reason: CloseReason, out: &mut Outbox);

    /// Needed only by a dialect that makes calls.
    fn answer(&mut self, _call: &Call, _answer: Answer, _out: &mut Outbox) {}

    /// Whether the only call that the client may make is a connect.
    fn awaits_connect(&self) -> bool {
        false
    }

    /// The frames after `place` have been taken back out of the outbox. A dialect that remembers what it wrote
    /// must forget them.
    fn rewind(&mut self, _slot: usize, _channel: &str, _place: Place) {}

    /// The subscription in `slot` has ended, and the later ones move up.
    fn remove(&mut self, _slot: usize) {}

    fn ping(&mut self, _out: &mut Outbox) {}

    /// Takes the next message from the front of `input`. Gives `None` only once `input` is empty.
    fn receive(&mut self, input: &mut &[u8], _settings: &Settings, _out: &mut Outbox) -> Option<Inbound> {
        *input = &[];
        None
    }

    /// Whether the client may compress its messages, so that a few bytes can cost the node much work.
    fn inflates(&self) -> bool {
        false
    }

    /// The memory that an unfinished message takes.
    fn buffered_bytes(&self) -> usize {
        0
    }

    /// Frees an unfinished message. No more input follows.
    fn discard_input(&mut self) {}
}
