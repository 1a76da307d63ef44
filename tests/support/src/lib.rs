//! Drives the real `dsh` binary in tests and benchmarks.
//!
//! A [`Desk`] is a scratch home and workspace with its own [`Model`], a server on loopback that
//! answers each [`Request`] with a scripted [`Reply`]. Only the model is fake.
//!
//! ```ignore
//! let desk = desk();
//! desk.put("add.sh", "echo $(($1 + $2))");
//! assert_eq!(desk.play([Reply::bash("bash add.sh 40 2")]), ["42\n"]);
//! ```

mod desk;
mod editor;
mod mcp;
mod model;
mod process;
mod reply;
mod request;
mod window;
mod wire;

use std::time::{Duration, Instant};

pub use desk::{Desk, KEY};
pub use editor::Editor;
pub use model::Model;
pub use nix::sys::signal::Signal;
pub use process::{Outcome, Running, peak_mb};
pub use reply::{Call, Delivery, Gate, Reply};
pub use request::Request;
pub use serde_json::{Value, json};
pub use window::Window;

/// How long anything may take before a test gives up on it. Generous, for busy machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        // A short wait is watched closely, since the benchmark times some.
        std::thread::sleep((began.elapsed() / 20).min(Duration::from_millis(5)));
    }
}
