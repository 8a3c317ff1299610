//! The channels that have readers on this node. A channel exists from its first reader's arrival until its last
//! one leaves.

use std::{
    ops::Deref,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use dashmap::DashMap;

use super::channel::Channel;

#[derive(Default)]
pub struct Registry(DashMap<Arc<str>, Arc<Channel>>);

impl Registry {
    pub fn join(&self, name: &str, create: impl FnOnce(Arc<str>) -> Channel) -> Joined {
        let name = Arc::<str>::from(name);
        let channel = self.0.entry(name.clone()).or_insert_with(|| Arc::new(create(name)));
        channel.readers.fetch_add(1, Relaxed);
        Joined(channel.clone())
    }

    pub fn get(&self, name: &str) -> Option<Arc<Channel>> {
        self.0.get(name).map(|channel| channel.clone())
    }

    pub fn all(&self) -> Vec<Arc<Channel>> {
        self.0.iter().map(|channel| channel.clone()).collect()
    }

    /// For a slow pass, which should not keep a channel that has lost its readers.
    pub fn all_weakly(&self) -> Vec<Weak<Channel>> {
        self.0.iter().map(|channel| Arc::downgrade(&channel)).collect()
    }
}

/// Counts as one of a channel's readers until it is dropped.
pub struct Joined(Arc<Channel>);

impl Deref for Joined {
    type Target = Arc<Channel>;

    fn deref(&self) -> &Arc<Channel> {
        &self.0
    }
}

impl Drop for Joined {
    /// Unfollows under the map's lock, so that it cannot undo the follow of the channel's next reader.
    fn drop(&mut self) {
        self.common.channels.0.remove_if(&self.name, |_, channel| {
            let was_last = channel.readers.fetch_sub(1, Relaxed) == 1;
            if was_last {
                channel.unfollow();
            }
            was_last
        });
    }
}
