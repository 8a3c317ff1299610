//! Nodes and stores to test, and clients written from the protocol's description alone.

mod api;
mod cli;
mod client;
mod frame;
mod http;
pub mod jwt;
mod node;
mod provider;
mod sse;
pub mod tls;
mod ws;

use std::time::{Duration, SystemTime};

pub use api::cursor_of;
pub use cli::{ready_address, run, segue};
pub use client::{Client, TRANSPORTS, Transport, assert_deferred, assert_refused, outline};
pub use frame::Frame;
pub use http::{Reply, Request, Socket};
pub use node::{API_KEY, Node, Store};
pub use provider::Provider;
use segue_rig::PATIENCE;
pub use segue_rig::Signal;
pub use sse::Sse;
pub use ws::{Ws, upgrade};

/// How late a busy machine may make something that is due at a set time.
pub const SLACK: Duration = Duration::from_secs(3);

/// Makes two tests of each named `async fn(Store)`.
macro_rules! on_both_stores {
    ($($scenario:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario(crate::support::Store::embedded()).await;
            })+
        }
        mod redis {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario(crate::support::Store::redis().await).await;
            })+
        }
    };
}
pub(crate) use on_both_stores;

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// A number from a variable, with which a script runs a test at its full size.
pub fn scale(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |number| number.parse().unwrap())
}

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

#[track_caller]
pub fn assert_names(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} should name {words:?}");
}
