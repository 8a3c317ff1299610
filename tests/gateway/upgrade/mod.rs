//! Upgrading in place, with real processes on both sides.

mod faults;
pub mod host;
mod passing;
mod refusals;
mod signal;
