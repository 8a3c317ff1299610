//! What each kind of hostile client sends, and when it stops reading.

use std::future::pending;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use segue_rig::Gateway;
use serde_json::json;
use tokio::time::sleep;

use super::behaviour::Behaviour;
use super::fixtures::{Fixtures, large_events};
use super::keys::{Keys, ROOM};
use super::socket::{Misbehaving, Node, RawSocket, SUBSCRIBED};
use super::{deflate, handshakes, http2};
use crate::protocols::Protocols;
use crate::wire::text_frame;

/// 4.16 MB, just under the default `max_body_bytes`.
pub static LARGEST_BODY: LazyLock<String> = LazyLock::new(|| large_events("hostile:bulk", 16));
const PAUSE_BETWEEN_LARGEST_BODIES: Duration = Duration::from_secs(2);
/// A slow body is given up after this many bytes, which take two seconds.
const SLOW_BODY_BYTES: usize = 20;
/// Together, 2,000 frames a second: twice the default `max_client_frame_rate`.
const FLOOD_FRAMES: usize = 100;
const FLOOD_INTERVAL: Duration = Duration::from_millis(50);
const STALLED_AUTH_FRAMES: usize = 30;
const STALLED_PUBLISHES: usize = 5;
const CLIENT_EVENT_BYTES: usize = 200_000;
static CLIENT_EVENT_DATA: LazyLock<String> = LazyLock::new(|| "x".repeat(CLIENT_EVENT_BYTES));

/// Makes hostile clients for one node.
#[derive(Clone)]
pub struct HostileClients {
    node: Node,
    keys: Arc<Keys>,
    fixtures: Fixtures,
}

impl HostileClients {
    pub fn new(node: &Gateway, protocols: Protocols, keys: Arc<Keys>, fixtures: Fixtures) -> Self {
        Self { node: Node { address: node.address(), protocols }, keys, fixtures }
    }

    pub fn behaviours(&self) -> Vec<Behaviour> {
        Behaviour::ALL.into_iter().filter(|kind| kind.is_possible_with(&self.node.protocols)).collect()
    }

    /// Returns once the node has accepted the client. `number` tells clients of one behaviour apart.
    pub async fn connect(&self, behaviour: Behaviour, number: usize) -> Result<Misbehaving> {
        match behaviour {
            Behaviour::LargestBodies => self.publish_largest_body().await,
            Behaviour::SlowHeaders => self.send_headers_slowly().await,
            Behaviour::SlowBody => self.send_body_slowly().await,
            Behaviour::SlowFrame => self.send_frame_slowly().await,
            Behaviour::SubscribeFlood => self.flood(subscribe_frames(number)).await,
            Behaviour::AuthFlood => self.flood(self.auth_frames("flooder", FLOOD_FRAMES)?).await,
            Behaviour::StallOnBacklog => self.stall(&self.fixtures.backlog_query(number), number).await,
            Behaviour::StallInRoom => self.stall(&format!("channel={ROOM}"), number).await,
            Behaviour::StallInPublish => self.stall_in_publish(number).await,
            Behaviour::StallInAuth => self.stall_in_auth(number).await,
            Behaviour::DeflateBomb => deflate::send_bomb(&self.node).await,
            Behaviour::StallCompressed => {
                deflate::stall(&self.node, &self.fixtures.backlog_query(number)).await
            }
            Behaviour::ResetFlood => http2::flood_resets(&self.node).await,
            Behaviour::HeaderFlood => http2::flood_headers(&self.node).await,
            Behaviour::EmptyFrameFlood => http2::flood_empty_frames(&self.node, &self.keys.api_key).await,
            Behaviour::UndrainedStreams => {
                let streams = (number * http2::UNDRAINED_STREAMS..).take(http2::UNDRAINED_STREAMS);
                let queries = streams.map(|stream| self.fixtures.backlog_query(stream)).collect();
                http2::leave_undrained(&self.node, number, queries).await
            }
            Behaviour::HandshakeStorm => handshakes::storm(self.node.clone()).await,
            Behaviour::StallInHandshake => handshakes::stall(&self.node).await,
        }
    }

    async fn publish_largest_body(&self) -> Result<Misbehaving> {
        let mut socket = self.begin_largest_publish().await?;
        socket.send(LARGEST_BODY.as_bytes()).await?;
        socket.expect_status(200).await?;
        Ok(sleep(PAUSE_BETWEEN_LARGEST_BODIES).map(Ok).boxed())
    }

