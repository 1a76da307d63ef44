//! Confines the current process, then executes a command, which so starts already confined.
//!
//! It knows nothing of dsh's policies: its arguments are a [`Plan`]. If any part of the plan
//! cannot be applied, it prints one line and exits with [`FAILURE`] without running the command.

#[cfg(target_os = "linux")]
mod linux;
mod plan;
pub mod tree;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

pub use plan::{Grant, Plan};

/// The exit status of every failure of the launcher itself.
pub const FAILURE: u8 = 125;

/// The first Landlock ABI that lets a file move between folders.
pub const ABI_RENAME: u8 = 2;
/// The first that can deny truncation.
pub const ABI_TRUNCATE: u8 = 3;
/// The first that can deny `ioctl` on devices, and so handles every right on ordinary files.
#[cfg(target_os = "linux")]
const ABI_DEVICES: u8 = 5;
/// The first that keeps signals and abstract sockets inside.
pub const ABI_SCOPES: u8 = 6;
/// The first that can deny connections to named sockets.
pub const ABI_SOCKETS: u8 = 9;

#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Error {
    #[error("usage error: {0}")]
    Usage(String),
    #[error("landlock is not enforced by this kernel (ABI unsupported or disabled)")]
    NoLandlock,
    #[error("cannot open rule path: {0}: {1}")]
    RulePath(PathBuf, io::Error),
    #[error("landlock ruleset error: {0}")]
    Ruleset(String),
    #[error("cannot {0}: {1}")]
    Setup(String, io::Error),
    #[error("exec failed: {0}")]
    Exec(io::Error),
}

/// Runs the launcher on the arguments after the program's name. The process must have one thread.
pub fn main(args: impl Iterator<Item = OsString>) -> ExitCode {
    let args: Vec<_> = args.collect();
    let status = if args == ["--probe"] {
        probe()
    } else {
        Plan::parse(args).and_then(|(plan, command)| launch(&plan, &command))
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("landlock-run: {error}");
        FAILURE
    }))
}

/// The kernel's Landlock ABI, or 0 if it has none. Only the kernel itself is asked.
pub fn abi() -> u8 {
    #[cfg(target_os = "linux")]
    return linux::rules::kernel_abi();
    #[cfg(not(target_os = "linux"))]
    0
}

#[cfg(target_os = "linux")]
use linux::{launch, probe};

#[cfg(not(target_os = "linux"))]
fn probe() -> Result<u8, Error> {
    Err(Error::NoLandlock)
}

#[cfg(not(target_os = "linux"))]
fn launch(_: &Plan, _: &[OsString]) -> Result<u8, Error> {
    Err(Error::NoLandlock)
}
