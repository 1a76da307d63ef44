//! `terminal_*`: debuggers, REPLs and other programs that need a terminal.

mod session;

use std::{path::PathBuf, sync::Arc};

use dsh_agent::{CancellationToken, PerAgent};
use dsh_jobs::{Finish, Jobs, Lifespan, Spec};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result};
use dsh_sandbox::ModeChanging;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use dsh_world::{Io, Signal};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::{
    jobs::NoArgs,
    shell::{self, Shells, explain, push_line},
};
use session::{PROMPT, Terminal};

const MAX_OPEN: usize = 10;
const MAX_SCROLLBACK_LINES: usize = 10_000;
/// A terminal that is reading whole lines silently drops what does not fit.
const MAX_LINE_BYTES: usize = 4000;

pub struct TerminalTools {
    ctx: Ctx,
    shells: Shells,
    owned: PerAgent<Mutex<Owned>>,
}

#[derive(Default)]
struct Owned {
    open: Vec<Arc<Terminal>>,
    started: u32,
}

impl Plugin for TerminalTools {
    const NAME: &'static str = "tool-terminal";
    const INJECT: &'static [&'static str] = shell::INJECT;
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let tools = ctx.require::<Tools>()?;
        let terminals = Arc::new(Self {
            shells: Shells::new(&ctx)?,
            ctx: ctx.clone(),
            owned: PerAgent::default(),
        });
        tools.register(&ctx, Open(terminals.clone()))?;
        tools.register(&ctx, Type(terminals.clone()))?;
        tools.register(&ctx, Read(terminals.clone()))?;
        tools.register(&ctx, Raise(terminals.clone()))?;
        tools.register(&ctx, Close(terminals.clone()))?;
        tools.register(&ctx, List(terminals.clone()))?;
        // A terminal keeps the sandbox that it was opened in.
        ctx.on_serial(move |event: Arc<ModeChanging>| {
            let open = terminals
                .owned
                .get(&event.agent)
                .lock()
                .open
                .iter()
                .find(|it| !it.has_exited())
                .map(|it| it.title());
            std::future::ready(Ok(open.map(|title| {
                format!("terminal {title} is open; ask the agent to close it first")
            })))
        })?;
        Ok(())
    }
}

impl TerminalTools {
    fn list(&self, call: &Call) -> Vec<Arc<Terminal>> {
        self.owned.get(&call.agent).lock().open.clone()
    }

    fn get(&self, call: &Call, Which { id }: &Which) -> Result<Arc<Terminal>, ToolError> {
        let found = self
            .list(call)
            .into_iter()
            .find(|terminal| terminal.id == *id);
        found.ok_or_else(|| {
            ToolError::new(
                "NO_SESSION",
                format!("you have no terminal session {id:?}; see terminal_list"),
            )
        })
    }
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    #[serde(rename = "sessionId")]
    id: String,
}

struct Open(Arc<TerminalTools>);

#[derive(Deserialize, JsonSchema)]
struct OpenArgs {
    /// Always "shell"
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    cwd: Option<PathBuf>,
}

impl Tool for Open {
    type Args = OpenArgs;

    fn name(&self) -> &str {
        "terminal_open"
    }

    fn description(&self) -> String {
        "Open an interactive shell on a terminal, for REPLs, debuggers and programs that ask questions. Otherwise use bash.".into()
    }

    async fn run(
        &self,
        OpenArgs { kind, name, cwd }: OpenArgs,
        call: &Call,
    ) -> Result<Output, ToolError> {
        let (shells, open) = (&self.0.shells, self.0.list(call));
        if kind != "shell" {
            return Err(ToolError::new(
                "NO_BACKEND",
                format!("there is no terminal type {kind:?}; use \"shell\""),
            ));
        } else if name.is_some() && open.iter().any(|terminal| terminal.name == name) {
            return Err(ToolError::new(
                "DUPLICATE_NAME",
                "a terminal session has that name already; see terminal_list",
            ));
        } else if open.len() >= MAX_OPEN {
            return Err(ToolError::new(
                "SESSION_LIMIT",
                format!("{MAX_OPEN} terminal sessions are open; close one first"),
            ));
        }
        let policy = shells.sandbox.policy(&call.agent);
        let script = format!(
            "PS1='{PROMPT}' PROMPT_COMMAND= HISTFILE= exec bash --noprofile --norc --noediting -i +H"
        );
        let mut command = shells.command(&call.agent, &script, policy);
        command.cwd = cwd.unwrap_or_default();
        let child = shells
            .processes
            .spawn(
                command,
                Io::Terminal {
                    rows: 40,
                    cols: 160,
                },
            )
            .await
            .map_err(explain)?;
        let terminal = {
            let owned = self.0.owned.get(&call.agent);
            let mut owned = owned.lock();
            owned.started += 1;
            let terminal =
                Terminal::attach(&call.agent, format!("pty-{}", owned.started), name, child)?;
            owned.open.push(terminal.clone());
            terminal
        };
        call.cancel.run_until_cancelled(terminal.settle()).await;
        Ok(Output::text(format!(
            "started terminal session {} [type: shell]\n{}",
            terminal.title(),
            terminal.unread.lock().take()
        )))
    }
}

