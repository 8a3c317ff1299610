//! The parts of the `segue` binary. This library promises no Rust API.

pub mod api;
pub mod auth;
pub mod budget;
mod clock;
pub mod commands;
pub mod config;
pub mod connection;
pub mod control;
pub mod dialect;
pub mod fleet;
mod hook_calls;
pub mod hub;
mod ingest;
pub mod lifecycle;
mod moment;
pub mod node;
mod node_id;
pub mod notify;
pub mod presence;
pub mod publish;
mod rate;
pub mod refusal;
mod reload;
mod saved;
pub mod server;
pub mod session;
mod shared_call;
pub mod store;
mod systemd;
pub mod telemetry;
pub mod transport;
pub mod upgrade;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
