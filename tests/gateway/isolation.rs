//! What one client does, or fails to do, costs only that client.

use std::collections::BTreeSet;

use futures::future::join_all;
use segue_rig::Redis;
use serde_json::json;
use tokio_tungstenite::tungstenite::protocol::frame::{
    Frame as WireFrame,
    coding::{Data, OpCode},
};

use crate::support::*;

on_both_stores!(
    stalled_sockets_that_send_auth_keep_nobody_from_subscribing,
    stalled_resumers_leave_full_pages_to_a_healthy_replay,
    stalled_resumers_of_the_same_large_events_share_them_and_none_is_cut,
    past_the_budget_the_longest_stalled_reader_is_cut_and_resumes_without_loss,
    a_slow_reader_gets_every_channel_in_order_across_many_blocked_writes,
);

/// Long enough that no timer ends a stalled client during a test.
pub const PATIENT: &str = "--heartbeat 10m --write-timeout 10m";

pub async fn metric(node: &Node, name: &str) -> u64 {
    let text = Request::get(node.admin_address(), "/metrics").send().await.body;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no metric {name}")).parse().unwrap()
}

async fn reads(node: &Node) -> u64 {
    metric(node, r#"segue_store_duration_seconds_count{operation="read"}"#).await
}

/// Waits until the node has written all that its sockets will take.
pub async fn until_writes_stop(node: &Node) {
    let mut seen = Vec::new();
    until("deliveries to stop", async || {
        seen.push(metric(node, "segue_deliveries_total").await);
        seen.last_chunk::<15>().is_some_and(|last| last[0] > 0 && last[0] == last[14])
    })
    .await;
}

/// A subscriber that has the response's head and reads nothing more.
pub async fn stalled(node: &Node, transport: Transport, query: &str) -> Client {
    let socket = Socket::with_small_window(node.address()).await;
    Client::over(socket, &node.request(transport, query)).await.unwrap()
}

async fn stalled_socket(node: &Node, query: &str) -> Socket {
    let Client::Ws(ws) = stalled(node, Transport::Ws, query).await else { unreachable!() };
    ws.into_socket()
}

fn masked(text: impl ToString) -> Vec<u8> {
    let (mut frame, mut bytes) =
        (WireFrame::message(text.to_string(), OpCode::Data(Data::Text), true), Vec::new());
    frame.header_mut().mask = Some([0; 4]);
    frame.format(&mut bytes).unwrap();
    bytes
}

pub async fn publish_sized(node: &Node, channel: &str, count: usize, bytes: usize) {
    let event = json!({"channel": channel, "data": "x".repeat(bytes)});
    for batch in vec![event; count].chunks((2_000_000 / bytes).min(1000)) {
        node.try_publish(json!(batch)).await.ok();
    }
}

#[tokio::test]
async fn a_publisher_that_stops_reading_holds_up_no_other_publish() {
    let primary = Redis::start_with(&["--repl-diskless-sync-delay", "0"]).await.unwrap();
    let replica = Redis::start_with(&["--replicaof", "127.0.0.1", &primary.address().port().to_string()])
        .await
        .unwrap();
    replica.wait_replicating().await.unwrap();
    let store = Store::from(primary);
    let node = store.private_node(&format!("{PATIENT} --redis-wait-replicas 1")).await;
    let other = store.node("").await;
    until("the replica to count", async || {
        node.try_publish(json!({"channel": "open:b", "data": 0})).await.status == 200
    })
    .await;
    let token = jwt::token(json!({"segue": {"publish": ["open:a"]}}));
    let mut socket = stalled_socket(&node, &format!("channel=open:a&token={token}")).await;

    // The socket fills while its own publish waits for the replica.
    replica.signal(Signal::STOP).unwrap();
    socket.write(&masked(json!({"type": "publish", "id": 1, "channel": "open:a", "data": 1}))).await;
    until("the publish to be stored", async || other.head("open:a").await["offset"] == 1).await;
    other.publish_megabytes("open:a", 1).await;
    until_writes_stop(&node).await;
    replica.signal(Signal::CONT).unwrap();

    for number in 0..3 {
        node.publish("open:b", number).await;
    }
}

async fn stalled_sockets_that_send_auth_keep_nobody_from_subscribing(store: Store) {
    let node = store.private_node(PATIENT).await;
    publish_sized(&node, "open:backlog", 30, 100_000).await;
    let auth = masked(json!({"type": "auth", "id": 1, "token": jwt::token(json!({}))})).repeat(30);
    let request = [node.request(Transport::Ws, "channel=open:backlog&from=start").bytes(), auth].concat();
    let _sockets = join_all((0..200).map(async |_| {
        let mut socket = Socket::with_small_window(node.address()).await;
        socket.write(&request).await;
        socket
    }))
    .await;
    until_writes_stop(&node).await;

    node.publish("open:a", "news").await;
    let token = jwt::token(json!({"sub": "somebody else"}));
    for transport in TRANSPORTS {
        node.subscribe(transport, &format!("channel=open:a&from=start&token={token}"))
            .await
            .events(1..=1)
            .await;
    }
    assert_eq!(node.history("channel=open:a").await.frames.len(), 1);
}

async fn stalled_resumers_leave_full_pages_to_a_healthy_replay(store: Store) {
    let node = store.node(PATIENT).await;
    for channel in ["a", "b", "c", "d"] {
        publish_sized(&node, channel, 8, 125_000).await;
    }
    node.fill("healthy", 5000).await;
    let mut resumers = Vec::new();
    for number in 0..200 {
        resumers.push(
            stalled(&node, TRANSPORTS[number % 2], "channel=a&channel=b&channel=c&channel=d&from=start")
                .await,
        );
    }
    until_writes_stop(&node).await;

    let before = reads(&node).await;
    node.subscribe(Transport::Ws, "channel=healthy&from=start").await.events(1..=5000).await;
    let used = reads(&node).await - before;
    assert!(used < 50, "a replay of five pages took {used} reads");
}

async fn stalled_resumers_of_the_same_large_events_share_them_and_none_is_cut(store: Store) {
    const BUDGET: u64 = 12_000_000;
    let node = store.node(&format!("{PATIENT} --max-buffered-bytes {BUDGET}")).await;
    publish_sized(&node, "a", 4, 260_000).await;
    let mut resumers = Vec::new();
    for number in 0..100 {
        resumers.push(stalled(&node, TRANSPORTS[number % 2], "channel=a&from=start").await);
    }
    until_writes_stop(&node).await;
    let held = metric(&node, "segue_buffered_bytes").await;
    assert!(held < BUDGET, "{held} bytes are held");
    for mut resumer in resumers {
        resumer.frame().await.is("subscribed");
        resumer.events(1..=4).await;
    }
}

async fn past_the_budget_the_longest_stalled_reader_is_cut_and_resumes_without_loss(store: Store) {
    const BUDGET: u64 = 6_000_000;
    let node = store.node(&format!("{PATIENT} --max-buffered-bytes {BUDGET}")).await;
    let mut resumers = Vec::new();
    for number in 0..12 {
        publish_sized(&node, &format!("c{number}"), 3, 260_000).await;
        let mut resumer =
            stalled(&node, TRANSPORTS[number % 2], &format!("channel=c{number}&from=start")).await;
        resumers.push((resumer.frame().await.is("subscribed"), resumer));
    }
    until_writes_stop(&node).await;
    assert!(metric(&node, "segue_buffered_bytes").await < BUDGET);
    assert!(metric(&node, r#"segue_closes_total{reason="too_slow"}"#).await >= 6);

    resumers.pop().unwrap().1.events(1..=3).await;
    let (subscribed, mut oldest) = resumers.remove(0);
    assert!(oldest.next().await.is_none(), "the oldest reader got its frame");
    node.subscribe(Transport::Sse, &format!("channel=c0&cursor={}", subscribed.cursor()))
        .await
        .events(1..=3)
        .await;
}

/// Each blocked write takes frames back, and with them the cursors in an SSE `id:`.
async fn a_slow_reader_gets_every_channel_in_order_across_many_blocked_writes(store: Store) {
    let node = store.node(PATIENT).await;
    for (channel, count, bytes) in [("a", 2000, 300), ("b", 100, 6000), ("c", 500, 1500)] {
        publish_sized(&node, channel, count, bytes).await;
    }
    let query = "channel=a&channel=b&channel=c&from=start";
    let mut ws = stalled(&node, Transport::Ws, query).await;
    let Client::Sse(mut sse) = stalled(&node, Transport::Sse, query).await else { unreachable!() };
    until_writes_stop(&node).await;

    let (over_ws, mut over_sse) = (ws.frames(2603).await, Vec::new());
    let mut cursors = std::collections::BTreeMap::new();
    while over_sse.len() < 2603 {
        let block = sse.block().await;
        let frame = block.frame();
        cursors.insert(frame.channel().to_owned(), frame.cursor().to_owned());
        let id: BTreeSet<_> = block.id.as_ref().unwrap().split(',').collect();
        assert!(cursors.values().all(|cursor| id.contains(&**cursor)), "the id is ahead of what was sent");
        over_sse.push(frame);
    }
    for frames in [over_ws, over_sse] {
        for (channel, count) in [("a", 2000), ("b", 100), ("c", 500)] {
            let expected: Vec<_> = (1..=count).map(|offset| format!("event {offset}")).collect();
            assert_eq!(outline(&frames, channel)[1..], expected);
        }
    }
    assert_eq!(metric(&node, "segue_deliveries_total").await, 2 * 2600);
}

#[tokio::test]
async fn unfinished_messages_past_the_budget_close_the_oldest_and_let_a_whole_one_in() {
    const BUDGET: u64 = 6_000_000;
    let node = Store::embedded().private_node(&format!("{PATIENT} --max-buffered-bytes {BUDGET}")).await;
    let publish = json!({"type": "publish", "id": 1, "channel": "open:a", "data": "x".repeat(250_000)});
    let mut senders = Vec::new();
    for _ in 0..30 {
        let mut socket = node.ws("channel=open:quiet").await.into_socket();
        socket.write(&masked(&publish)[..240_000]).await;
        senders.push(socket);
    }
    let told = String::from_utf8_lossy(&senders[0].rest().await).into_owned();
    assert_names(&told, &["over_capacity", "large messages"]);
    assert!(metric(&node, "segue_buffered_bytes").await <= BUDGET / 6);

    let mut healthy =
        node.ws(&format!("token={}", jwt::token(json!({"segue": {"publish": ["open:a"]}})))).await;
    healthy.ask(publish).await.is("ok");
}

#[tokio::test]
async fn refused_clients_do_not_use_up_the_rate_of_new_connections() {
    let node = Store::embedded().private_node("--max-connection-rate 2").await;
    for _ in 0..10 {
        assert_refused(&node.request(Transport::Sse, "channel=private"), 401, "unauthorized").await;
    }
    node.subscribe(Transport::Sse, "channel=open:a").await;
}
