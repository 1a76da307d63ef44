//! When a round is reserved, and what undoes a reservation.

use std::sync::Arc;

use dsh_agent::{
    Agent, CancellationToken, PerAgent, Queue, Status,
    event::{Cancelled, Change, InboxChanged},
};
use dsh_goal::{BlockReason, GoalState, GoalView, Goals, Round, RoundDue, code};
use dsh_interaction::Notice;
use dsh_llm::{Message, Source};
use dsh_runtime::{Ctx, Result, describe};
use dsh_session::{Durability, Turns, record::Cause};
use parking_lot::Mutex;

use crate::prompt;

pub struct Driver {
    pub ctx: Ctx,
    pub goals: Arc<Goals>,
    pub seats: PerAgent<Mutex<Seat>>,
}

/// The driver's state for one agent.
#[derive(Default)]
pub struct Seat {
    /// Kept until the agent is next idle.
    pub reservation: Option<Reservation>,
    /// The driver refused a step, so input may be waiting with no turn to take it.
    pub owes_wake: bool,
    /// Ends the pass that is under way.
    pass: CancellationToken,
}

/// A round whose message has been queued.
pub struct Reservation {
    pub round: Round,
    pub message: Arc<Message>,
    /// The turn that claimed it.
    pub turn: Option<u32>,
    /// Other input came before the claim, and goes first.
    pub is_stale: bool,
}

/// Whether a message claims to start a round.
pub fn is_round(message: &Message) -> bool {
    message.source.parse::<Round>().is_some()
}

impl Driver {
    /// Starts a pass, in place of any that is under way.
    pub fn drive(self: &Arc<Self>, agent: &Arc<Agent>) {
        self.drop_pass(agent);
        let (driver, agent, pass) = (self.clone(), agent.clone(), CancellationToken::new());
        self.seats.get(&agent).lock().pass = pass.clone();
        // This fails only while the driver unloads, which disarms every goal.
        _ = self.ctx.spawn(async move {
            if let Err(fault) = driver.pass(&agent, &pass).await {
                let why = describe(&*fault);
                Notice::warn(
                    &driver.ctx,
                    format!("the goal's next round did not start: {why}. To go on: /goal resume"),
                );
                driver.disarm(&agent);
            }
        });
    }

    pub fn drop_pass(&self, agent: &Agent) {
        self.seats.get(agent).lock().pass.cancel();
    }

    pub fn rested(self: &Arc<Self>, agent: &Arc<Agent>) {
        let seat = self.seats.get(agent);
        let had_round = seat.lock().reservation.take().is_some();
        if had_round || seat.lock().owes_wake || self.goals.armed(agent).is_some() {
            self.drive(agent);
        }
    }

    async fn pass(&self, agent: &Arc<Agent>, pass: &CancellationToken) -> Result {
        agent.idle().await;
        agent.session.flush(Durability::Written).await?;
        if pass.is_cancelled() || self.due(agent)?.is_none() {
            return Ok(());
        }
        let held = async {
            self.ctx
                .serial(RoundDue {
                    agent: agent.clone(),
                })
                .await?;
            agent.idle().await;
            Result::<()>::Ok(())
        };
        pass.run_until_cancelled(held).await.transpose()?;
        if !pass.is_cancelled()
            && let Some(goal) = self.due(agent)?
        {
            let round = goal.next_round();
            let message = Message::said(prompt::round(agent, &goal), Source::of(&round));
            self.queue(agent, round, message)?;
        }
        Ok(())
    }

