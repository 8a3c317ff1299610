//! The log: for each channel a stream, a head, its state, and its idempotency keys.

pub mod append;
pub mod append_plain;
pub mod batcher;
mod calls;
mod read;
pub mod transaction;
