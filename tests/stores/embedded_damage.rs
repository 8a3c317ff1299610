//! The embedded store's file is damaged, copied or deleted.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::Connection;
use serde_json::json;

use crate::setup::*;
use crate::support::*;

const PAGE: usize = 4096;

fn folder(store: &Store) -> &Path {
    let Store::Embedded(folder) = store else { unreachable!() };
    folder.path()
}

async fn stop(node: Node) {
    node.start_shutdown().await;
    node.exits(0).await;
}

/// Gives the channel 100 events, three to a page.
async fn fill(node: &Node, channel: &str) {
    let event = |n| json!({"channel": channel, "data": format!("<{channel} {n}>{}", " ".repeat(1000))});
    node.try_publish(json!((1..=100).map(event).collect::<Vec<_>>())).await.ok();
}

/// The channels `before`, `broken` and `after`, with one page in the middle of `broken` set to zero.
async fn damaged_store() -> Store {
    let store = Store::embedded();
    let node = store.node("").await;
    for channel in ["before", "broken", "after"] {
        fill(&node, channel).await;
    }
    stop(node).await;
    let path = folder(&store).join("segue.db");
    // The last to close the file empties the write-ahead log into it.
    Connection::open(&path).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let bytes = fs::read(&path).unwrap();
    let page =
        bytes.chunks(PAGE).position(|page| String::from_utf8_lossy(page).contains("<broken 50>")).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[0; PAGE], (page * PAGE) as u64).unwrap();
    store
}

#[tokio::test]
async fn a_zeroed_page_is_a_gap_for_its_events_alone_and_check_names_the_channel() {
    let store = damaged_store().await;
    let output =
        assert_check_fails(&format!("--data-dir {}", folder(&store).display()), &["damaged", "broken"]).await;
    assert!(!output.contains("before") && !output.contains("after"), "{output}");

    let node = store.node("").await;
    let mut client = node.subscribe(Transport::Sse, "channel=broken&from=start").await;
    let mut seen = Vec::new();
    while seen.last().is_none_or(|last| last != "event 100") {
        seen.extend(outline(&[client.frame().await], "broken"));
    }
    assert_eq!(seen.iter().filter(|frame| frame.starts_with("gap")).count(), 1, "{seen:?}");
    assert!((95..100).contains(&seen.len()) && !seen.contains(&"event 50".into()), "{seen:?}");
    assert_eq!(logged(&node, "store_failing")[0]["channel"], "broken");
}

#[tokio::test]
async fn a_zeroed_page_stops_no_publish_that_would_trim_it() {
    let store = damaged_store().await;
    let node = store.node("--retain-events 10").await;
    for offset in 101..=120 {
        let events = ["before", "broken", "after"].map(|channel| keyed(channel, offset));
        let answers = node.try_publish(json!(events)).await.ok();
        assert!((0..3).all(|index| answers[index]["offset"] == offset), "{answers}");
    }
    assert_eq!(whole_history(&node, "after").await.len(), 1 + 10);
    assert_eq!(logged(&node, "store_failing")[0]["channel"], "broken");
    assert_eq!(node.event("store_down"), None);
}

#[tokio::test]
async fn a_zeroed_page_stops_no_expiry() {
    let store = damaged_store().await;
    let file = Connection::open(folder(&store).join("segue.db")).unwrap();
    file.execute("UPDATE heads SET events_expire_at = 1, expires_at = 1", []).unwrap();
    let node = store.node("").await;
    let left = || -> u64 {
        let sql = "SELECT count(*) FROM events WHERE channel IN ('before', 'after')";
        file.query_row(sql, [], |row| row.get(0)).unwrap()
    };
    until("the sweep", async || left() == 0).await;
    until_logged(&node, "store_failing", "\"broken\" is damaged").await;
    node.publish("broken", 1).await;
    assert_counts_up(&whole_history(&node, "broken").await, 1);
}

#[tokio::test]
async fn after_a_clean_stop_a_copy_of_the_file_alone_is_whole() {
    let (store, copy) = (Store::embedded(), Store::embedded());
    let node = store.node("").await;
    node.publish("a", 1).await;
    stop(node).await;
    fs::copy(folder(&store).join("segue.db"), folder(&copy).join("segue.db")).unwrap();
    assert_counts_up(&whole_history(&copy.node("").await, "a").await, 1);
}

/// Emptying the log takes the write lock for as long as several syncs.
#[tokio::test]
async fn a_stop_leaves_the_log_to_the_other_process_and_the_last_stop_removes_it() {
    let (store, copy) = (Store::embedded(), Store::embedded());
    let (first, last) = (store.node("").await, store.node("").await);
    first.publish("a", 1).await;
    let log = folder(&store).join("segue.db-wal");
    let length = fs::metadata(&log).unwrap().len();
    stop(first).await;
    assert!(fs::metadata(&log).unwrap().len() >= length);

    last.publish("a", 2).await;
    stop(last).await;
    assert!(!log.exists());
    fs::copy(folder(&store).join("segue.db"), folder(&copy).join("segue.db")).unwrap();
    assert_counts_up(&whole_history(&copy.node("").await, "a").await, 2);
}

#[tokio::test]
async fn a_node_whose_folder_was_deleted_refuses_publishes_and_leaves_the_new_one_alone() {
    let store = Store::embedded();
    let old = store.node("").await;
    old.publish("a", 1).await;
    fs::remove_dir_all(folder(&store)).unwrap();
    old.try_publish(keyed("a", 2)).await.problem(503, "store_unavailable");
    until_logged(&old, "store_down", "deleted or replaced").await;

    let mut new = store.node("").await;
    new.publish("a", 1).await;
    old.try_publish(keyed("a", 2)).await.problem(503, "store_unavailable");
    old.end(Signal::TERM).await.unwrap();
    new.end(Signal::KILL).await.unwrap();
    new.restart().await.unwrap();
    assert_counts_up(&whole_history(&new, "a").await, 1);
}
