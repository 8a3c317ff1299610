//! A publish does not renew the lifetimes of its channel's keys each time. They must never be short or missing.

use segue_rig::Redis;

use crate::setup::*;
use crate::support::*;

const LOG: &str = "segue:v1:{a}:log";
const HEAD: &str = "segue:v1:{a}:head";
const HOUR_MS: u64 = 3_600_000;

/// When the key expires by the clock of Redis, which is this machine's.
async fn expiry(redis: &Redis, key: &str) -> u64 {
    cli(redis, &format!("PEXPIRETIME {key}")).await.parse().unwrap_or_else(|_| panic!("{key} never expires"))
}

async fn publish_and_check(redis: &Redis, node: &Node, number: u64, retention_ms: u64) {
    let before = unix_time().as_millis() as u64;
    node.publish("a", number).await;
    let latest = unix_time().as_millis() as u64 + retention_ms / 64;
    for (key, lifetime) in [(LOG, retention_ms), (HEAD, 24 * HOUR_MS)] {
        let expiry = expiry(redis, key).await;
        assert!((before..=latest).contains(&(expiry - lifetime)), "{key} after event {number}");
    }
}

#[tokio::test]
async fn keys_last_as_long_as_the_latest_publisher_wants_and_little_longer() {
    let redis = Redis::start().await.unwrap();
    let hour = node_at(&redis.url(), "--retention 1h --cursor-ttl 24h").await;
    // Renews every 100 ms, so that some of its publishes do and most do not.
    let brief = node_at(&redis.url(), "--retention 6400ms --cursor-ttl 24h").await;
    for number in 1..=60 {
        match number {
            10..50 => publish_and_check(&redis, &brief, number, 6400).await,
            _ => publish_and_check(&redis, &hour, number, HOUR_MS).await,
        }
    }
    assert_counts_up(&whole_history(&hour, "a").await, 60);
}

#[tokio::test]
async fn a_log_that_was_evicted_comes_back_with_a_lifetime() {
    let redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), "--retention 1h --cursor-ttl 24h").await;
    node.fill("a", 3).await;
    assert_eq!(cli(&redis, &format!("DEL {LOG}")).await, "1");
    publish_and_check(&redis, &node, 4, HOUR_MS).await;
    assert_eq!(outline(&whole_history(&node, "a").await, "a"), ["gap 3", "event 4"]);
}

#[tokio::test]
async fn a_publish_that_the_log_refuses_leaves_the_head_as_it_was() {
    let redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), "").await;
    node.fill("a", 3).await;
    let head = cli(&redis, &format!("GET {HEAD}")).await;
    cli(&redis, &format!("SET {LOG} text")).await;
    assert_eq!(node.try_publish(keyed("a", 4)).await.status, 503);
    assert_eq!(cli(&redis, &format!("GET {HEAD}")).await, head);
    expiry(&redis, HEAD).await;

    cli(&redis, &format!("DEL {LOG}")).await;
    assert_eq!(node.try_publish(keyed("a", 4)).await.ok()["offset"], 4);
}
