//! Tokens, grants and the backend's control of these connections.

use serde_json::{Value, json};

use super::{
    ON,
    client::{Sdk, request},
};
use crate::support::jwt::{seconds_from_now, token};
use crate::support::*;
use crate::two_way::site::user;

#[tokio::test]
async fn a_failed_connect_names_its_cause_and_the_subscribes_behind_it_do_not_run() {
    let node = Store::embedded().private_node(ON).await;
    for (token, code) in [(token(json!({"exp": seconds_from_now(-5)})), 109), ("junk".into(), 101)] {
        let mut sdk = Sdk::open(&request(&node)).await;
        let connect = json!({"id": 1, "connect": {"token": token}});
        sdk.ws.send(format!("{connect}\n{}", json!({"id": 2, "subscribe": {"channel": "open:a"}}))).await;
        assert_eq!(sdk.message().await["error"]["code"], code);
        assert_eq!(sdk.message().await["error"]["code"], 107);
    }
}

#[tokio::test]
async fn a_token_grants_channels_is_refreshed_early_and_closes_the_socket_when_it_ends() {
    let node = Store::embedded().private_node(ON).await;
    let private = || json!({"channel": "private"});
    assert_eq!(Sdk::connect(&node, "").await.refused("subscribe", private()).await, 101);

    let mut sdk = Sdk::open(&request(&node)).await;
    let connected = sdk.call("connect", json!({"token": token(json!({}))})).await;
    assert!(connected["expires"] == true && (3560..=3570).contains(&connected["ttl"].as_u64().unwrap()));
    assert_eq!(sdk.refused("subscribe", json!({"channel": "other"})).await, 103);
    sdk.subscribe("private").await;
    assert_eq!(sdk.refused("subscribe", private()).await, 105);

    let without_grant = token(json!({"segue": {}, "exp": seconds_from_now(3)}));
    assert_eq!(sdk.call("refresh", json!({"token": without_grant})).await["expires"], true);
    assert_eq!(sdk.push().await["unsubscribe"], json!({"code": 2000, "reason": "forbidden"}));
    assert_eq!(sdk.ws.close_code().await, 3005);
}

#[tokio::test]
async fn a_cookie_serves_in_place_of_a_token_and_an_expired_header_is_final() {
    let node = Store::embedded().private_node(ON).await;
    let cookie = format!("segue_token={}", token(json!({})));
    let mut sdk = Sdk::open(&request(&node).header("Cookie", &cookie)).await;
    assert_eq!(sdk.call("connect", json!({})).await["expires"], Value::Null);
    sdk.subscribe("private").await;

    let foreign = request(&node).header("Cookie", &cookie).header("Origin", "https://other.test");
    let mut sdk = Sdk::open(&foreign).await;
    sdk.call("connect", json!({})).await;
    assert_eq!(sdk.refused("subscribe", json!({"channel": "private"})).await, 101);

    let expired = token(json!({"exp": seconds_from_now(-5)}));
    assert_eq!(Ws::open(&request(&node).bearer(&expired)).await.close_code().await, 3500);
}

#[tokio::test]
async fn the_control_routes_list_remove_and_disconnect_an_sdk() {
    let node = Store::embedded().private_node(ON).await;
    let token = user("ann");
    let mut sdk = Sdk::connect(&node, &token).await;
    sdk.subscribe("a").await;
    sdk.subscribe("b").await;
    node.publish("b", 1).await;
    sdk.publications([1]).await;

    let ask = async |target| node.get(target).bearer(API_KEY).send().await.ok();
    assert_eq!(ask("/v1/subscribers?channel=a").await["channels"][0]["subscribers"], 1);
    let channels = json!([{"channel": "a", "offset": 0}, {"channel": "b", "offset": 1}]);
    assert_eq!(ask("/v1/connections?sub=ann").await["connections"][0]["channels"], channels);

    node.post("/v1/unsubscribe", json!({"sub": "ann", "channel": "a"})).send().await.ok();
    assert_eq!(
        sdk.push().await,
        json!({"channel": "a", "unsubscribe": {"code": 2000, "reason": "forbidden"}})
    );
    assert_eq!(sdk.refused("subscribe", json!({"channel": "a"})).await, 103);
    node.publish("b", 2).await;
    sdk.publications([2]).await;

    node.post("/v1/disconnect", json!({"sub": "ann"})).send().await.ok();
    assert_eq!(sdk.ws.close_code().await, 3503);
    let reply = Sdk::open(&request(&node)).await.reply("connect", json!({"token": token})).await;
    assert_eq!((&reply["error"]["code"], &reply["error"]["temporary"]), (&json!(101), &Value::Null));
}
