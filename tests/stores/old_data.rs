//! Data as the first release leaves it, and Redis going back in time under a channel's state.

use segue_rig::{Gateway, Redis};
use serde_json::json;

use crate::ingest::{INGEST, until_consumed};
use crate::setup::*;
use crate::support::*;

const HEAD: &str = "segue:v1:{a}:head";
const STATE: &str = "segue:v1:{a}:state";

async fn set(redis: &Redis, key: &str, data: u64) {
    cli(redis, &format!("XADD events * channel a key {key} data {data}")).await;
    until_consumed(redis).await;
}

async fn state(redis: &Redis) -> String {
    cli(redis, &format!("ZRANGE {STATE} 1 -1")).await.replace('\n', ",")
}

#[tokio::test]
async fn an_embedded_file_of_format_1_opens_whole() {
    let store = Store::embedded();
    let Store::Embedded(folder) = &store else { unreachable!() };
    let file = rusqlite::Connection::open(folder.path().join("segue.db")).unwrap();
    file.execute_batch(include_str!("../../src/store/sqlite/schema_1.sql")).unwrap();
    let now = unix_time().as_micros();
    let (born, later) = (now - 1, now + 600_000_000);
    file.execute_batch(&format!(
        r#"PRAGMA user_version = 1;
           INSERT INTO heads VALUES ('a', 1, {now}, {born}, 0, 10, {later}, {later});
           INSERT INTO events VALUES (1, 'a', 1, {now}, {born}, 0, 0, '{{"data":1}}');
           INSERT INTO idempotency VALUES ('a', '1', 1, {now}, {later});"#
    ))
    .unwrap();
    drop(file);

    let node = store.node("--retain-events 2").await;
    assert_eq!(node.try_publish(keyed("a", 1)).await.ok()["duplicate"], true);
    node.publish("a", 2).await;
    assert_counts_up(&whole_history(&node, "a").await, 2);
    node.publish("a", 3).await;
    assert_eq!(outline(&whole_history(&node, "a").await, "a"), ["gap 1", "event 2", "event 3"]);
}

#[tokio::test]
async fn the_state_survives_a_head_that_an_old_node_has_written() {
    let redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), INGEST).await;
    set(&redis, "x", 1).await;
    // An old node leaves out the head's last field, and renews the head alone.
    let head = cli(&redis, &format!("GET {HEAD}")).await;
    redis.cli(&["SET", HEAD, head.strip_suffix(" 1").unwrap(), "EX", "90000"]).await.unwrap();
    cli(&redis, &format!("EXPIRE {STATE} 100")).await;

    node.head("a").await;
    assert!(cli(&redis, &format!("TTL {STATE}")).await.parse::<u64>().unwrap() > 80_000);
    node.publish("a", 2).await;
    set(&redis, "y", 3).await;
    assert_eq!(state(&redis).await, r#""x":1,"y":3"#);
    assert_counts_up(&whole_history(&node, "a").await, 3);
}

#[tokio::test]
async fn the_state_goes_back_with_the_log_and_a_channel_without_keys_has_none() {
    let mut redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), INGEST).await;
    set(&redis, "x", 1).await;
    cli(&redis, "SAVE").await;
    set(&redis, "lost", 2).await;
    redis.restart().await.unwrap();
    set(&redis, "y", 2).await;
    assert_eq!(state(&redis).await, r#""x":1,"y":2"#);
    node.publish("b", 1).await;
    assert_eq!(keys(&redis, "*{b}*").await, ["segue:v1:{b}:head", "segue:v1:{b}:log"]);
}

#[tokio::test]
#[ignore = "needs a build of the first release in SEGUE_OLD_BIN"]
async fn a_node_of_the_first_release_runs_beside_one_that_uses_state() {
    for store in [Store::embedded(), Store::redis().await] {
        let old = Gateway::command(std::env::var("SEGUE_OLD_BIN").unwrap()).args([
            "--api-key",
            API_KEY,
            "--public-channels",
            "*",
        ]);
        let old = store.spawn(&match &store {
            Store::Embedded(folder) => old.env("SEGUE_DATA_DIR", folder.path()),
            _ => old.env("SEGUE_REDIS_URL", store.redis_url()),
        });
        old.wait_ready().await.unwrap();
        old.try_publish(keyed("a", 1)).await.ok();

        let new = store.node("").await;
        let mut clients = Vec::new();
        for node in [&old, &new] {
            clients.push(node.subscribe(Transport::Ws, "channel=a&from=start").await);
        }
        let state =
            async || new.get("/v1/state?channel=a").bearer(API_KEY).send().await.ok()["state"].clone();
        assert_eq!(new.try_publish(keyed("a", 1)).await.ok()["duplicate"], true);
        new.try_publish(json!({"channel": "a", "key": "x", "data": 2})).await.ok();
        old.try_publish(json!({"channel": "a", "key": "x", "data": 0})).await.problem(400, "bad_request");
        old.publish("a", 3).await;
        assert_eq!(state().await, json!({"x": 2}));
        for client in &mut clients {
            assert_counts_up(&client.frames(3).await, 3);
        }

        new.post("/v1/erase", json!({"channel": "a"})).send().await.ok();
        old.publish("a", 4).await;
        assert_eq!(state().await, json!({}));
        for client in &mut clients {
            client.events(4..=4).await;
        }
        assert_eq!(outline(&whole_history(&old, "a").await, "a"), ["gap 3", "event 4"]);
    }
}
