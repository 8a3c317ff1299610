//! `UPDATE_GOLDEN=1` rewrites protocol/openapi.json after a change.

use std::{collections::BTreeSet, fs, path::Path};

use boon::{Compiler, Schemas};
use reqwest::{Method, RequestBuilder};
use segue_rig::Gateway;
use serde_json::{Value, json};

use crate::support::*;

const FILE: &str = "protocol/openapi.json";

async fn served(node: &Gateway) -> String {
    admin(node, Method::GET, "/admin/openapi.json").send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn the_file_is_what_a_node_serves() {
    let document = served(&node().start().await.unwrap()).await;
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(repository(FILE), &document).unwrap();
    }
    assert!(read(FILE) == document, "{FILE} is out of date; run this test with UPDATE_GOLDEN=1");
}

/// A route that is added with `route`, in place of `api_route`, is served but not described.
fn routes_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| routes_in(&entry.unwrap().path())).collect();
    }
    let source = if path.ends_with("pages.rs") { String::new() } else { fs::read_to_string(path).unwrap() };
    source.split("route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap().into()).collect()
}

#[tokio::test]
async fn every_route_is_in_the_document() {
    let document: Value = serde_json::from_str(&served(&node().start().await.unwrap()).await).unwrap();
    let described: BTreeSet<_> = document["paths"].as_object().unwrap().keys().cloned().collect();
    let routed: BTreeSet<_> = routes_in(&repository("src/api")).into_iter().collect();
    assert_eq!(described, routed, "the document (left) and the routers (right)");
}

/// Makes requests, and holds each answer against the document.
struct Examiner {
    node: Gateway,
    document: Value,
    compiler: Compiler,
    schemas: Schemas,
    succeeded: BTreeSet<String>,
}

impl Examiner {
    fn fits(&mut self, place: &[&str], value: &Value) -> Result<(), String> {
        let pointer: String = place.iter().map(|step| format!("/{}", step.replace('/', "~1"))).collect();
        let schema = self.compiler.compile(&format!("urn:segue#/paths{pointer}/schema"), &mut self.schemas);
        self.schemas.validate(value, schema.unwrap()).map_err(|error| format!("{error:#}"))
    }

    async fn call(&mut self, line: &str, body: Option<Value>, status: u16) {
        self.call_with(line, body, status, |request| request).await;
    }

    async fn call_with(
        &mut self,
        line: &str,
        body: Option<Value>,
        status: u16,
        adapt: fn(RequestBuilder) -> RequestBuilder,
    ) {
        let (method, target) = line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let operation = self.document["paths"][path][method].clone();
        for (name, _) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            let parameters = operation["parameters"].as_array().unwrap();
            assert!(parameters.iter().any(|it| it["name"] == name), "{line}: {name} is not described");
        }
        let listener = if operation["servers"].is_null() { public } else { admin };
        let mut request = listener(&self.node, method.to_uppercase().parse().unwrap(), target);
        if operation["security"] == json!([{"apiKey": []}]) {
            let without_key = request.try_clone().unwrap();
            self.check(line, &[path, method], without_key, 401).await;
            request = request.bearer_auth(API_KEY);
        }
        if let Some(body) = body {
            let fit = self.fits(&[path, method, "requestBody", "content", "application/json"], &body);
            assert_eq!(fit.is_ok(), status != 400, "{line} with {body}: {fit:?}");
            request = request.json(&body);
        }
        self.check(line, &[path, method], adapt(request), status).await;
        if status < 300 {
            self.succeeded.insert(format!("{method} {path}"));
        }
    }

    async fn check(&mut self, line: &str, [path, method]: &[&str; 2], request: RequestBuilder, status: u16) {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{line}");
        let status = status.to_string();
        let described = &self.document["paths"][path][method]["responses"][&status];
        assert!(described.is_object(), "{line}: {status} is not described");
        let Some(media_type) = response.headers().get("content-type") else {
            return assert!(described["content"].is_null(), "{line} has no body");
        };
        let media_type = media_type.to_str().unwrap().split(';').next().unwrap().to_owned();
        assert!(described["content"][&media_type].is_object(), "{line}: {media_type} is not described");
        if media_type.ends_with("json") {
            let place = [path, method, "responses", &status, "content", &media_type];
            assert_eq!(self.fits(&place, &response.json().await.unwrap()), Ok(()), "{line}");
        }
    }
}

fn upgrade(request: RequestBuilder) -> RequestBuilder {
    request
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "c2l4dGVlbiBieXRlcyEhIQ==")
}

