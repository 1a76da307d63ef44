//! How long a session has worked: in its turns, and between them in its subagents.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use dsh_agent::{Agent, CancellationToken, PerAgent, Status, event::StatusChanged};
use dsh_delegation::{SubagentEnded, SubagentId, SubagentStarted};
use dsh_runtime::{Ctx, Result};
use parking_lot::Mutex;

/// The clock of each root agent.
pub type Clocks = PerAgent<Mutex<Clock>>;

/// It counts from when this process opened the session.
#[derive(Default)]
pub struct Clock {
    in_turn: bool,
    /// Those at work, at any depth. One that is no agent of ours has the token that stops it.
    subagents: HashMap<SubagentId, Option<CancellationToken>>,
    since: Option<Instant>,
    earlier: Duration,
}

impl Clock {
    pub fn is_running(&self) -> bool {
        self.since.is_some()
    }

    pub fn elapsed(&self) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Stops the subagents that are other products, and so ask for no leave to send a request.
    pub fn stop_products(&self) {
        self.subagents
            .values()
            .flatten()
            .for_each(CancellationToken::cancel);
    }
}

/// Keeps the clocks for as long as `ctx` lives.
pub fn wind(ctx: &Ctx) -> Result<Clocks> {
    let clocks = Clocks::default();
    let [turns, starts, ends] = [(); 3].map(|()| clocks.clone());
    ctx.on(move |StatusChanged { agent, status }: &StatusChanged| {
        if agent.is_root() {
            update(&turns, agent, |clock| {
                clock.in_turn = *status == Status::Running
            });
        }
    })?;
    ctx.on(move |event: &SubagentStarted| {
        let cancel = event.child.is_none().then(|| event.cancel.clone());
        update(&starts, &event.agent, |clock| {
            _ = clock.subagents.insert(event.id.clone(), cancel)
        });
    })?;
    ctx.on(move |event: &SubagentEnded| {
        update(&ends, &event.agent, |clock| {
            _ = clock.subagents.remove(&event.id)
        });
    })?;
    Ok(clocks)
}

fn update(clocks: &Clocks, agent: &Arc<Agent>, change: impl FnOnce(&mut Clock)) {
    let clock = clocks.get(&agent.root());
    let mut clock = clock.lock();
    change(&mut clock);
    clock.earlier = clock.elapsed();
    clock.since = (clock.in_turn || !clock.subagents.is_empty()).then(Instant::now);
}
