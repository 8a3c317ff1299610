//! The gateway from outside: the built binary, real signals, real Redis servers and real proxies.

// Clippy exempts only `#[test]` functions, not the helpers that they call.
#![allow(clippy::unwrap_used)]

mod bad_input;
mod capacity;
mod centrifuge;
mod channel_rules;
mod compression;
mod control;
mod cookies;
mod drain;
mod gaps;
mod grants;
mod hanging_up;
mod harmful_settings;
mod history;
mod http2;
mod isolation;
mod jwks;
mod large_bodies;
mod last_requests;
mod limits;
mod outage;
mod payloads;
mod platform_variables;
mod program;
mod publish;
mod real_backends;
mod real_clients;
mod rebalance;
mod refusals;
mod reload;
mod restart;
mod revocation;
mod rolling_deploy;
mod secrecy;
mod shutdown;
mod sign_in_providers;
mod slow_reader;
mod sse;
mod store_time;
mod subscribe;
mod support;
mod tls;
mod tokens;
mod two_way;
mod upgrade;
mod websocket;
