//! What stands between one round and the next: jobs to wait for, stalls, and failed turns.

use std::{collections::HashSet, mem, num::NonZeroU32, sync::Arc};

use dsh_agent::{Agent, Agents, PerAgent, Status, event::StatusChanged};
use dsh_goal::{
    Account, BlockReason, GoalChanged, GoalState, Goals, Operation, Phase, RoundDue, RoundEnded,
    Tally, code,
};
use dsh_jobs::{Jobs, Waking};
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_session::{
    Appended, Entry,
    record::{Ending, TurnEnd},
};
use dsh_tools::{Conduct, event::Finished};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::runaway::fingerprint;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How many rounds in a row may change no file and do nothing new.
    max_idle_rounds: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_idle_rounds: const { NonZeroU32::new(3).unwrap() },
        }
    }
}

pub struct Guard {
    goals: Arc<Goals>,
    agents: Arc<Agents>,
    max_idle_rounds: u32,
    watches: PerAgent<Mutex<Watch>>,
}

/// What has been seen since the goal was last armed.
#[derive(Default)]
struct Watch {
    /// Each successful call with its result.
    known: HashSet<u64>,
    round: Evidence,
    /// The last round that was judged.
    judged: u64,
    idle_rounds: u32,
    /// Why the last turn failed. It can be logged only once the agent is idle.
    failure: Option<String>,
}

/// Signs that a round did something.
#[derive(Default)]
struct Evidence {
    did_something_new: bool,
    may_have_written: bool,
    /// `None` if the workspace could not be compared.
    changed_files: Option<bool>,
}

impl Watch {
    /// Takes in the round that has ended, and returns how many in a row were idle.
    fn judge(&mut self, round: u64) -> u32 {
        if mem::replace(&mut self.judged, round) != round {
            let seen = mem::take(&mut self.round);
            let progressed =
                seen.did_something_new || seen.changed_files.unwrap_or(seen.may_have_written);
            self.idle_rounds = if progressed { 0 } else { self.idle_rounds + 1 };
        }
        self.idle_rounds
    }
}

impl Plugin for Guard {
    const NAME: &'static str = "goal-guard";
    const INJECT: &'static [&'static str] = &[<Agents as Service>::NAME, <Goals as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let guard = Arc::new(Self {
            goals: ctx.require()?,
            agents: ctx.require()?,
            max_idle_rounds: config.max_idle_rounds.get(),
            watches: PerAgent::default(),
        });
        let [changed, called, logged, rested] = [(); 4].map(|()| guard.clone());
        ctx.on(move |event: &GoalChanged| changed.start_over(event))?;
        ctx.on(move |event: &Finished| called.see_call(event))?;
        // First, because the driver disarms a goal whose turn failed.
        ctx.first()
            .on(move |Appended { session, entry }: &Appended| {
                if (entry.is::<TurnEnd>() || entry.is::<RoundEnded>())
                    && let Some(agent) = logged.agents.get(session.id())
                {
                    logged.see_end(&agent, entry);
                }
            })?;
        ctx.first().on(move |event: &StatusChanged| {
            if event.status == Status::Idle
                && let Err(fault) = rested.explain_failure(&event.agent)
            {
                tracing::error!("{}", describe(&*fault));
            }
        })?;
        ctx.on_serial(move |event: Arc<RoundDue>| {
            let guard = guard.clone();
            async move {
                guard.before_round(&event.agent).await;
                Ok(None)
            }
        })?;
        // A running goal's next round takes the job's notice along, and a stopped goal stays still
        // until a human speaks.
        ctx.on_serial(|event: Arc<Waking>| async move {
            let session = &event.agent.session;
            let is_unfinished = session.read(|state: &GoalState| state.unfinished().is_some());
            Ok((is_unfinished && session.read(Tally::payer) == Account::Goal).then_some(()))
        })?;
        Ok(())
    }
}

impl Guard {
    fn start_over(
        &self,
        GoalChanged {
            agent,
            operation,
            goal,
            ..
        }: &GoalChanged,
    ) {
        if let (Operation::Create | Operation::Resume, Some(goal)) = (operation, goal) {
            *self.watches.get(agent).lock() = Watch {
                judged: goal.rounds_started,
                ..Watch::default()
            };
        }
    }

    /// Failed calls show nothing, and neither do those that only read or change the session.
    fn see_call(&self, Finished { call, output }: &Finished) {
        if output.error.is_none()
            && call.conduct != Conduct::Notes
            && self.goals.armed(&call.agent).is_some()
        {
            let watch = self.watches.get(&call.agent);
            let Watch { known, round, .. } = &mut *watch.lock();
            round.did_something_new |= known.insert(fingerprint(call, output));
            round.may_have_written |= call.conduct.has_effects();
        }
    }

    fn see_end(&self, agent: &Arc<Agent>, entry: &Entry) {
        if self.goals.armed(agent).is_none() {
            return;
        }
        let watch = self.watches.get(agent);
        let mut watch = watch.lock();
        if let Some(RoundEnded { changes, .. }) = entry.get() {
            watch.round.changed_files = changes.as_ref().map(|changes| changes.count > 0);
        }
        match entry.get().map(|end: &TurnEnd| &end.reason) {
            Some(Ending::Error { error }) => {
                watch.failure = Some(format!("{}.", error.to_string().trim_end_matches('.')))
            }
            Some(Ending::MaxTokens) => {
                watch.failure = Some("A reply was cut at the model's output limit.".into())
            }
            _ => {}
        }
    }

    fn explain_failure(&self, agent: &Arc<Agent>) -> Result {
        let failure = self.watches.get(agent).lock().failure.take();
        if let Some(message) = failure
            && let Some(view) = self
                .goals
                .get(agent)?
                .filter(|view| view.goal.phase == Phase::Active)
        {
            self.goals.block(
                agent,
                &view.goal.reference(),
                BlockReason::new(code::PROVIDER_ERROR, message),
            )?;
        }
        Ok(())
    }

    async fn before_round(&self, agent: &Arc<Agent>) {
        let Some(goal) = self.goals.armed(agent) else {
            return;
        };
        let watch = self.watches.get(agent);
        if let Some(jobs) = agent
            .ctx
            .get::<Jobs>()
            .filter(|jobs| !jobs.awaited(agent).is_empty())
        {
            // A round that ends in a wait is not idle, and is not held against the goal.
            watch.lock().judged = goal.rounds_started;
            return jobs.settled(agent).await;
        }
        let idle_rounds = watch.lock().judge(goal.rounds_started);
        if idle_rounds >= self.max_idle_rounds {
            let message = format!(
                "{idle_rounds} rounds in a row changed no file and did nothing new. Give the model a hint, or edit the goal."
            );
            crate::halt(
                &self.goals,
                agent,
                Self::NAME,
                BlockReason::new(code::NO_PROGRESS, message),
            );
        }
    }
}
