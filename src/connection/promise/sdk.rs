//! A client that behaves as Centrifugo's SDKs do, and checks every message against what really happened. It keeps
//! one number for each channel, and drops no repeats.

use std::{collections::BTreeMap, io::Cursor, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use prost::Message;
use segue_protocol::{Cursors, Position, StartAt};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    task::unconstrained,
};
use tokio_tungstenite::tungstenite::protocol::frame::{
    Frame, FrameHeader,
    coding::{Data, OpCode},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CheckingClient,
    model::{CHANNELS, World},
};
use crate::{
    connection::{ConnectRequest, Credential, Handoff, Subscriber},
    dialect::centrifuge::{
        Format,
        messages::{Command, Reply},
    },
    node::Node,
};

const CONNECT_ID: usize = 9;

struct Link {
    socket: DuplexStream,
    unsent: Vec<u8>,
    unfinished: Vec<u8>,
    /// For each channel whose subscribe is unanswered, the index in the world's history when it was sent.
    asked_in: BTreeMap<&'static str, usize>,
    _opening: AbortOnDropHandle<()>,
}

pub struct Sdk {
    format: Format,
    link: Option<Link>,
    offsets: BTreeMap<&'static str, u64>,
    /// The stamp of each channel's latest event received.
    newest: BTreeMap<&'static str, u64>,
    events: usize,
    gaps: usize,
}

impl Sdk {
    /// `since` is the SDKs' option of that name.
    pub fn new(format: Format, since: Option<u64>) -> Self {
        let offsets = CHANNELS.into_iter().filter_map(|channel| Some((channel, since?))).collect();
        Self { format, link: None, offsets, newest: BTreeMap::new(), events: 0, gaps: 0 }
    }

    fn send(&mut self, command: &Value) {
        let text = command.to_string();
        let bytes = match self.format {
            Format::Json => text.into_bytes(),
            Format::Protobuf => {
                serde_json::from_str::<Command>(&text).unwrap().encode_length_delimited_to_vec()
            }
        };
        let mut frame = Frame::message(bytes, OpCode::Data(Data::Binary), true);
        frame.header_mut().mask = Some([1, 2, 3, 4]);
        frame.format(&mut self.link.as_mut().unwrap().unsent).unwrap();
        self.flush();
    }

    fn flush(&mut self) {
        let Some(Link { socket, unsent, .. }) = self.link.as_mut().filter(|link| !link.unsent.is_empty())
        else {
            return;
        };
        if let Some(Ok(written)) = unconstrained(socket.write(unsent)).now_or_never() {
            unsent.drain(..written);
        }
    }

    fn subscribe(&mut self, channel: &'static str, world: &World) {
        let id = 1 + CHANNELS.iter().position(|known| *known == channel).unwrap();
        let request = match self.offsets.get(channel) {
            Some(offset) => json!({"channel": channel, "recover": true, "offset": offset}),
            None => json!({"channel": channel}),
        };
        self.link.as_mut().unwrap().asked_in.insert(channel, world.history.len().saturating_sub(1));
        self.send(&json!({"id": id, "subscribe": request}));
    }

    /// The next whole message, if the node has one ready.
    async fn next_reply(&mut self) -> Option<Value> {
        let mut has_waited = false;
        loop {
            self.flush();
            let link = self.link.as_mut()?;
            let mut cursor = Cursor::new(&link.unfinished);
            if let Some((header, length)) = FrameHeader::parse(&mut cursor).unwrap()
                && cursor.position() + length == link.unfinished.len() as u64
            {
                let payload = link.unfinished[cursor.position() as usize..].to_vec();
                link.unfinished.clear();
                match header.opcode {
                    OpCode::Data(Data::Text) => return Some(serde_json::from_slice(&payload).unwrap()),
                    OpCode::Data(_) => {
                        return Some(json!(Reply::decode_length_delimited(&payload[..]).unwrap()));
                    }
                    OpCode::Control(_) => self.link = None,
                }
                return None;
            }
            match unconstrained(link.socket.read_u8()).now_or_never() {
                Some(Ok(byte)) => {
                    link.unfinished.push(byte);
                    has_waited = false;
                }
                Some(Err(_)) => self.link = None,
                None if std::mem::replace(&mut has_waited, true) => return None,
                None => super::settle().await,
            }
        }
    }