#[tokio::test]
async fn every_operation_answers_as_the_document_says() {
    let mut node = node().start().await.unwrap();
    node.end(segue_rig::Signal::TERM).await.unwrap();
    let slow = ["--drain-delay", "100s", "--shutdown-deadline", "200s", "--max-event-bytes", "100"];
    fs::write(node.directory().join("segue.toml"), "[[channel]]\npattern = 'room:3'\npresence = true")
        .unwrap();
    node.restart_as(&crate::support::node().args(slow).args(["--config", "segue.toml", "--centrifuge"]))
        .await
        .unwrap();
    let _subscriber = stream(&node, "channel=room:2").await;
    let document: Value = serde_json::from_str(&served(&node).await).unwrap();
    let mut compiler = Compiler::new();
    compiler.add_resource("urn:segue", document.clone()).unwrap();
    let mut api = Examiner { node, document, compiler, schemas: Schemas::new(), succeeded: BTreeSet::new() };

    let plain = json!({"channel": "room:1", "data": null});
    let last = json!({"channel": "room:1", "data": [1], "event": "a.b", "idempotency_key": "k", "end": true});
    let publishes = [
        (plain.clone(), 200),
        (json!([last, plain]), 200),
        (plain, 409),
        (json!({"channel": "room:2", "data": "x".repeat(200)}), 413),
        (json!({"channel": "room:2"}), 400),
        (json!({"channel": "room:*", "data": 1}), 400),
        (json!({"channel": "room:2", "data": 1, "event": "a b"}), 400),
        (json!({"channel": "room:2", "data": 1, "ended": true}), 400),
    ];
    for (body, status) in publishes {
        api.call("post /v1/publish", Some(body), status).await;
    }
    api.call("post /v1/disconnect", Some(json!({"sub": "42"})), 200).await;
    api.call("post /v1/disconnect", Some(json!({"sub": 42})), 400).await;
    api.call("post /v1/publish", Some(json!({"channel": "room:5", "key": "k", "data": 1})), 200).await;
    api.call("get /v1/state?channel=room:5", None, 200).await;
    api.call("post /v1/erase", Some(json!({"channel": "room:5"})), 200).await;
    api.call("post /v1/erase", Some(json!({"channels": ["room:5"]})), 400).await;
    api.call("post /v1/broadcast", Some(json!({"channels": ["room:1", "room:4"], "data": 1})), 200).await;
    api.call("post /v1/broadcast", Some(json!({"channels": ["room:*"], "data": 1})), 400).await;
    api.call("post /v1/unsubscribe", Some(json!({"sub": "42", "channel": "room:1"})), 200).await;
    api.call("post /v1/unsubscribe", Some(json!({"sub": "42", "channel": "room:1", "all": 1})), 400).await;
    api.call_with("get /v1/ws?channel=room:1&from=last:1", None, 101, upgrade).await;
    api.call_with("get /connection/websocket", None, 101, upgrade).await;
    let end = ok(public(&api.node, Method::GET, "/v1/head?channel=room:1").bearer_auth(API_KEY)).await;
    let calls = [
        ("get /v1/head?channel=room:1", 200),
        ("get /v1/head", 400),
        ("get /v1/history?channel=room:1&limit=5", 200),
        ("get /v1/history?channel=room:1&cursor=unreadable", 200),
        ("get /v1/history?channel=room:1&limit=0", 400),
        ("get /v1/sse?channel=room:1&format=raw&errors=inband", 200),
        (&format!("get /v1/sse?channel=room:1&cursor={}", end["cursor"].as_str().unwrap()), 204),
        ("get /v1/history?channel=room:1&from=last:1", 200),
        ("get /v1/subscribers?channel=room:1&channel=room:2", 200),
        ("get /v1/subscribers", 400),
        ("get /v1/connections?sub=42", 200),
        ("get /v1/connections", 400),
        ("get /admin/connections?sub=42", 200),
        ("post /admin/nodes/drain?node=nobody", 404),
        ("post /admin/nodes/drain", 400),
        ("get /v1/presence?channel=room:3", 200),
        ("get /v1/presence?channel=room:1", 400),
        ("get /v1/sse", 400),
        ("get /v1/sse?channel=private:1", 401),
        ("get /v1/ws", 400),
        ("get /connection/websocket", 400),
        ("get /health/live", 200),
        ("get /health/ready", 200),
        ("get /metrics", 200),
        ("get /admin/drains?limit=5", 200),
        ("get /admin/drains?limit=-1", 400),
        ("get /admin/openapi.json", 200),
        ("get /admin/status?after=0", 200),
        ("get /admin/status?after=18446744073709551615", 400),
        ("get /admin/channels", 200),
        ("get /admin/channel?channel=room:1&after=0", 200),
        ("get /admin/channel", 400),
        ("post /admin/drain", 202),
        ("post /admin/drain", 202),
    ];
    for (line, status) in calls {
        api.call(line, None, status).await;
    }
    api.node.wait_event("shutdown_started").await.unwrap();
    let own_id = api.node.event("listening").unwrap()["node"].as_str().unwrap().to_owned();
    api.call(&format!("post /admin/nodes/drain?node={own_id}"), None, 202).await;
    api.call("get /health/ready", None, 503).await;
    api.call_with("get /v1/ws", None, 503, upgrade).await;

    for (path, methods) in api.document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            assert!(
                api.succeeded.contains(&format!("{method} {path}")),
                "add a call of {method} {path} above"
            );
        }
    }
}
