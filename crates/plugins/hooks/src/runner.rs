//! Loads an agent's hooks and runs them.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use dsh_agent::{Agent, CancellationToken, PerAgent};
use dsh_interaction::{Notice, Warnings};
use dsh_runtime::{Ctx, Host, Result};
use dsh_sandbox::Sandbox;
use dsh_session::{Turns, record::Cause, records};
use dsh_trust::{HOOKS, Trust};
use dsh_world::{Command, Exit, Limits, Mode, Policy, Processes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Config,
    book::{Book, Hook, Point},
    input::transcript_path,
    verdict::{Decision, Verdict},
};

/// A hook's output reaches the model, so it is capped like a command's.
const OUTPUT_BYTES: usize = 32_000;
/// But a rewritten call may hold a whole file.
const REWRITE_BYTES: usize = 4 << 20;
/// dsh gives all of its shutdown five seconds.
const SESSION_END_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Hooks {
    pub config: Config,
    ctx: Ctx,
    host: Arc<Host>,
    trust: Arc<Trust>,
    sandbox: Arc<Sandbox>,
    processes: Arc<dyn Processes>,
    books: PerAgent<Mutex<Arc<Book>>>,
    warnings: Warnings,
}

impl Hooks {
    pub fn new(ctx: &Ctx, config: Config) -> Result<Self> {
        Ok(Self {
            config,
            ctx: ctx.clone(),
            host: ctx.require()?,
            trust: ctx.require()?,
            sandbox: ctx.require()?,
            processes: ctx.require()?,
            books: PerAgent::default(),
            warnings: Warnings::new(ctx),
        })
    }

    /// The agent's hooks as they were last read.
    pub fn book(&self, agent: &Agent) -> Arc<Book> {
        self.books.get(agent).lock().clone()
    }

    /// Reads the hook files again.
    pub fn reload(&self, agent: &Agent) -> Arc<Book> {
        let book = agent
            .parent()
            .map_or_else(|| Arc::new(self.read(agent)), |parent| self.book(&parent));
        book.problems
            .iter()
            .for_each(|problem| self.warnings.once(problem));
        *self.books.get(agent).lock() = book.clone();
        book
    }

    /// Where the agent's files are, as its hooks see them.
    pub fn workspace(&self, agent: &Agent) -> PathBuf {
        self.sandbox.policy(agent).workspace
    }

    /// Runs a point's matching hooks in order, and asks `fields` for the input of each. It is
    /// given the answers so far.
    pub async fn fire(
        &self,
        agent: &Arc<Agent>,
        point: Point,
        names: &[String],
        mut fields: impl FnMut(&mut Verdict) -> Value,
        cancel: &CancellationToken,
    ) -> Result<Verdict> {
        let (book, mut sum) = (self.book(agent), Verdict::default());
        for hook in book.matching(point, names) {
            if cancel.is_cancelled() {
                break;
            }
            let fields = fields(&mut sum);
            sum.merge(self.run(agent, hook, fields, cancel).await?);
        }
        if let Some(reason) = sum.halt.take() {
            agent.cancel(Cause::Hook { reason });
        }
        Ok(sum)
    }

    fn read(&self, agent: &Agent) -> Book {
        let (mut book, own) = (Book::default(), self.host.home.join("hooks.json"));
        if let Some(bytes) = dsh_config::read_bytes(&own).transpose() {
            book.add(&own, None, bytes);
        }
        let project = self.trust.project(agent.cwd());
        for name in HOOKS {
            if let Some((file, bytes)) = project.file(name) {
                book.add(&file, Some(name), Ok(bytes.into()));
            }
        }
        book
    }

