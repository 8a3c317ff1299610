//! Where a subscription begins, and how it learns of a gap.

use serde_json::{Value, json};

use super::{
    ON,
    client::{Sdk, request},
};
use crate::support::*;

on_both_stores!(
    a_subscription_recovers_from_each_position_that_it_was_given,
    a_trim_an_erasure_and_a_foreign_position_each_fail_the_recovery,
);

async fn a_subscription_recovers_from_each_position_that_it_was_given(store: Store) {
    let node = store.node(ON).await;
    let mut first = Sdk::connect(&node, "").await;
    let empty = first.subscribe("a").await;
    assert_eq!((&empty["recoverable"], &empty["was_recovering"]), (&json!(true), &Value::Null));
    let cursors = node.fill("a", 400).await;
    let (middle, head) = (first.publications(1..=7).await, first.publications(8..=400).await);

    let from_start = json!({"offset": 0, "epoch": ""});
    let from_cursor = json!({"offset": 0, "epoch": cursors[389]});
    for (position, next) in [(empty, 1), (middle, 8), (head, 401), (from_start, 1), (from_cursor, 391)] {
        let mut sdk = Sdk::connect(&node, "").await;
        assert!(sdk.recover("a", &position).await, "{position}");
        sdk.publications(next..=400).await;
        sdk.assert_no_push().await;
    }
}

async fn a_trim_an_erasure_and_a_foreign_position_each_fail_the_recovery(store: Store) {
    let node = store.node(&format!("{ON} --retain-events 5")).await;
    let mut live = Sdk::connect(&node, "").await;
    let start = live.subscribe("a").await;
    live.call("unsubscribe", json!({"channel": "a"})).await;
    node.fill("a", 300).await;

    let oldest = node.history("channel=a").await.frames[1].offset();
    assert!(!live.recover("a", &start).await);
    let behind = live.publications(oldest..=299).await;
    let head = live.publications([300]).await;

    let refusing = json!({"channel": "a", "recover": true, "offset": start["offset"], "flag": 2});
    let mut sdk = Sdk::connect(&node, "").await;
    assert_eq!(sdk.refused("subscribe", refusing).await, 112);
    sdk.assert_no_push().await;

    node.post("/v1/erase", json!({"channel": "a"})).send().await.ok();
    let of_centrifugo = json!({"offset": head["offset"], "epoch": "xKzQ"});
    let huge = json!({"offset": u64::MAX, "epoch": "segue"});
    for (position, recovers) in [(behind, false), (head, true), (of_centrifugo, false), (huge, false)] {
        assert_eq!(sdk.recover("a", &position).await, recovers, "{position}");
        sdk.call("unsubscribe", json!({"channel": "a"})).await;
        sdk.assert_no_push().await;
    }
}

#[tokio::test]
async fn a_gap_in_a_backlog_ends_only_that_subscription_and_the_next_subscribe_tells_of_it() {
    let node = Store::embedded().node(ON).await;
    node.publish_megabytes("a", 2).await;
    let socket = Socket::with_small_window(node.address()).await;
    let mut sdk = Sdk::over(Ws::over(socket, &request(&node)).await.unwrap());
    sdk.call("connect", json!({})).await;
    sdk.subscribe("b").await;
    let mut position = json!({"offset": 0, "epoch": ""});
    assert!(sdk.recover("a", &position).await);
    position["offset"] = sdk.push().await["pub"]["offset"].clone();
    node.post("/v1/erase", json!({"channel": "a"})).send().await.ok();
    node.publish("a", 1).await;

    let end = loop {
        let push = sdk.push().await;
        if !push["pub"]["data"].is_string() {
            break push;
        }
        position["offset"] = push["pub"]["offset"].clone();
    };
    assert_eq!(end, json!({"channel": "a", "unsubscribe": {"code": 2500, "reason": "gap"}}));
    node.publish("b", 7).await;
    sdk.publications([7]).await;
    assert!(!sdk.recover("a", &position).await);
    sdk.publications([1]).await;
}

#[tokio::test]
async fn a_publication_keeps_its_digits_and_has_its_name_key_and_end_as_tags() {
    let node = Store::embedded().node(ON).await;
    let mut sdk = Sdk::connect(&node, "").await;
    sdk.subscribe("a\"b").await;
    let data = r#"[12345678901234567890123,"x\ny"]"#;
    let event = format!(r#"{{"channel":"a\"b","data":{data},"event":"tick","key":"k","end":true}}"#);
    node.try_publish(event).await.ok();
    let push = sdk.ws.frame().await;
    assert!(push.text.contains(data), "{push:?}");
    assert_eq!(push["push"]["channel"], "a\"b");
    assert_eq!(push["push"]["pub"]["tags"], json!({"event": "tick", "key": "k", "end": "true"}));
}
