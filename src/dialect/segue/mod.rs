//! Segue's own protocol, as `protocol/SPEC.md` describes it.

mod encodings;
mod sse;
mod websocket;

pub use self::{
    sse::{DataFormat, SegueSse},
    websocket::SegueWebSocket,
};
