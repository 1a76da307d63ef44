//! The supervisor's own side: one thread and no async runtime.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};

use dsh_world::{Exit, ProcessError, frame};
use landlock_run::tree;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, sigaction};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::{Pid, tcgetpgrp};

use super::protocol::{Attach, Id, MARK, READY, Reply, Request, Start};
use super::stop::Stopping;

/// How often a tree that is being stopped is looked at, in milliseconds.
const STOP_POLL: u8 = 10;

/// Serves the socket on standard input until it closes.
pub fn main() -> ExitCode {
    match Server::new() {
        Ok(mut server) => {
            // Whatever ended the conversation, the tree ends with it.
            let _ = server.serve();
            server.kill_all();
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("the supervisor could not start: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Server {
    socket: UnixStream,
    /// Readable after any signal.
    alarm: UnixStream,
    /// Commands whose process group still has members.
    groups: HashMap<Id, Group>,
    stopping: Vec<(Id, Stopping)>,
    retired: bool,
}

struct Group {
    leader: Pid,
    /// The id under which to report the leader's exit, until it has been reported.
    exit: Option<Id>,
    terminal: Option<OwnedFd>,
}

impl Server {
    fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        {
            // A descriptor that dsh inherited would be a way past the sandbox.
            // SAFETY: nothing in this process has opened one yet.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
            // Commands may not trace the process that reports on them.
            nix::sys::prctl::set_dumpable(false)?;
        }
        tree::adopt_orphans()?;
        Ok(Self {
            socket: io::stdin().as_fd().try_clone_to_owned()?.into(),
            alarm: catch_signals()?,
            groups: HashMap::new(),
            stopping: Vec::new(),
            retired: false,
        })
    }

    fn serve(&mut self) -> io::Result<()> {
        self.reply(READY, &Reply::Done, &[])?;
        let (mut received, mut chunk) = (Vec::new(), [0; 16 << 10]);
        loop {
            let timeout = PollTimeout::from((!self.stopping.is_empty()).then_some(STOP_POLL));
            let mut sources =
                [&self.socket, &self.alarm].map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
            match poll(&mut sources, timeout) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            if sources[0].any() == Some(true) {
                match self.socket.read(&mut chunk)? {
                    0 => return Ok(()),
                    count => received.extend_from_slice(&chunk[..count]),
                }
            }
            while let Some((id, request)) = frame::take(&mut received)? {
                self.handle(id, request)?;
            }
            let _ = self.alarm.read(&mut chunk);
            let has_children = self.reap()?;
            let stopped: Vec<_> = self
                .stopping
                .extract_if(.., |(_, it)| it.advance())
                .collect();
            for (id, _) in stopped {
                self.reply(id, &Reply::Done, &[])?;
            }
            if self.retired && !has_children {
                return Ok(());
            }
        }
    }

    fn handle(&mut self, id: Id, request: Request) -> io::Result<()> {
        match request {
            Request::Start(start, exit) => match spawn(id, &start) {
                Ok((leader, mut ends)) => {
                    let started = Reply::Started {
                        pid: leader.as_raw() as u32,
                        descriptors: ends.len(),
                    };
                    let terminal = matches!(start.attach, Attach::Terminal { .. });
                    let sent = self.reply(id, &started, &ends);
                    let terminal = ends.pop().filter(|_| terminal);
                    self.groups.insert(
                        id,
                        Group {
                            leader,
                            exit: Some(exit),
                            terminal,
                        },
                    );
                    sent?;
                }
                Err(error) => self.reply(id, &Reply::Refused(refusal(&start, &error)), &[])?,
            },
            Request::Foreground(process, signal) => {
                let group = self.groups.get(&process).map(|group| {
                    let front = group.terminal.as_ref().and_then(|it| tcgetpgrp(it).ok());
                    front
                        .filter(|front| front.as_raw() > 0)
                        .unwrap_or(group.leader)
                });
                let group = group.filter(|&group| killpg(group, signal.map(system_signal)).is_ok());
                self.reply(id, &Reply::Group(group.map(|it| it.as_raw() as u32)), &[])?;
            }
            Request::Stop(process) => {
                let group = self.groups.get(&process);
                // An interactive shell ignores `SIGTERM`.
                let on_terminal = group.is_some_and(|group| group.terminal.is_some());
                let signal = if on_terminal {
                    Signal::SIGHUP
                } else {
                    Signal::SIGTERM
                };
                self.stopping.push((
                    id,
                    Stopping::begin(process, group.map(|it| it.leader), signal),
                ));
            }
            Request::Retire => self.retired = true,
        }
        Ok(())
    }

    /// Reports the commands that have exited, and says whether any child is left.
    fn reap(&mut self) -> io::Result<bool> {
        let has_children = loop {
            let mut status = 0;
            // SAFETY: the call writes only `status`. The wrapper in `nix` would lose an exit by a
            // real-time signal.
            let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
            if pid <= 0 {
                break pid == 0;
            }
            let mut led = self
                .groups
                .values_mut()
                .filter(|group| group.leader.as_raw() == pid);
            if let Some(id) = led.find_map(|group| group.exit.take()) {
                self.reply(id, &Reply::Exited(exit(status)), &[])?;
            }
        };
        self.groups
            .retain(|_, group| group.exit.is_some() || killpg(group.leader, None).is_ok());
        Ok(has_children)
    }

    fn reply(&mut self, id: Id, reply: &Reply, descriptors: &[OwnedFd]) -> io::Result<()> {
        let frame = frame::encode(&(id, reply))?;
        let mut sent = 0;
        if !descriptors.is_empty() {
            let raw: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
            let (data, rights) = ([IoSlice::new(&frame)], [ControlMessage::ScmRights(&raw)]);
            sent = sendmsg::<()>(
                self.socket.as_raw_fd(),
                &data,
                &rights,
                MsgFlags::empty(),
                None,
            )?;
        }
        self.socket.write_all(&frame[sent..])
    }

    fn kill_all(&self) {
        for group in self.groups.values() {
            let _ = killpg(group.leader, Signal::SIGKILL);
        }
        tree::kill_descendants();
        // dsh may leave now; it need not wait for the namespaces to be taken down.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Starts a process that leads its own group, and returns dsh's ends of its streams.
fn spawn(id: Id, start: &Start) -> io::Result<(Pid, Vec<OwnedFd>)> {
    let (program, args) = start
        .argv
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(&start.cwd)
        .env("PWD", &start.cwd);
    for (name, value) in &start.env {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env(MARK, id.to_string());
    let mut ends = Vec::new();
    if let Attach::Terminal { rows, cols } = start.attach {
        ends.push(open_terminal(&mut command, rows, cols)?);
    } else {
        let stdin = if let Attach::Pipes = start.attach {
            Stdio::piped()
        } else {
            Stdio::null()
        };
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
    }
    let child = command.spawn()?;
    let pid = Pid::from_raw(child.id() as i32);
    let pipes = [
        child.stdout.map(OwnedFd::from),
        child.stderr.map(Into::into),
        child.stdin.map(Into::into),
    ];
    ends.extend(pipes.into_iter().flatten());
    Ok((pid, ends))
}

/// Gives `command` a session with a new terminal, and returns the master side.
fn open_terminal(command: &mut Command, rows: u16, cols: u16) -> io::Result<OwnedFd> {
    let (master, slave) = pty_process::blocking::open().map_err(io::Error::other)?;
    master
        .resize(pty_process::Size::new(rows, cols))
        .map_err(io::Error::other)?;
    let stream = || slave.as_fd().try_clone_to_owned();
    command.stdin(stream()?).stdout(stream()?).stderr(stream()?);
    let take_terminal = || {
        nix::unistd::setsid()?;
        // SAFETY: this request takes an integer and touches no memory.
        Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY as _, 0) })?;
        Ok(())
    };
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(take_terminal) };
    Ok(master.into())
}

fn refusal(start: &Start, error: &io::Error) -> ProcessError {
    let program = start.argv.first().cloned().unwrap_or_default();
    if !start.cwd.is_dir() {
        ProcessError::NotStarted(format!(
            "its working folder {} does not exist",
            start.cwd.display()
        ))
    } else if error.kind() == io::ErrorKind::NotFound {
        ProcessError::NotFound(program)
    } else {
        ProcessError::NotStarted(format!("{program}: {error}"))
    }
}

fn exit(status: i32) -> Exit {
    if libc::WIFEXITED(status) {
        return Exit::Code(libc::WEXITSTATUS(status));
    }
    let number = libc::WTERMSIG(status);
    Exit::Signal(Signal::try_from(number).map_or(number.to_string(), |signal| signal.to_string()))
}

fn system_signal(signal: dsh_world::Signal) -> Signal {
    match signal {
        dsh_world::Signal::Interrupt => Signal::SIGINT,
        dsh_world::Signal::Terminate => Signal::SIGTERM,
        dsh_world::Signal::Kill => Signal::SIGKILL,
        dsh_world::Signal::Suspend => Signal::SIGTSTP,
        dsh_world::Signal::Hangup => Signal::SIGHUP,
    }
}

/// Turns signals into bytes on the returned socket. Catching the polite ones keeps a stray `kill`
/// from ending the supervisor, and unlike ignoring them is not inherited by commands.
fn catch_signals() -> io::Result<UnixStream> {
    static BELL: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn ring(_: i32) {
        let errno = Errno::last_raw();
        // SAFETY: the descriptor was stored before the handler was set, and is never closed.
        let bell = unsafe { BorrowedFd::borrow_raw(BELL.load(Ordering::Relaxed)) };
        let _ = nix::unistd::write(bell, &[0]);
        Errno::set_raw(errno);
    }
    let (alarm, bell) = UnixStream::pair()?;
    alarm.set_nonblocking(true)?;
    bell.set_nonblocking(true)?;
    BELL.store(std::os::fd::IntoRawFd::into_raw_fd(bell), Ordering::Relaxed);
    let action = SigAction::new(
        SigHandler::Handler(ring),
        SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    for signal in [
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
    ] {
        // SAFETY: the handler makes only calls that are safe in one.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(alarm)
}
