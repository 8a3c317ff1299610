//! What each of the protocol's commands asks of Segue.

use segue_protocol::{Cursors, Place};

use super::messages::{Command, HistoryRequest, PublishRequest, SubscribeRequest};
use crate::{
    dialect::call::{Call, HistoryRange, Method, OnGap, Order, Since},
    refusal::Refusal,
};

/// The SDKs keep an epoch and an offset, and only some take a new epoch from a publication. So the epoch never
/// changes, and the offset is the event's stamp, which tells apart the events before and after a rollback.
pub const EPOCH: &str = "segue";
/// No stamp is this large.
const STAMP_LIMIT: u64 = 1 << 53;
/// The bit of a subscribe's `flag` that asks for an error in place of `recovered: false`.
const REJECT_UNRECOVERED: i64 = 2;

pub enum Parsed {
    Pong,
    Call(Call),
    Refused {
        id: u32,
        refusal: Refusal,
    },
    /// A `send`. It has no id, so only a close can refuse it.
    OneWay,
    WithoutId,
}

pub fn parse(command: Command) -> Parsed {
    match command.id {
        0 if command == Command::default() => Parsed::Pong,
        0 if command.send.is_some() => Parsed::OneWay,
        0 => Parsed::WithoutId,
        id => match method(command) {
            Ok(method) => Parsed::Call(Call { id, method }),
            Err(refusal) => Parsed::Refused { id, refusal },
        },
    }
}

fn method(command: Command) -> Result<Method, Refusal> {
    Ok(match command {
        Command { connect: Some(request), .. } => {
            Method::Connect { token: Some(request.token).filter(|token| !token.is_empty()) }
        }
        Command { refresh: Some(request), .. } => Method::Refresh { token: request.token },
        Command { subscribe: Some(request), .. } => subscribe(request),
        Command { unsubscribe: Some(request), .. } => Method::Unsubscribe { channel: request.channel },
        Command { publish: Some(request), .. } => publish(request)?,
        Command { presence: Some(request), .. } => Method::Members { channel: request.channel },
        Command { presence_stats: Some(request), .. } => Method::CountMembers { channel: request.channel },
        Command { history: Some(request), .. } => history(request),
        Command { ping: Some(_), .. } => Method::Ping,
        Command { rpc: Some(_), .. } => not_offered("RPC"),
        Command { send: Some(_), .. } => not_offered("send"),
        Command { sub_refresh: Some(_), .. } => not_offered("subscription tokens"),
        _ => Method::Unknown,
    })
}

fn not_offered(feature: &str) -> Method {
    Method::NotOffered(feature.into())
}

fn subscribe(request: SubscribeRequest) -> Method {
    match request {
        SubscribeRequest { tf: Some(_), .. } => not_offered("filters on tags"),
        SubscribeRequest { r#type: 0, channel, recover, epoch, offset, join_leave, flag, .. } => {
            Method::Subscribe {
                since: recover.then(|| since(&channel, &epoch, offset)),
                channel,
                on_gap: if flag & REJECT_UNRECOVERED == 0 { OnGap::Report } else { OnGap::Refuse },
                joins_and_leaves: join_leave,
            }
        }
        _ => not_offered("map and shared poll subscriptions"),
    }
}

fn publish(request: PublishRequest) -> Result<Method, Refusal> {
    if request.r#type != 0 {
        return Ok(not_offered("publishing to a map"));
    }
    let data = serde_json::from_slice(&request.data)
        .map_err(|_| Refusal::bad_request("`data` is required and must be JSON, also over protobuf"))?;
    Ok(Method::Publish { channel: request.channel, data })
}

fn history(request: HistoryRequest) -> Method {
    let HistoryRequest { channel, limit, since: position, reverse } = request;
    let range = HistoryRange {
        since: position.map(|position| since(&channel, &position.epoch, position.offset)),
        // A negative limit asks for everything.
        limit: limit.try_into().unwrap_or(u32::MAX),
        order: if reverse { Order::NewestFirst } else { Order::OldestFirst },
    };
    Method::History { channel, range }
}

/// A backend knows positions only as cursors, so a cursor may stand in for the epoch. The offset is then ignored.
fn since(channel: &str, epoch: &str, offset: u64) -> Since {
    if (epoch.is_empty() || epoch == EPOCH) && offset < STAMP_LIMIT {
        return Since::Stamp(offset);
    }
    match Cursors::parse(epoch).place(channel) {
        Some(Place::Start) => Since::Stamp(0),
        Some(Place::At(position)) if position.stamp > 0 => Since::Stamp(position.stamp),
        _ => Since::Foreign,
    }
}
