//! Has the large events and signals of all the node's clients take turns.
//!
//! Each connection has a pace of its own, but a few together can still fill the store's feed, where everybody's events
//! wait behind theirs. So a turn ends with a rest, which grows with the time that the store and the node have taken.

use std::{sync::Arc, time::Duration};

use segue_protocol::Code;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep_until, timeout},
};

use crate::refusal::Refusal;

const LARGE_BYTES: usize = 32 << 10;
/// One event of the largest default size.
const BYTES_AT_ONCE: usize = 256 << 10;
/// A turn lasts this many times as long as its work.
const TURN_FACTOR: u32 = 10;
/// Work that takes longer goes on without its turn, so that one slow shard does not hold up the others' channels.
const MAX_TURN: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(5);

pub struct LargeSends {
    bytes: Arc<Semaphore>,
}

/// Drop it when the work is done.
pub struct Turn {
    _done: oneshot::Sender<()>,
}

impl Default for LargeSends {
    fn default() -> Self {
        Self { bytes: Arc::new(Semaphore::new(BYTES_AT_ONCE)) }
    }
}

impl LargeSends {
    /// Small data needs no turn.
    pub async fn turn(&self, bytes: usize) -> Result<Option<Turn>, Refusal> {
        if bytes < LARGE_BYTES {
            return Ok(None);
        }
        let permit = self.bytes.clone().acquire_many_owned(bytes.min(BYTES_AT_ONCE) as u32);
        let Ok(Ok(permit)) = Box::pin(timeout(MAX_WAIT, permit)).await else {
            return Err(Refusal::new(Code::OverCapacity, "too many clients are sending large data"));
        };
        let ((done, is_done), began) = (oneshot::channel(), Instant::now());
        tokio::spawn(async move {
            let _ = timeout(MAX_TURN, is_done).await;
            sleep_until(began + MAX_TURN.min(began.elapsed() * TURN_FACTOR)).await;
            drop(permit);
        });
        Ok(Some(Turn { _done: done }))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// The millisecond at which each gets its turn, if all ask at once.
    async fn starts(sizes: &[usize], work_ms: u64) -> Vec<Result<u128, Code>> {
        let (sends, began) = (LargeSends::default(), Instant::now());
        let send = async |bytes: &usize| {
            let _turn = sends.turn(*bytes).await.map_err(|refusal| refusal.code)?;
            let start = began.elapsed().as_millis();
            sleep(Duration::from_millis(work_ms)).await;
            Ok(start)
        };
        join_all(sizes.iter().map(send)).await
    }

    #[tokio::test(start_paused = true)]
    async fn large_sends_rest_in_proportion_to_their_work_and_small_ones_pass() {
        let sizes = [1 << 20, 100_000, 100_000, 100_000, LARGE_BYTES - 1];
        assert_eq!(starts(&sizes, 2).await, [0, 20, 20, 40, 0].map(Ok));
        assert_eq!(starts(&sizes, 8).await, [0, 80, 80, 160, 0].map(Ok));
    }

    #[tokio::test(start_paused = true)]
    async fn slow_work_gives_up_its_turn_and_nobody_waits_for_ever() {
        let starts = starts(&[BYTES_AT_ONCE; 52], 60_000).await;
        assert_eq!([starts[1], starts[49], starts[51]], [Ok(100), Ok(4900), Err(Code::OverCapacity)]);
    }
}
