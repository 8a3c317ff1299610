//! The replies to calls, and the pushes.

use std::{sync::Arc, time::Duration};

use segue_protocol::{Member, ServerFrame};

use super::{
    codes,
    commands::EPOCH,
    format::Format,
    messages::{
        ClientInfo, ConnectResult, Empty, HistoryResult, JoinOrLeave, PresenceResult, PresenceStatsResult,
        Publication, Push, Reply, SubscribeResult, Unsubscribe,
    },
};
use crate::{
    dialect::{
        answer::{Answer, Recovery},
        call::{Call, Method},
    },
    hub::{Encoding, Entry, LiveFrame},
};

/// Segue gives an expired token no grace, so the SDK is told to refresh it this much sooner.
const REFRESH_MARGIN: Duration = Duration::from_secs(30);
/// The SDKs turn seconds into milliseconds in 32 bits.
const MAX_SECONDS: u64 = 2_000_000;

pub fn reply(call: &Call, answer: Answer) -> Reply {
    let mut reply = Reply { id: call.id, ..Reply::default() };
    match answer {
        Answer::Admitted { node, heartbeat, token_lifetime } => {
            let refresh_in = token_lifetime.map(|left| left - REFRESH_MARGIN.min(left / 4));
            let result = ConnectResult {
                expires: refresh_in.is_some(),
                ttl: refresh_in.map_or(0, |wait| seconds(wait.as_secs())),
                ..ConnectResult::default()
            };
            if let Method::Refresh { .. } = call.method {
                reply.refresh = Some(result);
            } else {
                reply.connect = Some(ConnectResult {
                    client: format!("{:032x}", rand::random::<u128>()),
                    version: crate::VERSION.into(),
                    ping: seconds(heartbeat.as_secs_f64().ceil() as u64),
                    pong: true,
                    node: node.to_string(),
                    ..result
                });
            }
        }
        // The SDK adopts this offset, so it is the client's own and not the head. The backlog follows as pushes.
        Answer::Subscribed { stamp, recovery, .. } => {
            reply.subscribe = Some(SubscribeResult {
                recoverable: true,
                positioned: true,
                epoch: EPOCH.into(),
                offset: stamp,
                was_recovering: recovery != Recovery::NotAsked,
                recovered: recovery == Recovery::Complete,
            });
        }
        Answer::Members(members) => {
            let presence = members
                .into_iter()
                .map(|member| (member.sub.clone(), client_info(Arc::unwrap_or_clone(member))));
            reply.presence = Some(PresenceResult { presence: presence.collect() });
        }
        Answer::MemberCount(count) => {
            reply.presence_stats =
                Some(PresenceStatsResult { num_clients: count as u32, num_users: count as u32 });
        }
        Answer::History { entries, head } => {
            let publications = entries.iter().map(|entry| publication(entry)).collect();
            reply.history = Some(HistoryResult { publications, epoch: EPOCH.into(), offset: head.stamp });
        }
        Answer::Done => match call.method {
            Method::Unsubscribe { .. } => reply.unsubscribe = Some(Empty {}),
            Method::Publish { .. } => reply.publish = Some(Empty {}),
            _ => reply.ping = Some(Empty {}),
        },
        Answer::Declined(decline) => reply.error = Some(codes::declined(decline)),
    }
    reply
}

/// Never 0, which the formats leave out and an SDK would miss.
fn seconds(count: u64) -> u32 {
    count.clamp(1, MAX_SECONDS) as u32
}

/// Segue's presence has one member for each user, so the user also stands for the client.
fn client_info(member: Member) -> ClientInfo {
    let conn_info = member.info.map(|info| info.get().into()).unwrap_or_default();
    ClientInfo { client: member.sub.clone(), user: member.sub, conn_info }
}

fn publication(entry: &Entry) -> Publication {
    let body = &entry.body;
    let tags = [
        ("event", body.event.as_deref()),
        ("key", body.key.as_deref()),
        ("end", entry.end.then_some("true")),
    ];
    Publication {
        data: body.data.get().into(),
        info: body.sub.as_deref().map(|sub| client_info(Member::new(sub, None))),
        offset: entry.position.stamp,
        tags: tags.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
    }
}

fn push(channel: &str, push: Push) -> Reply {
    Reply { push: Some(Push { channel: channel.into(), ..push }), ..Reply::default() }
}

pub fn unsubscribe(channel: &str, code: u32, reason: &str) -> Reply {
    push(channel, Push { unsubscribe: Some(Unsubscribe { code, reason: reason.into() }), ..Push::default() })
}

/// The whole push of an event. The first connection that needs it in this format makes it.
#[inline(always)]
pub fn event(entry: &Entry, format: Format) -> &[u8] {
    let encoding = match format {
        Format::Json => Encoding::CentrifugeJson,
        Format::Protobuf => Encoding::CentrifugeProtobuf,
    };
    entry.encoded(encoding, || {
        format.encode(&push(&entry.channel, Push { r#pub: Some(publication(entry)), ..Push::default() }))
    })
}

/// The pushes for a change of presence, made once like an event's. The protocol has nothing for a signal or for a
/// whole roster, so those come out empty.
pub fn joins_and_leaves(frame: &LiveFrame, format: Format) -> &[u8] {
    if frame.is_snapshot {
        return &[];
    }
    frame.encoded(format as usize, || {
        let Ok(Some(ServerFrame::Presence(change))) = ServerFrame::parse(&frame.json) else {
            return Vec::new();
        };
        let about = |member| Some(JoinOrLeave { info: Some(client_info(member)) });
        let joins = change.joined.into_iter().map(|member| Push { join: about(member), ..Push::default() });
        let leaves =
            change.left.iter().map(|sub| Push { leave: about(Member::new(sub, None)), ..Push::default() });
        format.encode_all(joins.chain(leaves).map(|news| push(&change.channel, news)))
    })
}
