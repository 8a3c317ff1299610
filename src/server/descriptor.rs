//! One of the sockets that the node may have open at once.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Half the size of Tokio's owned permit, which counts because every connection keeps one.
pub struct Descriptor(Arc<Semaphore>);

impl Descriptor {
    pub async fn take(free: &Arc<Semaphore>) -> Self {
        free.acquire().await.expect("it is never closed").forget();
        Self(free.clone())
    }

    pub fn try_take(free: &Arc<Semaphore>) -> Option<Self> {
        free.try_acquire().ok()?.forget();
        Some(Self(free.clone()))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}
