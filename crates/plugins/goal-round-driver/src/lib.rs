//! Starts the next round of an armed goal whenever its agent is idle.
//!
//! A round is reserved, queued as a message, and checked again on both sides of the other
//! `agent/pre-step` listeners; only the logged message spends it. Other input always goes first.
//! The model sees a `<goal_round>` message for each round, and a `<goal_reminder>` if compaction
//! took the last one away.
//!
//! It has no config, and knows nothing of budgets, stalls or jobs: those listen to
//! [`RoundDue`](dsh_goal::RoundDue).

mod admit;
mod driver;
mod prompt;
mod reminder;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use dsh_agent::{
    Agents, Status,
    event::{Cancelled, Failed, InboxChanged, SessionStarted, StatusChanged},
};
use dsh_goal::{Driving, GoalChanged, Goals};
use dsh_runtime::{Catalog, Ctx, Emit, NoConfig, Plugin, Result, Service};
use dsh_session::{
    Appended,
    record::{Ending, TurnEnd},
};

use crate::driver::Driver;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Driver>();
}

impl Plugin for Driver {
    const NAME: &'static str = "goal-round-driver";
    const INJECT: &'static [&'static str] = &[<Agents as Service>::NAME, <Goals as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let agents = ctx.require::<Agents>()?;
        let driver = Arc::new(Self {
            ctx: ctx.clone(),
            goals: ctx.require()?,
            seats: Default::default(),
        });
        agents.list().iter().for_each(|agent| driver.disarm(agent));

        driver.on(|driver, event: &SessionStarted| driver.forget_queued_rounds(&event.agent))?;
        driver.on(|driver, event: &GoalChanged| driver.drive(&event.agent))?;
        driver.on(|driver, event: &StatusChanged| match event.status {
            Status::Idle => driver.rested(&event.agent),
            Status::Running => driver.drop_pass(&event.agent),
        })?;
        driver.on(|driver, event: &InboxChanged| driver.inbox_changed(event))?;
        driver.on(|driver, event: &Cancelled| driver.cancelled(event))?;
        driver.on(|driver, event: &Failed| driver.disarm(&event.agent))?;
        let live = agents.clone();
        driver.on(move |driver, Appended { session, entry }: &Appended| {
            if let Some(TurnEnd {
                reason: Ending::MaxTokens,
                ..
            }) = entry.get()
                && let Some(agent) = live.get(session.id())
            {
                driver.disarm(&agent);
            }
        })?;
        reminder::register(&ctx, &driver.goals)?;
        let gate = driver.clone();
        ctx.first()
            .around(move |event, next| gate.clone().admit(event, next))?;
        ctx.provide(Arc::new(Driving))?;
        // Last in, so that it runs while the listeners still keep a queued round out.
        ctx.effect(async move { driver.stop(agents.list()).await })?;
        Ok(())
    }
}

impl Driver {
    fn on<E: Emit>(
        self: &Arc<Self>,
        listener: impl Fn(&Arc<Self>, &E) + Send + Sync + 'static,
    ) -> Result {
        let driver = self.clone();
        self.ctx.on(move |event| listener(&driver, event))?;
        Ok(())
    }
}
