//! Limits on rounds, cost, tokens and time, checked before every request of a session's tree.

use std::{iter, sync::Arc, time::Duration};

use dsh_agent::{
    Agent, Agents, PerAgent,
    event::{Created, SessionStarted},
};
use dsh_frontend::Usage;
use dsh_goal::{
    Account, BlockReason, GoalState, Goals, LimitSet, Limits, Measure, RoundDue, Tally, Used, code,
};
use dsh_interaction::{Answer, Command, Commands, Invocation, Notice};
use dsh_llm::{CallConfig, ChunkStream, Failure, Llm, Purpose, Streaming};
use dsh_runtime::{Ctx, Next, Plugin, Result, Service, describe};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::clock::{self, Clocks};

const GRAMMAR: &str = "[rounds|cost|tokens|time <value>]";

/// The limits of every session that this process opens. `off` removes one.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The rounds of a goal.
    max_rounds: Option<Amount>,
    /// In dollars.
    max_cost: Option<Amount>,
    /// Such as 500k or 2m.
    max_tokens: Option<Amount>,
    /// Such as 90s, 45m or 2h.
    max_time: Option<Amount>,
    /// Whether the default cap also holds work that is not for a goal.
    unattended: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number, or text such as 500k or 45m")]
enum Amount {
    Number(f64),
    Text(String),
}

impl Config {
    fn limits(&self) -> Result<Vec<(Measure, Option<f64>)>, Usage> {
        let amounts = [
            &self.max_rounds,
            &self.max_cost,
            &self.max_tokens,
            &self.max_time,
        ];
        let given = iter::zip(Measure::ALL, amounts).filter_map(|(measure, amount)| {
            let value = match amount.as_ref()? {
                Amount::Number(number) => measure.parse(&number.to_string()),
                Amount::Text(text) => measure.parse(text),
            };
            Some(value.map(|value| (measure, value)).map_err(Usage))
        });
        given.collect()
    }
}

pub struct Budget {
    ctx: Ctx,
    agents: Arc<Agents>,
    goals: Arc<Goals>,
    llm: Arc<Llm>,
    configured: Vec<(Measure, Option<f64>)>,
    unattended: bool,
    clocks: Clocks,
    /// Dropping one ends the timer of a time limit.
    timers: PerAgent<Mutex<Option<DropGuard>>>,
}

impl Plugin for Budget {
    const NAME: &'static str = "budget";
    const INJECT: &'static [&'static str] = &[
        <Agents as Service>::NAME,
        <Goals as Service>::NAME,
        <Llm as Service>::NAME,
        <Commands as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let budget = Arc::new(Self {
            ctx: ctx.clone(),
            agents: ctx.require()?,
            goals: ctx.require()?,
            llm: ctx.require()?,
            configured: config.limits()?,
            unattended: config.unattended,
            clocks: clock::wind(&ctx)?,
            timers: PerAgent::default(),
        });
        let [opening, started, sending, due] = [(); 4].map(|()| budget.clone());
        ctx.on_serial(move |event: Arc<Created>| {
            let budget = opening.clone();
            async move { budget.configure(&event.agent).await.map(|()| None) }
        })?;
        ctx.on(move |SessionStarted { agent, .. }: &SessionStarted| {
            let mut given = started.configured.iter();
            if given.any(|(measure, _)| *measure == Measure::Rounds)
                && agent.parent().is_none()
                && let Err(fault) = started.cap_rounds(agent)
            {
                Notice::warn(&started.ctx, describe(&*fault));
            }
        })?;
        ctx.first()
            .around(move |event, next| sending.clone().gate(event, next))?;
        // Before the round too, or a round would be spent on a request that is never sent.
        ctx.on_serial(move |event: Arc<RoundDue>| {
            let budget = due.clone();
            async move {
                budget
                    .enforce(&event.agent, &event.agent.route().await?)
                    .await;
                Ok(None)
            }
        })?;
        let command = Command::new(GRAMMAR, "Show or set the limits", move |call| {
            budget.clone().run(call)
        });
        ctx.require::<Commands>()?
            .register(&ctx, "budget", command.during_turn())?;
        Ok(())
    }
}

