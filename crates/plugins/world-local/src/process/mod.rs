//! The process seam on this machine.

mod caches;
mod input;
mod pool;
mod put_back;
mod recorder;
mod terminal;
mod tripwire;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dsh_credentials::Credentials;
use dsh_runtime::{Ctx, Host};
use dsh_world::{
    Access, Breach, Captured, Child, Command, Confinement, Control, DenialSigns, Ending, Exit, Io,
    Limits, LiveOutput, Machine, Mode, Outcome, Policy, ProcessError, Processes, Stream, git,
};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use input::Input;
use pool::{Pool, Sandbox, Supervised};
use recorder::Recorder;
use tripwire::{Tripwires, Watch};

use crate::Config;
use crate::supervisor::{Attach, Process, Start};

const CHUNK: usize = 64 << 10;
/// How long output is still collected after a command has exited, if something holds its pipes.
const LINGER: Duration = Duration::from_millis(150);
/// The most that a pipe can hold, and so the most that an exited command can have left unread.
const PIPE_BYTES: usize = 1 << 20;

/// The processes of this machine.
pub struct LocalProcesses {
    pool: Pool,
    tripwires: Arc<Tripwires>,
    /// A long-lived child is watched from each input until breaches are next asked for.
    stirred: Arc<Mutex<Vec<Watch>>>,
    /// The checkouts that lay in each workspace before its first command.
    nested: Mutex<HashMap<PathBuf, Arc<[PathBuf]>>>,
}

impl LocalProcesses {
    /// Starts nothing until the first command.
    pub fn new(ctx: Ctx, host: Arc<Host>, machine: Arc<Machine>, config: Config) -> Self {
        Self {
            pool: Pool::new(ctx, host, machine, config),
            tripwires: Arc::default(),
            stirred: Arc::default(),
            nested: Mutex::default(),
        }
    }

    /// Kills every process, and returns once they are gone.
    pub async fn shut_down(&self) {
        self.pool.lifetime.end().await;
        self.tripwires.check();
    }

    /// Runs `change`. If a person gave it full access, what it does to guarded paths stands.
    pub async fn excusing<T>(&self, policy: &Policy, change: impl Future<Output = T>) -> T {
        let approved = policy.mode == Mode::DangerFullAccess && !policy.is_trusted();
        if approved {
            self.tripwires.check();
        }
        let result = change.await;
        if approved {
            self.tripwires.accept();
        }
        result
    }

    async fn supervisor(&self, policy: &Policy) -> Result<(Supervised, Access), ProcessError> {
        let is_confined = policy.mode != Mode::DangerFullAccess;
        if is_confined {
            self.tripwires.check();
        }
        let mut access = policy.access(&self.pool.machine);
        if is_confined {
            let mut nested = self.nested.lock();
            let nested = nested
                .entry(access.workspace().to_owned())
                .or_insert_with_key(|workspace| git::nested_checkouts(workspace).into());
            access = access.with_nested(nested.clone());
        }
        Ok((self.pool.get(policy, &access).await?, access))
    }

    /// A function that begins to watch for a long-lived child, unless that has begun.
    fn stirrer(&self, access: Access, sandbox: Arc<Sandbox>) -> impl Fn() + use<> {
        let (tripwires, stirred) = (self.tripwires.clone(), self.stirred.clone());
        move || {
            let mut stirred = stirred.lock();
            if !stirred.iter().any(|watch| watch.is_for(&sandbox)) {
                tripwires.check();
                stirred.push(tripwires.watch(access.revisited(), sandbox.clone()));
            }
        }
    }

