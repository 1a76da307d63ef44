//! The one-shot front end: does one task, prints the answer and exits.
//!
//! Standard output holds only the answer, or with `--json` only events. Warnings go to standard
//! error, and so does progress when that is a terminal. Nobody is here to ask, so every approval is
//! refused at once.

mod console;
mod goal;
mod input;
mod json;
mod outcome;
mod progress;

use std::{io, sync::Arc};

use async_trait::async_trait;
use dsh_agent::{Agent, Agents};
use dsh_delegation::{SubagentEnded, SubagentStarted};
use dsh_frontend::{CancellationToken, Exit, Frontend, Launch};
use dsh_goal::{Goals, RoundEnded};
use dsh_interaction::{Commands, Notice, parse_command};
use dsh_jobs::Jobs;
use dsh_llm::Message;
use dsh_meter::{Meter, Spend};
use dsh_runtime::{Catalog, Ctx, Fault, Filter, Plugin, Result, Service};
use dsh_session::{Appended, Durability, Turns, record::Cause};
use dsh_tools::Tools;
use dsh_trust::Trust;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{console::Console, goal::Driven, input::Input, json::Event, outcome::Outcome};

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Headless>();
}

/// The one-shot front end.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// Tools that the model is not offered, because they need a person.
    #[serde(default)]
    hidden_tools: Vec<String>,
}

struct Headless {
    ctx: Ctx,
    config: Config,
    launch: Arc<Launch>,
    console: Arc<Console>,
    driven: Arc<Mutex<Driven>>,
}

