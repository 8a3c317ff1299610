//! The Redis store. Each channel's stream is the truth, and pub/sub is the fast path to it.
//!
//! From the bottom up: `command` writes requests, `resp` reads replies, `multiplexer` shares a socket, `dialer` opens
//! a `connection`, a `link` is the connections to one primary, `supervisor` keeps a link to each, `router` finds the
//! link for a slot, and `client` makes calls through it. `log`, `feed`, `presence`, `jobs` and `ingest` each implement
//! one of the store's traits.

mod client;
mod command;
mod connection;
mod diagnosis;
mod dialer;
mod discovery;
mod errors;
mod features;
mod feed;
mod hello;
mod ingest;
mod jobs;
mod keys;
mod link;
mod log;
mod multiplexer;
mod permissions;
mod presence;
mod records;
mod repointing;
mod resp;
mod router;
mod script;
mod store;
mod supervisor;
mod tls;
mod writer;

pub use self::store::RedisStore;