    async fn run_to_end(
        &self,
        command: &Command,
        limits: Limits,
        live: Option<LiveOutput>,
        cancel: CancellationToken,
    ) -> Result<Outcome, ProcessError> {
        let (supervised, access) = self.supervisor(&command.policy).await?;
        if cancel.is_cancelled() {
            return Err(ProcessError::NotStarted("it was cancelled".into()));
        }
        let attach = if command.stdin.is_empty() {
            Attach::Outputs
        } else {
            Attach::Pipes
        };
        let request = request(command, &access, attach);
        let Supervised {
            supervisor,
            sandbox,
        } = supervised;
        let _watch = sandbox
            .clone()
            .map(|sandbox| self.tripwires.watch(access, sandbox));
        let (process, descriptors) = supervisor.spawn(request).await?;
        let (stdout, stderr, stdin) = pipes(descriptors).map_err(unreadable)?;

        let exited = CancellationToken::new();
        let waiting = async {
            let timeout = limits.timeout.unwrap_or(Duration::MAX);
            let ending = tokio::select! {
                biased;
                _ = process.wait() => Ending::Finished,
                () = cancel.cancelled() => Ending::Cancelled,
                () = sleep(timeout) => Ending::TimedOut,
            };
            match ending {
                Ending::Finished => process.release(),
                Ending::Cancelled | Ending::TimedOut => process.stop().await,
            }
            exited.cancel();
            // A process that is stuck in the kernel reports no exit, even after `SIGKILL`.
            let exit = tokio::time::timeout(LINGER, process.wait()).await;
            (exit.unwrap_or(Ok(Exit::Signal("SIGKILL".into()))), ending)
        };
        let feeding = exited.run_until_cancelled(async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(&command.stdin).await;
            }
        });
        let spill_dir = || self.pool.machine.spill_dir(&command.policy.workspace);
        let collect = |pipe, stream| {
            let live = live.clone();
            let show = move |bytes: &[u8]| live.iter().for_each(|live| live(stream, bytes));
            self.collect(pipe, Recorder::new(limits, &spill_dir), show, &exited)
        };
        let (stdout, stderr) = (
            collect(stdout, Stream::Stdout),
            collect(stderr, Stream::Stderr),
        );
        let ((exit, ending), stdout, stderr, _) = tokio::join!(waiting, stdout, stderr, feeding);

        let exit = exit?;
        let denied = match (&sandbox, &exit) {
            // Standard output counts too, since `2>&1` is everywhere.
            (Some(sandbox), &Exit::Code(code @ 1..)) => [&stderr, &stdout]
                .iter()
                .any(|output| sandbox.denial_signs.explain(code, &output.text())),
            _ => false,
        };
        Ok(Outcome {
            exit,
            ending,
            stdout,
            stderr,
            denied,
            enforcement: sandbox.map(|it| it.enforcement),
        })
    }

    /// Reads a pipe to its end, or until shortly after the command has `exited`.
    async fn collect(
        &self,
        mut pipe: pipe::Receiver,
        mut recorder: Recorder<'_>,
        show: impl Fn(&[u8]),
        exited: &CancellationToken,
    ) -> Captured {
        let lingered = async {
            exited.cancelled().await;
            sleep(LINGER).await;
        };
        tokio::pin!(lingered);
        // Masked before anything is cut, shown or saved, so that no piece of a key gets further.
        let credentials = self.pool.ctx.get::<Credentials>();
        let mut keys = credentials.map(|it| it.filter()).unwrap_or_default();
        let mut keep = |bytes: &[u8]| {
            if !bytes.is_empty() {
                show(bytes);
                recorder.push(bytes);
            }
        };
        let (mut chunk, mut after_exit) = (Vec::with_capacity(CHUNK), 0);
        let is_held_open = loop {
            chunk.clear();
            let size = tokio::select! {
                biased;
                read = pipe.read_buf(&mut chunk) => match read {
                    Ok(size @ 1..) => size,
                    Ok(0) | Err(_) => break false,
                },
                () = &mut lingered => break true,
            };
            keys.mask(&mut chunk);
            keep(&chunk);
            if exited.is_cancelled() {
                after_exit += size;
            }
            if after_exit > PIPE_BYTES {
                break true;
            }
        };
        keep(&keys.finish());
        if is_held_open {
            // Closing the pipe would kill a server in the background at its next line of output.
            self.pool.lifetime.spawn(async move {
                chunk.resize(CHUNK, 0);
                while let Ok(1..) = pipe.read(&mut chunk).await {
                    sleep(Duration::from_millis(10)).await;
                }
            });
        }
        recorder.finish()
    }
}

