//! The seam between the binary and whatever talks to the user.
//!
//! The app provides [`Launch`], mounts the profile, and runs the [`Frontend`] that one of its rows
//! provides.

mod activity;
mod answer;
mod launch;
mod locale;
mod open;

pub use activity::Activity;
pub use answer::plain_text;
use async_trait::async_trait;
pub use dsh_agent::CancellationToken;
use dsh_runtime::{Result, Service};
pub use launch::{Launch, Opening};
pub use locale::Locale;

/// A way to use dsh: one-shot, a terminal interface, an editor's protocol.
/// It runs on the main thread, so what it holds need not be `Send`.
#[async_trait(?Send)]
pub trait Frontend: Send + Sync {
    /// Runs until the user is done. An error is printed by the app, and ends dsh with
    /// [`Exit::USAGE`] if it is a [`Usage`], else with [`Exit::FAILED`].
    ///
    /// `stop` is cancelled on SIGINT, SIGTERM or SIGHUP. The front end then has a few seconds to
    /// return before it is dropped.
    async fn run(&self, stop: CancellationToken) -> Result<Exit>;
}

impl Service for dyn Frontend {
    const NAME: &'static str = "frontend";
}

/// The exit code of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    /// The work is done.
    pub const DONE: Self = Self(0);
    /// Something failed, and stderr says what.
    pub const FAILED: Self = Self(1);
    /// The command line or the configuration is wrong.
    pub const USAGE: Self = Self(2);
    /// A goal stopped unfinished, or a limit was hit.
    pub const STOPPED: Self = Self(3);
}

/// A mistake in what the user asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
