//! One connection of an SDK.

use std::sync::Arc;

use segue_protocol::{Code, RequestId, ServerFrame};
use serde::{Deserialize, Serialize};

use super::{
    codes,
    commands::{self, Parsed},
    format::Format,
    messages::Reply,
    replies,
};
use crate::{
    config::Settings,
    dialect::{
        Action, CloseReason, Dialect, Inbound,
        answer::Answer,
        call::{Call, Method},
    },
    hub::{Entry, LiveFrame, Snapshot},
    refusal::Refusal,
    transport::{
        outbox::{Outbox, Payload, SHARED_PAYLOAD_BYTES},
        websocket::{Kind, Message, WebSocket},
    },
};

const MAX_CLOSE_REASON_BYTES: usize = 123;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Centrifuge {
    socket: WebSocket,
    format: Format,
    connected: bool,
    /// The slots whose subscriptions asked for joins and leaves.
    watching: Vec<usize>,
}

impl Centrifuge {
    pub fn new(format: Format) -> Self {
        Self { socket: WebSocket::default(), format, connected: false, watching: Vec::new() }
    }

    #[inline(always)]
    fn send(&self, payload: Payload<'_>, out: &mut Outbox) {
        self.socket.send(if self.format == Format::Json { Kind::Text } else { Kind::Binary }, payload, out);
    }

    fn reply(&self, reply: &Reply, out: &mut Outbox) {
        self.send(Payload::Copied(&self.format.encode(reply)), out);
    }

    #[inline(never)]
    fn large_event(&self, entry: &Arc<Entry>, out: &mut Outbox) {
        let part: fn(&Entry) -> &[u8] = match self.format {
            Format::Json => |entry| replies::event(entry, Format::Json),
            Format::Protobuf => |entry| replies::event(entry, Format::Protobuf),
        };
        self.send(Payload::of(entry, part, Entry::bytes), out);
    }

    /// The first reason counts, since it is the most exact.
    fn close_once(&mut self, code: u16, reason: &str, out: &mut Outbox) {
        if !self.socket.has_sent_close() {
            self.socket.close(code, &reason[..reason.floor_char_boundary(MAX_CLOSE_REASON_BYTES)], out);
        }
    }

    fn read(&mut self, message: &[u8], out: &mut Outbox) -> Result<Inbound, Refusal> {
        let mut batch = Vec::new();
        for (command, bytes) in self.format.decode(message)? {
            match commands::parse(command) {
                Parsed::Pong => {}
                Parsed::Call(call) => batch.push((Ok(Action::Call(call)), bytes)),
                Parsed::Refused { id, refusal } => {
                    batch.push((Err((Some(u64::from(id).into()), refusal)), bytes))
                }
                Parsed::WithoutId => return Err(Refusal::bad_request("a command needs an `id` above 0")),
                Parsed::OneWay => {
                    let refusal = Refusal::bad_request("this gateway does not offer send");
                    self.close_once(codes::CLOSE_NOT_AVAILABLE, &refusal.message, out);
                    return Err(refusal);
                }
            }
        }
        Ok(Inbound::Commands(batch))
    }
}

impl Dialect for Centrifuge {
    const NAME: &'static str = "centrifuge/websocket";
    const TRANSPORT: &'static str = "websocket";
    const TWO_WAY: bool = true;
    const RESUBSCRIBES_AT_GAP: bool = true;

    /// The SDKs cannot use a notice of a restart, and their pings do the work of heartbeats.
    fn frame(&mut self, _: Option<usize>, frame: &ServerFrame, out: &mut Outbox) {
        match frame {
            ServerFrame::Error(rejected) => {
                let Some(RequestId::Number(id)) = &rejected.id else { return };
                let id = id.as_u64().unwrap_or_default() as u32;
                let error = Some(codes::refused(rejected.code, &rejected.message));
                self.reply(&Reply { id, error, ..Reply::default() }, out);
            }
            ServerFrame::Unsubscribed(ended) => {
                let code = codes::UNSUBSCRIBED_BY_SERVER;
                self.reply(&replies::unsubscribe(&ended.channel, code, ended.code.as_str()), out);
            }
            ServerFrame::Gap(gap) => {
                self.reply(&replies::unsubscribe(&gap.channel, codes::INSUFFICIENT_STATE, "gap"), out);
            }
            ServerFrame::Disconnect(disconnect) => {
                let reason = format!("{}: {}", disconnect.code.as_str(), disconnect.message);
                self.close_once(codes::close_code(disconnect.code), &reason, out);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn event(&mut self, _: usize, entry: &Arc<Entry>, out: &mut Outbox) {
        let push = replies::event(entry, self.format);
        if push.len() >= SHARED_PAYLOAD_BYTES {
            return self.large_event(entry, out);
        }
        self.send(Payload::Copied(push), out);
    }

    /// No call subscribes to a channel's state.
    fn snapshot(&mut self, _: usize, _: &Arc<Snapshot>, _: &mut Outbox) {}

    fn live(&mut self, slot: usize, frame: &Arc<LiveFrame>, out: &mut Outbox) {
        if !self.watching.contains(&slot) || replies::joins_and_leaves(frame, self.format).is_empty() {
            return;
        }
        let part: fn(&LiveFrame) -> &[u8] = match self.format {
            Format::Json => |frame| replies::joins_and_leaves(frame, Format::Json),
            Format::Protobuf => |frame| replies::joins_and_leaves(frame, Format::Protobuf),
        };
        self.send(Payload::of(frame, part, LiveFrame::bytes), out);
    }

    fn close(&mut self, reason: CloseReason, out: &mut Outbox) {
        let code = match reason {
            CloseReason::Restart { .. } => Code::Draining,
            CloseReason::Disconnect(code) => code,
            CloseReason::ChannelsEnded => Code::ChannelEnded,
        };
        self.close_once(codes::close_code(code), code.as_str(), out);
    }

    fn answer(&mut self, call: &Call, answer: Answer, out: &mut Outbox) {
        match (&call.method, &answer) {
            (_, Answer::Admitted { .. }) => self.connected = true,
            (Method::Subscribe { joins_and_leaves: true, .. }, Answer::Subscribed { slot, .. }) => {
                self.watching.push(*slot)
            }
            _ => {}
        }
        self.reply(&replies::reply(call, answer), out);
    }

    fn awaits_connect(&self) -> bool {
        !self.connected
    }

    fn remove(&mut self, slot: usize) {
        self.watching.retain(|watched| *watched != slot);
        self.watching.iter_mut().for_each(|watched| *watched -= usize::from(*watched > slot));
    }

    /// The protocol's own ping, since a browser does not show a WebSocket's to the SDK.
    fn ping(&mut self, out: &mut Outbox) {
        if self.connected {
            self.reply(&Reply::default(), out);
        }
    }

    fn receive(&mut self, input: &mut &[u8], settings: &Settings, out: &mut Outbox) -> Option<Inbound> {
        let read = match self.socket.receive(input, settings.max_frame_bytes, out).transpose()? {
            Ok(Message::Text(text)) => self.read(text.as_bytes(), out),
            Ok(Message::Binary(bytes)) => self.read(&bytes, out),
            Ok(Message::Ping(_) | Message::Pong) => Ok(Inbound::KeepAlive),
            Ok(Message::Close(_)) => Ok(Inbound::Close),
            Err(violation) => Err(violation.into()),
        };
        Some(read.unwrap_or_else(Inbound::Violation))
    }

    fn buffered_bytes(&self) -> usize {
        self.socket.buffered_bytes()
    }

    fn discard_input(&mut self) {
        self.socket.discard_input();
    }
}
