//! The execution world: the seams through which tools reach files and processes.
//!
//! Operations are coarse and each carries its [`Policy`] as data, so one provider swap moves every
//! tool to another machine. The provider turns a policy into an [`Access`] on the [`Machine`] where
//! the work happens; file operations check it in process, and commands get it from the kernel.

mod access;
mod capture;
mod denial;
mod environment;
pub mod frame;
pub mod fs;
pub mod git;
mod machine;
mod paths;
mod policy;
mod process;
pub mod snapshot;
mod utf16;

pub use access::{Access, Denied, Guard, Guarded, Layer, Right};
pub use capture::{Capture, Captured};
pub use denial::DenialSigns;
pub use environment::scrubbed;
pub use fs::{Fs, FsError};
pub use machine::{Machine, Remote};
pub use paths::{is_below, real_path};
pub use policy::{Mode, Policy};
pub use process::{
    Breach, Child, Command, Confinement, Control, Ending, Enforcement, Exit, HostProcesses, Io,
    Limits, LiveOutput, Outcome, ProcessError, Processes, Signal, Stream,
};
pub use utf16::{Utf16, file_text};
