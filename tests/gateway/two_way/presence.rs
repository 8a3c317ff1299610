//! Who is in a channel, while nothing goes wrong.

use std::time::{Duration, Instant};

use serde_json::json;

use super::site::*;
use super::watcher::Watcher;
use crate::support::jwt::{SECRET, token};
use crate::support::*;

on_both_stores!(
    a_user_is_listed_once_from_the_first_tab_to_the_last,
    a_reload_within_the_grace_is_no_leave,
    names_with_any_characters_stay_apart,
    a_newcomer_to_a_large_quiet_room_gets_the_list_and_then_the_changes,
);

fn with_info(sub: &str, info: serde_json::Value) -> String {
    granted(sub, json!({"subscribe": ["*"], "info": info}))
}

async fn a_user_is_listed_once_from_the_first_tab_to_the_last(store: Store) {
    let site = Site::new(store, "--presence-grace 500ms");
    let [near, far] = site.nodes().await;
    assert_eq!(members(&far, "room:1").await, json!([]));
    let mut early = Watcher::open(&far, Transport::Sse, "room:1").await;
    let _bob = enter(&far, Transport::Sse, "room:1", &user("bob")).await;
    early.read().await.has(json!({"snapshot": false, "joined": [{"sub": "bob"}], "left": []}));
    let first = enter(&near, Transport::Ws, "room:1", &with_info("ann", json!({"name": "Ann"}))).await;
    assert_eq!(early.until_exactly(&["ann", "bob"]).await, ["+bob", "+ann"]);

    let second = enter(&near, Transport::Sse, "room:1", &with_info("ann", json!("later"))).await;
    let mut third = socket(&far, &with_info("ann", json!("later"))).await;
    third.subscribe("room:1").await;
    let everyone = json!([{"sub": "ann", "info": {"name": "Ann"}}, {"sub": "bob"}]);
    third.frame().await.has(json!({"type": "presence", "snapshot": true, "joined": everyone}));
    drop(first);
    early.assert_settled(&far).await;
    drop(second);
    early.assert_settled(&near).await;
    assert_eq!(members(&near, "room:1").await, everyone);

    let asked = Instant::now();
    third.send(json!({"type": "unsubscribe", "id": 1, "channel": "room:1"}).to_string()).await;
    assert_eq!(early.until_exactly(&["bob"]).await, ["-ann"]);
    assert!(asked.elapsed() >= Duration::from_millis(490));
    assert_eq!(members(&near, "room:1").await, json!([{"sub": "bob"}]));
}

async fn a_reload_within_the_grace_is_no_leave(store: Store) {
    let site = Site::new(store, "--presence-grace 4s");
    let [near, far] = site.nodes().await;
    let mut watcher = Watcher::open(&far, Transport::Ws, "room:1").await;
    let ann = enter(&near, Transport::Ws, "room:1", &user("ann")).await;
    watcher.until_exactly(&["ann"]).await;
    drop(ann);
    tokio::time::sleep(Duration::from_millis(300)).await;
    let _ann = enter(&far, Transport::Sse, "room:1", &user("ann")).await;
    watcher.assert_settled(&near).await;
}

async fn names_with_any_characters_stay_apart(store: Store) {
    let site = Site::new(store, "--presence-grace 200ms");
    let node = site.node().await;
    let channels = ["room:1", "room:1 ", "room:10", "room:1\"", "room:}{é\\"];
    let subs = ["\"\\", "1 0 null", "a\ndata: b", "a\u{b}", "é\u{2028}"];
    let mut clients = Vec::new();
    for (channel, sub) in channels.into_iter().zip(subs) {
        let mut watcher = Watcher::open(&node, Transport::Sse, channel).await;
        let client = enter(&node, Transport::Ws, channel, &with_info(sub, json!([sub, 1e300]))).await;
        watcher.until_exactly(&[sub]).await;
        assert_eq!(watcher.members[sub], json!([sub, 1e300]));
        clients.push((client, watcher));
    }
    for (channel, sub) in channels.into_iter().zip(subs) {
        assert_eq!(members(&node, channel).await, json!([{"sub": sub, "info": [sub, 1e300]}]));
    }
    for (client, mut watcher) in clients {
        drop(client);
        assert_eq!(watcher.until_exactly(&[]).await.len(), 1);
    }
}

