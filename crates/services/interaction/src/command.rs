use std::{collections::BTreeMap, sync::Arc};

use dsh_agent::{Agent, CancellationToken, Status};
use dsh_llm::SessionId;
use dsh_runtime::{
    Ctx, Effect, NoConfig, Plugin, Registry, Result, RuntimeError, Service, contain, describe,
};
use dsh_session::{Entry, FileDiff, Fold, History, Record, Seq, record::EndSeed};
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};

/// The slash commands. Only a human can run one, so a command carries a human's authority.
#[derive(Default)]
pub struct Commands(Registry<Command>);

/// One slash command.
pub struct Command {
    /// Its arguments, such as `[TURN] [files|conversation]`.
    pub usage: String,
    /// One short line.
    pub about: String,
    /// Whether it may run while the agent works.
    pub during_turn: bool,
    run: Box<dyn Fn(Invocation) -> BoxFuture<'static, Result<Answer>> + Send + Sync>,
}

/// One run of a command.
pub struct Invocation {
    pub agent: Arc<Agent>,
    /// What followed the name, trimmed.
    pub args: String,
    pub cancel: CancellationToken,
}

/// What a command has to show.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Plain text, which may be empty.
    Text(String),
    Diff(Vec<FileDiff>),
    /// A list to pick from. Front ends without a picker print it.
    Choose {
        title: String,
        choices: Vec<Choice>,
    },
    /// Go on in another stored session.
    Switch {
        session: SessionId,
        text: String,
    },
}

/// A row of [`Answer::Choose`].
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    /// The command line that picking it runs.
    pub line: String,
    pub current: bool,
}

impl<T: Into<String>> From<T> for Answer {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Command {
    /// A command that needs an idle agent.
    pub fn new<F>(
        usage: &str,
        about: &str,
        run: impl Fn(Invocation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        Self {
            usage: usage.into(),
            about: about.into(),
            during_turn: false,
            run: Box::new(move |call| run(call).boxed()),
        }
    }

    /// Lets it run while the agent works.
    pub fn during_turn(self) -> Self {
        Self {
            during_turn: true,
            ..self
        }
    }
}

/// Splits `/name args`. A line that only starts with a path, such as `/etc/hosts is empty`, is none.
pub fn parse_command(line: &str) -> Option<(&str, &str)> {
    let rest = line.trim().strip_prefix('/')?;
    let (name, args) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let is_name = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    is_name.then(|| (name, args.trim()))
}

impl Commands {
    /// Registers `/name` in the scope of `ctx`.
    pub fn register(
        &self,
        ctx: &Ctx,
        name: &str,
        command: Command,
    ) -> Result<Effect, RuntimeError> {
        self.0.insert(ctx, name, Arc::new(command))
    }

    /// The commands that an agent has, by name.
    pub fn list(&self, agent: &Agent) -> BTreeMap<Arc<str>, Arc<Command>> {
        self.0.list(Some(agent.scope()))
    }

    /// Runs a command and logs it. Secrets must not be passed as `args`.
    pub async fn run(
        &self,
        agent: &Arc<Agent>,
        name: &str,
        args: &str,
        cancel: CancellationToken,
    ) -> Result<Answer> {
        let name = name.to_ascii_lowercase();
        let command = self
            .0
            .get(Some(agent.scope()), &name)
            .ok_or_else(|| self.unknown(agent, &name))?;
        if !command.during_turn && agent.status() == Status::Running {
            return Err(
                format!("/{name} needs an idle agent; wait for it, or stop it first").into(),
            );
        }
        let command_id = agent.session.history(History::next_seq);
        agent.session.append(CommandRun {
            command_id,
            name,
            args: args.into(),
        })?;
        let invocation = Invocation {
            agent: agent.clone(),
            args: args.into(),
            cancel,
        };
        let answer = contain(async { (command.run)(invocation).await })
            .await
            .flatten();
        let (kind, text) = match &answer {
            Ok(Answer::Text(text) | Answer::Switch { text, .. }) => {
                (Verdict::Success, text.clone())
            }
            Ok(Answer::Diff(_) | Answer::Choose { .. }) => (Verdict::Success, String::new()),
            Err(fault) => (Verdict::Error, describe(&**fault)),
        };
        agent.session.append(CommandDone {
            command_id,
            kind,
            text,
        })?;
        answer
    }

    /// Offers the nearest name if one is near, and else all of them.
    fn unknown(&self, agent: &Agent, name: &str) -> String {
        let known = Vec::from_iter(self.list(agent).into_keys());
        let distance = |other: &&Arc<str>| {
            if other.starts_with(name) {
                return 1;
            }
            strsim::damerau_levenshtein(other, name)
        };
        let near = known
            .iter()
            .filter(|it| distance(it) <= name.len().div_ceil(3));
        let hint = match near.min_by_key(distance) {
            Some(nearest) => format!("did you mean /{nearest}?"),
            None => format!("the commands are /{}", known.join(", /")),
        };
        format!("there is no command /{name}; {hint}")
    }
}

impl Service for Commands {
    const NAME: &'static str = "commands";
}

impl Plugin for Commands {
    const NAME: &'static str = "commands";
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.provide(Arc::new(Self::default()))?;
        Ok(())
    }
}

/// A human ran a command.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandRun {
    pub command_id: Seq,
    pub name: String,
    pub args: String,
}

/// A command ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandDone {
    pub command_id: Seq,
    pub kind: Verdict,
    pub text: String,
}

/// Whether a command did its job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Success,
    Error,
}

impl Record for CommandRun {
    const TYPE: &'static str = "command/run";
    const INCIDENTAL: bool = true;
}

impl Record for CommandDone {
    const TYPE: &'static str = "command/done";
    const INCIDENTAL: bool = true;
}

/// Pairs each `command/done` with its `command/run`.
#[derive(Default)]
pub(crate) struct Running(Vec<Seq>);

impl Fold for Running {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        match entry.get::<CommandDone>() {
            Some(done) if !self.0.contains(&done.command_id) => {
                Err("no command is running under that id".into())
            }
            _ => Ok(()),
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(CommandRun { command_id, .. }) = entry.get() {
            self.0.push(*command_id);
        } else if let Some(CommandDone { command_id, .. }) = entry.get() {
            self.0.retain(|id| id != command_id);
        } else if entry.is::<EndSeed>() {
            self.0.clear();
        }
    }
}
