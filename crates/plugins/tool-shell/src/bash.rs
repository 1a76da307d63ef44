//! `bash`: a fresh shell for each call.

use std::{
    num::NonZeroU64,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use dsh_agent::CancellationToken;
use dsh_jobs::{Backlog, Finish, JobId, Jobs, Lifespan, Spec};
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_sandbox::Escalation;
use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError, Tools};
use dsh_world::{Captured, Ending, Exit, Limits, LiveOutput, Mode, Outcome, ProcessError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::shell::{self, Live, Report, Shells, explain, push_line, require_command};

/// What is kept of each stream. One stream and its notes fit in a result without being spilled.
const HEAD_BYTES: usize = 16_000;
const TAIL_BYTES: usize = 32_000;
/// Linux takes no argument that is much longer.
const MAX_COMMAND_BYTES: usize = 128_000;

pub struct Bash {
    ctx: Ctx,
    shells: Shells,
    config: Config,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How long a command with no timeout of its own runs before it becomes a background job.
    timeout_ms: u64,
    /// The longest timeout that a call may ask for.
    max_timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            timeout_ms: 60_000,
            max_timeout_ms: 600_000,
        }
    }
}

impl Plugin for Bash {
    const NAME: &'static str = "tool-bash";
    const INJECT: &'static [&'static str] = shell::INJECT;
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        ctx.require::<Tools>()?.register(
            &ctx,
            Self {
                shells: Shells::new(&ctx)?,
                ctx: ctx.clone(),
                config,
            },
        )?;
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    command: String,
    /// What it does, in a few words
    #[schemars(required)]
    description: Option<String>,
    /// Kill it after this long
    #[serde(rename = "timeoutMs")]
    timeout_ms: Option<NonZeroU64>,
    workdir: Option<PathBuf>,
    /// Return a job id at once
    run_in_background: Option<bool>,
    /// Like run_in_background, for a server or watcher that runs until killed
    daemon: Option<bool>,
    #[serde(flatten)]
    escalation: Escalation,
}

impl Tool for Bash {
    type Args = Args;

    fn name(&self) -> &str {
        "bash"
    }

    fn description(&self) -> String {
        format!(
            "Run a command in a fresh bash with no stdin; cd and variables do not carry over. \
             Long output keeps its start and end. Without timeoutMs (at most {}), \
             a command still running after {} s becomes a background job.",
            self.config.max_timeout_ms,
            self.config.timeout_ms.div_ceil(1000),
        )
    }

    fn returns(&self) -> &str {
        "{kind: \"foreground\", exitCode: number | null, signal: string | null, timedOut: boolean, \
         stdout: {text: string, truncated: boolean}, stderr: {text: string, truncated: boolean}} \
         | {kind: \"background\", jobId: string}"
    }

    fn preview(&self, args: &Args) -> Preview {
        // Whoever approves a command must see where it runs.
        let place = args
            .workdir
            .as_ref()
            .map(|folder| format!("cd {folder:?} && "));
        Preview::new(Action::Execute, place.unwrap_or_default() + &args.command)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        require_command(&args.command)?;
        if args.command.len() > MAX_COMMAND_BYTES {
            return Err(ToolError::invalid(
                "command is over 128 KB; put long text in a file with write",
            ));
        }
        if args.daemon == Some(true) || args.run_in_background == Some(true) {
            let jobs = self.jobs(call)?;
            let id = self
                .start(&args, call, None)
                .await?
                .detach(&jobs, call, args)?;
            return Ok(job_result(format!("started background job {id}"), id));
        }

        let asked = args
            .timeout_ms
            .map(|ms| ms.get().min(self.config.max_timeout_ms));
        let timeout_ms = asked.unwrap_or(self.config.timeout_ms);
        // A command that cannot become a job is killed at its timeout instead.
        let jobs = self.jobs(call).ok().filter(|_| asked.is_none());
        let deadline = jobs.is_none().then_some(timeout_ms);
        let mut run = self.start(&args, call, deadline).await?;
        let overdue = async {
            sleep(Duration::from_millis(timeout_ms)).await;
            jobs
        };
        let outcome = tokio::select! {
            outcome = &mut run.outcome => outcome,
            never = run.live.show(call) => match never {},
            () = call.cancel.cancelled() => {
                run.kill.cancel();
                run.outcome.await
            }
            Some(jobs) = overdue => {
                let mut text = run.output.take();
                let id = run.detach(&jobs, call, args)?;
                let note = format!("still running after {timeout_ms}ms");
                push_line(&mut text, &format!("[{note}, now as background job {id}]"));
                return Ok(job_result(text, id));
            }
        };
        Ok(report(&outcome.map_err(explain)?, run.mode, timeout_ms))
    }
}

/// A command that runs while `outcome` is polled, whether by its call or by a job.
struct Run {
    outcome: Pin<Box<dyn Future<Output = Result<Outcome, ProcessError>> + Send>>,
    mode: Mode,
    kill: CancellationToken,
    /// Both streams as they came, in case it becomes a job.
    output: Backlog,
    live: Live,
}

impl Run {
    fn detach(self, jobs: &Jobs, call: &Call, args: Args) -> Result<JobId, ToolError> {
        let Self {
            outcome,
            mode,
            kill,
            output,
            ..
        } = self;
        let label = args.description.filter(|_| args.command.contains('\n'));
        let lifespan = match args.daemon {
            Some(true) => Lifespan::Endless,
            Some(false) | None => Lifespan::Unknown,
        };
        let spec = Spec {
            kind: "bash",
            label: label.unwrap_or(args.command),
            lifespan,
            output,
            cancel: kill,
        };
        let work = async move { finish(outcome.await, mode) };
        Ok(jobs.start(&call.agent, spec, work)?.id.clone())
    }
}