    async fn send_headers_slowly(&self) -> Result<Misbehaving> {
        let mut socket = RawSocket::connect(&self.node).await?;
        socket.send(b"GET /v1/sse?channel=hostile:quiet HTTP/1.1\r\nHost: localhost\r\nX-Slow: ").await?;
        Ok(async move { socket.trickle(&[b'x'; 1000]).await }.boxed())
    }

    /// Announces the largest body, for which the node may set memory aside, and sends almost none of it.
    async fn send_body_slowly(&self) -> Result<Misbehaving> {
        let mut socket = self.begin_largest_publish().await?;
        Ok(async move { socket.trickle(&LARGEST_BODY.as_bytes()[..SLOW_BODY_BYTES]).await }.boxed())
    }

    /// Sends most of a large frame at once, which the node must keep, and then the rest byte by byte.
    async fn send_frame_slowly(&self) -> Result<Misbehaving> {
        let mut frame = text_frame(&" ".repeat(CLIENT_EVENT_BYTES));
        let rest = frame.split_off(frame.len() - 1000);
        let mut socket = RawSocket::websocket(&self.node, "channel=hostile:quiet", &frame).await?;
        socket.expect(SUBSCRIBED).await?;
        Ok(async move { socket.trickle(&rest).await }.boxed())
    }

    async fn flood(&self, frames: Vec<u8>) -> Result<Misbehaving> {
        let mut socket = RawSocket::websocket(&self.node, "channel=hostile:quiet", &[]).await?;
        socket.expect(SUBSCRIBED).await?;
        Ok(socket.flood(move || frames.clone(), FLOOD_INTERVAL).boxed())
    }

    /// Half of the clients use each transport.
    async fn stall(&self, query: &str, number: usize) -> Result<Misbehaving> {
        let socket = match number % 2 {
            0 => RawSocket::websocket(&self.node, query, &[]).await?,
            _ => RawSocket::event_stream(&self.node, query).await?,
        };
        stop_reading(socket).await
    }

    /// Publishes large events to a channel that it follows, so its own events block its socket mid-command.
    async fn stall_in_publish(&self, number: usize) -> Result<Misbehaving> {
        let (channel, data) = (format!("hostile:own:{number}"), &*CLIENT_EVENT_DATA);
        let frame =
            text_frame(&format!(r#"{{"type":"publish","id":1,"channel":"{channel}","data":"{data}"}}"#));
        let query = format!("channel={channel}&token={}", self.keys.token(&format!("publisher-{number}"))?);
        let mut socket = RawSocket::websocket(&self.node, &query, &[]).await?;
        socket.expect(SUBSCRIBED).await?;
        // The node may stop reading before the last frame, so sending is not part of connecting.
        Ok(async move {
            for _ in 0..STALLED_PUBLISHES {
                socket.send(&frame).await?;
            }
            pending().await
        }
        .boxed())
    }

    /// Queues `auth` commands, each of which reads the store, while a backlog blocks its socket.
    async fn stall_in_auth(&self, number: usize) -> Result<Misbehaving> {
        let frames = self.auth_frames("staller", STALLED_AUTH_FRAMES)?;
        stop_reading(
            RawSocket::websocket(&self.node, &self.fixtures.one_channel_query(number), &frames).await?,
        )
        .await
    }

    async fn begin_largest_publish(&self) -> Result<RawSocket> {
        let mut socket = RawSocket::connect(&self.node).await?;
        let head = format!(
            "POST /v1/publish HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
            self.keys.api_key,
            LARGEST_BODY.len()
        );
        socket.send(head.as_bytes()).await?;
        Ok(socket)
    }

    fn auth_frames(&self, user: &str, count: usize) -> Result<Vec<u8>> {
        let auth = json!({"type": "auth", "id": 1, "token": self.keys.token(user)?});
        Ok(text_frame(&auth.to_string()).repeat(count))
    }
}

/// Reads as far as `subscribed`, and then holds the socket open.
async fn stop_reading(mut socket: RawSocket) -> Result<Misbehaving> {
    socket.expect(SUBSCRIBED).await?;
    Ok(async move {
        let _open = socket;
        pending().await
    }
    .boxed())
}

/// Subscribes to one channel after another, and leaves each at once.
fn subscribe_frames(client: usize) -> Vec<u8> {
    let frame = |id: usize| {
        let command = ["subscribe", "unsubscribe"][id % 2];
        json!({"type": command, "id": id, "channel": format!("hostile:flood:{client}:{}", id / 2)})
    };
    (0..FLOOD_FRAMES).flat_map(|id| text_frame(&frame(id).to_string())).collect()
}
