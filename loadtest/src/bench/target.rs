//! The servers, and how each is spoken to.

use std::io::Write;
use std::ops::Range;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

pub const API_KEY: &str = "the-key-of-the-benchmark";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// Segue on Redis
    Segue,
    /// Segue on its embedded store
    Embedded,
    /// Segue on Redis, with both cores
    BothCores,
    /// Segue on Redis, whose subscribers speak Centrifugo's protocol
    SegueCentrifuge,
    /// Segue on Redis, from the file that --baseline names
    Baseline,
    /// A bare loop of writes
    Floor,
    Bun,
    #[value(alias = "centrifuge")]
    Centrifugo,
    Nchan,
    Socketio,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    WebSocket,
    Sse,
}

/// What a row switches on, in the server and in its clients.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    Tls,
    /// With JSON events of 1 kB.
    Compression,
}

/// One step of subscribing, after the response's head.
pub enum HandshakeStep {
    Send(String),
    Expect(&'static str),
}

impl Target {
    pub fn is_segue(self) -> bool {
        matches!(
            self,
            Self::Segue | Self::Embedded | Self::BothCores | Self::SegueCentrifuge | Self::Baseline
        )
    }

    pub fn uses_redis(self) -> bool {
        !matches!(self, Self::Embedded | Self::Floor | Self::Bun | Self::Nchan)
    }

    /// Whether one request can publish several events.
    pub fn takes_arrays(self) -> bool {
        self.is_segue() || self == Self::Centrifugo
    }

    /// The path to ask for and what follows. `after` is the server's answer to an earlier publish, to resume from.
    pub fn subscription(
        self,
        transport: Transport,
        channels: Range<usize>,
        after: Option<&Value>,
    ) -> (String, Vec<HandshakeStep>) {
        let channel = format!("c{}", channels.start);
        let query = channels.map(|channel| format!("channel=c{channel}")).collect::<Vec<_>>().join("&");
        let route = if transport == Transport::Sse { "sse" } else { "ws" };
        match self {
            Self::Segue | Self::Embedded | Self::BothCores | Self::Baseline => {
                let cursor = after.and_then(|answer| answer["cursor"].as_str());
                let cursor = cursor.map(|cursor| format!("&cursor={cursor}")).unwrap_or_default();
                (
                    format!("/v1/{route}?{query}{cursor}"),
                    vec![HandshakeStep::Expect(r#""type":"subscribed""#)],
                )
            }
            Self::Floor | Self::Bun | Self::Nchan => (format!("/{route}?{query}"), Vec::new()),
            Self::SegueCentrifuge | Self::Centrifugo => {
                let subscribe = after.map(|answer| &answer["result"]).map_or_else(
                    || json!({"channel": channel}),
                    |at| json!({"channel": channel, "recover": true, "offset": at["offset"], "epoch": at["epoch"]}),
                );
                let commands = format!(
                    "{}\n{}",
                    json!({"id": 1, "connect": {}}),
                    json!({"id": 2, "subscribe": subscribe})
                );
                // A server says this only if it will recover the subscription.
                let is_recoverable = HandshakeStep::Expect(r#""recoverable":true"#);
                ("/connection/websocket".into(), vec![HandshakeStep::Send(commands), is_recoverable])
            }
            Self::Socketio => (
                format!("/socket.io/?EIO=4&transport=websocket&{query}"),
                vec![
                    HandshakeStep::Expect("pingInterval"),
                    HandshakeStep::Send("40".into()),
                    HandshakeStep::Expect(r#"40{"sid""#),
                ],
            ),
        }
    }

    /// Writes the head of a publish, up to the value of its `Content-Length`.
    pub fn write_publish_head(self, channels: &[usize], out: &mut Vec<u8>) {
        match self {
            Self::Centrifugo if channels.len() > 1 => out.extend(b"POST /api/batch"),
            Self::Centrifugo => out.extend(b"POST /api/publish"),
            _ if self.is_segue() => out.extend(b"POST /v1/publish"),
            _ => drop(write!(out, "POST /publish?channel=c{}", channels[0])),
        }
        out.extend(b" HTTP/1.1\r\nHost: localhost\r\n");
        out.extend(
            if self == Self::Centrifugo { "X-API-Key: " } else { "Authorization: Bearer " }.as_bytes(),
        );
        out.extend(API_KEY.as_bytes());
        out.extend(b"\r\nContent-Type: application/json\r\nContent-Length: ");
    }

    /// Writes the body of a publish, with one event for each of `channels`.
    pub fn write_publish_body(
        self,
        channels: &[usize],
        out: &mut Vec<u8>,
        mut write_data: impl FnMut(&mut Vec<u8>),
    ) {
        if !self.takes_arrays() {
            return write_data(out);
        }
        let [start, before_event, after_event, end] = match self {
            _ if channels.len() == 1 => [""; 4],
            // Without `parallel`, it waits for Redis after each event.
            Self::Centrifugo => [r#"{"parallel":true,"commands":["#, r#"{"publish":"#, "}", "]}"],
            _ => ["[", "", "", "]"],
        };
        out.extend(start.as_bytes());
        for (index, channel) in channels.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend(before_event.as_bytes());
            let _ = write!(out, r#"{{"channel":"c{channel}","data":"#);
            write_data(out);
            out.push(b'}');
            out.extend(after_event.as_bytes());
        }
        out.extend(end.as_bytes());
    }
}
