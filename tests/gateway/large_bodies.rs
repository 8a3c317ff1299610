//! Large requests and answers take a bounded part of a node's memory, and keep nobody else waiting.
//! `scripts/check-bodies` runs these with many more backends.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const MIB: usize = 1 << 20;

/// A publish of 4 MB: 16 events for one channel.
fn large_publish(node: &Node) -> Request {
    let event = json!({"channel": "large", "data": "x".repeat(249_950)}).to_string();
    node.post("/v1/publish", format!("[{}]", [&*event; 16].join(",")))
}

fn chunked(request: &Request) -> Vec<u8> {
    let whole = request.clone().without("Content-Length").header("Transfer-Encoding", "chunked").bytes();
    let (head, body) = whole.split_at(whole.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let mut bytes = head.to_vec();
    for chunk in body.chunks(60_000).chain([&[][..]]) {
        bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    bytes
}

/// The most memory that the process has had so far.
#[cfg(target_os = "linux")]
fn peak_bytes(node: &Node) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Runs `crowd`, while a bystander publishes small events that must all get 200.
async fn beside_a_bystander<T>(node: &Node, crowd: impl Future<Output = T>) -> T {
    let done = Cell::new(false);
    let bystander = async {
        while !done.get() {
            node.publish("small", 1).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let crowd = async {
        let outcome = crowd.await;
        done.set(true);
        outcome
    };
    tokio::join!(crowd, bystander).0
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_crowd_of_the_largest_bodies_is_stored_within_the_bound() {
    rlimit::increase_nofile_limit(10_000).unwrap();
    let backends = scale("SEGUE_TEST_BACKENDS", 32);
    let node = Store::redis().await.node("--body-timeout 20m").await;
    let request = large_publish(&node);
    let forms = [request.bytes(), chunked(&request)];
    let backend = async |number: usize| {
        let mut socket = Socket::connect(node.address()).await;
        socket.0.write_all(&forms[number % 2]).await.unwrap();
        socket.reply().await.unwrap().ok();
        socket
    };
    let _kept_alive = beside_a_bystander(&node, join_all((0..backends).map(backend))).await;

    let peak = peak_bytes(&node);
    println!("{backends} bodies of 4 MB at once: the node's peak was {} MiB", peak / MIB);
    assert!(peak < 200 * MIB + backends * (128 << 10), "{} MiB", peak / MIB);
    assert_eq!(node.head("large").await["offset"], 16 * backends);
    assert_eq!(node.event("redis_link_lost"), None);
}

#[tokio::test]
async fn senders_that_stall_keep_no_other_body_waiting() {
    // The budget for large bodies is four times this limit, which the stalled ones could fill twice.
    let node = Store::embedded().node("--max-body-bytes 1000000 --body-timeout 10m").await;
    let request =
        node.post("/v1/publish", format!("{}{}", json!({"channel": "a", "data": 1}), " ".repeat(999_000)));
    let bytes = request.bytes();
    let stall = async |sent: usize| {
        let mut socket = Socket::connect(node.address()).await;
        socket.write(&bytes[..sent]).await;
        socket
    };
    // One that has sent little holds little, and is left alone.
    let mut patient = join_all([1000; 50].map(stall)).await;
    let stalled = join_all([bytes.len() - 1; 8].map(stall)).await;
    let first_refusal = stalled.into_iter().map(|mut socket| Box::pin(async move { socket.reply().await }));
    let (refusal, _, _still_stalled) = futures::future::select_all(first_refusal).await;
    assert_names(&refusal.unwrap().problem(408, "timeout"), &["bytes a second", "other bodies waited"]);

    beside_a_bystander(&node, request.send()).await.ok();
    patient[0].write(&bytes[1000..]).await;
    assert_eq!(patient[0].reply().await.unwrap().ok()["offset"], 2);
}

#[tokio::test]
async fn a_chunked_body_may_reach_its_size_and_no_more() {
    let node = Store::embedded().node("--max-body-bytes 60000").await;
    for (size, status) in [(60_000, 200), (60_001, 413)] {
        let body = format!("{:size$}", json!({"channel": "a", "data": 1}).to_string());
        let mut socket = Socket::connect(node.address()).await;
        socket.write(&chunked(&node.post("/v1/publish", body))).await;
        assert_eq!(socket.reply().await.unwrap().status, status);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn backends_that_do_not_read_their_history_are_cut_when_others_need_the_memory() {
    rlimit::increase_nofile_limit(10_000).unwrap();
    let backends = scale("SEGUE_TEST_BACKENDS", 40);
    let node = Store::embedded().node("--write-timeout 20m --body-timeout 20m").await;
    node.publish_megabytes("a", 1).await;
    let request = node.get("/v1/history?channel=a").bearer(API_KEY);
    let stall = async |_| {
        let mut socket = Socket::with_small_window(node.address()).await;
        socket.write(&request.bytes()).await;
        socket.0.get_ref().readable().await.unwrap();
        socket
    };
    let stalled = beside_a_bystander(&node, join_all((0..backends).map(stall))).await;
    assert_eq!(node.history("channel=a").await.frames.len(), 10);

    let peak = peak_bytes(&node);
    println!("{backends} unread answers of 1 MB: the node's peak was {} MiB", peak / MIB);
    assert!(peak < 200 * MIB + backends * (128 << 10), "{} MiB", peak / MIB);
    let replies = join_all(stalled.into_iter().map(async |mut socket| socket.reply().await)).await;
    let whole = replies.iter().flatten().count();
    assert!(whole <= 34, "{whole} answers were kept, which is more than 32 MiB");
}

#[tokio::test]
async fn a_backend_that_does_not_read_its_answer_does_not_force_a_shutdown() {
    let node = Store::embedded().node("--straggler-deadline 200ms --shutdown-deadline 4s").await;
    node.publish_megabytes("a", 1).await;
    let mut socket = Socket::with_small_window(node.address()).await;
    socket.write(&node.get("/v1/history?channel=a").bearer(API_KEY).bytes()).await;
    assert_eq!(socket.head().await.unwrap().status, 200);
    node.start_shutdown().await;
    node.exits(0).await.0.has(json!({"forced": false}));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_grows_by_small_pages() {
    let node = Store::embedded().node("").await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    assert!(status.contains("THP_enabled:\t0"), "{status}");
}
