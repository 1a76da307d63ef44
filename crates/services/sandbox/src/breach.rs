//! Stops the turn after a command changed a protected file that the backend could not lock.

use std::sync::Arc;

use dsh_agent::event::{Admission, PreStep};
use dsh_interaction::Notice;
use dsh_llm::Message;
use dsh_runtime::{Ctx, Next, Plugin, Result};
use dsh_session::record::Rejection;
use dsh_world::{Breach, Processes};
use parking_lot::Mutex;

use crate::Sandbox;

const MAX_LISTED: usize = 10;

pub fn register(ctx: &Ctx) -> Result {
    // A breach stops every subagent that comes by, and waits for the agent that has a person.
    let unreported = Arc::new(Mutex::new(Vec::new()));
    let world = ctx.clone();
    ctx.first()
        .around(move |step: PreStep, next: Next<PreStep>| {
            let (processes, unreported) = (world.get::<dyn Processes>(), unreported.clone());
            async move {
                if let Some(processes) = processes {
                    let found = processes.breaches().await;
                    unreported.lock().extend(found);
                }
                let breaches = match step.agent.is_root() {
                    true => std::mem::take(&mut *unreported.lock()),
                    false => unreported.lock().clone(),
                };
                if breaches.is_empty() {
                    return next.run(step).await;
                }
                let (name, message) = (<Sandbox as Plugin>::NAME, report(&breaches));
                step.agent.inject(Message::context(
                    name,
                    format!("{message}\nDo not try again by another way."),
                ))?;
                // A refusal here would throw away what the user has just typed.
                if step.messages.iter().any(|message| message.is_human()) {
                    Notice::warn(&step.agent.ctx, message);
                    return next.run(step).await;
                }
                Ok(Admission::Reject(Rejection {
                    by: name.into(),
                    message,
                    limit: None,
                }))
            }
        })?;
    Ok(())
}

/// Says what changed and where both versions are.
pub fn report(breaches: &[Breach]) -> String {
    let mut text =
        "A sandboxed command changed files that can run code outside the sandbox:".to_owned();
    for breach in breaches.iter().take(MAX_LISTED) {
        text += &format!("\n  {breach}");
    }
    if breaches.len() > MAX_LISTED {
        text += &format!("\n  and {} more", breaches.len() - MAX_LISTED);
    }
    text
}
