//! Accepting connections. `axum::serve` cannot drain, and would keep subscribers in hyper's buffers.

mod accept;
mod capacity;
mod descriptor;
mod exchange;
mod http;
mod http2;
mod linger;
mod listen;
mod metered;
mod restore;
mod stream;
mod timeouts;
mod tls;

#[cfg(target_os = "linux")]
pub use self::listen::ignore_new_attempts;
pub use self::{
    accept::Server,
    capacity::Capacity,
    exchange::{Role, Site},
    listen::{Listeners, Ownership, adopt, bind, bind_admin, duplicate},
    restore::Restored,
};
