//! One connection to the far end.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dsh_interaction::Notice;
use dsh_runtime::Ctx;
use dsh_world::{Breach, Capture, LiveOutput, ProcessError, frame};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::protocol::{self, GREETING, HEARTBEAT, Id, Reply, Request, ToClient, ToServer, VERSION};
use crate::target::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection that has failed gets to say why.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The most that a login shell may print before the greeting.
const MAX_NOISE_BYTES: u64 = 64 << 10;
const MAX_COMPLAINT_BYTES: usize = 1024;

pub struct Link {
    name: String,
    frames: mpsc::UnboundedSender<Vec<u8>>,
    next_id: AtomicU64,
    /// The requests that await a reply; `None` once the link has dropped.
    waiting: Mutex<Option<HashMap<Id, Waiter>>>,
}

struct Waiter {
    reply: oneshot::Sender<Result<Reply, ProcessError>>,
    live: Option<LiveOutput>,
}

/// A request that has been sent. Dropping it before its reply cancels it.
pub struct Pending {
    pub id: Id,
    link: Arc<Link>,
    reply: oneshot::Receiver<Result<Reply, ProcessError>>,
    answered: bool,
}

impl Link {
    /// Connects, and serves the link from a task of `ctx`. The error names the cause and the way out.
    pub async fn open(
        ctx: &Ctx,
        target: &Target,
        breaches: Arc<Mutex<Vec<Breach>>>,
    ) -> Result<Arc<Self>, String> {
        let (name, program) = (&target.name, &target.argv[0]);
        let mut command = Command::new(program);
        command
            .args(&target.argv[1..])
            .env_clear()
            .envs(target.env.clone());
        // In a group of its own, so that Ctrl+C stops the turn and not the link.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut carrier = command
            .spawn()
            .map_err(|error| format!("cannot run {program}: {error}"))?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) = (
            carrier.stdin.take(),
            carrier.stdout.take(),
            carrier.stderr.take(),
        ) else {
            unreachable!("all three streams are piped");
        };
        let mut stdout = BufReader::new(stdout);
        let mut complaint = Capture::new(0, MAX_COMPLAINT_BYTES);
        let greeting = tokio::select! {
            greeting = timeout(CONNECT_TIMEOUT, greeting(&mut stdout)) => greeting.ok().flatten(),
            never = listen(&mut stderr, &mut complaint) => match never {},
        };
        if greeting.as_deref() != Some(VERSION) {
            let _ = carrier.start_kill();
            let _ = timeout(LAST_WORDS, complaint.read(&mut stderr)).await;
            return Err(match greeting {
                Some(version) => format!(
                    "{name} has dsh {version}, and this is dsh {VERSION}; \
                     install the same version on both"
                ),
                None => format!(
                    "no dsh answered at {name}{}\nCheck that you can reach it without a prompt, \
                     and that dsh {VERSION} is on its PATH or named by `program` in the \
                     world-remote row",
                    quoted(&complaint)
                ),
            });
        }