struct Type(Arc<TerminalTools>);

#[derive(Deserialize, JsonSchema)]
struct SendArgs {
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
        "Type into a terminal and get the new output once it wants input, has been quiet for 3 s, or 30 s have passed.".into()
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
            let jobs = self.0.ctx.get::<Jobs>().ok_or_else(|| {
                ToolError::new("NO_JOBS", "background jobs are not available here")
            })?;
            let (output, cancel) = (terminal.unread.lock().clone(), CancellationToken::new());
            let spec = Spec {
                kind: "pty-send",
                label: args.text,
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
            return Ok(Output::text(format!("started background job {}", job.id)));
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

struct Read(Arc<TerminalTools>);

#[derive(Deserialize, JsonSchema)]
struct ReadArgs {
    #[serde(flatten)]
    session: Which,
    /// Newest lines to skip
    offset: Option<usize>,
    /// Default 500
    count: Option<usize>,
}

impl Tool for Read {
    type Args = ReadArgs;

    fn name(&self) -> &str {
        "terminal_read"
    }

    fn description(&self) -> String {
        "Read a terminal's scrollback.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    async fn run(&self, args: ReadArgs, call: &Call) -> Result<Output, ToolError> {
        Ok(Output::text(self.0.get(call, &args.session)?.scrollback(
            |scrollback| {
                let mut lines: Vec<_> = scrollback
                    .lines()
                    .rev()
                    .take(MAX_SCROLLBACK_LINES)
                    .collect();
                lines.reverse();
                let end = lines.len().saturating_sub(args.offset.unwrap_or(0));
                let start = end.saturating_sub(args.count.unwrap_or(500));
                format!(
                    "{}\n[lines: {}-{end} of {}]",
                    lines[start..end].join("\n"),
                    end.min(start + 1),
                    lines.len()
                )
            },
        )))
    }
}

struct Raise(Arc<TerminalTools>);

#[derive(Deserialize, JsonSchema)]
struct SignalArgs {
    #[serde(flatten)]
    session: Which,
    signal: Signal,
}

impl Tool for Raise {
    type Args = SignalArgs;

    fn name(&self) -> &str {
        "terminal_signal"
    }

    fn description(&self) -> String {
        "Signal the program in a terminal's foreground.".into()
    }

    async fn run(&self, args: SignalArgs, call: &Call) -> Result<Output, ToolError> {
        let control = &self.0.get(call, &args.session)?.control;
        if args.signal == Signal::Kill
            && control.foreground().await.map_err(explain)? == control.pid()
        {
            return Err(ToolError::invalid(
                "only the shell is in the foreground; use terminal_close to end it",
            ));
        }
        let group = control.signal(args.signal).await.map_err(explain)?;
        Ok(Output::text(format!(
            "signalled foreground process group {group}"
        )))
    }
}

struct Close(Arc<TerminalTools>);

impl Tool for Close {
    type Args = Which;

    fn name(&self) -> &str {
        "terminal_close"
    }

    fn description(&self) -> String {
        "Close a terminal and end all that runs in it.".into()
    }

    async fn run(&self, session: Which, call: &Call) -> Result<Output, ToolError> {
        let terminal = self.0.get(call, &session)?;
        terminal.control.stop().await;
        self.0
            .owned
            .get(&call.agent)
            .lock()
            .open
            .retain(|open| open.id != terminal.id);
        Ok(Output::text(format!(
            "closed terminal session {}",
            terminal.id
        )))
    }
}

struct List(Arc<TerminalTools>);

impl Tool for List {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "terminal_list"
    }

    fn description(&self) -> String {
        "List your terminals.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    async fn run(&self, _: NoArgs, call: &Call) -> Result<Output, ToolError> {
        let rows = self.0.list(call).into_iter().map(|it| {
            format!(
                "{} [shell] {} pid={}",
                it.title(),
                it.status(),
                it.control.pid()
            )
        });
        Ok(Output::text(
            rows.reduce(|rows, row| rows + "\n" + &row)
                .unwrap_or_else(|| "(no terminal sessions)".into()),
        ))
    }
}
