//! `terminal_send`: typing, and waiting for the answer in the call or in a job.

use std::sync::Arc;

use dsh_agent::CancellationToken;
use dsh_jobs::{Finish, Jobs, Lifespan, Spec};
use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError};
use dsh_world::Signal;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{io::AsyncWriteExt, sync::OwnedMutexGuard};

use super::{
    TerminalTools, Which,
    session::{Input, Terminal},
};
use crate::shell::push_line;

/// A terminal that is reading whole lines silently drops what does not fit.
const MAX_LINE_BYTES: usize = 4000;

pub struct Type(pub Arc<TerminalTools>);

#[derive(Deserialize, JsonSchema)]
pub struct SendArgs {
    #[serde(flatten)]
    session: Which,
    text: String,
    /// Press Enter after it; default true
    submit: Option<bool>,
    /// Return a job that ends when the shell's prompt is back
    run_in_background: Option<bool>,
}

impl Tool for Type {
    type Args = SendArgs;

    fn name(&self) -> &str {
        "terminal_send"
    }

    fn description(&self) -> String {
        "Type into a terminal and get the new output once it wants input, \
         has been quiet for 3 s, or 30 s have passed."
            .into()
    }

    fn preview(&self, args: &SendArgs) -> Preview {
        Preview::new(Action::Execute, &args.text)
    }

    async fn run(&self, args: SendArgs, call: &Call) -> Result<Output, ToolError> {
        let terminal = self.0.get(call, &args.session)?;
        let id = &terminal.id;
        if args.text.lines().any(|line| line.len() > MAX_LINE_BYTES) {
            return Err(ToolError::invalid(format!(
                "a terminal takes lines of up to {MAX_LINE_BYTES} bytes; put longer text in a file"
            )));
        } else if terminal.has_exited() {
            return Err(ToolError::new(
                "NO_SESSION",
                format!("{id} has {}; open another", terminal.status()),
            ));
        }
        let busy = |_| {
            ToolError::new(
                "SEND_ACTIVE",
                format!("{id} is busy with a background send; wait for that job, or kill it"),
            )
        };
        let mut input = terminal.input.clone().try_lock_owned().map_err(busy)?;
        let typed = if args.submit == Some(false) {
            args.text.clone()
        } else {
            format!("{}\r", args.text)
        };
        terminal.expect_answer();

        if args.run_in_background == Some(true) {
            return self.in_background(call, terminal, input, args.text, typed);
        }
        // A program that reads nothing blocks the write, so the wait runs beside it.
        let typing = async {
            _ = input.write_all(typed.as_bytes()).await;
            std::future::pending().await
        };
        let sent = async {
            tokio::select! { wait = typing => wait, wait = terminal.settle() => wait }
        };
        let wait = unless_interrupted(&terminal, &call.cancel, sent)
            .await
            .ok_or_else(ToolError::aborted)?;
        let mut text = terminal.unread.lock().take();
        push_line(
            &mut text,
            &format!("[wait: {wait}]\n[session: {}]", terminal.status()),
        );
        Ok(Output::text(text))
    }
}

impl Type {
    /// Starts a job that types, and ends when the shell's prompt is back.
    fn in_background(
        &self,
        call: &Call,
        terminal: Arc<Terminal>,
        mut input: OwnedMutexGuard<Input>,
        label: String,
        typed: String,
    ) -> Result<Output, ToolError> {
        let jobs =
            self.0.ctx.get::<Jobs>().ok_or_else(|| {
                ToolError::new("NO_JOBS", "background jobs are not available here")
            })?;
        let (output, cancel) = (terminal.unread.lock().clone(), CancellationToken::new());
        let spec = Spec {
            kind: "pty-send",
            label,
            lifespan: Lifespan::Unknown,
            output,
            cancel: cancel.clone(),
        };
        let job = jobs.start(&call.agent, spec, async move {
            let sent = async {
                _ = input.write_all(typed.as_bytes()).await;
                terminal.back_at_prompt().await
            };
            let wait = unless_interrupted(&terminal, &cancel, sent).await;
            *terminal.unread.lock() = Default::default();
            Finish {
                detail: wait.map(|wait| format!("wait: {wait}")),
                ..Finish::default()
            }
        })?;
        Ok(Output::text(format!("started background job {}", job.id)))
    }
}

/// A send that is cancelled interrupts what it started, as Ctrl+C would.
async fn unless_interrupted<T>(
    terminal: &Terminal,
    cancel: &CancellationToken,
    send: impl Future<Output = T>,
) -> Option<T> {
    let outcome = cancel.run_until_cancelled(send).await;
    if outcome.is_none() {
        _ = terminal.control.signal(Signal::Interrupt).await;
    }
    outcome
}
