//! An EventSource on several channels, which checks every frame against what really happened.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use segue_protocol::{Cursors, Gap, Place, Position, ServerFrame, StartAt};
use tokio::{
    io::{AsyncReadExt, DuplexStream, duplex},
    task::unconstrained,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CheckingClient,
    model::{CHANNELS, World},
};
use crate::{
    connection::{ConnectRequest, Credential, Handoff, Socket, Subscriber},
    dialect::segue::DataFormat,
    node::Node,
    transport::sse::Framing,
};

impl Socket for DuplexStream {
    fn discard_on_close(&self) {}
}

struct Stream {
    socket: DuplexStream,
    unfinished: Vec<u8>,
    /// The index in the world's history of the state that it was in when this stream was asked for.
    opened_in: usize,
    _opening: AbortOnDropHandle<()>,
}

pub struct Client {
    from: StartAt,
    pub last_event_id: String,
    stream: Option<Stream>,
    /// The stamp of each channel's latest event received.
    newest: BTreeMap<String, u64>,
    pub events: usize,
    pub gaps: usize,
}

impl Client {
    pub fn new(from: StartAt) -> Self {
        Self { from, last_event_id: String::new(), stream: None, newest: BTreeMap::new(), events: 0, gaps: 0 }
    }

    pub fn position(&self, channel: &str) -> Option<Position> {
        match Cursors::parse(&self.last_event_id).place(channel)? {
            Place::At(position) => Some(position),
            place => panic!("{channel} stands at {place:?}"),
        }
    }

    /// The next whole frame, if the node has one ready.
    pub async fn next_frame(&mut self) -> Option<String> {
        let stream = self.stream.as_mut()?;
        while !stream.unfinished.ends_with(b"\n\n") {
            let byte = match unconstrained(stream.socket.read_u8()).now_or_never() {
                Some(byte) => byte,
                None => {
                    super::settle().await;
                    unconstrained(stream.socket.read_u8()).now_or_never()?
                }
            };
            let Ok(byte) = byte else {
                self.stream = None;
                return None;
            };
            stream.unfinished.push(byte);
        }
        Some(String::from_utf8(std::mem::take(&mut stream.unfinished)).unwrap())
    }

    pub fn check(&mut self, text: &str, world: &World) {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let before = CHANNELS.map(|channel| self.position(channel));
        if let Some(id) = field("id: ") {
            self.last_event_id = id.into();
        }
        let place_of =
            |channel: &str| before[CHANNELS.iter().position(|known| *known == channel).unwrap()].unwrap();

        let moved = match ServerFrame::parse(field("data: ").unwrap()).unwrap().unwrap() {
            ServerFrame::Event(event) => {
                let stamp: u64 = event.data.get().parse().unwrap();
                assert_eq!(
                    world.predecessors[&stamp],
                    place_of(&event.channel),
                    "an event was skipped without a gap"
                );
                assert!(
                    self.newest.insert(event.channel.clone(), stamp) < Some(stamp),
                    "an event came twice or late"
                );
                assert_eq!(self.position(&event.channel), Some(Position { offset: event.offset, stamp }));
                self.events += 1;
                Some(event.channel)
            }
            ServerFrame::Gap(gap) => {
                self.check_gap(&gap, place_of(&gap.channel), world);
                self.gaps += 1;
                Some(gap.channel)
            }
            _ => None,
        };
        for (channel, before) in CHANNELS.into_iter().zip(before) {
            let now = self.position(channel);
            assert!(now.is_some() || field("id: ").is_none(), "the id does not cover {channel}");
            match before {
                Some(_) if moved.as_deref() != Some(channel) => {
                    assert_eq!(now, before, "a cursor moved without its frame")
                }
                None if self.from == StartAt::Start => assert!(now.is_none_or(|now| now.offset == 0)),
                _ => {}
            }
        }
    }

    /// At some time in this stream's life the store must have been unable to go on from the client's
    /// place, and able to go on from the gap's with all that it held and that was newer.
    fn check_gap(&self, gap: &Gap, from: Position, world: &World) {
        let to = self.position(&gap.channel).unwrap();
        assert_eq!(gap.offset, to.offset);
        let states = &world.history[self.stream.as_ref().unwrap().opened_in..];
        let justified = states.iter().filter_map(|logs| logs.get(gap.channel.as_str())).any(|log| {
            let next = log.records.iter().find(|record| record.position.stamp > from.stamp);
            from != to && to == next.map_or(log.head.position, |next| next.previous)
        });
        assert!(justified, "a gap from {from:?} to {to:?}, though the store held what was missed");
    }
}

impl CheckingClient for Client {
    fn connect(&mut self, node: Arc<Node>, world: &World) {
        // Smaller than a frame, so that writes stall in the middle of one.
        let (socket, server_side) = duplex(100);
        let request = ConnectRequest {
            channels: CHANNELS.map(String::from).into(),
            cursors: Cursors::parse(&self.last_event_id),
            from: self.from,
            credential: Credential::None,
            address: [127, 0, 0, 1].into(),
        };
        let opening = tokio::spawn(async move {
            if let Ok(admission) = node.gate.admit(&request).await {
                Handoff {
                    gate: node.gate.clone(),
                    subscriber: Subscriber::Sse {
                        admission,
                        framing: Framing::UntilClose,
                        format: DataFormat::Json,
                    },
                }
                .spawn(0, server_side, b"", b"");
            }
        });
        let opened_in = world.history.len().saturating_sub(1);
        self.stream = Some(Stream {
            socket,
            unfinished: Vec::new(),
            opened_in,
            _opening: AbortOnDropHandle::new(opening),
        });
    }

    fn was_turned_away(&self) -> bool {
        self.stream.is_none()
    }

    async fn read(&mut self, frames: usize, world: &Mutex<World>) {
        for _ in 0..frames {
            let Some(frame) = self.next_frame().await else { return };
            self.check(&frame, &world.lock());
        }
    }

    fn is_at(&self, channel: &str, position: Position) -> bool {
        self.position(channel) == Some(position)
    }

    fn events_and_gaps(&self) -> (usize, usize) {
        (self.events, self.gaps)
    }
}
