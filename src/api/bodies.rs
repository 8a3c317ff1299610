//! Reads the body of a request, within the limits on its size, its time and the node's memory.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use segue_protocol::Code;
use tokio::time::{Instant, timeout_at};

use super::budget::{BodyBudget, Pace, Share, UNBUDGETED_BYTES, no_room};
use crate::{config::Settings, refusal::Refusal};

/// Holds one event of the largest default size.
const MAX_MEDIUM_BYTES: usize = 512 << 10;
const MEDIUM_BUDGET_BYTES: usize = 8 << 20;
/// How many bodies of the largest size the other budget holds. That is enough to keep the store busy, and few
/// enough that a small publish waits only a moment behind them.
const LARGE_BUDGET_BODIES: usize = 4;

/// Medium and large bodies have a budget each, so that neither kind can shut out the other.
pub struct Bodies {
    medium: Arc<BodyBudget>,
    large: Mutex<Arc<BodyBudget>>,
}

impl Default for Bodies {
    fn default() -> Self {
        Self { medium: BodyBudget::new(MEDIUM_BUDGET_BYTES), large: Mutex::new(BodyBudget::new(0)) }
    }
}

impl Bodies {
    /// A new limit gets a new budget. Bodies that have begun to arrive finish within the old one.
    fn large(&self, max_body_bytes: usize) -> Arc<BodyBudget> {
        let (mut large, capacity) = (self.large.lock(), LARGE_BUDGET_BODIES * max_body_bytes);
        if large.capacity != capacity {
            *large = BodyBudget::new(capacity);
        }
        large.clone()
    }

    /// The body as text, without the byte order mark that Windows tools put before it. Keep the share for
    /// as long as anything that was made from the text is in memory.
    pub async fn read_text(
        &self,
        body: Body,
        settings: &Settings,
    ) -> Result<(String, Option<Share>), Refusal> {
        let (bytes, share) = self.read(body, settings).await?;
        let mut text = String::from_utf8(bytes)
            .map_err(|error| Refusal::bad_request(format!("the body must be UTF-8: {error}")))?;
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok((text, share))
    }

    async fn read(&self, mut body: Body, settings: &Settings) -> Result<(Vec<u8>, Option<Share>), Refusal> {
        let (max_bytes, max_time) = (settings.max_body_bytes, settings.body_timeout.0);
        let too_large = || Refusal::new(Code::TooLarge, format!("the body may have {max_bytes} bytes"));
        // A chunked body does not announce its size, so it counts as the largest.
        let size = body.size_hint().exact().map_or(max_bytes, |size| size as usize);
        if size > max_bytes {
            return Err(too_large());
        }
        let budget = if size <= MAX_MEDIUM_BYTES { self.medium.clone() } else { self.large(max_bytes) };
        let (mut bytes, mut share, mut pace) = (Vec::new(), None::<Share>, Pace::start());
        let mut sender_deadline = Instant::now() + max_time;
        let room_deadline = sender_deadline;
        loop {
            let wake_at = if share.is_some() { Instant::now() + Pace::TICK } else { sender_deadline };
            let chunk = match timeout_at(wake_at, body.frame()).await {
                Ok(None) => break,
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(_))) => return Err(Refusal::bad_request("the body was cut short")),
                Err(_) => Default::default(),
            };
            if Instant::now() >= sender_deadline {
                let message = format!("the body took longer than {max_time:?} to arrive");
                return Err(Refusal::new(Code::Timeout, message));
            }
            let length = bytes.len() + chunk.len();
            if length > size {
                return Err(too_large());
            }
            if pace.is_too_slow(chunk.len())
                && length < size
                && share.as_ref().is_some_and(Share::keeps_others_waiting)
            {
                return Err(too_slow());
            }
            if length > bytes.capacity() {
                let capacity = room_for(length).min(size);
                if capacity > UNBUDGETED_BYTES {
                    let (share, asked_at) = (share.get_or_insert_with(|| budget.share(size)), Instant::now());
                    timeout_at(room_deadline, share.grow_to(capacity))
                        .await
                        .map_err(|_| no_room(max_time))?;
                    sender_deadline += asked_at.elapsed();
                }
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        if let Some(share) = &mut share {
            share.settle(bytes.len());
        }
        Ok((bytes, share))
    }
}

/// Each growth copies the body into fresh memory, so a sender that has shown this much gets larger steps.
fn room_for(length: usize) -> usize {
    length.next_power_of_two() * if length > MAX_MEDIUM_BYTES { 4 } else { 1 }
}

fn too_slow() -> Refusal {
    let rate = Pace::MIN_BYTES_PER_SECOND;
    let message = format!("the body arrived at less than {rate} bytes a second while other bodies waited");
    Refusal::new(Code::Timeout, message)
}
