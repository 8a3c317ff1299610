//! The embedded store when its process is killed, and when its disk is full.

use serde_json::json;

use crate::setup::*;
use crate::support::*;

#[tokio::test]
async fn sigkill_under_load_loses_no_acknowledged_event() {
    let mut node = Store::embedded().node("").await;
    let mut acknowledged = [0; 8];
    for round in 1..=3 {
        let running = &node;
        let publishers = acknowledged.iter_mut().enumerate().map(async |(lane, count)| {
            let publish = |number| running.post("/v1/publish", keyed(&format!("lane{lane}"), number));
            while let Some(reply) = publish(*count + 1).try_send().await {
                *count += 1;
                assert_eq!(reply.ok()["offset"], *count);
                if lane == 0 && *count == round * 50 {
                    running.signal(Signal::KILL).unwrap();
                }
            }
        });
        futures::future::join_all(publishers).await;
        node.restart().await.unwrap();
    }
    for (lane, count) in acknowledged.into_iter().enumerate() {
        let channel = format!("lane{lane}");
        // The publish that the kill cut short may or may not have been stored.
        node.try_publish(keyed(&channel, count + 1)).await.ok();
        assert_counts_up(&whole_history(&node, &channel).await, count + 1);
    }
}

/// A limit on the size of the process's files stands in for the disk. Only Linux can change one from outside.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_publishes_serves_resumes_and_recovers() {
    use std::process::Command;

    use rlimit::{INFINITY, Resource, prlimit};

    let directory = tempfile::TempDir::new().unwrap();
    let mut shell = Command::new("/bin/sh");
    // The signal that comes with the limit is ignored, so that a write just fails, as it does on a full disk.
    shell.env_clear().current_dir(&directory).args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    shell.args([env!("CARGO_BIN_EXE_segue"), "serve", "--listen", "127.0.0.1:0"]);
    shell.args(["--api-key", API_KEY, "--public-channels", "*"]);
    let node = segue_rig::Process::spawn(shell).unwrap();
    let address = ready_address(&node).await;
    let limit_to =
        |bytes| prlimit(node.pid() as i32, Resource::FSIZE, Some((bytes, INFINITY)), None).unwrap();
    let publish = async |number: u64| {
        let event =
            json!({"channel": "a", "data": "x".repeat(50_000), "idempotency_key": number.to_string()});
        Request::new("POST", address, "/v1/publish").bearer(API_KEY).body(event.to_string()).send().await
    };
    let store_state = async || Request::get(address, "/health/ready").send().await.ok()["store"].clone();

    limit_to(1 << 20);
    let mut stored = 0;
    while publish(stored + 1).await.status == 200 {
        stored += 1;
        assert!(stored < 100, "the limit did not bite");
    }
    let mut client = Client::subscribed(&Transport::Sse.request(address, "channel=a&from=start")).await;
    client.events(1..=stored).await;
    publish(stored + 1).await.problem(503, "store_unavailable");
    assert_eq!(store_state().await, "down");
    until("the log to tell", async || node.lines().iter().any(|line| line.contains("store_down"))).await;

    limit_to(INFINITY);
    assert_eq!(publish(stored + 1).await.ok()["duplicate"], false);
    client.events(stored + 1..=stored + 1).await;
    assert_eq!(store_state().await, "up");
}

/// The write-ahead log has a bound of its own, which the checkpointer's test checks.
#[tokio::test]
async fn the_file_stops_growing_once_retention_applies() {
    let store = Store::embedded();
    let Store::Embedded(folder) = &store else { unreachable!() };
    let node = store.node("--retain-bytes 1000000").await;
    let file = rusqlite::Connection::open(folder.path().join("segue.db")).unwrap();
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let bytes = || file.query_row(sql, [], |row| row.get::<_, u64>(0)).unwrap();
    node.publish_megabytes("a", 8).await;
    let settled = bytes();
    node.publish_megabytes("a", 16).await;
    let later = bytes();
    assert!(later < settled + 2_000_000, "{settled} bytes grew to {later}");
}

#[tokio::test]
async fn the_room_of_forgotten_channels_is_used_again() {
    let store = Store::embedded();
    let Store::Embedded(folder) = &store else { unreachable!() };
    let node = store.node("--retention 500ms --cursor-ttl 500ms").await;
    let file = rusqlite::Connection::open(folder.path().join("segue.db")).unwrap();
    let number = |query| file.query_row(query, [], |row| row.get::<_, u64>(0)).unwrap();
    let mut pages = Vec::new();
    for round in 0..3 {
        let events = (0..200).map(|n| json!({"channel": format!("{round}:{n}"), "data": "x".repeat(5000)}));
        node.try_publish(json!(events.collect::<Vec<_>>())).await.ok();
        until("the sweep", async || number("SELECT count(*) FROM heads WHERE channel LIKE '_:%'") == 0).await;
        pages.push(number("PRAGMA page_count"));
    }
    // Were nothing used again, three rounds would take 3 MB.
    assert!(pages[2] * number("PRAGMA page_size") < 2_000_000, "{pages:?}");
}
