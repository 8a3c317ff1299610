//! Large arrays take a connection of their own, as transactions. They still fail whole, and hold up nobody.

use segue_rig::Redis;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::access::add_user;
use crate::relay::Relay;
use crate::setup::*;
use crate::support::*;

const LOG: &str = "segue:v1:{a}:log";

fn large_array() -> Value {
    json!(vec![json!({"channel": "a", "data": "x".repeat(200_000)}); 3])
}

async fn assert_holds(node: &Node, count: u64) {
    assert_eq!(node.head("a").await["offset"], count);
    node.subscribe(Transport::Ws, "channel=a&from=start").await.events(1..=count).await;
}

async fn bytes_received(redis: &Redis) -> usize {
    redis.figure("stats", "total_net_input_bytes:").await.unwrap().unwrap()
}

#[tokio::test]
async fn an_array_goes_to_the_feed_only_if_some_node_follows_its_channel() {
    let redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), "").await;
    let copies_sent = async || {
        let before = bytes_received(&redis).await;
        node.try_publish(large_array()).await.ok();
        (bytes_received(&redis).await - before) / 600_000
    };
    assert_eq!(copies_sent().await, 1);
    let mut client = node.subscribe(Transport::Ws, "channel=a").await;
    until_followed(&redis, "a", true).await;
    assert_eq!(copies_sent().await, 2);
    client.events(4..=6).await;
}

#[tokio::test]
async fn a_node_that_begins_to_follow_while_an_array_is_on_its_way_is_sent_to_the_log() {
    let redis = Redis::start().await.unwrap();
    let relay = Relay::to(redis.address()).await;
    let (near, far) = (node_at(&relay.url(), "").await, node_at(&redis.url(), "").await);
    near.publish("a", 1).await;
    relay.fall_silent_from("xxxxxxxx");
    let follow = async {
        relay.until_silent().await;
        let client = far.subscribe(Transport::Ws, "channel=a").await;
        until_followed(&redis, "a", true).await;
        // A node would also find the events by itself within seconds, so the message has to be seen apart.
        let mut feed = TcpStream::connect(redis.address()).await.unwrap();
        let topic = cli(&redis, "PUBSUB SHARDCHANNELS *{a}*").await;
        feed.write_all(format!("SSUBSCRIBE {topic}\r\n").as_bytes()).await.unwrap();
        let mut lines = BufReader::new(feed).lines();
        while lines.next_line().await.unwrap().unwrap() != ":1" {}
        relay.restore();
        within("an empty message", async { while lines.next_line().await.unwrap().unwrap() != "$0" {} })
            .await;
        client
    };
    let (answer, mut client) = tokio::join!(near.try_publish(large_array()), follow);
    answer.ok();
    client.events(2..=4).await;
}

#[tokio::test]
async fn an_acl_without_transactions_is_asked_once_and_the_arrays_are_stored() {
    for allowed in ["", "+multi +exec", "+exec +watch", "+multi +watch", "+multi +exec +watch"] {
        let redis = Redis::start().await.unwrap();
        let node = node_at(&format!("redis://{}@{}", add_user(&redis).await, redis.address()), "").await;
        cli(&redis, &format!("ACL SETUSER segue {allowed}")).await;
        node.try_publish(large_array()).await.ok();
        cli(&redis, "ACL LOG RESET").await;
        node.try_publish(large_array()).await.ok();
        assert_eq!(cli(&redis, "ACL LOG").await, "", "with {allowed:?}");
        assert_holds(&node, 6).await;
    }
}

#[tokio::test]
async fn a_refused_transaction_writes_nothing_and_the_log_names_the_cause() {
    for (harm, cause, mend) in [
        ("ACL SETUSER default -pexpire", "may not run PEXPIRE", "ACL SETUSER default +pexpire"),
        ("CONFIG SET maxmemory 100kb", "maxmemory", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "replicas", "CONFIG SET min-replicas-to-write 0"),
    ] {
        let redis = Redis::start().await.unwrap();
        let node = node_at(&redis.url(), "").await;
        node.try_publish(large_array()).await.ok();
        cli(&redis, harm).await;
        node.try_publish(large_array()).await.problem(503, "store_unavailable");
        until_logged(&node, "store_failing", cause).await;
        assert_eq!(cli(&redis, &format!("XLEN {LOG}")).await, "3");
        cli(&redis, mend).await;
        node.try_publish(large_array()).await.ok();
        assert_holds(&node, 6).await;
    }
}

#[tokio::test]
async fn a_redis_that_fills_up_keeps_whole_arrays_only() {
    let redis = Redis::start_with(&["--maxmemory", "6mb"]).await.unwrap();
    let node = node_at(&redis.url(), "").await;
    let mut acknowledged = 0;
    while node.try_publish(large_array()).await.status == 200 {
        acknowledged += 3;
        assert!(acknowledged < 60);
    }
    until_logged(&node, "store_failing", "maxmemory").await;
    assert_holds(&node, acknowledged).await;
}

#[tokio::test]
async fn a_damaged_log_refuses_the_array_and_leaves_the_head_alone() {
    for damage in [format!("SET {LOG} junk"), format!("XADD {LOG} 9000000000000000-1 foreign entry")] {
        let redis = Redis::start().await.unwrap();
        let node = node_at(&redis.url(), "").await;
        node.try_publish(large_array()).await.ok();
        cli(&redis, &damage).await;
        node.try_publish(large_array()).await.problem(503, "store_unavailable");
        assert!(cli(&redis, "GET segue:v1:{a}:head").await.starts_with("3 "), "after {damage}");
        node.publish("b", 1).await;
    }
}

#[tokio::test]
async fn a_transaction_is_acknowledged_only_once_a_replica_has_it() {
    let primary = replicating_server().await;
    let node = node_at(&primary.url(), "--redis-wait-replicas 1").await;
    node.try_publish(large_array()).await.problem(503, "store_unavailable");
    let replica = replica_of(primary.address()).await;
    publish_patiently(&node, &keyed("b", 1)).await;
    node.try_publish(large_array()).await.ok();
    assert_eq!(cli(&replica, &format!("XLEN {LOG}")).await, "6");
}

#[tokio::test]
async fn a_small_publish_does_not_wait_behind_a_large_one_and_a_stuck_connection_is_replaced() {
    for large in [large_array(), json!({"channel": "a", "data": "x".repeat(50_000)})] {
        let redis = Redis::start().await.unwrap();
        let relay = Relay::to(redis.address()).await;
        let node = node_at(&relay.url(), "").await;
        let small = async {
            relay.stick_at("xxxxxxxx").await;
            node.publish("b", 1).await;
        };
        let ((), stuck) = tokio::join!(biased; small, node.try_publish(&large));
        stuck.problem(503, "store_unavailable");
        publish_patiently(&node, &large).await;
        assert_holds(&node, large.as_array().map_or(1, Vec::len) as u64).await;
    }
}

#[tokio::test]
async fn a_redis_that_takes_no_further_connection_still_gets_large_arrays() {
    let redis = Redis::start().await.unwrap();
    let node = node_at(&redis.url(), "").await;
    cli(&redis, "CONFIG SET maxclients 3").await;
    node.try_publish(large_array()).await.ok();
    node.try_publish(large_array()).await.ok();
    assert_holds(&node, 6).await;
    node.wait_event("redis_bulk_connection_failed").await.unwrap();
    assert_eq!(logged(&node, "redis_bulk_connection_failed").len(), 1);
}
