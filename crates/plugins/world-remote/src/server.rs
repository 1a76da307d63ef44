//! The far end: serves this machine's own providers on standard input and output.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Host, Result};
use dsh_world::fs::{FileKind, Stat};
use dsh_world::{
    Child, Control, Fs, FsError, LiveOutput, Policy, ProcessError, Processes, Stream, frame,
    real_path,
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex as Exclusive, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::protocol::{
    self, CHUNK, ChildOp, Folders, GREETING, Id, Reply, Request, ToClient, ToServer, VERSION,
};

/// Live output is left out while more than this waits for the link. A run's result is not affected.
const MAX_BACKLOG: usize = 1 << 20;

/// Serves until the link ends or falls silent. The providers then end every process.
pub async fn serve(ctx: &Ctx, stop: CancellationToken) -> Result {
    let (frames, mut queued) = mpsc::unbounded_channel();
    let server = Arc::new(Server {
        host: ctx.get().ok_or("there is no host")?,
        fs: ctx.get().ok_or("no row provides the file system")?,
        processes: ctx.get().ok_or("no row provides processes")?,
        frames,
        backlog: AtomicUsize::new(0),
        pending: Mutex::default(),
        children: Mutex::default(),
    });
    let notices = server.clone();
    ctx.on(move |notice: &Notice| drop(notices.send(&ToClient::Notice(notice.text.clone()))))?;

    let sending = async {
        let mut stdout = tokio::io::stdout();
        stdout
            .write_all(format!("\n{GREETING}{VERSION}\n").as_bytes())
            .await?;
        loop {
            stdout.flush().await?;
            let Some(frame) = queued.recv().await else {
                return io::Result::Ok(());
            };
            stdout.write_all(&frame).await?;
            server.backlog.fetch_sub(frame.len(), Relaxed);
        }
    };
    tokio::select! {
        _ = sending => {}
        _ = server.receive() => {}
        () = stop.cancelled() => {}
    }
    Ok(())
}

struct Server {
    host: Arc<Host>,
    fs: Arc<dyn Fs>,
    processes: Arc<dyn Processes>,
    frames: mpsc::UnboundedSender<Vec<u8>>,
    /// The bytes in `frames`.
    backlog: AtomicUsize,
    pending: Mutex<HashMap<Id, CancellationToken>>,
    children: Mutex<HashMap<Id, Arc<Served>>>,
}

/// A child, whose streams are `None` once closed.
struct Served {
    stdin: Exclusive<Option<Box<dyn AsyncWrite + Send + Sync + Unpin>>>,
    outputs: [Exclusive<Option<Box<dyn AsyncRead + Send + Sync + Unpin>>>; 2],
    control: Arc<dyn Control>,
}

impl Server {
    async fn receive(self: &Arc<Self>) -> io::Result<()> {
        let (mut stdin, mut received, mut tasks) = (tokio::io::stdin(), Vec::new(), JoinSet::new());
        loop {
            match protocol::receive(&mut stdin, &mut received).await? {
                ToServer::Request(id, request) => {
                    let cancel = self.pending.lock().entry(id).or_default().clone();
                    tasks.spawn(self.clone().answer(id, *request, cancel));
                }
                ToServer::Cancel(id) => {
                    if let Some(cancel) = self.pending.lock().get(&id) {
                        cancel.cancel();
                    }
                    let child = self.children.lock().remove(&id);
                    tasks.spawn(async move {
                        if let Some(child) = child {
                            child.control.stop().await;
                        }
                    });
                }
                ToServer::Heartbeat => self.send(&ToClient::Heartbeat)?,
            }
            while tasks.try_join_next().is_some() {}
        }
    }

    async fn answer(self: Arc<Self>, id: Id, request: Request, cancel: CancellationToken) {
        // A cancelled run still has a result; nobody waits for any other request that is cancelled.
        let abandon = if let Request::Run { .. } = request {
            CancellationToken::new()
        } else {
            cancel.clone()
        };
        if let Some(reply) = abandon
            .run_until_cancelled(self.perform(id, request, cancel))
            .await
            && let Err(error) = self.send(&ToClient::Reply(id, Box::new(reply)))
        {
            let unsent =
                ProcessError::OutcomeUnknown(format!("the reply could not be sent: {error}"));
            let _ = self.send(&ToClient::Reply(id, Box::new(Err(unsent))));
        }
        self.pending.lock().remove(&id);
    }

    async fn perform(
        self: &Arc<Self>,
        id: Id,
        request: Request,
        cancel: CancellationToken,
    ) -> Result<Reply, ProcessError> {
        Ok(match request {
            Request::Open { workspace } => Reply::Opened(self.open(&workspace).await),
            Request::Fs(request) => Reply::Fs(self.fs.call(request).await),
            Request::Run {
                command,
                limits,
                live,
            } => {
                let confined = !command.policy.is_trusted();
                let outcome = self
                    .processes
                    .run(command, limits, live.then(|| self.relay(id)), cancel)
                    .await;
                if confined {
                    self.report_breaches().await;
                }
                Reply::Ran(outcome?)
            }
            Request::Spawn { command, io } => {
                let Child {
                    stdin,
                    stdout,
                    stderr,
                    control,
                    denial_signs,
                } = self.processes.spawn(command, io).await?;
                let (pid, outputs) = (control.pid(), [stdout, stderr].map(|it| Some(it).into()));
                if !cancel.is_cancelled() {
                    self.children.lock().insert(
                        id,
                        Arc::new(Served {
                            stdin: Some(stdin).into(),
                            outputs,
                            control,
                        }),
                    );
                }
                Reply::Spawned(pid, denial_signs)
            }
            Request::Child(child, op) => {
                let child = self.children.lock().get(&child).cloned();
                child.ok_or(ProcessError::Gone)?.perform(op).await?
            }
            Request::Probe => Reply::Probed(self.processes.probe().await?),
            Request::Check => self.processes.check().await.map(|()| Reply::Done)?,
            Request::Breaches => {
                self.report_breaches().await;
                Reply::Done
            }
        })
    }

    async fn open(&self, workspace: &Path) -> Result<Folders, FsError> {
        let policy = Policy::trusted(&self.host.cwd);
        let Stat { real, kind } = self.fs.stat(&policy, workspace).await?;
        if kind != FileKind::Dir {
            let message = "it is not a folder".into();
            return Err(FsError::Io {
                path: real,
                message,
            });
        }
        Ok(Folders {
            workspace: real,
            home: real_path(&self.host.user_home),
        })
    }

    fn relay(self: &Arc<Self>, id: Id) -> LiveOutput {
        let (server, skipped) = (self.clone(), AtomicU64::new(0));
        Arc::new(move |stream, bytes| {
            if server.backlog.load(Relaxed) > MAX_BACKLOG {
                skipped.fetch_add(bytes.len() as u64, Relaxed);
                return;
            }
            let note = match skipped.swap(0, Relaxed) {
                0 => String::new(),
                count => format!("\n[{count} bytes came faster than the link could carry them]\n"),
            };
            let _ = server.send(&ToClient::Output(
                id,
                stream,
                [note.as_bytes(), bytes].concat().into(),
            ));
        })
    }

    async fn report_breaches(&self) {
        let breaches = self.processes.breaches().await;
        if !breaches.is_empty() {
            let _ = self.send(&ToClient::Breaches(breaches));
        }
    }

    fn send(&self, message: &ToClient) -> io::Result<()> {
        let frame = frame::encode(message)?;
        self.backlog.fetch_add(frame.len(), Relaxed);
        self.frames.send(frame).map_err(io::Error::other)
    }
}

impl Served {
    async fn perform(&self, op: ChildOp) -> Result<Reply, ProcessError> {
        let output = |stream| &self.outputs[usize::from(stream == Stream::Stderr)];
        match op {
            ChildOp::Write(bytes) => {
                let mut stdin = self.stdin.lock().await;
                stdin
                    .as_mut()
                    .ok_or(ProcessError::Gone)?
                    .write_all(&bytes)
                    .await
                    .map_err(|_| ProcessError::Gone)?;
            }
            ChildOp::CloseInput => *self.stdin.lock().await = None,
            ChildOp::Read(stream) => {
                let mut data = BytesMut::with_capacity(CHUNK);
                if let Some(output) = &mut *output(stream).lock().await {
                    output
                        .read_buf(&mut data)
                        .await
                        .map_err(|_| ProcessError::Gone)?;
                }
                return Ok(Reply::Data(Bytes::from(data)));
            }
            ChildOp::CloseOutput(stream) => *output(stream).lock().await = None,
            ChildOp::Wait => return self.control.wait().await.map(Reply::Exited),
            ChildOp::Foreground => return self.control.foreground().await.map(Reply::Group),
            ChildOp::Signal(signal) => return self.control.signal(signal).await.map(Reply::Group),
            ChildOp::Stop => self.control.stop().await,
        }
        Ok(Reply::Done)
    }
}