impl Budget {
    async fn configure(&self, agent: &Arc<Agent>) -> Result {
        for &(measure, value) in self.configured.iter().filter(|_| agent.parent().is_none()) {
            self.set(agent, measure, value).await?;
        }
        Ok(())
    }

    async fn set(&self, agent: &Arc<Agent>, measure: Measure, value: Option<f64>) -> Result {
        if measure == Measure::Cost && value.is_some() {
            let config = agent.route().await?;
            if !self.is_priced(agent, &config).await {
                return Err(Usage(unpriced(&config)).into());
            }
        }
        agent.session.append(LimitSet { measure, value })?;
        Ok(())
    }

    /// Gives an unfinished goal the session's round limit.
    fn cap_rounds(&self, agent: &Arc<Agent>) -> Result {
        let cap = agent.session.read(Limits::rounds);
        let goal = agent
            .session
            .read(|state: &GoalState| state.unfinished().map(|it| it.goal.clone()));
        if let Some(goal) = goal.filter(|goal| Some(goal.max_goal_rounds) != cap) {
            self.goals.edit(agent, &goal.reference(), None, cap)?;
        }
        Ok(())
    }

    async fn is_priced(&self, agent: &Agent, config: &CallConfig) -> bool {
        let model = self.llm.model(Some(agent.scope()), config).await;
        model.price.is_some()
    }

    /// The limits in force, and what has been used of them.
    fn balance(&self, agent: &Agent, is_priced: bool) -> (Limits, Used) {
        let limits = agent.session.read(Limits::clone);
        let (payer, mut used) = agent
            .session
            .read(|tally: &Tally| (tally.payer(), tally.used(tally.payer())));
        if payer == Account::Run {
            // The log does not show the work of subagents between turns.
            let worked = self.clocks.get(agent).lock().elapsed();
            used.duration_ms = used.duration_ms.max(worked.as_millis() as u64);
        }
        if self.unattended || payer == Account::Goal {
            (limits.capped(is_priced), used)
        } else {
            (limits, used)
        }
    }

    async fn gate(self: Arc<Self>, event: Streaming, next: Next<Streaming>) -> Result<ChunkStream> {
        let request = &event.request;
        if let Some(agent) = request.session.as_ref().and_then(|id| self.agents.get(id)) {
            let breach = match request.purpose {
                // A session does without its title; that is no reason to end a turn.
                Purpose::SessionTitle => self.breach(&agent, &request.header.config).await,
                Purpose::Step | Purpose::Compaction | Purpose::Delegation => {
                    self.enforce(&agent, &request.header.config).await
                }
            };
            if let Some(message) = breach {
                return Err(Failure::new(code::BUDGET_LIMIT, message).into());
            }
        }
        next.run(event).await
    }

    /// Why the agent may not send a request to this model.
    async fn breach(&self, agent: &Arc<Agent>, config: &CallConfig) -> Option<String> {
        let is_priced = self.is_priced(agent, config).await;
        let (limits, used) = self.balance(&agent.root(), is_priced);
        if !is_priced && limits.get(Measure::Cost).is_some() {
            return Some(unpriced(config));
        }
        Measure::ALL.into_iter().find_map(|measure| {
            let (limit, used) = limits.get(measure).zip(used.of(measure))?;
            (used >= limit).then(|| reached(measure, limit, used))
        })
    }

    /// Stops the whole session if a request would break a limit, and says which.
    async fn enforce(self: &Arc<Self>, agent: &Arc<Agent>, config: &CallConfig) -> Option<String> {
        let (root, breach) = (agent.root(), self.breach(agent, config).await);
        match &breach {
            Some(message) => self.halt(&root, message),
            None => self.watch_the_clock(&root),
        }
        breach
    }

    /// Stops the subagents too, since those in the background outlive their parent's turn.
    fn halt(&self, root: &Arc<Agent>, message: &str) {
        let is_below = |agent: &Arc<Agent>| !agent.is_root() && Arc::ptr_eq(&agent.root(), root);
        let descendants = self.agents.list().into_iter().filter(is_below);
        for agent in iter::once(root.clone()).chain(descendants) {
            let reason = BlockReason::new(code::BUDGET_LIMIT, message);
            crate::halt(&self.goals, &agent, Self::NAME, reason);
        }
        self.clocks.get(root).lock().stop_products();
    }

