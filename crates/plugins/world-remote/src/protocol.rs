//! What the two ends say: a line of greeting from the far end, then frames both ways.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use dsh_world::fs::{FsReply, FsRequest};
use dsh_world::{
    Breach, Command, Confinement, DenialSigns, Exit, FsError, Io, Limits, Outcome, ProcessError,
    Signal, Stream, frame,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Starts the greeting. What comes before it is the noise of a login shell.
pub const GREETING: &str = "dsh-world ";
/// Ends the greeting. The messages carry no field names, so both ends must be the same version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How often the near end shows that it is still there.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// After this much silence either end takes the link for dead.
const SILENCE: Duration = Duration::from_secs(60);

/// The most of a stream that one message carries.
pub const CHUNK: usize = 64 << 10;

/// Names a request. That of a [`Request::Spawn`] also names its child.
pub type Id = u64;

#[derive(Serialize, Deserialize)]
pub enum ToServer {
    Request(Id, Box<Request>),
    /// Cancels a request, or ends and forgets a child.
    Cancel(Id),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum ToClient {
    Reply(Id, Box<Result<Reply, ProcessError>>),
    Output(Id, Stream, Bytes),
    /// Sent before the reply of the run that caused them, so that asking takes no round trip.
    Breaches(Vec<Breach>),
    Notice(String),
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Open {
        workspace: PathBuf,
    },
    Fs(FsRequest),
    Run {
        command: Command,
        limits: Limits,
        live: bool,
    },
    Spawn {
        command: Command,
        io: Io,
    },
    Child(Id, ChildOp),
    Probe,
    Check,
    Breaches,
}

/// A stream moves only when asked, so a slow reader holds up its own child and nothing else.
#[derive(Serialize, Deserialize)]
pub enum ChildOp {
    Write(Bytes),
    CloseInput,
    Read(Stream),
    CloseOutput(Stream),
    Wait,
    Foreground,
    Signal(Signal),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Opened(Result<Folders, FsError>),
    Fs(Result<FsReply, FsError>),
    Ran(Outcome),
    /// The child's process id, and how denials read in its sandbox.
    Spawned(u32, DenialSigns),
    /// A process group.
    Group(u32),
    /// Empty at the end of the stream.
    Data(Bytes),
    Exited(Exit),
    Probed(Vec<Confinement>),
    Done,
}

#[derive(Serialize, Deserialize)]
pub struct Folders {
    pub workspace: PathBuf,
    pub home: PathBuf,
}

/// The next message. The end of the pipe and a long silence are both errors.
pub async fn receive<T: DeserializeOwned>(
    pipe: &mut (impl AsyncRead + Unpin),
    received: &mut Vec<u8>,
) -> io::Result<T> {
    loop {
        if let Some(message) = frame::take(received)? {
            received.shrink_to(2 * CHUNK);
            return Ok(message);
        }
        received.reserve(CHUNK);
        if tokio::time::timeout(SILENCE, pipe.read_buf(received)).await?? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
