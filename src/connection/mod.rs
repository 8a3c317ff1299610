//! Runs subscribers: lets them in, and connects each one's session to its socket and to the node.

mod addresses;
mod delivery;
mod driver;
mod ends;
mod gate;
mod handles;
mod handoff;
mod history;
mod holds;
mod large_sends;
mod mail;
mod pace;
#[cfg(test)]
mod promise;
mod requests;
mod restore;
mod saved;
mod services;

pub use self::{
    driver::Socket,
    gate::{Admission, ConnectRequest, Credential, Gate},
    handoff::{Handoff, Subscriber},
    large_sends::LargeSends,
    services::Services,
};