impl Plugin for Headless {
    const NAME: &'static str = "headless";
    const INJECT: &'static [&'static str] = &[
        Launch::NAME,
        <Agents as Service>::NAME,
        <Commands as Service>::NAME,
        <Tools as Service>::NAME,
        Trust::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let (launch, console) = (ctx.require()?, Arc::new(Console::new()));
        let notices = console.clone();
        ctx.on(move |notice: &Notice| notices.notice(notice))?;
        ctx.provide::<dyn Frontend>(Arc::new(Self {
            ctx: ctx.clone(),
            config,
            launch,
            console,
            driven: Arc::default(),
        }))?;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Frontend for Headless {
    async fn run(&self, stop: CancellationToken) -> Result<Exit> {
        let Some(input) = stop
            .run_until_cancelled(Input::read(self.launch.task.clone(), self.console.clone()))
            .await
        else {
            return Ok(Exit::FAILED);
        };
        let (input, agent) = (input?, self.launch.open(&self.ctx).await);
        let report = |fault: &Fault| self.event(&Event::error(fault));
        let agent = agent.inspect_err(report)?;
        let outcome = self
            .supervise(&agent, input, &stop)
            .await
            .inspect_err(report)?;
        self.finish(&outcome, Meter::spend(&agent.session))
    }
}

impl Headless {
    /// Does the work, and cuts it short on a signal or when nobody reads the output any more.
    async fn supervise(
        &self,
        agent: &Arc<Agent>,
        input: Input,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        self.watch(agent)?;
        if let Some(warning) = self.ctx.require::<Trust>()?.project(agent.cwd()).warning() {
            self.console.warn(&warning);
        }
        let cancel = stop.child_token();
        let interrupt = async {
            tokio::select! {
                () = cancel.cancelled() => {}
                () = self.console.closed.cancelled() => cancel.cancel(),
            }
            agent.cancel(Cause::User);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.work(agent, input, &cancel) => outcome,
            never = interrupt => never,
        };
        agent.session.flush(Durability::Synced).await?;
        outcome
    }

    async fn work(
        &self,
        agent: &Arc<Agent>,
        input: Input,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        let turns = || agent.session.read(|turns: &Turns| turns.count);
        let before = turns();
        self.hide_tools(agent)?;
        if let Some(attachment) = input.attachment {
            agent.inject(Message::context(Self::NAME, attachment))?;
        }
        let (goals, images) = (self.ctx.get::<Goals>(), &self.launch.images);
        let mut answer = String::new();
        if let Some((name, args)) = parse_command(&input.task) {
            let pictures = match images[..] {
                [] => None,
                _ => Some(dsh_images::human_message(agent, args, images).await?),
            };
            let commands = self.ctx.require::<Commands>()?;
            answer =
                dsh_frontend::plain_text(commands.run(agent, name, args, cancel.clone()).await?);
            match (
                pictures,
                goals.as_ref().and_then(|goals| goals.armed(agent)),
            ) {
                (Some(pictures), Some(_)) => agent.followup(pictures)?,
                (Some(_), None) => self.console.warn(&format!("/{name} takes no pictures")),
                (None, _) => {}
            }
        } else {
            agent.followup(dsh_images::human_message(agent, &input.task, images).await?)?;
        }
        if let Some(goals) = goals {
            goals.settled(agent).await;
        }
        let goal = self.driven.lock().goal.clone();
        if let Some(jobs) = self.ctx.get::<Jobs>().filter(|_| goal.is_none()) {
            cancel.run_until_cancelled(jobs.drained(agent)).await;
        }
        agent.idle().await;

        let worked = turns() > before;
        let mut outcome = match (worked, &goal) {
            (true, _) => agent.session.read(Outcome::of_last_turn),
            (false, Some(_)) => Outcome::done(String::new()),
            (false, None) => Outcome::done(answer),
        };
        if let Some(goal) = goal {
            outcome.trouble = goal::trouble(&goal, outcome.trouble, &self.console);
        } else if worked && let Some(warning) = agent.session.history(goal::left_undone) {
            self.console.warn(warning);
        }
        Ok(outcome)
    }

    /// Reports what happens, from the log's events.
    fn watch(&self, agent: &Arc<Agent>) -> Result {
        self.event(&Event::Session {
            session_id: agent.id(),
            cwd: agent.cwd().to_string_lossy(),
        });
        let (console, tools, json) = (
            self.console.clone(),
            self.ctx.require::<Tools>()?,
            self.launch.json,
        );
        let (agent, translator) = (
            Arc::downgrade(agent),
            Mutex::new(json::Translator::default()),
        );
        let driven = self.driven.clone();
        if json {
            let (starts, ends) = (console.clone(), console.clone());
            self.ctx
                .on(move |started: &SubagentStarted| starts.json(&started.into()))?;
            self.ctx
                .on(move |ended: &SubagentEnded| ends.json(&ended.into()))?;
        }
        self.ctx.on(move |Appended { session, entry }: &Appended| {
            progress::report_warning(&console, entry);
            let Some(agent) = agent
                .upgrade()
                .filter(|agent| Arc::ptr_eq(&agent.session, session))
            else {
                return;
            };
            driven.lock().see(entry);
            if let Some(round) = entry.get::<RoundEnded>() {
                console.progress(&format!("-- {round}"));
            }
            if json {
                translator
                    .lock()
                    .events(entry)
                    .iter()
                    .for_each(|event| console.json(event));
            } else if console.shows_progress {
                progress::report_tool(&console, &tools, &agent, entry);
            }
        })?;
        Ok(())
    }

    fn hide_tools(&self, agent: &Agent) -> Result {
        let tools = self.ctx.require::<Tools>()?;
        let deny = Vec::from_iter(
            self.config
                .hidden_tools
                .iter()
                .filter(|name| tools.get(agent, name).is_some())
                .cloned(),
        );
        if !deny.is_empty() {
            tools.restrict(
                &agent.ctx,
                Filter {
                    allow: None,
                    deny: Some(deny),
                },
            )?;
        }
        Ok(())
    }

    fn finish(&self, Outcome { text, trouble }: &Outcome, spend: Spend) -> Result<Exit> {
        if let Some(trouble) = trouble {
            self.event(&Event::Error {
                code: trouble.code.clone(),
                message: trouble.message.clone(),
            });
        }
        if self.launch.json {
            self.console.json(&Event::Final {
                text,
                cost: spend.cost,
                usage: spend.usage,
            });
        } else if !text.is_empty() {
            self.console.answer(text);
        }
        if let Some(report) = &self.driven.lock().report {
            self.console.report(&report.to_string());
        } else if let Some(trouble) = trouble {
            self.console
                .warn(&format!("{}: {}", trouble.code, trouble.message));
        }
        match self.console.failure.get() {
            Some(error) => {
                Err(io::Error::new(error.kind(), format!("cannot write to stdout: {error}")).into())
            }
            None => Ok(trouble.as_ref().map_or(Exit::DONE, |trouble| trouble.exit)),
        }
    }

    fn event(&self, event: &Event) {
        if self.launch.json {
            self.console.json(event);
        }
    }
}
