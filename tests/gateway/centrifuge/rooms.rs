//! Publishing and presence, in a room that Segue's own clients share.

use serde_json::json;

use super::{ON, client::Sdk};
use crate::support::*;
use crate::two_way::site::{Site, granted, publish, signal, socket, until_present, user};

on_both_stores!(both_kinds_of_client_share_a_rooms_events_and_members);

async fn both_kinds_of_client_share_a_rooms_events_and_members(store: Store) {
    let [near, far] = Site::new(store, &format!("{ON} --presence-grace 200ms")).nodes().await;
    let room = || json!({"channel": "room:1"});
    let mut ann = Sdk::connect(&near, &user("ann")).await;
    // The room's slot moves up when the first channel goes.
    ann.subscribe("first").await;
    ann.call("subscribe", json!({"channel": "room:1", "join_leave": true})).await;
    ann.call("unsubscribe", json!({"channel": "first"})).await;
    assert_eq!(ann.push().await["join"]["info"]["user"], "ann");
    let mut unasking = Sdk::connect(&near, &user("ann")).await;
    unasking.subscribe("room:1").await;

    let grants = json!({"subscribe": ["*"], "publish": ["*"], "info": {"name": "Bob"}});
    let mut bob = socket(&far, &granted("bob", grants)).await;
    bob.subscribe("room:1").await;
    let info = json!({"user": "bob", "client": "bob", "conn_info": {"name": "Bob"}});
    assert_eq!(ann.push().await, json!({"channel": "room:1", "join": {"info": info}}));
    until_present(&far, "room:1", 2).await;
    let members = json!({"ann": {"user": "ann", "client": "ann"}, "bob": info});
    assert_eq!(ann.call("presence", room()).await["presence"], members);
    assert_eq!(ann.call("presence_stats", room()).await, json!({"num_clients": 2, "num_users": 2}));

    bob.send(signal("room:1", json!({})).to_string()).await;
    bob.send(publish("room:1", json!({"data": 1})).to_string()).await;
    let heard = ann.push().await;
    assert_eq!((&heard["pub"]["data"], &heard["pub"]["info"]["user"]), (&json!(1), &json!("bob")));
    ann.call("publish", json!({"channel": "room:1", "data": 2})).await;
    ann.publications([2]).await;
    let mut frame = bob.frame().await;
    while frame["data"] != 2 {
        frame = bob.frame().await;
    }
    frame.has(json!({"type": "event", "sub": "ann", "offset": 2}));

    drop(bob);
    assert_eq!(ann.push().await["leave"]["info"]["user"], "bob");
    unasking.publications([1, 2]).await;
    unasking.assert_no_push().await;
}

#[tokio::test]
async fn publishing_and_presence_keep_to_grants_rules_and_limits() {
    let node = Site::new(Store::embedded(), &format!("{ON} --max-client-publish-rate 1")).node().await;
    let mut sdk =
        Sdk::connect(&node, &granted("ann", json!({"subscribe": ["*"], "publish": ["mine"]}))).await;
    sdk.subscribe("plain").await;
    assert_eq!(sdk.refused("presence", json!({"channel": "plain"})).await, 108);
    assert_eq!(sdk.refused("presence_stats", json!({"channel": "room:1"})).await, 103);
    assert_eq!(sdk.refused("publish", json!({"channel": "plain", "data": 1})).await, 103);
    assert_eq!(sdk.refused("publish", json!({"channel": "mine"})).await, 107);
    assert_eq!(sdk.refused("publish", json!({"channel": "mine", "data": "x".repeat(270_000)})).await, 106);
    let mut errors = Vec::new();
    for _ in 0..4 {
        errors.push(sdk.reply("publish", json!({"channel": "mine", "data": null})).await["error"].take());
    }
    assert!(errors[0].is_null(), "{errors:?}");
    assert!(errors.iter().any(|error| error["code"] == 111 && error["temporary"] == true), "{errors:?}");
}
