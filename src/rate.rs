//! A limit on how often something may happen.

use std::time::Duration;

use tokio::time::Instant;

use crate::moment::Moment;

/// A token bucket that holds one second's allowance.
pub struct RateLimit {
    /// When the allowance will have refilled.
    full_at: Moment,
}

impl RateLimit {
    pub fn new(now: Instant) -> Self {
        Self { full_at: now.into() }
    }

    /// A full limit behaves like a new one, so it need not be kept.
    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at <= now.into()
    }

    /// When the allowance will have refilled. Passing this time to `new` restores the limit.
    pub fn full_at(&self) -> Instant {
        self.full_at.into()
    }

    /// Counts further uses of something that has been allowed, even past the allowance.
    pub fn spend(&mut self, count: usize, per_second: usize) {
        self.full_at = self.full_at + Duration::from_secs(count as u64) / per_second as u32;
    }

    /// Takes back one use.
    pub fn refund(&mut self, per_second: usize) {
        self.full_at = self.full_at.earlier_by(Duration::from_secs(1) / per_second as u32);
    }

    /// Counts some uses in any case, and gives the time that they have to wait for. This bucket holds `burst` uses.
    pub fn reserve(&mut self, now: Instant, count: usize, per_second: usize, burst: usize) -> Instant {
        let time_for = |count| Duration::from_secs_f64(count as f64 / per_second as f64);
        self.full_at = self.full_at.max(now.into()) + time_for(count);
        self.full_at.earlier_by(time_for(burst.max(count))).max(now.into()).into()
    }

    pub fn allow(&mut self, now: Instant, per_second: usize) -> bool {
        let (now, second) = (Moment::from(now), Duration::from_secs(1));
        let full_at = self.full_at.max(now) + second / per_second as u32;
        let allowed = full_at <= now + second;
        if allowed {
            self.full_at = full_at;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_gets_one_seconds_worth_and_then_the_rate() {
        let start = Instant::now();
        let mut limit = RateLimit::new(start);
        let mut allowed_at = |now| (0..100).filter(|_| limit.allow(now, 30)).count();
        assert_eq!(allowed_at(start), 30);
        assert_eq!(allowed_at(start + Duration::from_millis(100)), 3);
        assert_eq!(allowed_at(start + Duration::from_secs(60)), 30);
    }

    #[test]
    fn reservations_past_the_burst_are_spaced_at_the_rate() {
        let start = Instant::now();
        let mut limit = RateLimit::new(start);
        let mut waits_at = |now| [(); 5].map(|()| (limit.reserve(now, 2, 16, 6) - now).as_millis());
        assert_eq!(waits_at(start), [0, 0, 0, 125, 250]);
        assert_eq!(waits_at(start + Duration::from_secs(60)), [0, 0, 0, 125, 250]);
    }
}
