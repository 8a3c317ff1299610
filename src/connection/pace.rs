//! Slows a connection whose commands keep the store busy. Nothing is refused: further commands wait in its own socket.

use tokio::time::Instant;

use crate::{config::Settings, rate::RateLimit, session::Request};

struct Allowance {
    at_once: usize,
    per_second: usize,
}

/// Enough at once to subscribe to the most channels that a socket may have.
const READS: Allowance = Allowance { at_once: 300, per_second: 50 };
/// A token lasts minutes, and checking one takes a signature and two reads.
const TOKENS: Allowance = Allowance { at_once: 3, per_second: 1 };
/// Of events and signals. Their number has rates of its own.
const SENT_BYTES: Allowance = Allowance { at_once: 256 << 10, per_second: 1 << 20 };
/// The rates above grow with each multiple of this that `max_client_frame_rate` allows.
const FRAMES_PER_SECOND: usize = 1000;

pub struct Pace {
    reads: RateLimit,
    tokens: RateLimit,
    sent_bytes: RateLimit,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { reads: RateLimit::new(now), tokens: RateLimit::new(now), sent_bytes: RateLimit::new(now) }
    }

    /// Counts the request, and gives the time to start it if that is not now.
    pub fn delay(&mut self, request: &Request, settings: &Settings, now: Instant) -> Option<Instant> {
        let (limit, allowance, count) = match (request.sent_bytes(), request) {
            (Some(bytes), _) => (&mut self.sent_bytes, SENT_BYTES, bytes),
            (None, Request::Authenticate { .. }) => (&mut self.tokens, TOKENS, 1),
            (None, _) => (&mut self.reads, READS, 1),
        };
        let scale = (settings.max_client_frame_rate / FRAMES_PER_SECOND).max(1);
        let start = limit.reserve(now, count, allowance.per_second.saturating_mul(scale), allowance.at_once);
        (start > now).then_some(start)
    }
}