    fn check(&mut self, reply: &Value, world: &World) {
        let push = &reply["push"];
        let pushed_to = CHANNELS.into_iter().find(|channel| push["channel"] == *channel);
        match (reply["id"].as_u64().map(|id| id as usize), pushed_to) {
            (Some(CONNECT_ID), _) => assert!(reply["connect"].is_object(), "{reply}"),
            (Some(id), _) if reply["error"]["temporary"] == true => self.subscribe(CHANNELS[id - 1], world),
            (Some(id), _) => self.check_subscribed(CHANNELS[id - 1], &reply["subscribe"], world),
            (None, Some(channel)) => {
                let is_subscribed = !self.link.as_ref().unwrap().asked_in.contains_key(channel);
                assert!(is_subscribed, "a push came outside its subscription: {reply}");
                if push["unsubscribe"]["code"] == 2500 {
                    self.gaps += 1;
                    return self.subscribe(channel, world);
                }
                let stamp = push["pub"]["data"].as_u64().unwrap();
                let before = self.offsets.insert(channel, push["pub"]["offset"].as_u64().unwrap());
                assert_eq!(Some(world.predecessors[&stamp].stamp), before, "an event was skipped in silence");
                assert!(self.newest.insert(channel, stamp) < Some(stamp), "an event came twice or late");
                self.events += 1;
            }
            (None, None) => self.send(&json!({})),
        }
    }

    fn check_subscribed(&mut self, channel: &'static str, result: &Value, world: &World) {
        let asked_in = self.link.as_mut().unwrap().asked_in.remove(channel).unwrap();
        let mut states = world.history[asked_in..].iter().filter_map(|logs| logs.get(channel));
        let to = result["offset"].as_u64().unwrap();
        let from = self.offsets.insert(channel, to);
        assert_eq!(result["was_recovering"] == true, from.is_some());
        let Some(from) = from else { return };
        match (result["recovered"] == true, from) {
            (true, 0) => assert!(states.any(|log| log.head.born == to), "the start was skipped in silence"),
            (true, _) => assert_eq!(to, from, "the position moved without a failed recovery"),
            (false, _) => {
                let justified = states.any(|log| {
                    let next = log.records.iter().find(|record| record.position.stamp > from);
                    from != to && to == next.map_or(log.head.position, |next| next.previous).stamp
                });
                assert!(justified, "no recovery from {from} to {to}, though the store held what was missed");
                self.gaps += 1;
            }
        }
    }
}

impl CheckingClient for Sdk {
    fn connect(&mut self, node: Arc<Node>, world: &World) {
        // Smaller than two pushes, so that writes stall in the middle of one.
        let (socket, server_side) = duplex(if self.format == Format::Json { 100 } else { 30 });
        let request = ConnectRequest {
            channels: Vec::new(),
            cursors: Cursors::default(),
            from: StartAt::Now,
            credential: Credential::None,
            address: [127, 0, 0, 1].into(),
        };
        let format = self.format;
        let opening = tokio::spawn(async move {
            let subscriber = Subscriber::Centrifuge { admission: node.gate.admit(&request).await, format };
            Handoff { gate: node.gate.clone(), subscriber }.spawn(0, server_side, b"", b"");
        });
        self.link = Some(Link {
            socket,
            unsent: Vec::new(),
            unfinished: Vec::new(),
            asked_in: BTreeMap::new(),
            _opening: AbortOnDropHandle::new(opening),
        });
        self.send(&json!({"id": CONNECT_ID, "connect": {}}));
        CHANNELS.into_iter().for_each(|channel| self.subscribe(channel, world));
    }

    async fn read(&mut self, frames: usize, world: &Mutex<World>) {
        for _ in 0..frames {
            let Some(reply) = self.next_reply().await else { return };
            self.check(&reply, &world.lock());
        }
    }

    fn was_turned_away(&self) -> bool {
        self.link.is_none()
    }

    fn is_at(&self, channel: &str, position: Position) -> bool {
        self.offsets.get(channel) == Some(&position.stamp)
    }

    fn events_and_gaps(&self) -> (usize, usize) {
        (self.events, self.gaps)
    }
}
