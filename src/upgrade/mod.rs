//! Upgrading in place: a running node passes its listeners and its connections to a new process.
//!
//! `messages` has the exchange, and `predecessor` and `successor` its two sides. A socket is sent only once the
//! successor has said that it can run the connection, and this process never touches a socket that it has sent.

mod child;
mod link;
mod messages;
mod offer;
mod parts;
mod predecessor;
mod socket;
mod store_mark;
mod successor;

pub use self::{
    child::Child,
    offer::offer,
    parts::Parts,
    predecessor::UPGRADE,
    successor::{Takeover, UPGRADE_FAILED},
};
