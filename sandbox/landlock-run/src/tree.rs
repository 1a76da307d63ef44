//! Finding and killing this process's descendants. Without `/proc` none are found.

use std::collections::HashMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// A process that has not exited.
#[derive(Debug, Clone, Copy)]
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// Its parent's id.
    pub parent: Pid,
    /// Its process group.
    pub group: Pid,
}

/// Makes orphaned descendants this process's children, so that none drops out of its tree.
pub fn adopt_orphans() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

/// Every live descendant, parents before their children.
pub fn descendants() -> Vec<Process> {
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in entries.filter_map(|entry| inspect(entry.file_name().to_str()?.parse().ok()?)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(children.remove(&parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills every descendant, and returns once they are gone.
pub fn kill_descendants() {
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if status == WaitStatus::StillAlive {
            let living = descendants();
            let killed = living
                .iter()
                .filter(|it| kill(it.pid, Signal::SIGKILL).is_ok())
                .count();
            // What is left cannot be seen or signalled, so waiting for it could take forever.
            if killed == 0 {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

fn inspect(pid: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes in parentheses and may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<_> = str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .collect();
    let id = |index: usize| fields.get(index)?.parse().ok().map(Pid::from_raw);
    // A process whose first thread has ended shows as a zombie while its other threads run on.
    let exited = *fields.first()? == "Z" && *fields.get(17)? == "1";
    (!exited).then_some(Process {
        pid: Pid::from_raw(pid),
        parent: id(1)?,
        group: id(2)?,
    })
}
