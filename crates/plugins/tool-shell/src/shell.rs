//! What the shell tools share: how a shell is started, watched and reported.

use std::{convert::Infallible, sync::Arc, time::Duration};

use dsh_agent::Agent;
use dsh_jobs::Backlog;
use dsh_runtime::{Ctx, Host, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::{Call, Output, ToolError, Tools, View};
use dsh_world::{Command, Policy, ProcessError, Processes};

pub const INJECT: &[&str] = &[
    <Tools as Service>::NAME,
    <dyn Processes>::NAME,
    <Sandbox as Service>::NAME,
    Host::NAME,
];

/// The services that start shells.
pub struct Shells {
    pub processes: Arc<dyn Processes>,
    pub sandbox: Arc<Sandbox>,
    host: Arc<Host>,
}

impl Shells {
    pub fn new(ctx: &Ctx) -> Result<Self> {
        Ok(Self {
            processes: ctx.require()?,
            sandbox: ctx.require()?,
            host: ctx.require()?,
        })
    }

    /// A script for `bash`, with the variables that tell it which session runs it.
    pub fn command(&self, agent: &Agent, script: &str, policy: Policy) -> Command {
        let command = Command::shell(script, policy)
            .env("DSH_SHELL", "1")
            .env("DSH_HOME", self.host.home.to_string_lossy())
            .env("DSH_SESSION_ID", &**agent.id());
        match agent.session.path() {
            Some(log) => command.env("DSH_SESSION_JSONL", log.to_string_lossy()),
            None => command,
        }
    }
}

/// The newest output of a running command, for its card. However fast it prints, front ends get
/// a few small updates a second.
#[derive(Clone)]
pub struct Live(pub Backlog);

impl Default for Live {
    fn default() -> Self {
        Self(Backlog::new(0, 4000))
    }
}

impl Live {
    /// Passes it on for as long as this is polled.
    pub async fn show(&self, call: &Call) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_millis(80)).await;
            if let text = self.0.take()
                && !text.is_empty()
            {
                call.progress(text);
            }
        }
    }
}

/// Adds a line, after ending the one before.
pub fn push_line(text: &mut String, line: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(line);
}

/// A command's result. Front ends show its notes in their own way, so the view names them.
#[derive(Default)]
pub struct Report {
    pub text: String,
    notes: Vec<String>,
}

impl Report {
    /// Adds what the command printed.
    pub fn output(&mut self, stdout: &str, stderr: &str) {
        const STDERR: &str = "[stderr]\n";
        self.text += stdout;
        match (stdout, stderr) {
            ("", "") => self.note("(no output)"),
            (_, "") => {}
            ("", _) => self.note(STDERR),
            _ => push_line(&mut self.text, STDERR),
        }
        self.text += stderr;
    }

    /// Adds a line that is for the model alone.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        push_line(&mut self.text, &note);
        self.notes.push(note);
    }

    /// A command that fails is still a result, not an error.
    pub fn finish(self, exit_code: Option<i32>, trouble: Option<String>) -> Output {
        Output::text(self.text).with_view(View::Command {
            exit_code,
            trouble,
            notes: self.notes,
        })
    }

    /// The result of a command that was killed at the user's wish.
    pub fn interrupted(mut self) -> Output {
        const LEAD: &str = "interrupted; the command was killed. Its output so far:";
        self.notes.push(format!("Error: {LEAD}"));
        let error = ToolError::new("ABORTED", format!("{LEAD}\n{}", self.text));
        Output::from(error).with_view(View::Command {
            exit_code: None,
            trouble: Some("interrupted".into()),
            notes: self.notes,
        })
    }
}

pub fn explain(error: ProcessError) -> ToolError {
    ToolError::new(error.code(), error.to_string())
}

pub fn require_command(command: &str) -> Result<(), ToolError> {
    if command.trim().is_empty() {
        Err(ToolError::invalid("command is blank"))
    } else if command.contains('\0') {
        Err(ToolError::invalid(
            "command holds a NUL byte; write it as \\0 in printf",
        ))
    } else {
        Ok(())
    }
}
