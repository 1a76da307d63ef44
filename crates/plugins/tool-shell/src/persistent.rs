//! `bash`: one shell for each agent, which keeps its folder, variables and functions.
//!
//! The shell reads its script from a pipe. Each command is one `eval` of a quoted string, so broken
//! syntax cannot swallow what follows, and then a line that prints a random mark and the status.

use std::{sync::Arc, time::Duration};

use dsh_agent::PerAgent;
use dsh_jobs::Backlog;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_sandbox::final_denial_note;
use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError, Tools};
use dsh_world::{Control, DenialSigns, Exit, Io, Policy};
use memchr::{memchr, memmem, memrchr};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Mutex, mpsc},
};

use crate::shell::{self, Live, Report, Shells, explain, push_line, require_command};

/// Marks go to a descriptor of their own, which a command's `exec >file` leaves alone.
const START: &str = "exec bash -s 2>&1 99>&1";
/// What is kept of a command's output.
const HEAD_BYTES: usize = 6_000;
const TAIL_BYTES: usize = 10_000;
/// Starts a mark.
const SEPARATOR: u8 = 0x1e;
const RESET: &str =
    "[the shell was reset: its folder, variables and background processes are gone]";
/// How long the last output of a shell that has exited may take to arrive.
const DRAIN: Duration = Duration::from_millis(200);

pub struct PersistentBash {
    shells: Shells,
    open: PerAgent<Mutex<Option<Shell>>>,
    config: Config,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How long a command may run before the shell is reset.
    timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            timeout_ms: 300_000,
        }
    }
}

impl Plugin for PersistentBash {
    const NAME: &'static str = "tool-bash-persistent";
    const INJECT: &'static [&'static str] = shell::INJECT;
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        ctx.require::<Tools>()?.register(
            &ctx,
            Self {
                shells: Shells::new(&ctx)?,
                open: PerAgent::default(),
                config,
            },
        )?;
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    command: String,
}

impl Tool for PersistentBash {
    type Args = Args;

    fn name(&self) -> &str {
        "bash"
    }

    fn description(&self) -> String {
        format!(
            "Run a command in a bash that keeps its folder and variables between calls. \
             It has no stdin, and is killed after {} s; start servers with &. \
             Long output keeps its start and end.",
            self.config.timeout_ms.div_ceil(1000)
        )
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Execute, &args.command)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        require_command(&args.command)?;
        let policy = self.shells.sandbox.policy(&call.agent);
        let slot = self.open.get(&call.agent);
        let mut slot = slot.lock().await;
        let mut report = Report::default();
        let mut shell = match slot.take() {
            Some(shell) if shell.policy == policy && !shell.statuses.is_closed() => shell,
            stale => {
                if stale.is_some() {
                    report.text = format!("{RESET}\n");
                }
                self.start(call, policy).await?
            }
        };

        let (live, control) = (shell.live.clone(), shell.control.clone());
        let end = tokio::select! {
            biased;
            Some(status) = shell.run(&args.command) => End::Status(status),
            exit = control.wait() => End::ShellExited(exit.map_err(explain)?),
            () = tokio::time::sleep(Duration::from_millis(self.config.timeout_ms)) => End::TimedOut,
            () = call.cancel.cancelled() => End::Interrupted,
            never = live.show(call) => match never {},
        };
        if !matches!(end, End::Status(_)) {
            control.stop().await;
            _ = tokio::time::timeout(DRAIN, async {
                while shell.statuses.recv().await.is_some() {}
            })
            .await;
        }
        live.0.take();
        let printed = shell.output.take();
        report.output(&printed, "");

        let (exit_code, trouble) = match end {
            End::Status(status) => {
                if shell.denial_signs.explain(status, &printed) {
                    report.note(final_denial_note(shell.policy.mode));
                }
                *slot = Some(shell);
                if status != 0 {
                    report.note(format!("[{}]", Exit::Code(status)));
                }
                (Some(status), None)
            }
            End::ShellExited(Exit::Code(code)) => {
                (Some(code), Some(format!("shell exited: code {code}")))
            }
            End::ShellExited(Exit::Signal(name)) => {
                (None, Some(format!("shell killed by signal: {name}")))
            }
            End::TimedOut => (
                None,
                Some(format!("timed out after {}ms", self.config.timeout_ms)),
            ),
            End::Interrupted => {
                push_line(&mut report.text, RESET);
                return Ok(report.interrupted());
            }
        };
        if let Some(trouble) = &trouble {
            push_line(&mut report.text, &format!("[{trouble}]\n{RESET}"));
        }
        Ok(report.finish(exit_code, trouble))
    }
}

