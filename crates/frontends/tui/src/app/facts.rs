//! Asks the services where things stand, for the status line, the goal bar and `/status`.

use std::path::PathBuf;

use dsh_goal::Goals;
use dsh_jobs::Jobs;
use dsh_llm::Llm;
use dsh_meter::{Meter, Spend, dollars, token_count as tokens};
use dsh_plan::{Plan, Progress};
use dsh_runtime::Result;
use dsh_sandbox::Sandbox;
use dsh_session::{Title, Turns};
use dsh_world::{Mode, Policy};

use super::{App, Message};
use crate::state::Facts;
use crate::text::units;
use crate::widgets::item::Item;
use crate::widgets::status::{Status, percent};

impl App {
    /// Every answer comes from a fold, so this costs the same in any session.
    pub(super) fn gather_facts(&mut self) {
        let (agent, session) = (&self.agent, &self.agent.session);
        let (spend, context) = (Meter::spend(session), Meter::context(session));
        let (config, info) = &self.route;
        let sandbox = self.ctx.get::<Sandbox>();
        let jobs = self
            .ctx
            .get::<Jobs>()
            .map(|jobs| jobs.list(agent))
            .unwrap_or_default();
        let status = Status {
            model: config.model.clone(),
            effort: config.reasoning_effort.clone(),
            permission: sandbox.as_ref().map(|_| dsh_sandbox::preset(session)),
            full_access: sandbox
                .is_some_and(|sandbox| sandbox.policy(agent).mode == Mode::DangerFullAccess),
            planning: session.read(|plan: &Plan| plan.active),
            context: (context.total > 0).then_some(context.total),
            window: info.context_window.or(context.window),
            cache: spend.last.and_then(|usage| usage.cache_hit_rate()),
            spend: spent(&spend),
            jobs: jobs.iter().filter(|job| job.is_live()).count(),
        };
        let todo = |plan: &Plan| {
            Some(format!(
                "{}/{}: {}",
                plan.count(Progress::Completed) + 1,
                plan.todos.len(),
                plan.current()?.content
            ))
        };
        self.state.facts = Facts {
            status,
            goal: self
                .ctx
                .get::<Goals>()
                .and_then(|goals| goals.standing(agent)),
            todo: session.read(todo),
            title: session.read(|title: &Title| Some(title.0.as_ref()?.title.clone())),
            in_turn: agent.status() == dsh_agent::Status::Running,
            errand: self
                .errands
                .first()
                .map(|(_, name, began)| (name.clone(), *began)),
        };
        let size = self.terminal.size();
        (self.state.width, self.state.height) = (size.width.into(), size.height.into());
    }

    /// Finds out which model is next. Its window may take a request to a local server.
    pub(super) fn route_lookup(&self) -> impl Future<Output = Result> + use<> {
        let (agent, llm, sender) = (
            self.agent.clone(),
            self.ctx.get::<Llm>(),
            self.sender.clone(),
        );
        async move {
            let config = agent.route().await?;
            let info = match llm {
                Some(llm) => llm.model(Some(agent.scope()), &config).await,
                None => Default::default(),
            };
            sender.send(Message::Route(config, info));
            Ok(())
        }
    }

    pub(super) fn follow_route(&mut self) {
        self.tasks.spawn(self.route_lookup());
    }

    pub(super) fn policy(&self) -> Policy {
        self.ctx.get::<Sandbox>().map_or_else(
            || Policy::trusted(self.agent.cwd()),
            |sandbox| sandbox.policy(&self.agent),
        )
    }

    /// The folder that commands run in, which may be on another machine.
    pub(super) fn workspace(&self) -> PathBuf {
        self.policy().workspace
    }

    pub(super) fn status(&mut self) {
        self.gather_facts();
        let (session, facts) = (&self.agent.session, &self.state.facts);
        let (status, spend) = (&facts.status, Meter::spend(session));
        let used = spend.requests > 0;

        let log = session
            .path()
            .filter(|_| used)
            .map(|path| self.short(&path));
        let provider = dsh_llm::short_name(&self.route.0.provider);
        let effort = status.effort.as_deref().unwrap_or_default();
        let model = format!("{provider}/{} {effort}", status.model);
        let preset = self.agent.composition().map(|preset| preset.id.clone());
        let turns = units::count(session.read(|turns: &Turns| turns.count), "turn");
        let work = format!("{turns}, {}", units::count(spend.requests, "request"));
        let context = status.context.map(|size| match status.window {
            Some(window) => format!("{} of {} tokens", tokens(size), tokens(window)),
            None => format!("{} tokens", tokens(size)),
        });
        let [read, written] = [spend.usage.prompt_tokens(), spend.usage.output_tokens].map(tokens);
        let rates = spend.usage.cache_hit_rate().zip(status.cache);
        let cache = rates.map(|(all, last)| {
            let rates = format!(
                "{} in all; {} in the last request",
                percent(all),
                percent(last)
            );
            match self.state.transcript.cache_miss {
                Some(cause) => format!("{rates}, before which {cause}"),
                None => rates,
            }
        });
        let cost = spend.cost.and(spent(&spend));
        let cost = cost.map(|cost| format!("{cost}, estimated from the configured prices"));

        let rows = [
            ("session", Some(session.id().to_string())),
            ("title", facts.title.clone()),
            ("folder", Some(self.short(&self.workspace()))),
            ("log", log),
            ("model", Some(model)),
            ("preset", preset),
            ("permission", status.permission.map(str::to_owned)),
            ("goal", facts.goal.as_ref().map(|goal| goal.state())),
            ("work", Some(work)),
            ("context", context),
            ("tokens", used.then(|| format!("{read} in, {written} out"))),
            ("cache", cache),
            ("cost", cost),
        ];
        let known = |(name, value): (&str, Option<String>)| Some((name.to_owned(), value?));
        let table = Item::Table(rows.into_iter().filter_map(known).collect());
        self.state.transcript.push(table);
    }
}

/// Money for what has a price, and tokens for what has none.
pub fn spent(spend: &Spend) -> Option<String> {
    let unpriced =
        (spend.unpriced_tokens > 0).then(|| format!("{} tokens", tokens(spend.unpriced_tokens)));
    [spend.cost.map(dollars), unpriced]
        .into_iter()
        .flatten()
        .reduce(|money, rest| format!("{money} + {rest}"))
}
