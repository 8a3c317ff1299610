//! Compares a channel's head and roster with the store's, and takes the store's where they differ.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use segue_protocol::Position;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{Asker, Channel, ReadResult};
use crate::{
    clock::jitter,
    hub::{source::ReadSize, tail::ErasureMark},
    refusal::Refusal,
    store::{Head, Span},
};

/// The pause after reading a whole roster. Changes that arrive out of order can ask for many such reads in a row.
const ROSTER_PAUSE: Duration = Duration::from_millis(100);
/// How long a channel's first reader waits for the feed, before it reads the head without it.
const FEED_WAIT: Duration = Duration::from_millis(100);

impl Channel {
    /// Reads the head for a reader that is about to follow. A feed that starts is followed by a comparison, so the
    /// first reader starts the feed and takes that read for its own.
    pub async fn read_head_to_follow(self: &Arc<Self>) -> ReadResult {
        if !self.followed.swap(true, Relaxed) {
            let (sender, mut read) = oneshot::channel();
            self.comparison.lock().first_reader = Some(sender);
            self.common.source.store.follow(&self.name, self.clone());
            let read = match timeout(FEED_WAIT, &mut read).await {
                Ok(read) => read,
                Err(_) => {
                    // This ends the wait, unless a comparison has taken the sender and so is already reading.
                    self.comparison.lock().first_reader = None;
                    read.await
                }
            };
            if let Ok(read) = read {
                return read;
            }
        }
        self.read(Span::Head, Asker::Newcomer).await
    }

    /// Makes sure that a comparison begins after this call.
    pub fn ask_for_comparison(self: &Arc<Self>) {
        let mut comparison = self.comparison.lock();
        comparison.wanted = true;
        if !std::mem::replace(&mut comparison.running, true) {
            drop(comparison);
            self.common.runtime.spawn(self.clone().run_comparisons());
        }
    }

    fn begin_comparison(&self) -> bool {
        let mut comparison = self.comparison.lock();
        comparison.heard_at = Instant::now();
        comparison.running = std::mem::take(&mut comparison.wanted) && self.followed.load(Relaxed);
        comparison.running
    }

    async fn run_comparisons(self: Arc<Self>) {
        while self.begin_comparison() {
            if self.compare().await.is_err() {
                self.comparison.lock().wanted = true;
                sleep(jitter(200..=600)).await;
            }
        }
    }

    async fn compare(self: &Arc<Self>) -> Result<(), Refusal> {
        let first_reader = self.comparison.lock().first_reader.take();
        let before = self.known_head();
        let mark = self.tail.read().erasure_mark();
        let read = match self.common.source.permit(ReadSize::Small).await {
            // The last reader has left during the wait.
            Ok(_) if !self.followed.load(Relaxed) => return Ok(()),
            Ok(permit) => self.read_with(&permit, Span::Head).await,
            Err(refusal) => Err(refusal),
        };
        let adopted =
            read.as_ref().map(|read| self.adopt(before, mark, &read.page.head)).map_err(Clone::clone);
        first_reader.map(|reader| reader.send(read));
        adopted?;
        if self.policy().presence { Box::pin(self.compare_roster()).await } else { Ok(()) }
    }

    async fn compare_roster(self: &Arc<Self>) -> Result<(), Refusal> {
        let permit = self.common.source.permit(ReadSize::Large).await?;
        // A roster can be megabytes, and a client that subscribes and leaves in a loop must not get one read each.
        if !self.followed.load(Relaxed) {
            return Ok(());
        }
        let before = self.live().read().version();
        let members = permit.members(&self.name, before.map(|before| before.version)).await?;
        if self.live().write().replace(&self.name, before, members) {
            self.wake_readers();
            sleep(ROSTER_PAUSE).await;
        }
        Ok(())
    }

    fn adopt(self: &Arc<Self>, before: (Option<Position>, u32), mark: ErasureMark, head: &Head) {
        self.comparison.lock().ended = head.ended;
        let mut tail = self.tail.write();
        let snapshots = self.snapshots.get().inspect(|snapshots| snapshots.note_head(head));
        let is_unbroken = tail.is_unbroken_since(mark);
        // Subscribers of the state wait for an unverified tail.
        let mut has_news = snapshots.is_some() && !(tail.is_verified() && tail.erased() == head.erased);
        // A tail that moved during the read is left alone. Either the feed works and is more recent than the
        // read, or it broke and another comparison follows.
        if (tail.head(), tail.epoch()) == before && tail.head() != Some(head.position) {
            tail.restart_at(Some(head.position));
            has_news = true;
        }
        if is_unbroken {
            tail.verify(mark, head.erased);
        }
        drop(tail);
        if has_news {
            self.wake_readers();
        }
    }
}
