//! The task, from the command line and standard input.

use std::{
    fs::{self, Metadata},
    io::{self, IsTerminal, Read},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
};

use dsh_frontend::Usage;
use dsh_runtime::Result;
use nix::poll::{PollFd, PollFlags, poll};

use crate::console::Console;

const MAX_BYTES: u64 = 10 << 20;
/// How long an open standard input may stay silent before the task goes on without it.
const PATIENCE_MS: u16 = 2000;

pub struct Input {
    pub task: String,
    /// What was piped in beside the task, ready for the model.
    pub attachment: Option<String>,
}

impl Input {
    pub async fn read(task: Option<String>, console: Arc<Console>) -> Result<Self> {
        let read = move || Self::read_blocking(task, &console);
        let input = match may_block() {
            true => tokio::task::spawn_blocking(read).await??,
            false => read()?,
        };
        if input.task.trim().is_empty() {
            return Err(Usage(
                "there is no task; give one, as in: dsh -p \"fix the failing test\"".into(),
            )
            .into());
        }
        Ok(input)
    }

    fn read_blocking(task: Option<String>, console: &Console) -> Result<Self> {
        let (task, piped) = match task {
            Some(dash) if dash == "-" => (all()?, String::new()),
            Some(task) => (task, offered(console)?),
            None => (offered(console)?, String::new()),
        };
        let attachment = (!piped.trim().is_empty())
            .then(|| format!("The user piped this in:\n<stdin>\n{piped}\n</stdin>"));
        Ok(Self { task, attachment })
    }
}

/// Only a file or `/dev/null` is sure to end by itself.
fn may_block() -> bool {
    let is_null =
        |about: &Metadata| fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == about.rdev());
    !fs::metadata("/dev/stdin").is_ok_and(|about| about.is_file() || is_null(&about))
}

/// Standard input, if someone is feeding it. A pipe that a parent merely left open is not.
fn offered(console: &Console) -> Result<String> {
    let stdin = io::stdin();
    if stdin.is_terminal() {
        return Ok(String::new());
    }
    // An error here is a signal, which ends the run anyway.
    let mut watched = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    if poll(&mut watched, PATIENCE_MS) != Ok(0) {
        return all();
    }
    console.warn(
        "stdin was silent for 2 s and is ignored; \
         use </dev/null to skip the wait, or `-` as the task to wait for it",
    );
    Ok(String::new())
}

fn all() -> Result<String> {
    let mut bytes = Vec::new();
    let size = io::stdin()
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Usage(format!("cannot read stdin: {error}")))?;
    if size as u64 > MAX_BYTES {
        return Err(Usage(
            "stdin is larger than the limit of 10 MiB; save it to a file and name that in the task"
                .into(),
        )
        .into());
    }
    Ok(String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .trim_end()
        .to_owned())
}
