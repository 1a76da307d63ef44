//! `job_output`, `job_list`, `job_kill` and `/jobs`.

use std::{sync::Arc, time::Duration};

use dsh_agent::Agent;
use dsh_interaction::{Command, Commands};
use dsh_jobs::{Job, Jobs};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shell::push_line;

const WAIT_MS: u64 = 30_000;
const MAX_WAIT_MS: u64 = 600_000;
const USAGE: &str = "[ID | kill ID]";

pub struct JobTools;

impl Plugin for JobTools {
    const NAME: &'static str = "tool-jobs";
    const INJECT: &'static [&'static str] = &[
        <Tools as Service>::NAME,
        <Jobs as Service>::NAME,
        <Commands as Service>::NAME,
    ];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (tools, jobs) = (ctx.require::<Tools>()?, ctx.require::<Jobs>()?);
        tools.register(&ctx, JobOutput(jobs.clone()))?;
        tools.register(&ctx, JobList(jobs.clone()))?;
        tools.register(&ctx, JobKill(jobs.clone()))?;
        let command = Command::new(
            USAGE,
            "List background jobs, see one's output, or kill it",
            move |run| std::future::ready(command(&jobs, &run.agent, &run.args).map(Into::into)),
        );
        ctx.require::<Commands>()?
            .register(&ctx, "jobs", command.during_turn())?;
        Ok(())
    }
}

fn command(jobs: &Jobs, agent: &Agent, args: &str) -> Result<String> {
    Ok(match args.split_whitespace().collect::<Vec<_>>()[..] {
        [] => list(jobs, agent),
        ["kill", id] => match jobs.get(agent, id)? {
            job if job.is_live() => {
                job.spec.cancel.cancel();
                format!("Stopping {id}.")
            }
            job => format!("{id} has already ended ({}).", job.state()),
        },
        [id] if id != "kill" => {
            let job = jobs.get(agent, id)?;
            with_status(job.spec.output.peek(), &job)
        }
        _ => return Err(format!("usage: /jobs {USAGE}").into()),
    })
}

fn list(jobs: &Jobs, agent: &Agent) -> String {
    let rows = jobs.list(agent).into_iter().map(|job| {
        format!(
            "{} [{}] {} — {}",
            job.id,
            job.spec.kind,
            job.status(),
            job.spec.label
        )
    });
    rows.reduce(|rows, row| rows + "\n" + &row)
        .unwrap_or_else(|| "(no background jobs)".into())
}

fn with_status(mut output: String, job: &Job) -> String {
    if output.is_empty() {
        output += "(no new output)";
    }
    push_line(&mut output, &format!("[status: {}]", job.state()));
    output
}

struct JobOutput(Arc<Jobs>);

#[derive(Deserialize, JsonSchema)]
struct OutputArgs {
    job_id: String,
    /// First wait for it to end
    wait: Option<bool>,
    /// Longest wait; default 30000
    timeout_ms: Option<u64>,
}

impl Tool for JobOutput {
    type Args = OutputArgs;

    fn name(&self) -> &str {
        "job_output"
    }

    fn description(&self) -> String {
        "Read a background job's new output and status. You are told when a job ends, \
         so do not poll or sleep. If your answer depends on one, wait for it here."
            .into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &OutputArgs) -> Preview {
        Preview::new(Action::Other, &args.job_id)
    }

    async fn run(&self, args: OutputArgs, call: &Call) -> Result<Output, ToolError> {
        let job = self.0.get(&call.agent, &args.job_id)?;
        if args.wait == Some(true) {
            let limit = Duration::from_millis(args.timeout_ms.unwrap_or(WAIT_MS).min(MAX_WAIT_MS));
            _ = call
                .cancel
                .run_until_cancelled(tokio::time::timeout(limit, job.finished()))
                .await
                .ok_or_else(ToolError::aborted)?;
        }
        Ok(Output::text(with_status(
            self.0.read(&call.agent, &job)?,
            &job,
        )))
    }
}

struct JobList(Arc<Jobs>);

#[derive(Deserialize, JsonSchema)]
pub struct NoArgs {}

impl Tool for JobList {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "job_list"
    }

    fn description(&self) -> String {
        "List your background jobs.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    async fn run(&self, _: NoArgs, call: &Call) -> Result<Output, ToolError> {
        Ok(Output::text(list(&self.0, &call.agent)))
    }
}

struct JobKill(Arc<Jobs>);

#[derive(Deserialize, JsonSchema)]
struct KillArgs {
    job_id: String,
    reason: Option<String>,
}

impl Tool for JobKill {
    type Args = KillArgs;

    fn name(&self) -> &str {
        "job_kill"
    }

    fn description(&self) -> String {
        "Stop a background job.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &KillArgs) -> Preview {
        let subject = args.reason.as_ref().map_or_else(
            || args.job_id.clone(),
            |reason| format!("{}: {reason}", args.job_id),
        );
        Preview::new(Action::Other, subject)
    }

    async fn run(&self, args: KillArgs, call: &Call) -> Result<Output, ToolError> {
        let job = self.0.get(&call.agent, &args.job_id)?;
        let outcome = if job.is_live() {
            "cancellation-requested"
        } else {
            "already-finished"
        };
        job.dismiss();
        Ok(Output::text(format!(
            "{}: {outcome}\n[status: {}]",
            job.id,
            job.state()
        )))
    }
}
