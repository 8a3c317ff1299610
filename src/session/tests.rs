//! A session driven by hand, with no runtime, socket or store.

use std::time::Duration;

use segue_protocol::{Place, Position, StartAt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::frame::{
    Frame, FrameSocket,
    coding::{Data, OpCode},
};

use super::*;
use crate::{
    auth::Proof,
    dialect::segue::SegueWebSocket,
    hub::{Mode, Origin, Progress},
};

pub fn identity(expires_at: Instant) -> Identity {
    Identity {
        fingerprint: Default::default(),
        sub: Some("42".into()),
        expires_at,
        proof: Proof::Token,
        info: None,
        subscribe: ["private:*".parse().unwrap()].into(),
        publish: ["*".parse().unwrap()].into(),
        user_channels: [].into(),
        signal: [].into(),
        removable_from: 0,
        removed: [].into(),
    }
}

struct Client {
    session: Session<SegueWebSocket>,
    start: Instant,
    now: Instant,
}

impl Client {
    fn new() -> Self {
        let config = Arc::new(Config::from_flags(&["--public-channels=open:*", "--heartbeat=1h"]).unwrap());
        let now = Instant::now();
        Self {
            session: Session::new(config, NodeId::default(), SegueWebSocket::default(), b"", now),
            start: now,
            now,
        }
    }

    fn send(&mut self, commands: &[Value]) {
        let mut bytes = Vec::new();
        for command in commands {
            let mut frame = Frame::message(command.to_string(), OpCode::Data(Data::Text), true);
            frame.header_mut().mask = Some([1, 2, 3, 4]);
            frame.format(&mut bytes).unwrap();
        }
        self.session.receive(&bytes, self.now);
    }

    fn at(&mut self, seconds: u64) -> Option<Request> {
        self.now = self.start + Duration::from_secs(seconds);
        self.session.advance(self.now)
    }

    fn deadline(&self) -> u64 {
        let Status::Running { deadline } = self.session.status(self.now) else {
            panic!("the session has ended")
        };
        (deadline - self.start).as_secs()
    }

    /// Takes all of the output, and gives each frame's type and code.
    fn read(&mut self) -> Vec<String> {
        let bytes = self.session.outbox().to_vec();
        self.session.note_written(bytes.len(), self.now);
        let mut frames = FrameSocket::new(&bytes[..]);
        let describe = |frame: Frame| match serde_json::from_slice::<Value>(frame.payload()) {
            Ok(json) => [&json["type"], &json["code"]]
                .map(Value::as_str)
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" "),
            Err(_) => format!("close {}", u16::from_be_bytes([frame.payload()[0], frame.payload()[1]])),
        };
        std::iter::from_fn(|| frames.read(None).unwrap()).map(describe).collect()
    }

    fn refuse_to_read(&mut self) {
        self.session.note_written(0, self.now);
    }

    fn sign_in(&mut self, expires_at: u64) {
        self.send(&[json!({"type": "auth", "id": 0, "token": "t"})]);
        assert!(matches!(self.at(0), Some(Request::Authenticate { token }) if token == "t"));
        let identity = identity(self.start + Duration::from_secs(expires_at));
        self.session.complete(Ok(Outcome::Authenticated(identity)), self.now);
        assert_eq!(self.read(), ["ok"]);
    }

    fn finish_subscribe(&mut self, request: Option<Request>) {
        let Some(Request::Subscribe { channel, origin }) = request else {
            panic!("no subscribe was asked for")
        };
        assert_eq!(origin, Origin::From(StartAt::Now));
        let progress = Progress {
            place: Place::At(Position { offset: 7, stamp: 70 }),
            at_end: false,
            mode: Mode::Events,
            erased: false,
        };
        self.session
            .complete(Ok(Outcome::Subscribed(Subscription { channel: channel.into(), progress })), self.now);
    }

    fn drain_from(&mut self, seconds: u64) {
        let slot = self.session.config.timing.slot_at(self.start + Duration::from_secs(seconds));
        self.session.drain(slot, Replacement::Ready);
    }
}

fn subscribe(channel: &str) -> Value {
    json!({"type": "subscribe", "id": channel, "channel": channel})
}

#[test]
fn a_session_goes_through_a_subscribe_a_blocked_socket_a_drain_and_the_end_of_its_token() {
    let mut client = Client::new();
    client.sign_in(30);
    client.send(&[subscribe("private:a"), subscribe("private:b"), subscribe("private:c")]);
    let first = client.at(1);
    assert!(client.at(1).is_none(), "a second command began before the first had ended");
    client.finish_subscribe(first);

    // The request that is running is answered while the socket is blocked, but no further one starts.
    let second = client.at(2);
    client.refuse_to_read();
    client.finish_subscribe(second);
    assert!(client.at(3).is_none() && client.session.output().is_none());
    assert_eq!(client.read(), ["ok", "subscribed", "ok", "subscribed"]);
    let third = client.at(4);
    client.finish_subscribe(third);
    assert_eq!((client.read().len(), client.session.subscriptions().len()), (2, 3));

    assert_eq!(client.deadline(), 30);
    client.session.drain(
        DrainSlot {
            close_at: client.start + Duration::from_secs(31),
            ..client.session.config.timing.slot_at(client.start + Duration::from_millis(29_500))
        },
        Replacement::Ready,
    );
    client.now = client.start + Duration::from_millis(29_500);
    client.session.advance(client.now);
    assert_eq!(client.read(), ["server_restarting"]);
    assert!(client.session.output().is_some(), "events go on after the notice");

    client.at(30);
    assert_eq!(client.read(), ["disconnect token_expired", "close 4401"]);
    assert!(client.session.subscriptions().is_empty() && client.session.output().is_none());
    client.at(33);
    assert_eq!(
        (client.session.status(client.now), client.session.end_reason()),
        (Status::Overdue, "token_expired")
    );
}

#[test]
fn a_drain_gives_notice_closes_and_finishes_when_the_client_returns_the_close() {
    let mut client = Client::new();
    client.sign_in(100);
    client.drain_from(5);
    assert_eq!(client.deadline(), 5);
    client.at(5);
    assert_eq!((client.read(), client.deadline()), (vec!["server_restarting".to_owned()], 6));
    client.at(6);
    assert_eq!((client.read(), client.deadline()), (vec!["close 1012".to_owned()], 9));
    client.session.receive(&[0x88, 0x80, 0, 0, 0, 0], client.now);
    assert_eq!((client.session.status(client.now), client.session.end_reason()), (Status::Finished, "drain"));
}

#[test]
fn a_socket_that_stays_blocked_is_closed_as_too_slow() {
    let mut client = Client::new();
    client.send(&[subscribe("open:a")]);
    let request = client.at(1);
    client.finish_subscribe(request);
    client.at(1);
    client.refuse_to_read();
    assert_eq!(client.deadline(), 61);
    client.at(61);
    assert_eq!(client.read(), ["ok", "subscribed", "disconnect too_slow", "close 1013"]);
}

#[test]
fn a_flood_of_commands_stops_the_reading_and_each_is_still_answered() {
    let mut client = Client::new();
    let flood = vec![subscribe("private:a"); 200];
    client.send(&flood);
    assert!(!client.session.wants_input());
    assert!(client.session.input_bytes() < 24 << 10, "{} bytes", client.session.input_bytes());
    assert!(client.at(0).is_none());
    assert_eq!(client.read(), vec!["error unauthorized"; 200]);
    assert!(client.session.wants_input() && client.session.input_bytes() == 0);
}
