//! QuickJS on a thread of its own. Nothing but JSON goes in or out.
//!
//! A feature brings its glue: a `.js` file that turns the helpers of `prelude.js` into methods
//! for [`Engine::call`]. What the glue asks of dsh arrives as typed [`Requests`], and that type
//! is the whole of what a script can reach.

mod thread;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc as blocking,
    },
    time::Duration,
};

use dsh_agent::CancellationToken;
use dsh_json::JsonError;
use dsh_tools::ToolError;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

/// The largest source text.
const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The largest value that may leave a script, as JSON.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Notifications are dropped while a script is this far behind.
const MAX_BACKLOG: usize = 1024;

/// What an engine may use.
#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_mb: usize,
    /// Time spent computing, not waiting.
    pub busy: Duration,
    pub kind: Kind,
}

/// How long a script is meant to live.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It runs to an end. The busy limit is for all of it, and waiting for nothing is an error.
    Program,
    /// It waits for events. The busy limit is for each.
    Resident,
}

/// A failure, on its way out of a script or into one.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    pub code: String,
    pub message: String,
}

impl ScriptError {
    pub const EXCEPTION: &str = "exception";
    pub const SYNTAX: &str = "syntax";
    pub const TIMEOUT: &str = "timeout";
    pub const ABORT: &str = "abort";
    pub const INVALID_OUTPUT: &str = "invalid-output";
    pub const OUTPUT_LIMIT: &str = "output-limit";

    pub fn new(code: &str, message: impl ToString) -> Self {
        Self {
            code: code.into(),
            message: message.to_string(),
        }
    }

    pub fn exception(message: impl ToString) -> Self {
        Self::new(Self::EXCEPTION, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Self::ABORT, "interrupted")
    }
}

impl From<ToolError> for ScriptError {
    fn from(error: ToolError) -> Self {
        Self::new(&error.code, error.message)
    }
}

/// How a call ended, in either direction.
pub type Answer<T = Value> = Result<T, ScriptError>;

/// Reads JSON that a script wrote, which is well formed but may be too much.
pub fn value_of(json: &str) -> Answer {
    dsh_json::parse(json).map_err(|error| match error {
        JsonError::TooManyValues => ScriptError::new(ScriptError::OUTPUT_LIMIT, error),
        JsonError::Invalid(_) => ScriptError::new(
            ScriptError::INVALID_OUTPUT,
            "the value is nested too deeply",
        ),
    })
}

/// Calls into a script. It does not keep the script alive; its [`Requests`] do.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    inputs: blocking::Sender<Input>,
    backlog: AtomicUsize,
    /// Why it ended. It is set before `halted` is cancelled.
    reason: OnceLock<ScriptError>,
    halted: CancellationToken,
}

/// What waits here is JSON text, which is far smaller than its value.
enum Input {
    Call {
        method: &'static str,
        params: String,
        done: Option<oneshot::Sender<Answer>>,
    },
    Answer {
        id: u32,
        answer: String,
    },
    Halt,
}

/// What a script asks of dsh. Dropping this ends the script.
pub struct Requests<R> {
    receiver: mpsc::UnboundedReceiver<(R, Reply)>,
    engine: Engine,
}

/// Answers one request.
pub struct Reply(Box<dyn FnOnce(Answer) + Send + Sync>);

impl Reply {
    pub fn send(self, answer: Answer) {
        self.0(answer);
    }
}

