//! A minimal editor, which speaks the Agent Client Protocol to `dsh acp`.

use std::{
    io::Write,
    process::{ChildStdin, Stdio},
};

use serde_json::{Value, json};

use crate::{Desk, Outcome, Running, until};

/// One connection.
pub struct Editor {
    pub process: Running,
    /// The `update` of each `session/update` that has been read.
    pub updates: Vec<Value>,
    input: ChildStdin,
    /// Bytes of output that have been read.
    read: u64,
    next_id: u64,
}

impl Editor {
    /// Starts `dsh acp` and initializes it.
    pub fn start(desk: &Desk) -> Self {
        Self::start_with(desk, &[])
    }

    /// The same, with flags.
    pub fn start_with(desk: &Desk, flags: &[&str]) -> Self {
        let mut process = Running::spawn(desk.command(&["acp"]).args(flags).stdin(Stdio::piped()));
        let mut editor = Self {
            input: process.take_stdin(),
            process,
            updates: Vec::new(),
            read: 0,
            next_id: 0,
        };
        editor.call(
            "initialize",
            json!({ "protocolVersion": 1, "clientCapabilities": {} }),
        );
        editor
    }

    /// Opens a session in the desk's workspace, and gives its id.
    #[track_caller]
    pub fn new_session(&mut self, desk: &Desk) -> String {
        let response = self.call("session/new", json!({ "cwd": desk.work, "mcpServers": [] }));
        response["result"]["sessionId"]
            .as_str()
            .unwrap_or_else(|| panic!("{response}"))
            .to_owned()
    }

    /// Sends a text prompt without waiting for its end.
    pub fn begin(&mut self, session: &str, text: &str) {
        self.request(
            "session/prompt",
            json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] }),
        );
    }

    /// Sends a text prompt, and gives the stop reason.
    #[track_caller]
    pub fn prompt(&mut self, session: &str, text: &str) -> String {
        self.begin(session, text);
        let response = self.next_message();
        response["result"]["stopReason"]
            .as_str()
            .unwrap_or_else(|| panic!("{response}"))
            .to_owned()
    }

    /// Sends a request, and gives the next message that is not an update.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params);
        self.next_message()
    }

    /// Answers a request for permission with its first option, which allows the call once.
    pub fn allow(&mut self, question: &Value) {
        let option = &question["params"]["options"][0]["optionId"];
        let outcome = json!({ "outcome": "selected", "optionId": option });
        self.send(json!({ "id": question["id"], "result": { "outcome": outcome } }));
    }

    /// Sends any message.
    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_line(&message.to_string());
    }

    /// Sends any line.
    pub fn send_line(&mut self, line: &str) {
        self.input
            .write_all(format!("{line}\n").as_bytes())
            .expect("dsh is reading");
    }

    /// Reads up to the next response or request, keeping the updates on the way.
    pub fn next_message(&mut self) -> Value {
        let mut found = None;
        until("a message from dsh", || {
            for line in self
                .process
                .out_from(self.read)
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
            {
                self.read += line.len() as u64;
                let mut message: Value =
                    serde_json::from_str(line).expect("stdout holds only frames");
                if message["method"] != "session/update" {
                    found = Some(message);
                    break;
                }
                self.updates.push(message["params"]["update"].take());
            }
            found.is_some()
        });
        found.expect("the wait has ended")
    }

    /// The updates of one kind.
    pub fn seen(&self, kind: &str) -> Vec<&Value> {
        self.updates
            .iter()
            .filter(|update| update["sessionUpdate"] == kind)
            .collect()
    }

    /// The text of all chunks of one kind.
    pub fn text(&self, kind: &str) -> String {
        self.seen(kind)
            .iter()
            .filter_map(|chunk| chunk["content"]["text"].as_str())
            .collect()
    }

    /// Closes the connection, and waits for dsh to end.
    pub fn close(self) -> Outcome {
        drop(self.input);
        self.process.wait()
    }

    fn request(&mut self, method: &str, params: Value) {
        self.next_id += 1;
        self.send(json!({ "id": self.next_id, "method": method, "params": params }));
    }
}
