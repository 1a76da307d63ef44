//! A running dsh, and what it left when it ended.

use std::{
    fs::{self, File},
    os::unix::{fs::FileExt, process::ExitStatusExt},
    process::{Child, ChildStdin, Command},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::PATIENCE;

/// A process whose output goes to scratch files. It is killed when dropped.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
    /// When it was spawned.
    pub started: Instant,
}

/// How a run ended.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or minus the signal that killed it.
    pub code: i32,
    pub out: String,
    pub err: String,
    pub elapsed: Duration,
}

impl Running {
    /// Starts `command`, capturing its output.
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a scratch file"));
        let shared = |file: &File| file.try_clone().expect("a free descriptor");
        command.stdout(shared(&stdout)).stderr(shared(&stderr));
        let started = Instant::now();
        Self {
            child: command.spawn().expect("the program starts"),
            stdout,
            stderr,
            started,
        }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The pipe to its standard input, if it was given one.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is piped")
    }

    /// Sends a signal to this process alone.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal)
            .expect("the process has not been reaped");
    }

    /// Standard output so far.
    pub fn out(&self) -> String {
        self.out_from(0)
    }

    pub(crate) fn out_from(&self, offset: u64) -> String {
        text(&self.stdout, offset)
    }

    /// Standard error so far.
    pub fn err(&self) -> String {
        text(&self.stderr, 0)
    }

    /// Its peak resident memory so far, in MB. Linux only.
    pub fn peak_mb(&self) -> f64 {
        peak_mb(self.pid())
    }

    /// Waits for its end, killing it if that takes longer than [`PATIENCE`].
    pub fn wait(self) -> Outcome {
        self.wait_up_to(PATIENCE)
    }

    /// Waits for its end, killing it after `limit`.
    pub fn wait_up_to(mut self, limit: Duration) -> Outcome {
        let pid = Pid::from_raw(self.pid().cast_signed());
        let (_cancel_watchdog, cancelled) = mpsc::channel::<()>();
        thread::spawn(move || {
            if cancelled.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                kill(pid, Signal::SIGKILL).ok();
            }
        });
        let status = self.child.wait().expect("the process is our child");
        let elapsed = self.started.elapsed();
        let code = status
            .code()
            .or(status.signal().map(|signal| -signal))
            .expect("it exited or was killed");
        Outcome {
            code,
            out: self.out(),
            err: self.err(),
            elapsed,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Outcome {
    /// Asserts success.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "\n--- stdout\n{}\n--- stderr\n{}",
            self.out, self.err
        );
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        assert!(
            self.err.contains(text),
            "no {text:?} on stderr:\n{}",
            self.err
        );
        self
    }

    /// Standard output as JSON lines.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).expect("each line is JSON"))
            .collect()
    }
}

/// A process's peak resident memory so far, in MB. Linux only.
pub fn peak_mb(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("/proc is readable");
    let kb = status
        .split("VmHWM:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
    kb.expect("the process is still running") / 1024.0
}

/// Reads by position, because the child shares the file's offset.
fn text(file: &File, offset: u64) -> String {
    let mut bytes = vec![0; (file.metadata().expect("the file is open").len() - offset) as usize];
    file.read_exact_at(&mut bytes, offset)
        .expect("output only grows");
    String::from_utf8_lossy(&bytes).into_owned()
}
