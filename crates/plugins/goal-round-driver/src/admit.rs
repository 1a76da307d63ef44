//! The gate that a round's message passes on its way into the log.

use std::sync::Arc;

use dsh_agent::{
    Agent, CancellationToken,
    event::{Admission, PreStep},
};
use dsh_goal::code;
use dsh_llm::Message;
use dsh_runtime::{Next, Plugin, Result};
use dsh_session::record::Rejection;

use crate::driver::{Driver, is_round};

impl Driver {
    /// Checks the reservation before and after the other listeners, any of which may take its time.
    pub async fn admit(self: Arc<Self>, event: PreStep, next: Next<PreStep>) -> Result<Admission> {
        let (agent, cancel) = (event.agent.clone(), event.cancel.clone());
        let (rounds, others): (Vec<_>, Vec<_>) =
            event.messages.iter().cloned().partition(|it| is_round(it));
        let is_void =
            || !rounds.is_empty() && (cancel.is_cancelled() || !self.is_reserved(&agent, &rounds));
        if is_void() {
            return self.refuse(&agent, others, &cancel);
        }
        let admission = next.run(event).await?;
        if is_void() {
            return self.refuse(&agent, others, &cancel);
        }
        let rejection = match admission {
            Admission::Enter(messages) if messages.iter().filter(|it| is_round(it)).eq(&rounds) => {
                return Ok(Admission::Enter(messages));
            }
            Admission::Enter(_) => {
                agent.put_back(others)?;
                rejection("a listener of agent/pre-step changed the round's message")
            }
            Admission::Reject(rejection) => rejection,
        };
        if self.in_round(&agent) {
            let message = format!("{} refused the round: {}", rejection.by, rejection.message);
            self.block(&agent, code::PROMPT_REJECTED, &message)?;
        }
        Ok(Admission::Reject(rejection))
    }

    /// Whether these are exactly the reserved message, and its round is still the next one.
    fn is_reserved(&self, agent: &Arc<Agent>, messages: &[Arc<Message>]) -> bool {
        let next = self
            .goals
            .armed(agent)
            .filter(|goal| goal.has_rounds_left())
            .map(|goal| goal.next_round());
        let seat = self.seats.get(agent);
        seat.lock().reservation.as_ref().is_some_and(|it| {
            it.turn.is_some()
                && !it.is_stale
                && Some(&it.round) == next.as_ref()
                && messages == std::slice::from_ref(&it.message)
        })
    }

    /// Spends nothing and loses nothing.
    fn refuse(
        &self,
        agent: &Arc<Agent>,
        others: Vec<Arc<Message>>,
        cancel: &CancellationToken,
    ) -> Result<Admission> {
        agent.put_back(others)?;
        self.seats.get(agent).lock().owes_wake = !cancel.is_cancelled();
        Ok(Admission::Reject(rejection(
            "the round gave way to newer input, and was not spent",
        )))
    }
}

fn rejection(message: &str) -> Rejection {
    Rejection {
        by: Driver::NAME.into(),
        message: message.into(),
        limit: None,
    }
}
