//! The execution world on this machine: files in process, commands under a confined supervisor.

mod fs;

pub use fs::LocalFs;
