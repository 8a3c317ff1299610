//! HTTP/2, by prior knowledge. TLS changes nothing about it.

use futures::future::join_all;
use hyper::Request as Http2Request;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::jwt::token;
use crate::support::tls::{EventStream, Http2};
use crate::support::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// In HPACK, where 0x82 is GET and 0x83 is POST.
fn head(method: u8, path: &str) -> Vec<u8> {
    [&[method, 0x86, 0x04, path.len() as u8], path.as_bytes()].concat()
}

#[tokio::test]
async fn one_connection_carries_streams_and_large_requests_and_answers() {
    let node = Store::embedded().node("").await;
    let client = Http2::plain(node.address()).await;
    let mut streams = join_all((0..20).map(|_| client.stream("channel=a"))).await;
    let events = json!(vec![json!({"channel": "a", "data": "x".repeat(100_000)}); 3]);
    assert_eq!(client.call("/v1/publish", events).await.unwrap().0, 200);
    for stream in &mut streams {
        for offset in 0..=3 {
            stream.frame().await.has(json!({"offset": offset}));
        }
    }
    let (status, page) = client.call("/v1/history?channel=a", "").await.unwrap();
    assert_eq!((status, Frame::parse(&page)["frames"].as_array().unwrap().len()), (200, 3));
    assert_eq!(client.call("/v1/publish", "x".repeat(5 << 20)).await.unwrap().0, 413);
    assert_eq!(client.call("/v1/ws", "").await.unwrap().0, 400);
}

#[tokio::test]
async fn a_stream_that_is_not_read_holds_up_no_other_and_misses_nothing() {
    let node = Store::embedded().node("").await;
    let client = Http2::plain(node.address()).await;
    let (mut stalled, mut healthy) = (client.stream("channel=a").await, client.stream("channel=a").await);
    node.publish_megabytes("a", 2).await;
    for stream in [&mut healthy, &mut stalled] {
        for offset in 0..=20 {
            stream.frame().await.has(json!({"offset": offset}));
        }
    }
}

#[tokio::test]
async fn streams_count_as_connections_until_they_are_reset() {
    let node = Store::embedded().node("--max-connections 2").await;
    let client = Http2::plain(node.address()).await;
    let open = (client.stream("channel=a").await, client.stream("channel=a").await);
    client
        .stream("channel=a")
        .await
        .frame()
        .await
        .has(json!({"type": "disconnect", "code": "over_capacity"}));
    drop(open);
    until("room", async || client.stream("channel=a").await.frame().await.kind() == "subscribed").await;
}

#[tokio::test]
async fn a_cookie_counts_from_the_origin_that_the_authority_names() {
    let node = Store::embedded().private_node("").await;
    let (client, token) = (Http2::plain(node.address()).await, token(json!({"segue": {"subscribe": ["a"]}})));
    let subscribe = async |origin| {
        let request = Http2Request::get("https://app.example/v1/sse?channel=a").header("origin", origin);
        let request = request.header("cookie", "theme=dark").header("cookie", format!("segue_token={token}"));
        client.send(request.body(String::new()).unwrap()).await.unwrap()
    };
    EventStream::new(subscribe("https://app.example").await).frame().await.is("subscribed");
    assert_eq!(subscribe("https://other.example").await.status(), 401);
}

#[tokio::test]
async fn a_stream_that_is_told_to_move_cannot_come_back_over_its_connection() {
    for flags in ["", "--max-connection-age 2s"] {
        let node = Store::embedded().node(&format!("--drain-notice 500ms {flags}")).await;
        let client = Http2::plain(node.address()).await;
        let mut stream = client.stream("channel=a").await;
        stream.frame().await.is("subscribed");
        if flags.is_empty() {
            node.start_shutdown().await;
        }
        stream.frame().await.is("server_restarting");
        assert!(stream.next().await.is_none());
        assert!(client.call("/health/live", "").await.is_err());
        node.signal(Signal::TERM).unwrap();
        node.exits(0).await.0.has(json!({"connections_terminated": 0, "requests_aborted": 0}));
    }
}