    /// The goal, if its next round is the next thing that the agent should do.
    fn due(&self, agent: &Arc<Agent>) -> Result<Option<GoalView>> {
        if agent.status() == Status::Running {
            return Ok(None);
        }
        let goal = self.goals.armed(agent);
        let owes_wake = std::mem::take(&mut self.seats.get(agent).lock().owes_wake);
        let competes = !agent.waiting(Queue::NextTurn).is_empty()
            || agent
                .waiting(Queue::NextStep)
                .iter()
                .any(|it| it.is_human());
        if competes && (owes_wake || goal.is_some()) {
            agent.wake();
            return Ok(None);
        }
        if let Some(spent) = goal.as_ref().filter(|goal| !goal.has_rounds_left()) {
            let (used, cap) = (spent.rounds_started, spent.goal.max_goal_rounds);
            let more = used * 2;
            let message = format!(
                "The limit on rounds is reached: {used} of {cap}. \
                 Raise it, as in /budget rounds {more} or --max-rounds {more}."
            );
            self.block(agent, code::ROUND_LIMIT, &message)?;
            return Ok(None);
        }
        Ok(goal)
    }

    pub fn queue(&self, agent: &Arc<Agent>, round: Round, message: Arc<Message>) -> Result {
        let seat = self.seats.get(agent);
        seat.lock().reservation = Some(Reservation {
            round,
            message: message.clone(),
            turn: None,
            is_stale: false,
        });
        if let Err(error) = agent.followup(message) {
            seat.lock().reservation = None;
            self.block(
                agent,
                code::QUEUE_FAILED,
                &format!("The round could not be queued: {}.", describe(&error)),
            )?;
        }
        Ok(())
    }

    pub fn inbox_changed(
        &self,
        InboxChanged {
            agent,
            queue,
            message,
            change,
        }: &InboxChanged,
    ) {
        let seat = self.seats.get(agent);
        let mut seat = seat.lock();
        let Some(queued) = seat.reservation.as_mut().filter(|it| it.turn.is_none()) else {
            return;
        };
        match (change, queued.message.id == message.id) {
            (Change::Inserted, false) => queued.is_stale |= *queue == Queue::NextTurn,
            (Change::Claimed, true) => {
                queued.turn = Some(agent.session.read(|turns: &Turns| turns.count))
            }
            (Change::Discarded, true) => {
                seat.reservation = None;
                drop(seat);
                self.pause(agent);
            }
            _ => {}
        }
    }

    /// A stop during a round or between rounds pauses. In any other turn it only disarms.
    pub fn cancelled(&self, Cancelled { agent, cause }: &Cancelled) {
        let is_goals_time = agent.status() == Status::Idle || self.in_round(agent);
        if is_goals_time && *cause != Cause::Disposed {
            self.pause(agent);
        } else {
            self.disarm(agent);
        }
    }

    /// A round that was queued when the last process died must never run.
    pub fn forget_queued_rounds(&self, agent: &Arc<Agent>) {
        if agent
            .session
            .read(|state: &GoalState| state.current().is_some())
            && let Err(error) = agent.discard(is_round)
        {
            tracing::error!("could not discard a stale round: {}", describe(&error));
        }
    }

    pub async fn stop(&self, agents: Vec<Arc<Agent>>) {
        agents.iter().for_each(|agent| self.disarm(agent));
        for agent in agents.iter().filter(|agent| self.in_round(agent)) {
            agent.cancel(Cause::Parent);
            agent.idle().await;
        }
    }

    /// Whether the agent's present turn is a round, or is about to be.
    pub fn in_round(&self, agent: &Agent) -> bool {
        let present = agent.session.read(|turns: &Turns| turns.count);
        let seat = self.seats.get(agent);
        seat.lock()
            .reservation
            .as_ref()
            .is_some_and(|it| it.turn.is_none_or(|turn| turn == present))
    }

    pub fn block(&self, agent: &Arc<Agent>, code: &str, message: &str) -> Result {
        if let Some(view) = self.goals.armed(agent) {
            self.goals.block(
                agent,
                &view.goal.reference(),
                BlockReason::new(code, message),
            )?;
        }
        Ok(())
    }

    pub fn disarm(&self, agent: &Arc<Agent>) {
        // An agent that is no longer live has nothing armed.
        _ = self.goals.disarm(agent);
        self.drop_pass(agent);
    }

    fn pause(&self, agent: &Arc<Agent>) {
        if let Some(view) = self.goals.armed(agent)
            && self.goals.pause(agent, &view.goal.reference()).is_err()
        {
            self.disarm(agent);
        }
    }
}