async fn a_newcomer_to_a_large_quiet_room_gets_the_list_and_then_the_changes(store: Store) {
    let site = Site::new(store, "--presence-grace 200ms");
    let [near, far] = site.nodes().await;
    let (mut present, info) = (Vec::new(), json!("x".repeat(1000)));
    for number in 0..80 {
        present.push(
            enter(&near, Transport::Sse, "room:1", &with_info(&number.to_string(), info.clone())).await,
        );
    }
    until_present(&near, "room:1", 80).await;
    for (transport, count) in [(Transport::Ws, 80), (Transport::Sse, 79)] {
        let mut newcomer = Watcher::open(&far, transport, "room:1").await;
        newcomer.until(|members| members.len() == count).await;
        assert!(newcomer.members.values().all(|given| *given == info));
        present.pop();
        assert_eq!(newcomer.until(|members| members.len() < count).await, [format!("-{}", count - 1)]);
    }
}

#[tokio::test]
async fn presence_is_off_without_a_rule_and_its_route_needs_the_key() {
    let site = Site::new(Store::embedded(), "");
    let node = site.node().await;
    let mut ann = enter(&node, Transport::Ws, "chat", &user("ann")).await;
    node.publish("chat", 1).await;
    ann.events(1..=1).await;
    assert_names(&presence_request(&node, "chat").send().await.problem(400, "bad_request"), &["presence"]);
    node.get("/v1/presence").bearer(API_KEY).send().await.problem(400, "bad_request");
    presence_request(&node, "room:1").bearer(&user("ann")).send().await.problem(401, "unauthorized");
}

#[tokio::test]
async fn a_socket_is_listed_from_its_login_until_it_loses_its_grant_or_is_disconnected() {
    let site = Site::new(Store::embedded(), "--presence-grace 200ms");
    let node = site.node().await;
    let mut public = Watcher::over(node.connect(Transport::Sse, "channel=open:room").await).await;
    let mut private = Watcher::open(&node, Transport::Ws, "room:1").await;
    let mut ann = node.ws("").await;
    ann.subscribe("open:room").await;
    let auth = |token: String| json!({"type": "auth", "id": 1, "token": token}).to_string();
    ann.send(auth(user("ann"))).await;
    ann.send(json!({"type": "subscribe", "id": 2, "channel": "room:1"}).to_string()).await;
    public.until_exactly(&["ann"]).await;
    private.until_exactly(&["ann"]).await;

    ann.send(auth(granted("ann", json!({})))).await;
    private.until_exactly(&[]).await;
    public.assert_settled(&node).await;
    node.post("/v1/disconnect", json!({"sub": "ann"})).send().await.ok();
    public.until_exactly(&[]).await;
}

#[tokio::test]
async fn a_full_channel_defers_new_users_but_not_its_members() {
    let site = Site::new(Store::embedded(), "--max-presence-users 2");
    let node = site.node().await;
    let mut watcher = Watcher::open(&node, Transport::Ws, "room:1").await;
    let _ann = enter(&node, Transport::Ws, "room:1", &user("ann")).await;
    let _bob = enter(&node, Transport::Ws, "room:1", &user("bob")).await;
    watcher.until_exactly(&["ann", "bob"]).await;
    for transport in TRANSPORTS {
        assert_deferred(&node.request(transport, "channel=room:1").bearer(&user("eve")), "over_capacity")
            .await;
        enter(&node, transport, "room:1", &user("ann")).await;
        enter(&node, transport, "room:2", &user("eve")).await;
        Watcher::open(&node, transport, "room:1").await;
    }
    let subscribe = json!({"type": "subscribe", "id": 1, "channel": "room:1"});
    socket(&node, &user("eve")).await.ask(subscribe).await.has(error("over_capacity"));
    assert_eq!(members(&node, "room:1").await, json!([{"sub": "ann"}, {"sub": "bob"}]));
}

#[tokio::test]
async fn info_comes_from_the_token_and_has_a_limit() {
    let site = Site::new(Store::embedded(), "");
    let node = site.node().await;
    let signed = std::process::Command::new(env!("CARGO_BIN_EXE_segue"))
        .args(["token", "--jwt-secret", SECRET, "--sub", "ann", "--subscribe", "room:1", "--signal", "board"])
        .args(["--info", r#"{"name": "Ann"}"#])
        .output()
        .unwrap();
    assert!(signed.status.success(), "{signed:?}");
    let mut ann = socket(&node, String::from_utf8(signed.stdout).unwrap().trim()).await;
    ann.ask(signal("board", json!({}))).await.is("ok");
    ann.subscribe("room:1").await;
    until_present(&node, "room:1", 1).await;
    assert_eq!(members(&node, "room:1").await, json!([{"sub": "ann", "info": {"name": "Ann"}}]));

    let of_size = |bytes: usize| token(json!({"segue": {"subscribe": ["*"], "info": "x".repeat(bytes - 2)}}));
    enter(&node, Transport::Sse, "room:1", &of_size(1024)).await;
    let request = node.request(Transport::Sse, "channel=room:1").bearer(&of_size(1025));
    assert_names(&request.send().await.problem(401, "unauthorized"), &["info"]);
}