#[tokio::test]
async fn connections_that_say_nothing_do_not_force_a_drain() {
    let node = Store::embedded().node("--header-timeout 60s --straggler-deadline 200ms").await;
    let (mut silent, mut deaf) =
        (Socket::connect(node.address()).await, Socket::connect(node.address()).await);
    silent.write(PREFACE).await;
    deaf.write(
        &[PREFACE, &frame(HEADERS, END_HEADERS | END_STREAM, 1, &head(0x82, "/v1/sse?channel=a"))].concat(),
    )
    .await;
    while !String::from_utf8_lossy(&deaf.some().await.unwrap()).contains("subscribed") {}
    node.start_shutdown().await;
    node.exits(0).await;
}

#[tokio::test]
async fn a_client_that_is_late_in_a_drain_learns_which_requests_it_may_repeat() {
    let node = Store::embedded().node("--header-timeout 60s --straggler-deadline 200ms").await;
    let request = frame(HEADERS, END_HEADERS | END_STREAM, 1, &head(0x82, "/health/live"));
    let mut late = Vec::new();
    for (last_stream, sent) in [(0, &[][..]), (1, &request)] {
        let mut socket = Socket::connect(node.address()).await;
        socket.write(&[PREFACE, sent].concat()).await;
        socket.some().await.unwrap();
        late.push((last_stream, socket));
    }
    node.start_shutdown().await;
    for (last_stream, mut socket) in late {
        let mut received = Vec::new();
        while let Some(bytes) = socket.some().await {
            received.extend(bytes);
        }
        let goaway = frame(GOAWAY, 0, 0, &[0, 0, 0, last_stream, 0, 0, 0, 0]);
        assert!(received.ends_with(&goaway), "{received:?}");
    }
    node.exits(0).await;
}

#[tokio::test]
async fn what_a_client_sends_after_the_last_goaway_causes_no_reset() {
    let node = Store::embedded().node("--header-timeout 200ms").await;
    let mut socket = TcpStream::connect(node.address()).await.unwrap();
    socket.write_all(PREFACE).await.unwrap();
    let mut received = Vec::new();
    within("the node's close", socket.read_to_end(&mut received)).await.unwrap();
    assert!(received.ends_with(&frame(GOAWAY, 0, 0, &[0; 8])), "{received:?}");
    // A closed socket answers the first of these with a reset, which fails the next.
    for _ in 0..10 {
        socket.write_all(&frame(HEADERS, END_HEADERS, 1, &head(0x83, "/v1/publish"))).await.unwrap();
    }
}

#[tokio::test]
async fn floods_of_resets_headers_and_empty_frames_end_their_own_connection() {
    let node = Store::embedded().node("--header-timeout 10m --body-timeout 10m").await;
    let mut bystander = node.subscribe(Transport::Sse, "channel=a").await;
    let reset = |stream| {
        [
            frame(HEADERS, END_HEADERS | END_STREAM, stream, &head(0x82, "/v1/sse?channel=a")),
            frame(RESET, 0, stream, &[0, 0, 0, 8]),
        ]
        .concat()
    };
    let floods = [
        (0..5000).flat_map(|index| reset(2 * index + 1)).collect(),
        [frame(HEADERS, 0, 1, &head(0x82, "/")), frame(CONTINUATION, 0, 1, &[]).repeat(5000)].concat(),
        [frame(HEADERS, END_HEADERS, 1, &head(0x83, "/v1/publish")), frame(DATA, 0, 1, &[]).repeat(5000)]
            .concat(),
    ];
    for (offset, flood) in (1..).zip(floods) {
        let mut socket = Socket::connect(node.address()).await;
        socket.write(&[PREFACE, &flood].concat()).await;
        socket.rest().await;
        node.publish("a", 1).await;
        bystander.events(offset..=offset).await;
    }
}

#[tokio::test]
async fn clients_that_take_no_answers_leave_streams_for_others() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut command = std::process::Command::new("sh");
    let serve = "serve --dev --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    command
        .current_dir(&folder)
        .args(["-c", &format!("ulimit -n 200; exec {} {serve}", env!("CARGO_BIN_EXE_segue"))]);
    let node = segue_rig::Process::spawn(command).unwrap();
    let address = ready_address(&node).await;

    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let (requests, connection) =
        h2::client::Builder::new().initial_window_size(0).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let (stalled, mut unread) = (Http2(requests), Vec::new());
    // More than the node has sockets.
    for _ in 0..200 {
        unread.push(
            stalled
                .send(Http2Request::get("http://localhost/none").body(String::new()).unwrap())
                .await
                .unwrap(),
        );
    }
    assert_eq!(Http2::plain(address).await.call("/health/ready", "").await.unwrap().0, 200);
}
