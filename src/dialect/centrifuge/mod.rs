//! The client protocol of Centrifugo's SDKs, as `docs/centrifugo.md` describes it.

mod codes;
mod commands;
mod format;
pub mod messages;
mod replies;
mod websocket;

pub use self::{format::Format, websocket::Centrifuge};

/// The WebSocket subprotocol that selects protobuf.
pub const PROTOBUF_SUBPROTOCOL: &str = "centrifuge-protobuf";
