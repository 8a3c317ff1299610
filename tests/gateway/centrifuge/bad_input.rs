//! Commands that Segue does not offer, and messages that are no commands.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::{
    ON,
    client::{Sdk, request},
};
use crate::support::*;

const PROTOBUF_CONNECT: [u8; 5] = [4, 0x08, 1, 0x22, 0];

fn protobuf(node: &Node) -> Request {
    request(node).header("Sec-WebSocket-Protocol", "centrifuge-protobuf")
}

#[tokio::test]
async fn without_the_setting_the_route_does_not_exist() {
    let node = Store::embedded().node("").await;
    request(&node).send().await.problem(404, "bad_request");
}

#[tokio::test]
async fn what_is_not_offered_gets_its_error_and_the_socket_goes_on() {
    let node = Store::embedded().node(ON).await;
    let mut sdk = Sdk::connect(&node, "").await;
    for (method, request, code) in [
        ("rpc", json!({"method": "m", "data": {}}), 108),
        ("sub_refresh", json!({"channel": "a", "token": "t"}), 108),
        ("subscribe", json!({"channel": "a", "tf": {"key": "k", "cmp": "ex"}}), 108),
        ("subscribe", json!({"channel": "a", "type": 1}), 108),
        ("publish", json!({"channel": "a", "type": 1, "key": "k"}), 108),
        ("teleport", json!({}), 104),
        ("subscribe", json!({"channel": "*revocations"}), 107),
        ("subscribe", json!({}), 107),
        ("connect", json!({}), 107),
    ] {
        assert_eq!(sdk.refused(method, request.clone()).await, code, "{method} {request}");
    }
    let result = sdk.call("subscribe", json!({"channel": "a", "delta": "fossil", "token": "t"})).await;
    assert!(result["delta"].is_null() && result["expires"].is_null(), "{result}");
    sdk.ws.send(r#"{"send":{"data":1}}"#).await;
    assert_eq!(sdk.ws.close_code().await, 3508);
}

#[tokio::test]
async fn commands_may_be_spaced_in_any_way_and_a_full_message_is_answered_in_order() {
    let node = Store::embedded().node(ON).await;
    let mut sdk = Sdk::open(&request(&node)).await;
    let pings: String = (2..=512).map(|id| format!("{{\"id\":{id},\"ping\":{{}}}}\r\n")).collect();
    sdk.ws.send(format!("\n{:#}\r\n\r\n{pings}", json!({"id": 1, "connect": {"name": "x"}}))).await;
    for id in 1..=512 {
        let reply = sdk.message().await;
        assert!(reply["id"] == id && reply["error"].is_null(), "{reply}");
    }
}

#[tokio::test]
async fn a_malformed_or_oversized_message_closes_the_socket_for_good_and_names_the_cause() {
    let node = Store::embedded().node(&format!("{ON} --max-frame-bytes 4096 --max-event-bytes 1024")).await;
    let cases: [(Request, Message, &str); 11] = [
        (request(&node), "{".into(), "not a command in JSON"),
        (request(&node), "{}\n[1]".into(), "part 2"),
        (request(&node), r#"{"id":"secret","connect":{}}"#.into(), "not a command"),
        (request(&node), r#"{"connect":{}}"#.into(), "`id`"),
        (request(&node), PROTOBUF_CONNECT.to_vec().into(), "in JSON"),
        (request(&node), "{}".repeat(513).into(), "512 commands"),
        (request(&node), " ".repeat(4097).into(), "4096 bytes"),
        (protobuf(&node), r#"{"id":1,"connect":{}}"#.into(), "protobuf"),
        (protobuf(&node), vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0].into(), "protobuf"),
        (protobuf(&node), vec![0; 513].into(), "512 commands"),
        (protobuf(&node), vec![0; 4097].into(), "4096 bytes"),
    ];
    for (request, message, cause) in cases {
        let mut ws = Ws::open(&request).await;
        ws.send(message).await;
        assert_eq!(ws.close_code().await, 3501);
        let reason = ws.close.unwrap().1;
        assert!(reason.contains(cause) && !reason.contains("secret"), "{reason:?} should name {cause:?}");
    }
}

#[tokio::test]
async fn protobuf_is_chosen_by_subprotocol_or_query_and_its_payloads_must_be_json() {
    let node = Store::embedded().node(ON).await;
    for request in [protobuf(&node), request(&node).query("format", "protobuf")] {
        let mut ws = Ws::open(&request).await;
        let publish = [10, 0x08, 2, 0x3a, 6, 0x0a, 1, b'a', 0x12, 1, 0xff];
        ws.send([&PROTOBUF_CONNECT[..], &publish].concat()).await;
        let mut next = async || match ws.message().await {
            Some(Message::Binary(bytes)) => bytes,
            other => panic!("{other:?}"),
        };
        // After the length come the id, and the tag of a connect result or of an error.
        assert_eq!(next().await[1..4], [0x08, 1, 0x2a]);
        let error = next().await;
        assert_eq!((&error[1..4], &error[5..7]), (&[0x08, 2, 0x12][..], &[0x08, 107][..]));
    }
}