impl Engine {
    /// Starts a fresh engine. If that fails, its first call says why.
    pub fn start<R: DeserializeOwned + Send + 'static>(
        glue: &'static str,
        limits: Limits,
    ) -> (Self, Requests<R>) {
        let (inputs, inbox) = blocking::channel();
        // The prelude bounds this queue: what is in it also counts against the script's memory.
        // That holds only for text, so a request that may wait carries its JSON as a string.
        let (requests, receiver) = mpsc::unbounded_channel();
        let engine = Self(Arc::new(Shared {
            inputs,
            backlog: AtomicUsize::new(0),
            reason: OnceLock::new(),
            halted: CancellationToken::new(),
        }));
        let submit = move |json: &str, reply: Reply| match thread::parse(json) {
            Ok(request) => _ = requests.send((request, reply)),
            Err(error) => reply.send(Err(error)),
        };
        thread::spawn(engine.clone(), glue, limits, inbox, Box::new(submit));
        (engine.clone(), Requests { receiver, engine })
    }

    /// Calls a method of the glue. It returns as soon as the engine halts, even if the thread is stuck.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
    ) -> Answer<T> {
        let (done, answer) = oneshot::channel();
        self.post(method, params, Some(done));
        let value = tokio::select! {
            biased;
            Ok(answer) = answer => answer?,
            reason = self.halted() => return Err(reason),
        };
        serde_path_to_error::deserialize(value)
            .map_err(|error| ScriptError::new(ScriptError::INVALID_OUTPUT, error))
    }

    /// Calls a method without waiting for it.
    pub fn notify(&self, method: &'static str, params: Value) {
        if self.0.backlog.load(Relaxed) < MAX_BACKLOG {
            self.post(method, params, None);
        }
    }

    /// Ends the script, whatever it is doing. The first reason stands.
    pub fn halt(&self, reason: ScriptError) {
        if self.0.reason.set(reason).is_ok() {
            self.0.halted.cancel();
            _ = self.0.inputs.send(Input::Halt);
        }
    }

    /// Why it ended, if it has.
    pub fn reason(&self) -> Option<&ScriptError> {
        self.0.reason.get()
    }

    /// Waits for its end.
    pub async fn halted(&self) -> ScriptError {
        self.0.halted.cancelled().await;
        self.reason().expect("the reason is set first").clone()
    }

    fn post(&self, method: &'static str, params: Value, done: Option<oneshot::Sender<Answer>>) {
        self.0.backlog.fetch_add(1, Relaxed);
        _ = self.0.inputs.send(Input::Call {
            method,
            params: params.to_string(),
            done,
        });
    }
}

impl<R> Requests<R> {
    /// The next request. After the script's end there is none, and this never returns.
    pub async fn next(&mut self) -> (R, Reply) {
        match self.receiver.recv().await {
            Some(request) => request,
            None => std::future::pending().await,
        }
    }
}

impl<R> Drop for Requests<R> {
    fn drop(&mut self) {
        self.engine.halt(ScriptError::new(
            ScriptError::ABORT,
            "the script was stopped",
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The error that ends `code`, once its thread has gone too.
    async fn end_of(code: &str) -> String {
        let limits = Limits {
            memory_mb: 8,
            busy: Duration::from_millis(300),
            kind: Kind::Program,
        };
        let glue = "(host) => ({ run: async (code) => await host.compile('code', code)() })";
        let (engine, requests) = Engine::start::<Value>(glue, limits);
        let error = engine.call::<Value>("run", json!(code)).await.unwrap_err();
        drop(requests);
        while Arc::strong_count(&engine.0) > 1 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        format!("{}: {}", error.code, error.message.lines().next().unwrap())
    }

    #[tokio::test]
    async fn no_loop_outlasts_the_busy_limit() {
        let loops = [
            "for (;;) try { for (;;); } catch {}",
            "for (;;) await null",
            "for (;;) try { new Promise(() => { for (;;); }).catch(() => {}) } catch {}",
            "/^(a+)+$/.test('a'.repeat(64) + 'b')",
        ];
        for end in futures::future::join_all(loops.map(end_of)).await {
            assert_eq!(
                end,
                "timeout: it computed for more than 300 ms without finishing"
            );
        }
    }

    #[tokio::test]
    async fn other_runaways_end_with_their_cause() {
        let cases = [
            (
                "const a = []; for (;;) a.push('x'.repeat(1e5) + a.length)",
                "exception: InternalError: out of memory",
            ),
            (
                "const f = () => f() + 1; f()",
                "exception: RangeError: Maximum call stack size exceeded",
            ),
            (
                "await new Promise(() => {})",
                "exception: it awaits a promise that nothing will settle",
            ),
            (
                "const a = []; a.push(a); return a",
                "invalid-output: not JSON: circular reference",
            ),
            (
                "let a = []; for (let i = 0; i < 200; i++) a = [a]; return a",
                "invalid-output: the value is nested too deeply",
            ),
            (
                "return { seen: new Set() }",
                "invalid-output: not JSON: `seen` holds a Set",
            ),
        ];
        for (code, expected) in cases {
            assert_eq!(end_of(code).await, expected);
        }
    }
}
