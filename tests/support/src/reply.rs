//! What the scripted model answers, on any wire.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

/// One response. Start from a constructor, and set other fields with `Reply { .., ..base }`.
#[derive(Clone, Debug)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// Characters in each streamed delta.
    pub piece: usize,
    /// All input tokens, the cached ones included.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// Whether the reply ends at the output limit.
    pub truncated: bool,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// A body sent in place of the generated stream.
    pub raw: Option<Vec<u8>>,
    pub delivery: Delivery,
}

/// A tool call. Its arguments are sent as they are, so they may be broken.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// How the body reaches the client.
#[derive(Clone, Debug)]
pub enum Delivery {
    Whole,
    /// Nothing is sent until the gate opens.
    After(Gate),
    /// The second half waits for the gate. One that never opens makes a stalled stream.
    PauseMidway(Gate),
    /// The connection drops half way.
    Cut,
}

impl Reply {
    /// A plain answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            reasoning: String::new(),
            calls: Vec::new(),
            piece: 24,
            prompt_tokens: 1000,
            cached_tokens: 0,
            output_tokens: 20,
            truncated: false,
            status: 200,
            headers: Vec::new(),
            raw: None,
            delivery: Delivery::Whole,
        }
    }

    /// The answer given when a script has run out.
    pub fn done() -> Self {
        Self::text("DONE")
    }

    /// One tool call. `arguments` is JSON, or a string to send as it is.
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::text("").and_call(name, arguments)
    }

    /// One `bash` call.
    pub fn bash(command: impl AsRef<str>) -> Self {
        Self::call(
            "bash",
            json!({ "command": command.as_ref(), "description": "Run a command" }),
        )
    }

    /// An HTTP error with the usual JSON body.
    pub fn error(status: u16, message: &str) -> Self {
        let kind = if status == 400 {
            "invalid_request_error"
        } else {
            "api_error"
        };
        Self {
            status,
            ..Self::json(&json!({ "error": { "message": message, "type": kind } }))
        }
    }

    /// A JSON body instead of a stream.
    pub fn json(body: &Value) -> Self {
        Self::raw(body.to_string()).header("content-type", "application/json")
    }

    /// Exactly these bytes, as an event stream unless a header says otherwise.
    pub fn raw(body: impl Into<Vec<u8>>) -> Self {
        Self {
            raw: Some(body.into()),
            ..Self::text("")
        }
    }

    /// Exactly these events.
    pub fn events(events: &[Value]) -> Self {
        Self::raw(crate::wire::frames(events))
    }

    /// Adds a tool call with an id of its own.
    pub fn and_call(mut self, name: &str, arguments: impl ToString) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = format!("call_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        self.calls.push(Call {
            id,
            name: name.to_owned(),
            arguments: arguments.to_string(),
        });
        self
    }

    /// Thinks before it answers.
    pub fn thinking(self, reasoning: impl Into<String>) -> Self {
        Self {
            reasoning: reasoning.into(),
            ..self
        }
    }

    /// Sets a response header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Delays, pauses or cuts the body.
    pub fn delivered(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }
}

/// Holds a reply back until the test is ready. Clones share one gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    /// Lets every waiting reply go on, now and later.
    pub fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub(crate) fn wait(&self) {
        self.0.1.wait_while(&mut self.0.0.lock(), |open| !*open);
    }
}
