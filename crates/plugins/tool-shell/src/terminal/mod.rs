//! `terminal_*`: debuggers, REPLs and other programs that need a terminal.

mod send;
mod session;

use std::{path::PathBuf, sync::Arc};

use dsh_agent::PerAgent;
use dsh_runtime::{Ctx, NoConfig, Plugin, Result};
use dsh_sandbox::ModeChanging;
use dsh_tools::{Call, Conduct, Output, Tool, ToolError, Tools};
use dsh_world::{Io, Signal};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    jobs::NoArgs,
    shell::{self, Shells, explain},
};
use session::{PROMPT, Terminal};

const MAX_OPEN: usize = 10;
const WINDOW: Io = Io::Terminal {
    rows: 40,
    cols: 160,
};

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
        tools.register(&ctx, send::Type(terminals.clone()))?;
        tools.register(&ctx, Read(terminals.clone()))?;
        tools.register(&ctx, Raise(terminals.clone()))?;
        tools.register(&ctx, Close(terminals.clone()))?;
        tools.register(&ctx, List(terminals.clone()))?;
        // A terminal keeps the sandbox that it was opened in.
        ctx.on_serial(move |event: Arc<ModeChanging>| {
            let open = terminals.owned.get(&event.agent).lock().open.clone();
            let objection = open.iter().find(|it| !it.has_exited()).map(|it| {
                format!(
                    "terminal {} is open; ask the agent to close it first",
                    it.title()
                )
            });
            std::future::ready(Ok(objection))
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
        "Open an interactive shell on a terminal, for REPLs, debuggers and programs that \
         ask questions. Otherwise use bash."
            .into()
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
            "PS1='{PROMPT}' PROMPT_COMMAND= HISTFILE= \
             exec bash --noprofile --norc --noediting -i +H"
        );
        let mut command = shells.command(&call.agent, &script, policy);
        command.cwd = cwd.unwrap_or_default();
        let spawned = shells.processes.spawn(command, WINDOW).await;
        let child = spawned.map_err(explain)?;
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
        let terminal = self.0.get(call, &args.session)?;
        let (offset, count) = (args.offset.unwrap_or(0), args.count.unwrap_or(500));
        Ok(Output::text(terminal.scrollback(offset, count)))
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
