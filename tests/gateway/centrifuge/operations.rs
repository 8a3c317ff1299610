//! Pings, limits, drains and upgrades.

use serde_json::json;

use super::{
    ON,
    client::{Sdk, request},
};
use crate::support::*;
use crate::two_way::site::{enter, user};
use crate::upgrade::host::Host;

#[tokio::test]
async fn pongs_keep_a_socket_open_and_silence_closes_it() {
    let node = Store::embedded().node(&format!("{ON} --heartbeat 400ms")).await;
    let mut sdk = Sdk::open(&request(&node)).await;
    let connected = sdk.call("connect", json!({})).await;
    assert_eq!((&connected["ping"], &connected["pong"]), (&json!(1), &json!(true)));
    for _ in 0..4 {
        assert_eq!(sdk.message().await, json!({}));
        sdk.ws.send("{}").await;
    }
    while sdk.ws.next().await.is_some() {}
    assert_eq!(sdk.ws.close.unwrap().0, 3012);
}

#[tokio::test]
async fn a_full_node_and_a_drain_both_make_the_sdk_come_back_and_metrics_count_it() {
    let node = Store::embedded().node(&format!("{ON} --max-connections 1 --drain-notice 200ms")).await;
    let mut sdk = Sdk::connect(&node, "").await;
    assert!(!sdk.recover("a", &json!({"offset": 1, "epoch": "other"})).await);
    assert_eq!(Ws::open(&request(&node)).await.close_code().await, 3013);

    let metrics = Request::get(node.admin_address(), "/metrics").bearer(API_KEY).send().await.body;
    assert_names(
        &metrics,
        &["segue_connections{transport=\"websocket\"} 1", "segue_gaps_total{reason=\"reset\"} 1"],
    );

    node.start_shutdown().await;
    assert_eq!(sdk.ws.close_code().await, 3001);
    drop(sdk);
    node.exits(0).await.0.has(json!({"connections_at_start": 1, "connections_terminated": 0}));
}

#[tokio::test]
async fn an_sdk_notices_nothing_of_an_upgrade_unless_the_successor_lacks_the_setting() {
    let mut host = Host::start(Store::embedded(), "").await;
    let with_setting = host.command().args([ON]);
    host.upgrade_to(&with_setting).await;
    let mut sdk = Sdk::connect(&host, &user("ann")).await;
    sdk.call("subscribe", json!({"channel": "room:1", "join_leave": true})).await;
    assert_eq!(sdk.push().await["join"]["info"]["user"], "ann");
    host.publish("room:1", 1).await;

    host.upgrade_to(&with_setting).await.has(json!({"connections_passed": 1}));
    sdk.call("publish", json!({"channel": "room:1", "data": 2})).await;
    sdk.publications([1, 2]).await;
    let bob = enter(&host, Transport::Sse, "room:1", &user("bob")).await;
    assert_eq!(sdk.push().await["join"]["info"]["user"], "bob");

    let successor = host.spawn(&host.command());
    assert_eq!(sdk.ws.close_code().await, 3001);
    drop((sdk, bob));
    host.finish_upgrade(successor).await;
}