impl Bash {
    async fn start(
        &self,
        args: &Args,
        call: &Call,
        timeout_ms: Option<u64>,
    ) -> Result<Run, ToolError> {
        let policy = self.shells.sandbox.escalate(call, &args.escalation).await?;
        let mode = policy.mode;
        let mut command = self.shells.command(&call.agent, &args.command, policy);
        command.cwd = args.workdir.clone().unwrap_or_default();
        let limits = Limits {
            timeout: timeout_ms.map(Duration::from_millis),
            head: HEAD_BYTES,
            tail: TAIL_BYTES,
            spill: true,
        };
        let (output, live) = (Backlog::new(HEAD_BYTES, TAIL_BYTES), Live::default());
        let sinks = [output.clone(), live.0.clone()];
        let feed: LiveOutput =
            Arc::new(move |_, bytes| sinks.iter().for_each(|sink| sink.push(bytes)));
        let kill = CancellationToken::new();
        let (processes, killed) = (self.shells.processes.clone(), kill.clone());
        let outcome =
            Box::pin(async move { processes.run(command, limits, Some(feed), killed).await });
        Ok(Run {
            outcome,
            mode,
            kill,
            output,
            live,
        })
    }

    /// The job service, if this agent can start a job and read it later.
    fn jobs(&self, call: &Call) -> Result<Arc<Jobs>, ToolError> {
        let readable = self
            .ctx
            .require::<Tools>()?
            .get(&call.agent, "job_output")
            .is_some();
        let jobs = self.ctx.get::<Jobs>().filter(|_| readable);
        let jobs = jobs.ok_or_else(|| {
            ToolError::new(
                "NO_JOBS",
                "background jobs are not available here; run it in the foreground",
            )
        })?;
        jobs.check_room(&call.agent)?;
        Ok(jobs)
    }
}

fn job_result(text: String, id: JobId) -> Output {
    Output::text(text).with_value(json!({"kind": "background", "jobId": id}))
}

fn report(outcome: &Outcome, mode: Mode, timeout_ms: u64) -> Output {
    let (stdout, stderr) = (outcome.stdout.text(), outcome.stderr.text());
    let mut report = Report::default();
    report.output(&stdout, &stderr);
    add_remarks(&mut report, outcome, mode);
    if outcome.ending == Ending::Cancelled {
        return report.interrupted();
    }
    let timed_out =
        (outcome.ending == Ending::TimedOut).then(|| format!("timed out after {timeout_ms}ms"));
    let failure = (outcome.exit != Exit::Code(0)).then(|| outcome.exit.to_string());
    for note in timed_out.iter().chain(&failure) {
        report.note(format!("[{note}]"));
    }

    let (exit_code, signal) = match &outcome.exit {
        Exit::Code(code) => (Some(*code), None),
        Exit::Signal(name) => (None, Some(name)),
    };
    let value = json!({
        "kind": "foreground",
        "exitCode": exit_code,
        "signal": signal,
        "timedOut": timed_out.is_some(),
        "aborted": false,
        "timeoutMs": timeout_ms,
        "stdout": stream(stdout, &outcome.stdout),
        "stderr": stream(stderr, &outcome.stderr),
        "sandbox": {"mode": mode, "denied": outcome.denied, "enforcement": outcome.enforcement},
    });
    let denied = outcome.denied.then(|| "denied by the sandbox".into());
    let trouble = timed_out.or(denied).or(signal.and(failure));
    report.finish(exit_code, trouble).with_value(value)
}

fn stream(text: String, captured: &Captured) -> Value {
    let spill = captured.spill.as_deref().map(Path::to_string_lossy);
    json!({"text": text, "truncated": captured.omitted > 0, "spillPath": spill})
}

/// How a command ended as a job. Its output has gone to the job's backlog already.
fn finish(outcome: Result<Outcome, ProcessError>, mode: Mode) -> Finish {
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            return Finish {
                failed: true,
                detail: None,
                result: error.to_string(),
            };
        }
    };
    let mut report = Report::default();
    add_remarks(&mut report, &outcome, mode);
    let detail = match outcome.exit {
        Exit::Code(code) => format!("exit code: {code}"),
        Exit::Signal(name) => format!("signal: {name}"),
    };
    Finish {
        failed: false,
        detail: Some(detail),
        result: report.text,
    }
}

/// Says where cut output is, and whether the sandbox got in the way.
fn add_remarks(report: &mut Report, outcome: &Outcome, mode: Mode) {
    for (name, stream) in [("output", &outcome.stdout), ("stderr", &outcome.stderr)] {
        let Some(path) = &stream.spill else { continue };
        let size = (stream.head.len() + stream.tail.len()) as u64 + stream.omitted;
        let part = if size > Limits::SPILL_BYTES {
            format!("first {} MiB", Limits::SPILL_BYTES >> 20)
        } else {
            format!("full {name}")
        };
        let line = format!("[{name} truncated; {part}: {}]", path.display());
        push_line(&mut report.text, &line);
    }
    if outcome.denied {
        report.note(dsh_sandbox::denial_note(mode));
    }
}
