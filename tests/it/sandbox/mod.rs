//! The sandbox. Every file, socket and process that a test tries to reach is one that it made.
#![cfg(target_os = "linux")]

mod backends;
mod guarded;
mod launcher;
mod permissions;
mod policy;
mod stage;

pub use stage::is_locked;
