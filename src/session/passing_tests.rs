//! A session that passes to another process at every step gives the same bytes as one that never does.

use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use segue_protocol::{Code, Gap, GapReason, Place, Position, ServerFrame};
use serde_json::json;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::protocol::frame::{
    Frame,
    coding::{Data, OpCode},
};

use super::{Outcome, Request, Session, Status, Subscription, tests::identity};
use crate::{
    config::Config,
    dialect::{
        Dialect,
        segue::{DataFormat, SegueSse, SegueWebSocket},
    },
    hub::{Entry, Mode, Progress},
    node_id::NodeId,
    refusal::Refusal,
    saved::Timeline,
    store::{Body, Record},
    transport::sse::Framing,
};

#[derive(Debug, Clone)]
enum Step {
    /// The socket gives this many of the client's bytes.
    Receive(usize),
    /// The socket takes this many bytes.
    Write(usize),
    Event {
        slot: usize,
        bytes: usize,
    },
    Gap {
        slot: usize,
    },
    Wait(u64),
    Finish,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => prop_oneof![1..4usize, 1..80usize, Just(20_000)].prop_map(Step::Receive),
        4 => prop_oneof![0..4usize, 0..300usize, Just(1 << 20)].prop_map(Step::Write),
        2 => (0..4usize, prop_oneof![0..200usize, Just(5000)]).prop_map(|(slot, bytes)| Step::Event { slot, bytes }),
        1 => (0..4usize).prop_map(|slot| Step::Gap { slot }),
        1 => prop_oneof![0..500u64, 0..15_000u64].prop_map(Step::Wait),
        3 => Just(Step::Finish),
    ]
}

/// One message of a client: a command or junk, in two fragments with a ping between them, or whole.
fn client_message() -> impl Strategy<Value = Vec<u8>> {
    let channel = prop::sample::select(vec!["open:a", "open:é", "private:b", "closed"]);
    (0..7u8, channel, any::<u8>(), any::<prop::sample::Index>(), any::<[u8; 4]>()).prop_map(|(kind, channel, id, cut, mask)| {
        let command = match kind {
            0 | 1 => json!({"type": "subscribe", "id": id, "channel": channel, "from": "last:2"}),
            2 => json!({"type": "unsubscribe", "id": id.to_string(), "channel": channel}),
            3 => json!({"type": "auth", "id": id, "token": id.to_string()}),
            4 => json!({"type": "publish", "id": id, "channel": channel, "data": "ü".repeat(id as usize * 20)}),
            5 => json!({"type": "unknown", "id": id}),
            _ => json!("junk"),
        };
        let text = command.to_string().into_bytes();
        let (first, rest) = text.split_at(cut.index(text.len()));
        let part = |bytes: &[u8], kind, is_final| Frame::message(bytes.to_vec(), OpCode::Data(kind), is_final);
        let frames = match id % 3 {
            0 => vec![part(first, Data::Text, false), Frame::ping(vec![id; 9]), part(rest, Data::Continue, true)],
            _ => vec![part(&text, Data::Text, true)],
        };
        let mut bytes = Vec::new();
        for mut frame in frames {
            frame.header_mut().mask = Some(mask);
            frame.format(&mut bytes).unwrap();
        }
        bytes
    })
}

fn subscription(channel: &str) -> Subscription {
    let progress =
        Progress { place: Place::At(Position::default()), at_end: false, mode: Mode::Events, erased: false };
    Subscription { channel: channel.into(), progress }
}

fn outcome(request: Request, now: Instant) -> Result<Outcome, Refusal> {
    match request {
        Request::Subscribe { channel, .. } => Ok(Outcome::Subscribed(subscription(&channel))),
        Request::Authenticate { token } => {
            Ok(Outcome::Authenticated(identity(now + Duration::from_secs(token.parse().unwrap()))))
        }
        // The answer shows what the request held, so a command that passed wrongly would change the output.
        Request::Publish { publication, .. } => Err(Refusal::new(Code::Timeout, format!("{publication:?}"))),
        Request::Signal { .. } => Ok(Outcome::Signalled),
        _ => unreachable!("only a call asks for this"),
    }
}

fn pass<D: Dialect>(session: Session<D>, config: &Arc<Config>, now: &mut Instant) -> Session<D> {
    let Some(saved) = session.save(Timeline { saved_at: *now }) else { return session };
    let saved = serde_json::from_str(&serde_json::to_string(&saved).unwrap()).unwrap();
    // The next process has another clock.
    *now += Duration::from_secs(1000);
    let mut session =
        Session::restore(saved, config.clone(), NodeId::default(), Timeline { saved_at: *now }).unwrap();
    session.reconfigure(config.clone(), *now);
    session
}

