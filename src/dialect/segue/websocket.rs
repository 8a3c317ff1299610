//! Segue's frames over a WebSocket: each text message is one JSON frame.

use std::sync::Arc;

use segue_protocol::{ClientFrame, Code, ServerFrame};
use serde::{Deserialize, Serialize};

use super::encodings::{deflated_event, event_json, live_json, snapshot_json};
use crate::{
    config::Settings,
    dialect::{Action, CloseReason, Dialect, Inbound},
    hub::{Entry, LiveFrame, Snapshot},
    refusal::Refusal,
    transport::{
        outbox::{Outbox, Payload},
        websocket::{Deflate, Kind, Message, WebSocket},
    },
};

#[derive(Default, Serialize, Deserialize)]
pub struct SegueWebSocket(WebSocket);

impl SegueWebSocket {
    pub fn new(deflate: Option<Deflate>) -> Self {
        Self(WebSocket::new(deflate))
    }

    #[inline(never)]
    fn large_event(&self, entry: &Arc<Entry>, json: Payload<'_>, out: &mut Outbox) {
        match self.0.compresses(json.size()) {
            true => self.0.send(Kind::CompressedText, Payload::of(entry, deflated_event, Entry::bytes), out),
            false => self.0.send(Kind::Text, json, out),
        }
    }
}

impl Dialect for SegueWebSocket {
    const NAME: &'static str = "segue/websocket";
    const TRANSPORT: &'static str = "websocket";
    const TWO_WAY: bool = true;

    fn frame(&mut self, _: Option<usize>, frame: &ServerFrame, out: &mut Outbox) {
        self.0.send(Kind::Text, Payload::Copied(frame.to_json().as_bytes()), out);
    }

    /// The usual event is small, and its way into the outbox is kept short.
    #[inline(always)]
    fn event(&mut self, _: usize, entry: &Arc<Entry>, out: &mut Outbox) {
        match event_json(entry) {
            Payload::Copied(json) if !self.0.compresses(json.len()) => {
                self.0.send(Kind::Text, Payload::Copied(json), out)
            }
            json => self.large_event(entry, json, out),
        }
    }

    fn snapshot(&mut self, _: usize, snapshot: &Arc<Snapshot>, out: &mut Outbox) {
        self.0.send(Kind::Text, snapshot_json(snapshot), out);
    }

    fn live(&mut self, _: usize, frame: &Arc<LiveFrame>, out: &mut Outbox) {
        self.0.send(Kind::Text, live_json(frame), out);
    }

    fn close(&mut self, reason: CloseReason, out: &mut Outbox) {
        match reason {
            CloseReason::Restart { retry_after } => {
                let hint = format!(r#"{{"retry_after_ms":{}}}"#, retry_after.as_millis());
                self.0.close(Code::Draining.close_code(), &hint, out);
            }
            CloseReason::Disconnect(code) => self.0.close(code.close_code(), code.as_str(), out),
            CloseReason::ChannelsEnded => self.0.close(1000, "", out),
        }
    }

    fn ping(&mut self, out: &mut Outbox) {
        self.0.ping(out);
    }

    fn receive(&mut self, input: &mut &[u8], settings: &Settings, out: &mut Outbox) -> Option<Inbound> {
        Some(match self.0.receive(input, settings.max_frame_bytes, out).transpose()? {
            Ok(Message::Text(text)) => {
                let command =
                    ClientFrame::parse(&text).map_err(|bad| (bad.id, Refusal::bad_request(bad.message)));
                Inbound::Command(command.map(Action::Frame), text.len())
            }
            Ok(Message::Binary(bytes)) => Inbound::Command(
                Err((None, Refusal::bad_request("send JSON in text frames, not binary ones"))),
                bytes.len(),
            ),
            Ok(Message::Ping(_) | Message::Pong) => Inbound::KeepAlive,
            Ok(Message::Close(_)) => Inbound::Close,
            Err(violation) => Inbound::Violation(violation.into()),
        })
    }

    fn inflates(&self) -> bool {
        self.0.inflates()
    }

    fn buffered_bytes(&self) -> usize {
        self.0.buffered_bytes()
    }

    fn discard_input(&mut self) {
        self.0.discard_input();
    }
}