enum End {
    Status(i32),
    ShellExited(Exit),
    TimedOut,
    Interrupted,
}

impl PersistentBash {
    async fn start(&self, call: &Call, policy: Policy) -> Result<Shell, ToolError> {
        let command = self.shells.command(&call.agent, START, policy.clone());
        let spawned = self.shells.processes.spawn(command, Io::Pipes).await;
        let child = spawned.map_err(explain)?;
        let output = Backlog::new(HEAD_BYTES, TAIL_BYTES);
        let live = Live::default();
        let (sender, statuses) = mpsc::channel(1);
        let nonce = format!("{:032x}", fastrand::u128(..));
        // Reading goes on between calls, or a server left running would block on its own output.
        call.agent.ctx.spawn(pump(
            child.stdout,
            Marks::new(&nonce),
            [output.clone(), live.0.clone()],
            sender,
        ))?;
        Ok(Shell {
            policy,
            stdin: child.stdin,
            control: child.control,
            denial_signs: child.denial_signs,
            nonce,
            output,
            live,
            statuses,
        })
    }
}

/// Dropping it ends its whole tree.
struct Shell {
    policy: Policy,
    stdin: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    control: Arc<dyn Control>,
    denial_signs: DenialSigns,
    nonce: String,
    output: Backlog,
    live: Live,
    statuses: mpsc::Receiver<i32>,
}

impl Shell {
    /// The command's status, or `None` if the shell went away.
    async fn run(&mut self, command: &str) -> Option<i32> {
        let quoted = command.replace('\'', r"'\''");
        let mark = format!("\\{SEPARATOR:03o}{}%d\\n", self.nonce);
        // The command does not get the marks' descriptor, so it cannot close it for good.
        let script = format!(
            "builtin eval -- '{quoted}' </dev/null 99>&-\n\
             builtin printf '{mark}' $? >&99\n"
        );
        self.stdin.write_all(script.as_bytes()).await.ok()?;
        self.stdin.flush().await.ok()?;
        self.statuses.recv().await
    }
}

async fn pump(
    mut stdout: impl AsyncRead + Unpin,
    mut marks: Marks,
    sinks: [Backlog; 2],
    statuses: mpsc::Sender<i32>,
) {
    let mut chunk = vec![0; 32 << 10];
    while let Ok(size @ 1..) = stdout.read(&mut chunk).await {
        if let Some(status) = marks.feed(&chunk[..size], |text| {
            sinks.iter().for_each(|sink| sink.push(text))
        }) {
            _ = statuses.try_send(status);
        }
    }
}

/// Takes the marks out of a stream that may be split anywhere.
struct Marks {
    mark: Vec<u8>,
    /// The end of the stream so far, if it may be the start of a mark.
    pending: Vec<u8>,
}

impl Marks {
    fn new(nonce: &str) -> Self {
        Self {
            mark: [&[SEPARATOR], nonce.as_bytes()].concat(),
            pending: Vec::new(),
        }
    }

    /// Passes on the output, and returns the status if its mark is now whole.
    fn feed(&mut self, chunk: &[u8], mut output: impl FnMut(&[u8])) -> Option<i32> {
        self.pending.extend(chunk);
        let mut status = None;
        if let Some(start) = memmem::find(&self.pending, &self.mark)
            && let Some(length) = memchr(b'\n', &self.pending[start..])
        {
            status =
                String::from_utf8_lossy(&self.pending[start + self.mark.len()..start + length])
                    .parse()
                    .ok();
            output(&self.pending[..start]);
            self.pending.drain(..=start + length);
        }
        let may_be_mark = |rest: &[u8]| {
            self.mark.starts_with(rest)
                || rest.starts_with(&self.mark) && rest.len() <= self.mark.len() + 3
        };
        let held = memrchr(SEPARATOR, &self.pending).filter(|&at| may_be_mark(&self.pending[at..]));
        output(
            self.pending
                .drain(..held.unwrap_or(self.pending.len()))
                .as_slice(),
        );
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_found_however_the_stream_is_split() {
        let stream = b"a\x1eno\x1e\x1enonce127\nlater";
        for size in 1..=stream.len() {
            let (mut marks, mut output) = (Marks::new("nonce"), Vec::<u8>::new());
            let statuses: Vec<_> = stream
                .chunks(size)
                .filter_map(|chunk| marks.feed(chunk, |text| output.extend(text)))
                .collect();
            assert_eq!(
                (&output[..], &statuses[..]),
                (&b"a\x1eno\x1elater"[..], &[127][..])
            );
        }
    }
}
