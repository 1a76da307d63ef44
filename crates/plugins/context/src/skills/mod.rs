//! Skills: instructions that the model loads by name, or a person with `/name`.

mod front_matter;
mod library;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use dsh_agent::{
    Agent, PerAgent,
    event::{Created, PreStep},
};
use dsh_interaction::{Command, Commands};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use self::library::{Library, Shelf};

use crate::files::Files;

const TOOL: &str = "skill";

/// Finds skills, lists them for the model, and offers the `skill` tool and a command for each.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    /// More folders of skills. A relative one starts at the project's root.
    #[serde(default)]
    custom_skill_dirs: Vec<PathBuf>,
    /// Skills that are written here, not in files.
    #[serde(default)]
    inline: Vec<Inline>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inline {
    name: String,
    description: String,
    body: String,
}

#[derive(Clone)]
pub(crate) struct Skills {
    library: Arc<Library>,
    commands: Arc<Commands>,
    tools: Arc<Tools>,
    states: PerAgent<Mutex<State>>,
}

#[derive(Default)]
struct State {
    shelf: Arc<Shelf>,
    /// Holds the skills' commands.
    commands: Option<Ctx>,
}

impl Plugin for Skills {
    const NAME: &'static str = "skills";
    const INJECT: &'static [&'static str] = &[
        Files::HOST,
        Files::FS,
        Files::SANDBOX,
        <Tools as Service>::NAME,
        <Commands as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let library = Arc::new(Library::new(&ctx, config)?);
        let skills = Self {
            library,
            commands: ctx.require()?,
            tools: ctx.require()?,
            states: PerAgent::default(),
        };
        skills.tools.register(&ctx, skills.clone())?;
        let at_start = skills.clone();
        ctx.on_serial(move |event: Arc<Created>| {
            let skills = at_start.clone();
            async move {
                skills.refresh(&event.agent).await?;
                Ok(None)
            }
        })?;
        ctx.around(move |event: PreStep, next| {
            let (skills, agent, at) = (skills.clone(), event.agent.clone(), event.at);
            let typed = Vec::from_iter(
                event
                    .messages
                    .iter()
                    .filter(|it| it.is_human())
                    .map(|it| it.text()),
            )
            .join("\n");
            async move {
                let admission = next.run(event).await?;
                if at.step == 1 {
                    skills.refresh(&agent).await?;
                }
                Ok(admission
                    .with(skills.catalog(&agent))
                    .with(skills.named_in(&agent, &typed).await?))
            }
        })?;
        Ok(())
    }
}

impl Skills {
    fn shelf(&self, agent: &Agent) -> Arc<Shelf> {
        self.states.get(agent).lock().shelf.clone()
    }

    async fn refresh(&self, agent: &Agent) -> Result {
        let state = self.states.get(agent);
        if let Some(parent) = agent.parent() {
            state.lock().shelf = self.shelf(&parent);
            return Ok(());
        }
        let (shelf, ctx) = (Arc::new(self.library.scan(agent).await), agent.ctx.fork()?);
        let before = std::mem::replace(
            &mut *state.lock(),
            State {
                shelf: shelf.clone(),
                commands: Some(ctx.clone()),
            },
        );
        if let Some(commands) = before.commands {
            commands.dispose().await;
        }
        // A cloned repository's skill must not stand in for `/permission` or any other command.
        let taken = self.commands.list(agent);
        for (name, skill) in shelf
            .iter()
            .filter(|(name, it)| it.about.for_user && !taken.contains_key(name.as_str()))
        {
            let line = format!("/{name}");
            let command = Command::new("[TEXT]", &skill.about.description, move |call| {
                let sent = call
                    .agent
                    .followup(Message::human(format!("{line} {}", call.args).trim_end()));
                async move { Ok(sent.map(|()| "".into())?) }
            });
            self.commands.register(&ctx, name, command.during_turn())?;
        }
        Ok(())
    }

    fn catalog(&self, agent: &Agent) -> Option<Arc<Message>> {
        let shelf = self.shelf(agent);
        let offered = shelf
            .values()
            .map(|skill| &skill.about)
            .filter(|about| about.for_model);
        let lines: String = offered
            .map(|about| format!("- `{}`: {}\n", about.name, about.description))
            .collect();
        if self.tools.get(agent, TOOL).is_none()
            || lines.is_empty() && agent.last_heard(Self::NAME).is_none()
        {
            return None;
        }
        agent.news(
            Self::NAME,
            crate::reminder(&format!("<available_skills>\n{lines}</available_skills>")),
        )
    }

    /// The skills that a person's text names as `/name`.
    async fn named_in(&self, agent: &Agent, typed: &str) -> Result<Vec<Arc<Message>>> {
        let shelf = self.shelf(agent);
        let mut messages = Vec::new();
        for name in BTreeSet::from_iter(
            typed
                .split_whitespace()
                .filter_map(|word| word.strip_prefix('/')),
        ) {
            if let Some(skill) = shelf.get(name).filter(|skill| skill.about.for_user) {
                messages.push(Message::notice(
                    TOOL,
                    format!("skill {name}"),
                    self.library.content(agent, skill).await?,
                ));
            }
        }
        Ok(messages)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Args {
    name: String,
}

impl Tool for Skills {
    type Args = Args;

    fn name(&self) -> &str {
        TOOL
    }

    fn description(&self) -> String {
        "Load a skill from <available_skills> before doing a task that it covers.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Other, &args.name)
    }

    async fn run(&self, Args { name }: Args, call: &Call) -> Result<Output, ToolError> {
        if !self.shelf(&call.agent).contains_key(&name) {
            self.refresh(&call.agent).await?;
        }
        match self.shelf(&call.agent).get(&name) {
            Some(skill) if skill.about.for_model => Ok(Output::text(
                self.library.content(&call.agent, skill).await?,
            )),
            Some(_) => Err(ToolError::new(
                "SKILL_USER_ONLY",
                format!("only the user can start the skill {name:?}, with /{name}"),
            )),
            None => Err(ToolError::new(
                "SKILL_UNKNOWN",
                format!("no skill is named {name:?}; use a name from <available_skills>"),
            )),
        }
    }
}
