//! A backend that does not say who a client is lets nobody in, and harms nobody who is in.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use super::authorize::{ann, visit};
use super::backend::{Backend, SECRETS};
use super::site::*;
use crate::support::*;

#[tokio::test]
async fn any_other_answer_is_a_temporary_refusal_and_is_not_cached() {
    let backend = Backend::absent();
    let site = Site::authorizing(Store::embedded(), &backend, "");
    let node = site.node().await;
    let is_deferred = async || {
        assert_deferred(&visit(&node, Transport::Sse, "chat", "a"), "timeout").await;
        assert_deferred(&visit(&node, Transport::Ws, "open:a", "a"), "timeout").await;
    };
    is_deferred().await;

    backend.listen().await;
    for status in [201, 302, 307, 404, 429, 500] {
        backend.answer(status, ann());
        is_deferred().await;
    }
    let wrong = [
        json!(null),
        json!([]),
        json!(["ann", ["*"]]),
        json!({"sub": {"id": 42}, "subscribe": ["*"]}),
        json!({"subscribe": "*"}),
        json!({"subscribe": ["*"], "ttl_seconds": 0}),
        json!({"subscribe": ["*"], "info": "x".repeat(2000)}),
        json!({"subscribe": ["*"], "padding": "x".repeat(100_000)}),
    ];
    for body in wrong.iter().map(ToString::to_string).chain(["".into(), "<h1>Log in</h1>".into()]) {
        backend.answer(200, body);
        is_deferred().await;
    }
    assert!(backend.calls().iter().all(|call| call.request == "GET /hook"));
    backend.answer(200, ann());
    Client::subscribed(&visit(&node, Transport::Sse, "chat", "a")).await;
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_a_temporary_refusal() {
    let backend = Backend::hanging().await;
    let site = Site::authorizing(Store::embedded(), &backend, "--hook-timeout 300ms");
    let node = site.node().await;
    for transport in TRANSPORTS {
        assert_deferred(&visit(&node, transport, "chat", "a"), "timeout").await;
    }
}

#[tokio::test]
async fn a_hanging_backend_gets_few_calls_and_holds_up_neither_subscribers_nor_a_drain() {
    let backend = Backend::answering(200, ann()).await;
    let site = Site::authorizing(Store::embedded(), &backend, "--hook-timeout 60s --hook-concurrency 3");
    let node = site.node().await;
    let mut inside = Client::subscribed(&visit(&node, Transport::Ws, "chat", "inside")).await;
    backend.hang();

    let requests: Vec<_> = (0..10).map(|n| visit(&node, TRANSPORTS[n % 2], "chat", &n.to_string())).collect();
    let waiting = join_all(requests.iter().map(async |request| match Client::try_open(request).await {
        Ok(mut client) => drop(client.frame().await.is("server_restarting")),
        Err(Some(reply)) => drop(reply.problem(503, "draining")),
        Err(None) => panic!("{} was cut without an answer", request.target()),
    }));
    let meanwhile = async {
        backend.until_called(1 + 3).await;
        node.publish("chat", 1).await;
        inside.events(1..=1).await;
        enter(&node, Transport::Sse, "chat", &user("bob")).await;
        Client::subscribed(&visit(&node, Transport::Sse, "chat", "inside")).await;
        assert_eq!(backend.calls().len(), 1 + 3);

        node.start_shutdown().await;
        inside.frame().await.is("server_restarting");
        inside.ends(1012).await;
        let (report, took) = node.exits(0).await;
        report.has(json!({"forced": false, "requests_aborted": 0}));
        assert!(took < Duration::from_secs(4) + SLACK, "{took:?}");
    };
    tokio::join!(waiting, meanwhile);
}

#[tokio::test]
async fn no_cookie_or_hook_secret_reaches_a_log_a_metric_or_the_store() {
    const COOKIE: &str = "cookie-7c1e90d2";
    const IN_URL: &str = "url-key-55aa01";
    let (authorizer, listener) = (Backend::absent(), Backend::answering(500, "").await);
    let flags = format!("--log-level trace --authorize-url {}?key={IN_URL}", authorizer.url());
    let site = Site::notifying(Store::redis().await, &listener, &flags);
    let node = site.node().await;
    let request = visit(&node, Transport::Ws, "room:1", COOKIE);
    let mut seen = vec![Client::open(&request).await.frame().await.is("disconnect").text];
    authorizer.listen().await;
    for (status, body) in [(500, json!(COOKIE)), (200, json!({"subscribe": COOKIE})), (200, ann())] {
        authorizer.answer(status, body);
        seen.push(Client::open(&request).await.frame().await.text);
    }
    let _ann = Client::subscribed(&request).await;
    listener.until_called(2).await;

    seen.push(Request::get(node.admin_address(), "/metrics").send().await.body);
    seen.push(site.store.command(&["KEYS", "*"]).await);
    node.end(Signal::TERM).await.unwrap();
    assert!(node.event("authorize_failed").is_some() && node.event("notify_failed").is_some());
    seen.extend(node.lines());
    for secret in [COOKIE, IN_URL, &SECRETS[0][6..], &SECRETS[1][6..], "test-hook-secret"] {
        assert_eq!(seen.iter().find(|text| text.contains(secret)), None);
    }
}

#[tokio::test]
async fn calls_that_wait_for_the_backend_are_bounded_and_end_with_their_clients() {
    let backend = Backend::hanging().await;
    let site = Site::authorizing(Store::embedded(), &backend, "--hook-timeout 60s --hook-concurrency 1");
    let node = site.node().await;
    let arrive = async |number: u32| {
        let mut socket = Socket::connect(node.address()).await;
        socket.write(&visit(&node, Transport::Sse, "chat", &number.to_string()).bytes()).await;
        socket
    };
    let first = arrive(0).await;
    backend.until_called(1).await;
    let mut strangers = Vec::new();
    for number in 1..101 {
        let mut socket = arrive(number).await;
        strangers.push(Box::pin(async move { socket.rest().await }));
    }
    let (refusal, _, waiting) = within("a refusal", futures::future::select_all(strangers)).await;
    assert_names(&String::from_utf8_lossy(&refusal), &["over_capacity", "authorised"]);

    drop(waiting);
    let active = async || Request::get(node.admin_address(), "/metrics").send().await.body;
    until("the waiting to be gone", async || active().await.contains("segue_active_requests 1\n")).await;
    // It goes last, since its place would pass to any stranger who is still there.
    drop(first);
    until("the first to be gone", async || active().await.contains("segue_active_requests 0")).await;
    backend.answer(200, ann());
    Client::subscribed(&visit(&node, Transport::Sse, "chat", "ann")).await;
    assert_eq!(backend.calls().len(), 2);
}

#[tokio::test]
async fn a_disconnect_during_each_call_is_noticed_each_time() {
    let backend = Backend::hanging().await;
    let site = Site::authorizing(Store::embedded(), &backend, "--hook-timeout 60s");
    let node = site.node().await;
    let log_out_during_two_calls = async {
        for call in 1..=2 {
            backend.until_called(call).await;
            node.post("/v1/disconnect", json!({"sub": ann()["sub"]})).send().await.ok();
            backend.answer_waiting(200, ann());
        }
        backend.until_called(3).await;
        backend.answer(401, "");
    };
    let request = visit(&node, Transport::Sse, "chat", "ann");
    tokio::join!(assert_refused(&request, 401, "unauthorized"), log_out_during_two_calls);
}