#[async_trait]
impl Processes for LocalProcesses {
    async fn run(
        &self,
        command: Command,
        limits: Limits,
        live: Option<LiveOutput>,
        cancel: CancellationToken,
    ) -> Result<Outcome, ProcessError> {
        self.excusing(
            &command.policy,
            self.run_to_end(&command, limits, live, cancel),
        )
        .await
    }

    async fn spawn(&self, command: Command, io: Io) -> Result<Child, ProcessError> {
        let (supervised, access) = self.supervisor(&command.policy).await?;
        let attach = match io {
            Io::Pipes => Attach::Pipes,
            Io::Terminal { rows, cols } => Attach::Terminal { rows, cols },
        };
        let request = request(&command, &access, attach);
        let watch = supervised
            .sandbox
            .clone()
            .map(|sandbox| self.stirrer(access, sandbox));
        watch.iter().for_each(|begin| begin());
        let (process, descriptors) = supervised.supervisor.spawn(request).await?;
        let mut child = child(process, descriptors, io).map_err(unreadable)?;
        if let Some((before_write, sandbox)) = watch.zip(supervised.sandbox) {
            child.denial_signs = sandbox.denial_signs.clone();
            child.stdin = Box::new(Input {
                stream: child.stdin,
                before_write,
            });
        }
        Ok(child)
    }

    async fn probe(&self) -> Result<Vec<Confinement>, ProcessError> {
        Ok(self.pool.probe().await)
    }

    async fn check(&self) -> Result<(), ProcessError> {
        self.pool.check().await
    }

    async fn breaches(&self) -> Vec<Breach> {
        self.stirred.lock().clear();
        self.tripwires.check();
        self.tripwires.take_breaches()
    }
}

fn request(command: &Command, access: &Access, attach: Attach) -> Start {
    // Collecting drops the slash that joining an empty path leaves.
    let cwd = access.workspace().join(&command.cwd).components().collect();
    Start {
        argv: command.argv.clone(),
        cwd,
        env: command.env.clone(),
        attach,
    }
}

fn child(process: Process, mut descriptors: Vec<OwnedFd>, io: Io) -> io::Result<Child> {
    let control = Arc::new(process);
    if io == Io::Pipes {
        let (stdout, stderr, stdin) = pipes(descriptors)?;
        let stdin = Box::new(stdin.ok_or_else(too_few)?);
        return Ok(Child {
            stdin,
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            control,
            denial_signs: DenialSigns::default(),
        });
    }
    let (screen, keyboard) = terminal::split(descriptors.pop().ok_or_else(too_few)?)?;
    Ok(Child {
        stdin: Box::new(keyboard),
        stdout: Box::new(screen),
        stderr: Box::new(tokio::io::empty()),
        control,
        denial_signs: DenialSigns::default(),
    })
}

fn pipes(
    descriptors: Vec<OwnedFd>,
) -> io::Result<(pipe::Receiver, pipe::Receiver, Option<pipe::Sender>)> {
    let mut descriptors = descriptors.into_iter();
    let mut output = || pipe::Receiver::from_owned_fd(descriptors.next().ok_or_else(too_few)?);
    Ok((
        output()?,
        output()?,
        descriptors
            .next()
            .map(pipe::Sender::from_owned_fd)
            .transpose()?,
    ))
}

fn too_few() -> io::Error {
    io::Error::other("too many files are open")
}

fn unreadable(error: io::Error) -> ProcessError {
    ProcessError::OutcomeUnknown(format!(
        "it was stopped, because its output could not be read: {error}"
    ))
}