    /// Time also runs out in the middle of a reply, a command or a wait.
    fn watch_the_clock(self: &Arc<Self>, root: &Arc<Agent>) {
        let limit = root.session.read(|it: &Limits| it.get(Measure::Time));
        if limit.is_none() {
            return;
        }
        let (budget, agent, replaced) = (self.clone(), root.clone(), CancellationToken::new());
        *self.timers.get(root).lock() = Some(replaced.clone().drop_guard());
        _ = self.ctx.spawn(async move {
            replaced.run_until_cancelled(budget.run_out(&agent)).await;
        });
    }

    async fn run_out(&self, root: &Arc<Agent>) {
        let clock = self.clocks.get(root);
        while clock.lock().is_running() || self.goals.armed(root).is_some() {
            let (limits, used) = self.balance(root, true);
            let Some((limit, used)) = limits.get(Measure::Time).zip(used.of(Measure::Time)) else {
                return;
            };
            if used >= limit {
                return self.halt(root, &reached(Measure::Time, limit, used));
            }
            tokio::time::sleep(Duration::from_secs_f64(limit - used)).await;
        }
    }

    async fn run(self: Arc<Self>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
        if !args.is_empty() {
            let (name, text) = args.split_once(char::is_whitespace).unwrap_or((&args, ""));
            let measure = Measure::ALL
                .into_iter()
                .find(|measure| name.eq_ignore_ascii_case(&measure.to_string()));
            let measure = measure.ok_or_else(|| {
                Usage(format!(
                    "there is no limit on {name:?}\nUsage: /budget {GRAMMAR}"
                ))
            })?;
            self.set(&agent, measure, measure.parse(text).map_err(Usage)?)
                .await?;
            match measure {
                Measure::Rounds => self.cap_rounds(&agent)?,
                Measure::Time => self.watch_the_clock(&agent),
                Measure::Cost | Measure::Tokens => {}
            }
        }
        let is_priced = self.is_priced(&agent, &agent.route().await?).await;
        Ok(self.show(&agent, is_priced).into())
    }

    fn show(&self, agent: &Arc<Agent>, is_priced: bool) -> String {
        let standing = self.goals.standing(agent);
        let (title, (limits, used)) = match &standing {
            Some(standing) => {
                let limits = agent.session.read(Limits::clone).capped(is_priced);
                ("Budget of the goal", (limits, standing.used))
            }
            None => ("Budget", self.balance(agent, is_priced)),
        };
        let line = |measure: Measure| {
            let (used, limit) = match (measure, &standing) {
                (Measure::Rounds, Some(it)) => (
                    it.view.rounds_started as f64,
                    Some(it.view.goal.max_goal_rounds as f64),
                ),
                _ => (used.of(measure).unwrap_or(0.0), limits.get(measure)),
            };
            let limit = limit.map_or("no limit set".into(), |limit| {
                format!("limit {}", measure.show(limit))
            });
            let (name, used) = (measure.to_string(), measure.show(used));
            format!("\n  {name:6}  {used} used, {limit}")
        };
        format!(
            "{title}{}\nSet one with /budget rounds|cost|tokens|time <value>.",
            String::from_iter(Measure::ALL.map(line))
        )
    }
}

fn reached(measure: Measure, limit: f64, used: f64) -> String {
    let more =
        iter::successors(Some(limit), |limit| Some(limit * 2.0)).find(|&more| more >= used * 1.5);
    // No `$`: a shell would expand it.
    let more = measure.show(more.unwrap_or(used)).replace('$', "");
    let (limit, used) = (measure.show(limit), measure.show(used));
    format!(
        "The limit on {measure} is reached: {used} of {limit}. \
         Raise it, as in /budget {measure} {more} or --max-{measure} {more}."
    )
}

fn unpriced(config: &CallConfig) -> String {
    format!(
        "A cost limit cannot be kept, because {}/{} has no known price. Limit tokens instead \
         (--max-tokens, with the cost limit off), or give the model a price in its provider's row.",
        config.provider, config.model
    )
}