/// Gives the bytes that were written, and the time until the deadline after each step. It stops at the close, whose
/// hint is random.
fn run<D: Dialect>(
    dialect: D,
    mut input: &[u8],
    steps: &[Step],
    passes: bool,
) -> (Vec<u8>, Vec<Option<Duration>>) {
    let flags = ["--public-channels=open:*", "--heartbeat=10s", "--max-client-frame-rate=10"];
    let (config, mut now) = (Arc::new(Config::from_flags(&flags).unwrap()), Instant::now());
    let mut session = Session::new(config.clone(), NodeId::default(), dialect, b"head", now);
    session.admit(
        Some(identity(now + Duration::from_secs(90))),
        ["open:1", "private:2"].map(subscription).into(),
        now,
    );
    let (mut written, mut deadlines, mut running) = (Vec::new(), Vec::new(), None);
    for (number, step) in (1..).zip(steps) {
        if passes && running.is_none() {
            session = pass(session, &config, &mut now);
        }
        let position = Position { offset: number, stamp: number };
        match *step {
            Step::Receive(count) if session.wants_input() => {
                session.receive(input.split_off(..count.min(input.len())).unwrap(), now)
            }
            Step::Receive(_) => {}
            Step::Write(count) => {
                let bytes = session.outbox().to_vec();
                written.extend(&bytes[..count.min(bytes.len())]);
                session.note_written(count.min(bytes.len()), now);
            }
            Step::Event { slot, .. } | Step::Gap { slot } => {
                let Some(output) = session.output().filter(|output| slot < output.subscriptions.len()) else {
                    continue;
                };
                let Subscription { channel, progress } = &mut output.subscriptions[slot];
                progress.place = Place::At(position);
                if let Step::Event { bytes, .. } = *step {
                    let body = Body::new(None, serde_json::value::to_raw_value(&"x".repeat(bytes)).unwrap());
                    let record = Record { position, previous: position, end: false, body };
                    output.dialect.event(slot, &Arc::new(Entry::new(channel, record, now)), output.outbox);
                } else {
                    let gap = ServerFrame::Gap(Gap::new(channel, GapReason::Trimmed, position));
                    output.dialect.frame(Some(slot), &gap, output.outbox);
                }
                session.note_delivery(now);
            }
            Step::Wait(milliseconds) => now += Duration::from_millis(milliseconds),
            Step::Finish => {
                running.take().into_iter().for_each(|request| session.complete(outcome(request, now), now))
            }
        }
        running = session.advance(now).or(running);
        if session.is_closing() {
            written.extend(session.end_reason().bytes());
            break;
        }
        deadlines.push(match session.status(now) {
            Status::Running { deadline } => Some(deadline - now),
            Status::Finished | Status::Overdue => None,
        });
    }
    (written, deadlines)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn a_websocket_gives_the_same_bytes(
        input in prop::collection::vec(client_message(), 0..40),
        steps in prop::collection::vec(step(), 0..150),
    ) {
        let [staying, passing] = [false, true].map(|passes| run(SegueWebSocket::default(), &input.concat(), &steps, passes));
        prop_assert!(staying == passing, "{}\n{}", String::from_utf8_lossy(&staying.0), String::from_utf8_lossy(&passing.0));
    }

    #[test]
    fn an_event_stream_gives_the_same_bytes(steps in prop::collection::vec(step(), 0..80), raw: bool) {
        let [staying, passing] = [false, true].map(|passes| {
            let cursors = ["open:1", "private:2"].map(|channel| segue_protocol::Cursor::new(channel, Place::Start));
            let format = if raw { DataFormat::Raw } else { DataFormat::Json };
            let (mut bytes, deadlines) = run(SegueSse::new(cursors.into_iter(), Framing::Chunked, format), &[], &steps, passes);
            // The first `retry:` is random, and always has four digits.
            if let Some(at) = bytes.windows(7).position(|field| field == b"retry: ") {
                bytes.iter_mut().skip(at + 7).take(4).for_each(|digit| *digit = b'0');
            }
            (bytes, deadlines)
        });
        prop_assert!(staying == passing, "{}\n{}", String::from_utf8_lossy(&staying.0), String::from_utf8_lossy(&passing.0));
    }
}
