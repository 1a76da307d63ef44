//! The steps of confinement, in their order.

mod mounts;
mod privileges;
pub mod rules;

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::{ABI_DEVICES, Error, Grant, Plan, tree};

/// Really enforces a ruleset: some kernels have the system call and still refuse.
pub fn probe() -> Result<u8, Error> {
    let plan = Plan {
        paths: vec![(Grant::Read, "/".into())],
        ..Plan::default()
    };
    let abi = rules::usable_abi(&plan)?;
    rules::enforce(&plan, abi)?;
    let extent = if abi < ABI_DEVICES {
        "partially enforced (older ABI)"
    } else {
        "fully enforced"
    };
    println!("landlock: {extent}");
    Ok(0)
}

/// Returns only on failure, or with the command's status in the process that waited for it.
pub fn launch(plan: &Plan, command: &[OsString]) -> Result<u8, Error> {
    let abi = rules::usable_abi(plan)?;
    if plan.namespaces {
        mounts::unshare(plan)?;
    }
    // A new PID namespace takes in only the children of the process that made it.
    if plan.namespaces || plan.reap {
        tree::adopt_orphans().during("adopt orphans")?;
        // SAFETY: the launcher has one thread, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { fork() }.during("fork")? {
            return Ok(reap(child));
        }
    }
    if plan.namespaces {
        mounts::arrange(plan)?;
    }
    privileges::drop_capabilities().during("drop capabilities")?;
    rules::enforce(plan, abi)?;
    privileges::filter_sockets(plan)
        .map_err(io::Error::other)
        .during("filter system calls")?;
    if abi < ABI_DEVICES {
        eprintln!("landlock-run: partial enforcement (older Landlock ABI)");
    }
    Err(Error::Exec(
        Command::new(&command[0]).args(&command[1..]).exec(),
    ))
}

/// A stopped command counts as ended, since it could no longer clean up after itself.
fn reap(child: Pid) -> u8 {
    let status = loop {
        match waitpid(child, Some(WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Exited(_, code)) => break code as u8,
            Ok(WaitStatus::Signaled(_, signal, _) | WaitStatus::Stopped(_, signal)) => {
                break 128 + signal as u8;
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => break crate::FAILURE,
        }
    };
    tree::kill_descendants();
    status
}

/// Names the step that a system error interrupted.
trait During<T> {
    fn during(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::Setup(step.to_string(), error.into()))
    }
}
