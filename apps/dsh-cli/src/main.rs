//! The `dsh` binary: arguments, the plugin catalog and boot. Behaviour lives in plugins.

mod args;
mod boot;
mod catalog;
mod commands;
mod flags;
mod process;
mod scripted;
mod setup;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use dsh_config::{ConfigError, MountError};
use dsh_frontend::{Exit, Usage};
use dsh_runtime::{Fault, describe};

fn main() -> ExitCode {
    if let Some(status) = dsh_world_local::run_helper(std::env::args_os().skip(1)) {
        return status;
    }
    let exit = commands::run(args::Args::parse(), catalog::plugins())
        .unwrap_or_else(|fault| report(&fault));
    ExitCode::from(exit.0)
}

fn report(fault: &Fault) -> Exit {
    // The reader has left, as `head` does, and there is nobody to tell.
    if fault
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return Exit::FAILED;
    }
    _ = writeln!(
        io::stderr(),
        "dsh: {}",
        dsh_text::clean(&describe(&**fault))
    );
    let usage = fault.is::<Usage>() || fault.is::<ConfigError>() || fault.is::<MountError>();
    if usage { Exit::USAGE } else { Exit::FAILED }
}
