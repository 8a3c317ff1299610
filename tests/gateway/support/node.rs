//! The built binary, and the stores that its nodes share.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use segue_rig::{Cluster, Gateway, GatewayCommand, Redis, Signal};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::cli::BINARY;
use super::jwt::SECRET;
use super::{Frame, until};

pub const API_KEY: &str = "test-api-key-0123456789";

#[derive(Clone)]
pub enum Store {
    Embedded(Arc<TempDir>),
    Redis { url: String, server: Arc<Mutex<Redis>> },
    Cluster { cluster: Arc<Cluster>, prefix: &'static str },
}

impl Store {
    pub fn embedded() -> Self {
        Self::Embedded(Arc::new(TempDir::new().unwrap()))
    }

    pub async fn redis() -> Self {
        Redis::start().await.unwrap().into()
    }

    /// A ready node. Unless the blank-separated flags say otherwise, every channel is public and a
    /// drain waits for no load balancer.
    pub async fn node(&self, flags: &str) -> Node {
        let node = self.spawn(&self.gateway(flags));
        node.wait_ready().await.unwrap();
        node
    }

    /// The same, but only `open:*` is public, and tokens are signed with [`SECRET`].
    pub async fn private_node(&self, flags: &str) -> Node {
        let gateway =
            self.gateway(flags).env("SEGUE_PUBLIC_CHANNELS", "open:*").env("SEGUE_JWT_SECRET", SECRET);
        let node = self.spawn(&gateway);
        node.wait_ready().await.unwrap();
        node
    }

    pub fn spawn(&self, gateway: &GatewayCommand) -> Node {
        Node { gateway: gateway.spawn().unwrap(), _store: self.clone() }
    }

    pub fn gateway(&self, flags: &str) -> GatewayCommand {
        self.bare_gateway(flags).env("SEGUE_PUBLIC_CHANNELS", "*").env("SEGUE_DRAIN_DELAY", "0s")
    }

    /// Only the store and the API key are set.
    pub fn bare_gateway(&self, flags: &str) -> GatewayCommand {
        let gateway = Gateway::command(BINARY).args(flags.split_whitespace()).env("SEGUE_API_KEY", API_KEY);
        match self {
            Self::Embedded(directory) => gateway.env("SEGUE_DATA_DIR", directory.path()),
            Self::Redis { url, .. } => gateway.env("SEGUE_REDIS_URL", url),
            Self::Cluster { cluster, prefix } => {
                gateway.env("SEGUE_REDIS_URL", cluster.url()).env("SEGUE_REDIS_PREFIX", prefix)
            }
        }
    }

    pub fn redis_url(&self) -> &str {
        let Self::Redis { url, .. } = self else { panic!("not a Redis store") };
        url
    }

    pub async fn command(&self, command: &[&str]) -> String {
        self.server().lock().await.cli(command).await.unwrap()
    }

    /// A command that has not run has no line in `INFO`, which counts as 0.
    pub async fn figure(&self, section: &str, prefix: &str) -> usize {
        self.server().lock().await.figure(section, prefix).await.unwrap().unwrap_or(0)
    }

    pub async fn signal_redis(&self, signal: Signal) {
        self.server().lock().await.signal(signal).unwrap();
    }

    pub async fn kill_redis(&self) {
        self.server().lock().await.kill().await.unwrap();
    }

    pub async fn restart_redis(&self) {
        self.server().lock().await.restart().await.unwrap();
    }

    fn server(&self) -> &Mutex<Redis> {
        let Self::Redis { server, .. } = self else { panic!("not a Redis store") };
        server
    }
}

impl From<Redis> for Store {
    fn from(server: Redis) -> Self {
        Self::Redis { url: server.url(), server: Arc::new(Mutex::new(server)) }
    }
}

pub struct Node {
    gateway: Gateway,
    _store: Store,
}

impl Node {
    /// Sends SIGTERM and waits until the node has taken notice.
    pub async fn start_shutdown(&self) {
        self.signal(Signal::TERM).unwrap();
        self.wait_event("shutdown_started").await.unwrap();
    }

    /// Waits for the exit. Returns the last log line, and the time since the first signal.
    pub async fn exits(&self, code: i32) -> (Frame, Duration) {
        let exit = self.wait_exit().await.unwrap();
        assert_eq!(exit.status.code(), Some(code), "{exit:?}");
        let last_line = Frame::parse(self.lines().last().unwrap());
        assert_eq!(last_line["event"], "shutdown_completed", "{last_line:?}");
        (last_line, exit.took)
    }

    pub async fn health(&self, probe: &str) -> (u16, Value) {
        let reply = self.get(&format!("/health/{probe}")).send().await;
        (reply.status, reply.json())
    }

    pub async fn until_store_is(&self, state: &str) {
        until("the store's state to show", async || self.health("ready").await.1["store"] == state).await;
    }
}

impl Deref for Node {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Gateway {
        &mut self.gateway
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines = self.lines();
            eprintln!(
                "The log of {} ends:\n{}",
                self.address(),
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
