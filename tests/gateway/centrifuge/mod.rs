//! The protocol of Centrifugo's SDKs, message by message. `tests/centrifuge/` runs the SDKs themselves.

mod access;
mod bad_input;
mod client;
mod history;
mod operations;
mod recovery;
mod rooms;

const ON: &str = "--centrifuge";