    async fn run(
        &self,
        agent: &Arc<Agent>,
        hook: &Hook,
        fields: Value,
        cancel: &CancellationToken,
    ) -> Result<Verdict> {
        let project = self.trust.project(agent.cwd());
        if hook
            .project_file
            .is_some_and(|name| project.file(name).is_none())
        {
            // Going on without it would let the model switch a guard off by editing its script.
            let halt = project
                .warning()
                .unwrap_or_else(|| format!("{} is gone", hook.file.display()));
            return Ok(Verdict::halt(halt));
        }
        let command = self.command(agent, hook, fields, project.root).await?;
        let limits = limits(hook);
        if hook.detached {
            let processes = self.processes.clone();
            self.ctx.spawn(async move {
                _ = processes
                    .run(command, limits, None, CancellationToken::new())
                    .await
            })?;
            return Ok(Verdict::default());
        }

        let (point, began) = (hook.point, Instant::now());
        let turn = agent
            .session
            .read(|turns: &Turns| turns.open.then_some(turns.count));
        if let Some(turn) = turn {
            agent.session.append(HookInvoked {
                turn,
                point,
                command: hook.command.clone(),
            })?;
        }
        let outcome = self
            .processes
            .run(command, limits, None, cancel.clone())
            .await;
        let read = match &outcome {
            Ok(outcome) => Verdict::of(point, outcome),
            Err(error) => Err(format!("did not run: {error}")),
        };
        let mut verdict = read.unwrap_or_else(|why| {
            self.warnings
                .once(format!("The {point:?} hook `{}` {why}", hook.command).trim_end());
            Verdict::default()
        });
        if let (Point::PreToolUse, Ok(outcome)) = (point, &outcome) {
            verdict.refuse_lost_rewrite(&outcome.stdout.text());
        }
        verdict
            .notices
            .iter()
            .for_each(|notice| Notice::warn(&self.ctx, notice));
        if let Some(turn) = turn {
            let exit_code = match outcome.map(|outcome| outcome.exit) {
                Ok(Exit::Code(code)) => Some(code),
                Ok(Exit::Signal(_)) | Err(_) => None,
            };
            let duration_ms = began.elapsed().as_millis() as u64;
            agent.session.append(HookResult {
                turn,
                point,
                decision: verdict.decision,
                exit_code,
                duration_ms,
            })?;
        }
        Ok(verdict)
    }

    async fn command(
        &self,
        agent: &Arc<Agent>,
        hook: &Hook,
        mut input: Value,
        local_root: PathBuf,
    ) -> Result<Command> {
        let policy = self.policy(agent, hook);
        // Scripts keep their state by session, and count a subagent's calls as its parent's.
        let top = agent.root();
        let common = json!({
            "session_id": top.id(),
            "transcript_path": transcript_path(&top),
            "cwd": policy.workspace.to_string_lossy(),
            "hook_event_name": hook.point,
            "permission_mode": "default",
            "model": agent.route().await?.model,
            "turn_id": agent.session.read(|turns: &Turns| turns.count.to_string()),
        });
        for (key, value) in common.as_object().into_iter().flatten() {
            input[key] = value.clone();
        }
        let root = if policy.workspace == agent.cwd() {
            local_root
        } else {
            policy.workspace.clone()
        };
        let mut command = Command::shell(&hook.command, policy);
        if hook.project_file.is_some() {
            // Trust covers the scripts that a hook names from there, not those of a nested clone.
            command.cwd.clone_from(&root);
        }
        command.stdin = format!("{input}\n").into_bytes();
        Ok(command
            .env("CLAUDE_PROJECT_DIR", root.to_string_lossy())
            .env("DSH_HOME", self.host.home.to_string_lossy()))
    }

    fn policy(&self, agent: &Agent, hook: &Hook) -> Policy {
        let mut policy = self.sandbox.policy(agent);
        // The user's notifier exists to reach the desktop, which the sandbox shuts out.
        if !self.config.sandbox || hook.point == Point::Notification && hook.project_file.is_none()
        {
            policy.mode = Mode::DangerFullAccess;
        }
        policy
    }
}

fn limits(hook: &Hook) -> Limits {
    let (timeout, head) = match hook.point {
        Point::SessionEnd => (hook.timeout.min(SESSION_END_TIMEOUT), OUTPUT_BYTES),
        Point::PreToolUse => (hook.timeout, REWRITE_BYTES),
        _ => (hook.timeout, OUTPUT_BYTES),
    };
    Limits {
        timeout: Some(timeout),
        head,
        tail: OUTPUT_BYTES,
        spill: false,
    }
}

/// A hook began inside a turn.
#[derive(Serialize, Deserialize)]
pub(crate) struct HookInvoked {
    turn: u32,
    point: Point,
    command: String,
}

/// It ended.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HookResult {
    turn: u32,
    point: Point,
    decision: Decision,
    exit_code: Option<i32>,
    duration_ms: u64,
}

records!(HookInvoked = "hook/invoked", HookResult = "hook/result");
