//! Passes a socket from HTTP to a session, and picks the session's dialect.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    driver::{Driver, Ids, Socket},
    gate::{Admission, Gate},
    handles::Handles,
};
use crate::{
    dialect::{
        Dialect,
        centrifuge::{self, Centrifuge},
        segue::{DataFormat, SegueSse, SegueWebSocket},
    },
    refusal::Refusal,
    session::Session,
    transport::{sse::Framing, websocket::Deflate},
};

/// A subscriber that HTTP is done with, and that waits for its socket.
pub struct Handoff {
    pub gate: Arc<Gate>,
    pub subscriber: Subscriber,
}

pub enum Subscriber {
    /// A page cannot read the status of a handshake, so a refused WebSocket is upgraded and then told why.
    WebSocket {
        admission: Result<Admission, Refusal>,
        deflate: Option<Deflate>,
    },
    Sse {
        admission: Admission,
        framing: Framing,
        format: DataFormat,
    },
    Centrifuge {
        admission: Result<Admission, Refusal>,
        format: centrifuge::Format,
    },
}

/// A socket as HTTP leaves it.
struct Upgraded<'a, S> {
    id: u64,
    socket: S,
    head: &'a [u8],
    unread: &'a [u8],
}

impl Handoff {
    /// `head` is the response's head, which is still to be written. `unread` is what the client sent after its request.
    pub fn spawn(self, id: u64, socket: impl Socket, head: &[u8], unread: &[u8]) {
        let upgraded = Upgraded { id, socket, head, unread };
        match self.subscriber {
            Subscriber::WebSocket { admission, deflate } => {
                upgraded.spawn(&self.gate, SegueWebSocket::new(deflate), admission)
            }
            Subscriber::Centrifuge { admission, format } => {
                upgraded.spawn(&self.gate, Centrifuge::new(format), admission)
            }
            Subscriber::Sse { admission, framing, format } => {
                upgraded.spawn(&self.gate, SegueSse::new(admission.cursors(), framing, format), Ok(admission))
            }
        }
    }
}

impl<S: Socket> Upgraded<'_, S> {
    fn spawn(self, gate: &Gate, dialect: impl Dialect, admission: Result<Admission, Refusal>) {
        let (services, now) = (gate.services.clone(), Instant::now());
        // The settings that let it in, so that a reload since then has it judged again.
        let config =
            admission.as_ref().map_or_else(|_| services.config.get(), |admission| admission.config.clone());
        let mut session = Session::new(config, services.node_id, dialect, self.head, now);
        let (handles, guard) = match admission {
            Ok(Admission { config: _, guard, handles, identity, subscriptions, removed }) => {
                session.admit(identity, subscriptions, now);
                removed.iter().for_each(|channel| session.refuse_channel(channel, now));
                (handles, Some(guard))
            }
            Err(refusal) => {
                session.disconnect(&refusal, now);
                (Handles::default(), None)
            }
        };
        session.receive(self.unread, now);
        let ids = Ids { request: self.id, sender: services.first_sender_id.wrapping_add(self.id) };
        Driver::spawn(self.socket, session, handles, services, ids, guard);
    }
}
