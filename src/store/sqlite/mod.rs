//! The embedded store: one SQLite file, with one thread that writes, one that reads and one that checkpoints.

mod checkpoint;
mod damage;
mod expiry;
mod feed;
mod file;
mod handoff;
mod jobs;
mod log;
mod poll;
mod presence;
mod reader;
mod reads;
mod request;
mod shared;
mod store;
mod transaction;
mod trim;
mod writer;
mod writes;

pub use self::store::SqliteStore;
