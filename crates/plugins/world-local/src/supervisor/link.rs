//! dsh's side of a supervisor.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dsh_world::{Control, Exit, ProcessError, Signal, frame};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::protocol::{Id, READY, Reply, Request, Start};

/// How long a backend may take to bring a supervisor up.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_COMPLAINT_BYTES: u64 = 4096;

type Answer = (Reply, Vec<OwnedFd>);
/// The requests that await a reply; `None` once the supervisor is gone.
type Waiting = Mutex<Option<HashMap<Id, oneshot::Sender<Answer>>>>;

/// Owns the tasks that serve supervisors and their processes.
#[derive(Default)]
pub struct Lifetime {
    ending: CancellationToken,
    tasks: TaskTracker,
}

impl Lifetime {
    /// Runs a task that is dropped at the end.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.ending.clone().run_until_cancelled_owned(task));
    }

    /// Hangs up on every supervisor, and returns once their trees are gone.
    pub async fn end(&self) {
        self.ending.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A running supervisor. Once this is dropped, it exits after the last process that it holds.
pub struct Supervisor {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
}

impl Supervisor {
    /// Runs `command`, which must end in a supervisor. The error is the runner's own complaint:
    /// no command has run yet, so none can have forged it.
    pub async fn start(
        mut command: tokio::process::Command,
        lifetime: &Lifetime,
    ) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .current_dir("/");
        // Its own session keeps it from the user's terminal, and from signals to dsh's group.
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let mut runner = command.spawn()?;
        drop(command);

        ours.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(ours)?.into_split();
        let (frames, queued) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        // Ids mark processes, so they must differ from those of a dsh that runs inside this one.
        let supervisor = Self {
            frames,
            waiting: waiting.clone(),
            next_id: fastrand::u64(1..1 << 62).into(),
        };
        let ready = supervisor.expect(READY);
        let (ending, gone) = (lifetime.ending.child_token(), lifetime.ending.child_token());
        let hang_up = ending.clone().drop_guard();
        lifetime.tasks.spawn(async move {
            let receiving = async {
                let _ = receive(reader, &waiting).await;
                waiting.lock().take();
                gone.cancel();
            };
            let sending =
                gone.run_until_cancelled(ending.run_until_cancelled(send(writer, queued)));
            tokio::join!(receiving, sending);
        });

        if let Ok(Ok(_)) = timeout(START_TIMEOUT, ready).await {
            hang_up.disarm();
            return Ok(supervisor);
        }
        let _ = runner.start_kill();
        let mut complaint = Vec::new();
        if let Some(stderr) = runner.stderr.take() {
            let _ = timeout(
                START_TIMEOUT,
                stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint),
            )
            .await;
        }
        let complaint = String::from_utf8_lossy(&complaint);
        let last_line = complaint.lines().rfind(|line| !line.trim().is_empty());
        Err(io::Error::other(
            last_line
                .unwrap_or("it did not come up, and gave no reason")
                .to_owned(),
        ))
    }

    pub fn is_alive(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Starts a process, and returns it with the descriptors that [`Start::attach`] asked for.
    pub async fn spawn(
        self: Arc<Self>,
        start: Start,
    ) -> Result<(Process, Vec<OwnedFd>), ProcessError> {
        let exit_id = self.id();
        let exited = self.expect(exit_id).map(|answer| match answer {
            Ok((Reply::Exited(exit), _)) => Ok(exit),
            _ => Err(lost()),
        });
        let (id, started) = self.ask(&Request::Start(start, exit_id))?;
        // Made before the answer, so that a caller who gives up now still ends the process.
        let exited = exited.boxed().shared();
        let mut process = Process {
            supervisor: self,
            id,
            pid: 0,
            exited,
            released: false.into(),
        };
        match started.await {
            Ok((Reply::Started { pid, .. }, descriptors)) => {
                process.pid = pid;
                Ok((process, descriptors))
            }
            Ok((Reply::Refused(error), _)) => {
                process.release();
                process
                    .supervisor
                    .waiting
                    .lock()
                    .as_mut()
                    .and_then(|it| it.remove(&exit_id));
                Err(error)
            }
            _ => Err(lost()),
        }
    }

    fn id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn expect(&self, id: Id) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.insert(id, answer);
        }
        answered
    }

    fn ask(&self, request: &Request) -> Result<(Id, oneshot::Receiver<Answer>), ProcessError> {
        let id = self.id();
        let frame = frame::encode(&(id, request))
            .map_err(|error| ProcessError::NotStarted(error.to_string()))?;
        let answered = self.expect(id);
        // If the supervisor is gone, `answered` says so.
        let _ = self.frames.send(frame);
        Ok((id, answered))
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.ask(&Request::Retire);
    }
}

