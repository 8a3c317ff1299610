//! A client that asks for much, or takes nothing, gets little of the store's time.

use std::time::{Duration, Instant};

use futures::future::join_all;
use segue_rig::Redis;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    isolation::{PATIENT, metric, publish_sized, stalled, until_writes_stop},
    support::*,
};

on_both_stores!(channels_with_full_pages_take_turns);

const CHANNELS: [&str; 4] = ["a", "b", "c", "d"];
const ALL_CHANNELS: &str = "channel=a&channel=b&channel=c&channel=d";
const LARGE: usize = 250_000;

#[tokio::test]
async fn a_stalled_resumer_of_large_events_is_read_only_those_that_its_socket_begins_to_take() {
    for (transport, from) in [(Transport::Ws, "last:5"), (Transport::Sse, "start")] {
        let store = Store::redis().await;
        let node = store.node(PATIENT).await;
        for channel in CHANNELS {
            publish_sized(&node, channel, 8, LARGE).await;
        }
        store.command(&["CONFIG", "RESETSTAT"]).await;
        let _stalled = stalled(&node, transport, &format!("{ALL_CHANNELS}&from={from}")).await;
        until_writes_stop(&node).await;
        let sent = store.figure("stats", "total_net_output_bytes:").await;
        let delivered = metric(&node, "segue_deliveries_total").await as usize;
        assert_eq!(sent / LARGE, delivered, "Redis sent {sent} bytes for from={from}");
    }
}

async fn channels_with_full_pages_take_turns(store: Store) {
    let node = store.node(PATIENT).await;
    for channel in CHANNELS {
        publish_sized(&node, channel, 8, LARGE).await;
    }
    for transport in TRANSPORTS {
        let mut client = node.connect(transport, &format!("{ALL_CHANNELS}&from=start")).await;
        let frames = client.frames(4 + 4 * 8).await;
        let events: Vec<_> = frames.iter().filter(|frame| frame.kind() == "event").collect();
        for channel in CHANNELS {
            let offsets =
                events.iter().filter(|event| event.channel() == channel).map(|event| event.offset());
            assert!(offsets.eq(1..=8));
            assert!(events[..8].iter().any(|event| event.channel() == channel), "{channel} had to wait");
        }
    }
}

