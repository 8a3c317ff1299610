//! Control from the backend, and state.

/// As `on_both_stores`, and one more test that runs each scenario on a Redis Cluster, which is slow to form.
macro_rules! on_every_store {
    ($($scenario:ident),+ $(,)?) => {
        crate::support::on_both_stores!($($scenario),+);

        #[tokio::test]
        async fn on_a_cluster() {
            let cluster = std::sync::Arc::new(segue_rig::Cluster::start().await.unwrap());
            $(Box::pin($scenario(Store::Cluster { cluster: cluster.clone(), prefix: stringify!($scenario) })).await;)+
        }
    };
}

mod broadcast;
mod erase;
mod listeners;
mod state;
mod unsubscribe;

use serde_json::{Value, json};

use crate::support::{jwt::token, *};

/// Keeps a node's clients for as long as a test takes.
const SLOW_DRAIN: &str = "--drain-notice 60s --shutdown-deadline 120s";

async fn two_nodes(store: &Store, flags: &str) -> [Node; 2] {
    tokio::join!(store.private_node(flags), store.private_node(flags)).into()
}

/// A token that allows everything.
fn user(sub: &str) -> String {
    token(json!({"sub": sub, "segue": {"subscribe": ["*"], "publish": ["*"]}}))
}

/// Opens a connection and reads the `subscribed` of each channel.
async fn join(node: &Node, transport: Transport, channels: &[&str], token: &str) -> Client {
    let mut client = Client::open(&request_for(node, transport, channels, token)).await;
    for channel in channels {
        client.frame().await.has(json!({"type": "subscribed", "channel": channel}));
    }
    client
}

fn request_for(node: &Node, transport: Transport, channels: &[&str], token: &str) -> Request {
    let request = node.request(transport, "").bearer(token);
    channels.iter().fold(request, |request, channel| request.query("channel", channel))
}

async fn ask(node: &Node, target: &str) -> Value {
    node.get(target).bearer(API_KEY).send().await.ok()
}

/// Stops the process, but not while it holds the embedded store's write lock, which would stop the others too.
async fn freeze(node: &Node, store: &Store) {
    let Store::Embedded(directory) = store else { return node.signal(Signal::STOP).unwrap() };
    let file = rusqlite::Connection::open(directory.path().join("segue.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    node.signal(Signal::STOP).unwrap();
}