/// A process under a supervisor. Dropping it ends its tree, unless it was released.
pub struct Process {
    supervisor: Arc<Supervisor>,
    id: Id,
    pid: u32,
    exited: Shared<BoxFuture<'static, Result<Exit, ProcessError>>>,
    released: AtomicBool,
}

impl Process {
    /// Lets what it left in the background live on.
    pub fn release(&self) {
        self.released.store(true, Ordering::Relaxed);
    }

    async fn group(&self, signal: Option<Signal>) -> Result<u32, ProcessError> {
        match self
            .supervisor
            .ask(&Request::Foreground(self.id, signal))?
            .1
            .await
        {
            Ok((Reply::Group(Some(group)), _)) => Ok(group),
            Ok(_) => Err(ProcessError::Gone),
            Err(_) => Err(lost()),
        }
    }
}

#[async_trait]
impl Control for Process {
    fn pid(&self) -> u32 {
        self.pid
    }

    async fn wait(&self) -> Result<Exit, ProcessError> {
        self.exited.clone().await
    }

    async fn foreground(&self) -> Result<u32, ProcessError> {
        self.group(None).await
    }

    async fn signal(&self, signal: Signal) -> Result<u32, ProcessError> {
        self.group(Some(signal)).await
    }

    async fn stop(&self) {
        self.release();
        if let Ok((_, stopped)) = self.supervisor.ask(&Request::Stop(self.id)) {
            let _ = stopped.await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !*self.released.get_mut() {
            let _ = self.supervisor.ask(&Request::Stop(self.id));
        }
    }
}

fn lost() -> ProcessError {
    ProcessError::OutcomeUnknown("its supervisor was killed, and all its processes with it".into())
}

/// Dropping `writer` is what tells the supervisor to kill its tree, so an empty queue does not.
async fn send(
    mut writer: OwnedWriteHalf,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    while let Some(frame) = queued.recv().await {
        writer.write_all(&frame).await?;
    }
    std::future::pending().await
}

async fn receive(reader: OwnedReadHalf, waiting: &Waiting) -> io::Result<()> {
    let (mut received, mut arrived) = (Vec::new(), VecDeque::new());
    let socket = reader.as_ref();
    while socket
        .async_io(Interest::READABLE, || {
            read(socket, &mut received, &mut arrived)
        })
        .await?
        > 0
    {
        while let Some((id, reply)) = frame::take::<(Id, Reply)>(&mut received)? {
            let count = if let Reply::Started { descriptors, .. } = reply {
                descriptors
            } else {
                0
            };
            let descriptors = arrived.drain(..count.min(arrived.len())).collect();
            if let Some(answer) = waiting.lock().as_mut().and_then(|it| it.remove(&id)) {
                let _ = answer.send((reply, descriptors));
            }
        }
    }
    Ok(())
}

/// Reads what is there, with any descriptors that came along.
fn read(
    socket: &UnixStream,
    bytes: &mut Vec<u8>,
    descriptors: &mut VecDeque<OwnedFd>,
) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    const FLAGS: MsgFlags = MsgFlags::MSG_CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    const FLAGS: MsgFlags = MsgFlags::empty();

    let (mut chunk, mut control) = ([0; 1024], nix::cmsg_space!([RawFd; 3]));
    let mut data = [IoSliceMut::new(&mut chunk)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), FLAGS)?;
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            for fd in raw {
                // SAFETY: the kernel has just made this descriptor for us.
                let fd = unsafe { OwnedFd::from_raw_fd(fd) };
                #[cfg(not(target_os = "linux"))]
                nix::fcntl::fcntl(&fd, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC))?;
                descriptors.push_back(fd);
            }
        }
    }
    let count = message.bytes;
    bytes.extend_from_slice(&chunk[..count]);
    Ok(count)
}
