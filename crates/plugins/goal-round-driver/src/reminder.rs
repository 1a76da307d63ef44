//! Puts the goal's words back before the model when a summary has taken their place.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use dsh_agent::{
    Agent, PerAgent,
    event::{Admission, PreStep},
};
use dsh_goal::Goals;
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_session::Surface;

use crate::{
    driver::{Driver, is_round},
    prompt,
};

struct Reminder {
    goals: Arc<Goals>,
    /// The surface's revision at the last look. While it stands, nothing has left.
    seen: PerAgent<AtomicU64>,
}

pub fn register(ctx: &Ctx, goals: &Arc<Goals>) -> Result {
    let reminder = Arc::new(Reminder {
        goals: goals.clone(),
        seen: PerAgent::default(),
    });
    ctx.first().around(move |event: PreStep, next| {
        let (reminder, agent) = (reminder.clone(), event.agent.clone());
        async move {
            let mut admission = next.run(event).await?;
            if let Admission::Enter(messages) = &mut admission {
                messages.extend(reminder.owed(&agent, messages));
            }
            Ok(admission)
        }
    })?;
    Ok(())
}

impl Reminder {
    fn owed(&self, agent: &Arc<Agent>, entering: &[Arc<Message>]) -> Option<Arc<Message>> {
        let goal = self.goals.armed(agent)?;
        let states_it = |message: &Arc<Message>| {
            (is_round(message) || message.is_from(Driver::NAME))
                && prompt::is_current(&message.text(), agent, &goal)
        };
        let is_missing = agent.session.read(|surface: &Surface| {
            self.seen.get(agent).swap(surface.revision(), Relaxed) != surface.revision()
                && !entering
                    .iter()
                    .chain(surface.messages().rev())
                    .any(states_it)
        });
        is_missing.then(|| Message::context(Driver::NAME, prompt::reminder(agent, &goal)))
    }
}