#[tokio::test]
async fn no_script_is_given_the_events_of_a_large_array_or_loads_many_to_trim_as_many() {
    let store = Store::redis().await;
    let node = store.node(&format!("--retain-bytes {}", 20 * LARGE)).await;
    publish_sized(&node, "a", 24, LARGE).await;
    let array = |count| json!(vec![json!({"channel": "a", "data": "x".repeat(LARGE)}); count]);
    store.command(&["CONFIG", "RESETSTAT"]).await;
    node.try_publish(array(16)).await.ok();
    let loaded = store.figure("commandstats", "cmdstat_xrange:calls=").await;
    assert!((1..=6).contains(&loaded), "{loaded} entries were loaded to trim 16");

    // The slow log shows the start of each argument.
    store.command(&["CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "1000"]).await;
    node.try_publish(array(3)).await.ok();
    let commands = store.command(&["SLOWLOG", "GET", "1000"]).await;
    let with_events: Vec<_> =
        commands.split("127.0.0.1").filter(|command| command.contains("xxxx")).collect();
    assert!(!with_events.is_empty() && with_events.iter().all(|command| !command.contains("EVALSHA")));
}

/// Publishes runs of events, each a count and a size, and resumes from the start. Gives the `XRANGE` commands that
/// scripts ran for it, and the bytes that Redis sent.
async fn cost_of_resume(runs: &[(usize, usize)]) -> (Vec<String>, usize) {
    let redis = Redis::start().await.unwrap();
    let mut monitor = BufReader::new(TcpStream::connect(redis.address()).await.unwrap());
    let store = Store::from(redis);
    let node = store.node(PATIENT).await;
    for &(count, size) in runs {
        publish_sized(&node, "a", count, size).await;
    }
    store.command(&["CONFIG", "RESETSTAT"]).await;
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut commands = monitor.lines();
    assert_eq!(commands.next_line().await.unwrap().unwrap(), "+OK");

    let count: usize = runs.iter().map(|(count, _)| count).sum();
    let mut client = node.connect(Transport::Ws, "channel=a&from=start").await;
    let frames = client.frames(1 + count).await;
    assert!(frames[1..].iter().map(|frame| frame.offset()).eq(1..=count as u64));
    store.command(&["ECHO", "done"]).await;
    let mut ranges = Vec::new();
    while let Some(command) = commands.next_line().await.unwrap().filter(|line| !line.contains("ECHO")) {
        ranges.extend(command.contains("XRANGE").then_some(command));
    }
    assert!(!ranges.is_empty());
    ranges.retain(|range| range.contains(" lua]"));
    (ranges, store.figure("stats", "total_net_output_bytes:").await)
}

#[tokio::test]
async fn no_script_loads_the_large_events_of_a_resume() {
    for size in [40_000, LARGE] {
        assert_eq!(cost_of_resume(&[(8, size)]).await.0, [""; 0]);
    }
}

#[tokio::test]
async fn a_script_loads_only_the_first_event_of_each_page_of_small_ones() {
    for run in [(3000, 10), (3000, 200), (400, 2000)] {
        let (in_scripts, _) = cost_of_resume(&[run]).await;
        assert!(in_scripts.iter().all(|range| range.ends_with(r#""COUNT" "1""#)), "{in_scripts:#?}");
    }
}

#[tokio::test]
async fn many_small_events_do_not_cause_the_large_ones_before_them_to_be_read_for_every_page() {
    let (_, bytes) = cost_of_resume(&[(20, LARGE), (3000, 10)]).await;
    assert!(bytes < 2 * 20 * LARGE, "{bytes}");
}

/// Sends the commands at once, and gives the time until all are accepted.
async fn time_to_accept(ws: &mut Ws, commands: Vec<Value>) -> Duration {
    let (began, mut unanswered) = (Instant::now(), commands.len());
    for command in commands {
        ws.send(command.to_string()).await;
    }
    while unanswered > 0 {
        let frame = ws.frame().await;
        assert_ne!(frame.kind(), "error", "{}", frame.text);
        unanswered -= usize::from(frame.kind() == "ok");
    }
    began.elapsed()
}

#[tokio::test]
async fn costly_commands_past_their_allowance_wait_a_second_and_are_not_refused() {
    let store = Store::embedded();
    let node = store.private_node(PATIENT).await;
    let token = jwt::token(json!({"segue": {"publish": ["open:a"]}}));
    let command = |kind| json!({"type": kind, "id": 1, "channel": "open:a"});
    let visits = std::iter::repeat_n(["subscribe", "unsubscribe"].map(command), 351).flatten().collect();
    let tokens = vec![json!({"type": "auth", "id": 1, "token": token}); 4];
    let events = vec![json!({"type": "publish", "id": 1, "channel": "open:a", "data": "x".repeat(LARGE)}); 6];
    for commands in [visits, tokens, events] {
        let mut ws = node.ws(&format!("token={token}")).await;
        let (kind, took) = (commands[0]["type"].clone(), time_to_accept(&mut ws, commands).await);
        assert!(took >= Duration::from_secs(1), "{kind} took only {took:?}");
    }
}

#[tokio::test]
async fn the_large_events_of_many_clients_take_turns_and_wait_only_so_long() {
    // Without a replica, each publish takes a second, and so has the longest turn. A quarter of them get one in time.
    let store = Store::redis().await;
    let node = store
        .private_node(&format!("{PATIENT} --redis-wait-replicas 1 --max-buffered-bytes 600000000"))
        .await;
    let publish =
        json!({"type": "publish", "id": 1, "channel": "open:a", "data": "x".repeat(140_000)}).to_string();
    let mut sockets = Vec::new();
    for number in 0..200 {
        let token = jwt::token(json!({"sub": number.to_string(), "segue": {"publish": ["open:a"]}}));
        sockets.push(node.ws(&format!("token={token}")).await);
    }
    let errors = join_all(sockets.iter_mut().map(async |ws| {
        ws.send(publish.clone()).await;
        loop {
            let frame = ws.frame().await;
            if frame.kind() == "error" {
                return frame;
            }
        }
    }));
    let refused = errors.await.into_iter().find(|error| error.text.contains("sending large data"));
    refused.expect("no publish was refused a turn").has(json!({"id": 1, "code": "over_capacity"}));
}

#[tokio::test]
async fn a_channels_lifetimes_are_renewed_once_in_a_while_and_at_once_for_another_retention() {
    let store = Store::redis().await;
    for (retention, seconds) in [("2h", 7200), ("1h", 3600), ("3h", 10_800)] {
        let node = store.node(&format!("--retention {retention}")).await;
        node.publish("a", 0).await;
        let expires_at = store.command(&["PEXPIRETIME", "segue:v1:{a}:log"]).await;
        let left: u64 = store.command(&["TTL", "segue:v1:{a}:log"]).await.trim().parse().unwrap();
        assert!((seconds..=seconds + 60).contains(&left), "{left} s are left of {retention}");
        node.publish("a", 1).await;
        assert_eq!(store.command(&["PEXPIRETIME", "segue:v1:{a}:log"]).await, expires_at);
    }
}
