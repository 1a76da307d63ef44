//! What dsh takes from its process: folders, environment, signals and the debug log.

use std::{
    env, fs, io,
    os::unix::fs::OpenOptionsExt,
    path::{self, Path},
};

use dsh_frontend::{Exit, Usage};
use dsh_runtime::{Host, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::{filter::Targets, fmt::writer::BoxMakeWriter, prelude::*};

/// Moves to `directory`, if given, and freezes the surroundings.
pub fn host(directory: Option<&Path>) -> Result<Host, Usage> {
    let user_home =
        env::home_dir().ok_or_else(|| Usage("cannot find your home folder; set HOME".into()))?;
    let home = env::var_os("DSH_HOME")
        .filter(|home| !home.is_empty())
        .map_or_else(|| user_home.join(".dsh"), Into::into);
    // A relative `DSH_HOME` means the folder that dsh was started in.
    let home =
        path::absolute(home).map_err(|error| Usage(format!("cannot resolve DSH_HOME: {error}")))?;
    let directory = directory.unwrap_or(Path::new("."));
    let cwd = env::set_current_dir(directory).and_then(|()| env::current_dir());
    let cwd =
        cwd.map_err(|error| Usage(format!("cannot work in {}: {error}", directory.display())))?;
    if cwd.to_str().is_none() {
        return Err(Usage(format!(
            "cannot work in {cwd:?}: its path is not UTF-8; rename the folder"
        )));
    }
    Ok(Host {
        cwd,
        home,
        user_home,
        vars: env::vars_os().collect(),
    })
}

/// glibc grows a thread's heap with a system call for each page, which slows the load of a log.
pub fn pad_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this sets a number that later allocations read, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 8 << 20)
    };
}

/// Where the debug log goes.
pub enum LogTo {
    Stderr,
    /// `$DSH_HOME/debug.log`, for when the terminal is taken.
    File,
}

/// Starts the debug log if `DSH_LOG` asks for it.
pub fn start_log(host: &Host, to: LogTo) -> Result {
    let Some(filter) = host.var("DSH_LOG") else {
        return Ok(());
    };
    let filter: Targets = filter
        .parse()
        .map_err(|error| Usage(format!("DSH_LOG: {error}; try DSH_LOG=debug")))?;
    let writer = match to {
        LogTo::Stderr => BoxMakeWriter::new(io::stderr),
        LogTo::File => {
            fs::create_dir_all(&host.home)?;
            BoxMakeWriter::new(
                fs::File::options()
                    .create(true)
                    .append(true)
                    .mode(0o600)
                    .open(host.home.join("debug.log"))?,
            )
        }
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_writer(writer);
    Ok(tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .try_init()?)
}

/// The signals that ask dsh to stop.
pub struct Signals {
    /// Absent under `nohup`, so that a goal outlives its terminal.
    hangup: Option<Signal>,
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            hangup: (!hangup_is_ignored())
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for one, and gives the exit code that shells expect for it.
    pub async fn next(&mut self) -> Exit {
        tokio::select! {
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Exit(129),
            _ = self.interrupt.recv() => Exit(130),
            _ = self.terminate.recv() => Exit(143),
        }
    }
}

fn hangup_is_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
