//! JSON-RPC over a child's pipes, with the protocol's `Content-Length` framing.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use dsh_agent::CancellationToken;
use dsh_runtime::Ctx;
use dsh_world::{Capture, Child};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::{mpsc, oneshot},
};

use crate::LspError;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_HEADER_BYTES: u64 = 8192;
const MAX_COMPLAINT_BYTES: usize = 600;
/// A server that leaves this many messages unread is taken for dead.
const MAX_UNSENT: usize = 256;
/// How long a server that has hung up gets to say why.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// What a server sent, not yet parsed. As a tree of values it could take forty times its size.
pub type Json = Box<RawValue>;

/// Hears a server's notifications and requests. `None` is for a method that it does not know.
pub type Handler = Box<dyn Fn(&str, &RawValue) -> Option<Value> + Send + Sync>;

/// Dropping it ends the server.
pub struct Connection(Arc<Shared>);

struct Shared {
    outgoing: mpsc::Sender<Value>,
    state: Mutex<State>,
    close: CancellationToken,
}

#[derive(Default)]
struct State {
    last_id: u64,
    pending: HashMap<u64, oneshot::Sender<Result<Json, LspError>>>,
    /// Why it ended.
    ended: Option<String>,
}

#[derive(Deserialize)]
struct Incoming {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Json,
    #[serde(default)]
    result: Json,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

impl Connection {
    /// Talks to `child` on a task of `ctx`.
    pub fn open(ctx: &Ctx, child: Child, handler: Handler) -> Result<Self, LspError> {
        let (outgoing, unsent) = mpsc::channel(MAX_UNSENT);
        let shared = Arc::new(Shared {
            outgoing,
            state: Mutex::default(),
            close: CancellationToken::new(),
        });
        ctx.spawn(shared.clone().serve(child, unsent, handler))
            .map_err(|error| LspError::NotStarted(error.to_string()))?;
        Ok(Self(shared))
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.0.send(json!({"method": method, "params": params}));
    }

    /// Sends a request at once; the future gives its answer.
    pub fn request(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Json, LspError>> + use<> {
        let (answer, answered) = oneshot::channel();
        let shared = self.0.clone();
        let mut state = self.0.state.lock();
        if state.ended.is_none() {
            state.last_id += 1;
            let id = state.last_id;
            state.pending.retain(|_, waiting| !waiting.is_closed());
            state.pending.insert(id, answer);
            shared.send(json!({"id": id, "method": method, "params": params}));
        }
        async move { answered.await.unwrap_or_else(|_| Err(shared.stopped())) }
    }

    pub fn has_ended(&self) -> bool {
        self.0.state.lock().ended.is_some()
    }

    /// Waits until the server has gone.
    pub async fn ended(&self) -> LspError {
        self.0.close.cancelled().await;
        self.0.stopped()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close.cancel();
    }
}

impl Shared {
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        if self.outgoing.try_send(message).is_err() {
            self.close.cancel();
        }
    }

    fn stopped(&self) -> LspError {
        LspError::Stopped(
            self.state
                .lock()
                .ended
                .clone()
                .unwrap_or_else(|| "it was shut down".into()),
        )
    }

    async fn serve(
        self: Arc<Self>,
        child: Child,
        mut unsent: mpsc::Receiver<Value>,
        handler: Handler,
    ) {
        let Child {
            mut stdin,
            stdout,
            stderr,
            control,
            ..
        } = child;
        let reading = async {
            let mut stdout = BufReader::new(stdout);
            while let Some(body) = read_frame(&mut stdout).await? {
                match serde_json::from_slice(&body) {
                    Ok(message) => self.receive(message, &handler),
                    Err(error) => {
                        tracing::debug!("a language server sent a broken message: {error}")
                    }
                }
            }
            Ok(())
        };
        let writing = async {
            while let Some(body) = unsent.recv().await.map(|message| message.to_string()) {
                stdin
                    .write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
                    .await?;
                stdin.flush().await?;
            }
            Ok(())
        };
        let talking = async {
            let ended: io::Result<()> = tokio::select! {
                ended = reading => ended,
                ended = writing => ended,
                () = self.close.cancelled() => return "it reads nothing".into(),
            };
            match (
                tokio::time::timeout(LAST_WORDS, control.wait()).await,
                ended,
            ) {
                (Ok(Ok(exit)), _) => exit.to_string(),
                (_, Err(error)) => error.to_string(),
                (_, Ok(())) => "it closed its output".into(),
            }
        };
        let mut complaints = Capture::new(0, MAX_COMPLAINT_BYTES);
        let listening = async {
            complaints.read(stderr).await;
            std::future::pending().await
        };
        let why: String =
            tokio::select! { biased; never = listening => never, why = talking => why };

        let mut state = self.state.lock();
        state.ended = Some(
            format!("{why}\n{}", complaints.take_text())
                .trim_end()
                .into(),
        );
        state.pending.clear();
        self.close.cancel();
    }

    fn receive(&self, message: Incoming, handler: &Handler) {
        match (message.id, message.method) {
            (Some(id), Some(method)) => self.send(match handler(&method, &message.params) {
                Some(result) => json!({"id": id, "result": result}),
                None => json!({"id": id, "error": {"code": -32601, "message": "method not found"}}),
            }),
            (None, Some(method)) => drop(handler(&method, &message.params)),
            (id, None) => {
                if let Some(waiting) =
                    id.and_then(|id| self.state.lock().pending.remove(&id.as_u64()?))
                {
                    _ = waiting.send(message.error.map_or(Ok(message.result), |error| {
                        Err(LspError::Refused(error.message))
                    }));
                }
            }
        }
    }
}

/// The next message's body. Whatever else a server prints between messages is passed over.
async fn read_frame(mut input: impl AsyncBufRead + Unpin) -> io::Result<Option<Vec<u8>>> {
    let mut length = None;
    loop {
        let mut line = Vec::new();
        if (&mut input)
            .take(MAX_HEADER_BYTES)
            .read_until(b'\n', &mut line)
            .await?
            == 0
        {
            return Ok(None);
        }
        // Lines that are already buffered never yield, so a flood of them would starve other tasks.
        tokio::task::coop::consume_budget().await;
        let line = String::from_utf8_lossy(&line).to_ascii_lowercase();
        match (line.rsplit_once("content-length:"), length) {
            (Some((_, value)), _) => length = value.trim().parse::<usize>().ok(),
            (None, Some(length)) if line.trim().is_empty() => {
                if length > MAX_MESSAGE_BYTES {
                    return Err(io::Error::other("it sent a message of more than 16 MiB"));
                }
                let mut body = vec![0; length];
                return input.read_exact(&mut body).await.map(|_| Some(body));
            }
            (None, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_are_found_among_noise_and_bounded() {
        let stream = "starting\n\nready Content-Length: 2\r\nContent-Type: x\r\n\r\né\n\
                      content-length:1\r\n\r\n7Content-Length: 99999999\r\n\r\n";
        let mut input = BufReader::with_capacity(3, stream.as_bytes());
        assert_eq!(read_frame(&mut input).await.unwrap(), Some("é".into()));
        assert_eq!(read_frame(&mut input).await.unwrap(), Some("7".into()));
        assert!(read_frame(&mut input).await.is_err());
        assert_eq!(read_frame(&mut input).await.unwrap(), None);
    }
}
