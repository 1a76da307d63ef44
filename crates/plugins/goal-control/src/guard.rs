//! What stands between one round and the next: jobs to wait for, stalls, and failed turns.

use std::{collections::HashSet, mem, num::NonZeroU32, sync::Arc, time::Duration};

use dsh_agent::{Agent, Agents, PerAgent, Status, event::StatusChanged};
use dsh_goal::{
    Account, BlockReason, GoalChanged, GoalState, Goals, Operation, Phase, RoundDue, RoundEnded,
    Tally, code,
};
use dsh_jobs::{Jobs, Lifespan, Waking};
use dsh_llm::CallId;
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_session::{
    Appended, Entry,
    record::{Ending, TurnEnd},
};
use dsh_tools::{Conduct, event::Finished};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{calls::Digest, servers::Servers};

/// A shorter wait for a job is no progress, or a job that ends at once would keep a goal spinning.
const REAL_WAIT: Duration = Duration::from_secs(10);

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
    servers: PerAgent<Servers>,
}

/// What has been seen since a human last set, changed or resumed the goal.
#[derive(Default)]
struct Watch {
    /// Each successful call with its result.
    known: HashSet<u64>,
    round: Evidence,
    /// The script that made the last call. It is judged by its calls, not by its own result.
    script: Option<CallId>,
    /// The last round that was judged.
    judged: u64,
    idle_rounds: u32,
    /// Why the last turn failed. It can be logged only once the agent is idle.
    failure: Option<String>,
}

/// What a round did.
#[derive(Default)]
struct Evidence {
    /// It changed a file, learnt something new, or ended in a long wait.
    progressed: bool,
    /// It did other work after it last started or looked at a job, so it is not waiting for one.
    moved_on: bool,
}

impl Watch {
    /// Takes in the round that has ended, and returns how many in a row were idle.
    fn judge(&mut self, round: u64) -> u32 {
        if mem::replace(&mut self.judged, round) != round {
            let progressed = mem::take(&mut self.round).progressed;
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
            servers: PerAgent::default(),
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
    fn start_over(&self, change: &GoalChanged) {
        if let Operation::Create | Operation::Edit | Operation::Resume = change.operation
            && let Some(goal) = &change.goal
        {
            *self.watches.get(&change.agent).lock() = Watch {
                judged: goal.rounds_started,
                ..Watch::default()
            };
        }
    }

    fn see_call(&self, Finished { call, output }: &Finished) {
        if self.goals.armed(&call.agent).is_none() {
            return;
        }
        let watch = self.watches.get(&call.agent);
        let Watch {
            known,
            round,
            script,
            ..
        } = &mut *watch.lock();
        let made_calls = mem::replace(script, call.parent.clone()).as_ref() == Some(&call.id);
        if made_calls || output.error.is_some() {
            return;
        }
        let digest = Digest::of(call, output);
        // Reading the goal or rewriting a to-do list is not work.
        round.progressed |= call.conduct != Conduct::Notes && known.insert(digest.fingerprint);
        round.moved_on = (round.moved_on || call.conduct.has_effects()) && !digest.is_polling;
        if !digest.jobs.is_empty() {
            self.servers
                .get(&call.agent)
                .overhear(digest.jobs, &output.to_text());
        }
    }

    fn see_end(&self, agent: &Arc<Agent>, entry: &Entry) {
        if self.goals.armed(agent).is_none() {
            return;
        }
        let watch = self.watches.get(agent);
        let mut watch = watch.lock();
        if let Some(RoundEnded { changes, .. }) = entry.get() {
            watch.round.progressed |= changes.as_ref().is_some_and(|changes| changes.count > 0);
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
            let reason = BlockReason::new(code::PROVIDER_ERROR, message);
            self.goals.block(agent, &view.goal.reference(), reason)?;
        }
        Ok(())
    }

    async fn before_round(&self, agent: &Arc<Agent>) {
        let Some(goal) = self.goals.armed(agent) else {
            return;
        };
        let watch = self.watches.get(agent);
        let (moved_on, began) = (watch.lock().round.moved_on, Instant::now());
        if let Some(jobs) = agent.ctx.get::<Jobs>() {
            let mut needed = jobs.awaited(agent);
            needed.retain(|job| !moved_on || job.spec.lifespan == Lifespan::Finite);
            if !needed.is_empty() {
                let servers = self.servers.get(agent);
                tokio::select! {
                    () = jobs.settled(agent) => {}
                    () = servers.all_up(&needed) => {}
                }
                watch.lock().round.progressed |= began.elapsed() >= REAL_WAIT;
            }
        }
        let idle_rounds = watch.lock().judge(goal.rounds_started);
        if idle_rounds >= self.max_idle_rounds {
            let message = format!(
                "{idle_rounds} rounds in a row changed no file and did nothing new. \
                 Give the model a hint, or edit the goal."
            );
            let reason = BlockReason::new(code::NO_PROGRESS, message);
            crate::halt(&self.goals, agent, Self::NAME, reason);
        }
    }
}
