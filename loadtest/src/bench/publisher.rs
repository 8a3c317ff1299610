//! One keep-alive connection with one publish at a time. A full HTTP client would cost more than some servers.

use std::cell::RefCell;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use segue_rig::PATIENCE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::address::Address;
use super::answer;
use super::deliveries::Deliveries;
use super::stamp::Digest;
use super::target::Target;
use crate::protocols::Stream;

const JSON_EVENT_BYTES: usize = 1024;
/// Room for one more order, and for the stamp.
const JSON_END_BYTES: usize = 160;

pub struct RawPublisher {
    /// Of each event's data.
    pub payload_bytes: usize,
    target: Target,
    /// Whether the data is a JSON object. Otherwise it is one repeated letter, which would compress to nothing.
    is_json: bool,
    stream: Stream,
    /// Of the request in flight.
    events: Vec<Digest>,
    body: Vec<u8>,
    wire: Vec<u8>,
}

impl RawPublisher {
    pub async fn connect(target: Target, address: &Address) -> Result<Self> {
        let stream = address.connect(TcpSocket::new_v4()?).await.context("a publisher")?;
        let is_json = address.protocols.compression;
        let payload_bytes = if is_json { JSON_EVENT_BYTES } else { 128 };
        Ok(Self {
            payload_bytes,
            target,
            is_json,
            stream,
            events: Vec::new(),
            body: Vec::new(),
            wire: Vec::new(),
        })
    }

    /// Publishes one event for each of `channels` in one request, records them as owed, and returns the answer's body.
    pub async fn publish(
        &mut self,
        deliveries: &RefCell<Deliveries>,
        channels: &[usize],
        due: Instant,
    ) -> Result<&[u8]> {
        self.events.clear();
        self.body.clear();
        self.target.write_publish_body(channels, &mut self.body, |out| {
            let end = out.len() + self.payload_bytes - usize::from(self.is_json);
            if self.is_json {
                begin_json(out, end - JSON_END_BYTES);
            }
            let rest = end - out.len();
            self.events.push(deliveries.borrow_mut().write_payload(out, rest, due));
            out.extend(self.is_json.then_some(b'}'));
        });
        let body_start =
            timeout(PATIENCE, self.post(channels)).await.context("a publish got no answer")??;
        let mut deliveries = deliveries.borrow_mut();
        channels
            .iter()
            .zip(&self.events)
            .for_each(|(&channel, &event)| deliveries.acknowledge(channel, event));
        Ok(&self.wire[body_start..])
    }

    async fn post(&mut self, channels: &[usize]) -> Result<usize> {
        self.wire.clear();
        self.target.write_publish_head(channels, &mut self.wire);
        write!(&mut self.wire as &mut dyn Write, "{}\r\n\r\n", self.body.len())?;
        self.wire.extend_from_slice(&self.body);
        self.stream.write_all(&self.wire).await?;
        self.stream.flush().await?;

        self.wire.clear();
        loop {
            ensure!(self.stream.read_buf(&mut self.wire).await? > 0, "the server closed on a publisher");
            if let Some(body_start) = answer::body_start(&self.wire)? {
                let is_accepted = self.wire.starts_with(b"HTTP/1.1 2");
                ensure!(is_accepted, "a publish was refused: {}", String::from_utf8_lossy(&self.wire));
                return Ok(body_start);
            }
        }
    }
}

/// Writes orders with random values until `out` has `length` bytes, and then the name of a last member.
fn begin_json(out: &mut Vec<u8>, length: usize) {
    out.extend(br#"{"orders":["#);
    while out.len() < length {
        let (id, cents, quantity) = (rand::random::<u32>(), rand::random::<u16>(), rand::random::<u8>());
        let status = ["open", "paid", "packed", "shipped"][rand::random_range(0..4)];
        let _ = write!(
            out as &mut dyn Write,
            r#"{{"id":"{id:08x}","status":"{status}","price_cents":{cents},"currency":"EUR","quantity":{quantity}}},"#
        );
    }
    out.pop();
    out.extend(br#"],"stamp":"#);
}