        let (frames, queued) = mpsc::unbounded_channel();
        let waiting = Mutex::new(Some(HashMap::new()));
        let link = Arc::new(Self {
            name: name.clone(),
            frames,
            next_id: AtomicU64::new(0),
            waiting,
        });
        let (served, notices) = (link.clone(), ctx.clone());
        // When this task is dropped, the far end sees its input close, ends its processes and exits.
        let serving = async move {
            complaint.take_text();
            let Err(fault) = tokio::select! {
                ended = send(stdin, queued) => ended,
                ended = served.receive(stdout, &notices, &breaches) => ended,
                never = listen(&mut stderr, &mut complaint) => match never {},
            };
            served.waiting.lock().take();
            let _ = carrier.start_kill();
            let news = format!(
                "The link to {} dropped ({fault}), and its processes end. \
                 The next operation reconnects",
                served.name
            );
            Notice::warn(&notices, news + &quoted(&complaint));
        };
        ctx.spawn(serving).map_err(|error| error.to_string())?;
        Ok(link)
    }

    pub fn is_up(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Sends a request. An error here means that the far end never got it.
    pub fn start(
        self: &Arc<Self>,
        request: Request,
        live: Option<LiveOutput>,
    ) -> Result<Pending, ProcessError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let frame = frame::encode(&ToServer::Request(id, Box::new(request)));
        let frame = frame.map_err(|error| ProcessError::NotStarted(error.to_string()))?;
        let (reply, replied) = oneshot::channel();
        let down = || ProcessError::NotStarted(format!("the link to {} is down", self.name));
        self.waiting
            .lock()
            .as_mut()
            .ok_or_else(down)?
            .insert(id, Waiter { reply, live });
        self.frames.send(frame).map_err(|_| down())?;
        Ok(Pending {
            id,
            link: self.clone(),
            reply: replied,
            answered: false,
        })
    }

    /// Sends a request and waits for its reply.
    pub async fn ask(self: &Arc<Self>, request: Request) -> Result<Reply, ProcessError> {
        self.start(request, None)?.reply().await
    }

    pub fn cancel(&self, id: Id) {
        if let Ok(frame) = frame::encode(&ToServer::Cancel(id)) {
            let _ = self.frames.send(frame);
        }
    }

    async fn receive(
        &self,
        mut stdout: BufReader<ChildStdout>,
        ctx: &Ctx,
        breaches: &Mutex<Vec<Breach>>,
    ) -> io::Result<Infallible> {
        let mut received = Vec::new();
        loop {
            match protocol::receive(&mut stdout, &mut received).await? {
                ToClient::Reply(id, reply) => {
                    if let Some(waiter) = self.forget(id) {
                        let _ = waiter.reply.send(*reply);
                    }
                }
                ToClient::Output(id, stream, bytes) => {
                    let live = self
                        .waiting
                        .lock()
                        .as_ref()
                        .and_then(|it| it.get(&id)?.live.clone());
                    live.iter().for_each(|live| live(stream, &bytes));
                }
                ToClient::Breaches(found) => breaches.lock().extend(found),
                ToClient::Notice(text) => Notice::warn(ctx, format!("{}: {text}", self.name)),
                ToClient::Heartbeat => {}
            }
        }
    }

    fn forget(&self, id: Id) -> Option<Waiter> {
        self.waiting.lock().as_mut()?.remove(&id)
    }
}

impl Pending {
    /// Waits for the reply. Giving up the wait does not cancel the request.
    pub async fn reply(&mut self) -> Result<Reply, ProcessError> {
        let reply = (&mut self.reply).await;
        self.answered = true;
        reply.unwrap_or_else(|_| {
            let name = &self.link.name;
            Err(ProcessError::OutcomeUnknown(format!(
                "the link to {name} dropped after it was sent; \
                 check its effects before repeating it"
            )))
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.answered {
            self.link.forget(self.id);
            self.link.cancel(self.id);
        }
    }
}

/// The far end answered with the wrong kind of reply.
pub fn mismatch() -> ProcessError {
    ProcessError::OutcomeUnknown("the reply did not match the request".into())
}

/// The version that the far end greets with.
async fn greeting(stdout: &mut BufReader<ChildStdout>) -> Option<String> {
    let mut lines = stdout.take(MAX_NOISE_BYTES).split(b'\n');
    loop {
        let line = lines.next_segment().await.ok()??;
        if let Some(version) = line.strip_prefix(GREETING.as_bytes()) {
            return Some(String::from_utf8_lossy(version).trim().to_owned());
        }
    }
}

async fn send(
    mut stdin: ChildStdin,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<Infallible> {
    let mut heartbeat =
        tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
    loop {
        let frame = tokio::select! {
            Some(frame) = queued.recv() => frame,
            _ = heartbeat.tick() => frame::encode(&ToServer::Heartbeat)?,
        };
        stdin.write_all(&frame).await?;
    }
}

/// Hears what the carrier says, for as long as this is polled.
async fn listen(stderr: &mut ChildStderr, complaint: &mut Capture) -> Infallible {
    complaint.read(stderr).await;
    std::future::pending().await
}

fn quoted(complaint: &Capture) -> String {
    match complaint.captured().text().trim() {
        "" => ".".into(),
        text => format!(": {text}"),
    }
}
