//! The stores on their bad days, and the ingest queue: the built binary against real Redis servers.

// Clippy exempts only `#[test]` functions, not the helpers that they call.
#![allow(clippy::unwrap_used)]

mod access;
mod check;
mod cluster;
mod damage;
mod embedded;
mod embedded_damage;
mod failover;
mod ingest;
mod ingest_handover;
mod keyspace;
mod large_arrays;
mod lifetimes;
mod links;
mod load;
mod managed;
mod old_data;
mod refused_writes;
mod relay;
mod setup;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests use only part of it")]
#[path = "../gateway/support/mod.rs"]
mod support;
