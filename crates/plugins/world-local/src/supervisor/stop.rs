//! Ending one command's tree while the others run on.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use landlock_run::tree;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::protocol::{Id, MARK};

/// How long a tree has between the polite signal and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);

/// A tree that has been asked to end.
pub struct Stopping {
    mark: String,
    group: Option<Pid>,
    /// Remembered, since a member whose parent has ended may bear no other sign.
    members: HashSet<Pid>,
    began: Instant,
}

impl Stopping {
    pub fn begin(process: Id, group: Option<Pid>, signal: Signal) -> Self {
        let mark = format!("{MARK}={process}");
        let mut stopping = Self {
            mark,
            group,
            members: HashSet::new(),
            began: Instant::now(),
        };
        stopping.send(Some(signal));
        stopping.send(Some(Signal::SIGCONT));
        stopping
    }

    /// Kills what has outstayed the grace. Returns whether there is nothing more to wait for.
    pub fn advance(&mut self) -> bool {
        let waited = self.began.elapsed();
        // A process that is stuck in the kernel must not hang the call.
        !self.send((waited > GRACE).then_some(Signal::SIGKILL)) || waited > 2 * GRACE
    }

    /// Signals each member once, and says whether there was any.
    fn send(&mut self, signal: Option<Signal>) -> bool {
        let known = std::mem::take(&mut self.members);
        let mut outside_group = Vec::new();
        for process in tree::descendants() {
            let in_group = Some(process.group) == self.group;
            if in_group
                || known.contains(&process.pid)
                || self.members.contains(&process.parent)
                || self.is_marked(process.pid)
            {
                self.members.insert(process.pid);
                outside_group.extend((!in_group).then_some(process.pid));
            }
        }
        self.group = self.group.filter(|&group| killpg(group, signal).is_ok());
        outside_group.retain(|&pid| kill(pid, signal).is_ok());
        self.group.is_some() || !outside_group.is_empty()
    }

    fn is_marked(&self, pid: Pid) -> bool {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == self.mark.as_bytes())
    }
}
