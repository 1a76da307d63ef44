use std::sync::Arc;

use dsh_agent::{PerAgent, event::CallCut};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_session::record::Step;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

const ADVICE: &str = "Your last reply hit the output limit in the middle of a tool call, so none of \
    its calls ran. Send the work in smaller pieces: write a short file, then add to it.";

/// Asks the model for smaller pieces when the output limit cuts a tool call.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct CutCallReminder {
    /// How many times in a row to ask. One more cut ends the turn.
    max_in_a_row: u32,
}

impl Default for CutCallReminder {
    fn default() -> Self {
        Self { max_in_a_row: 2 }
    }
}

/// Steps that were cut one after another.
#[derive(Default)]
struct Streak {
    /// The step that would lengthen it.
    next: Option<Step>,
    length: u32,
}

impl Streak {
    fn add(&mut self, at: Step) -> u32 {
        self.length = if self.next == Some(at) {
            self.length + 1
        } else {
            1
        };
        self.next = Some(Step {
            step: at.step + 1,
            ..at
        });
        self.length
    }
}

impl Plugin for CutCallReminder {
    const NAME: &'static str = "cut-call-reminder";
    type Config = Self;

    async fn apply(ctx: Ctx, config: Self) -> Result {
        let streaks = PerAgent::<Mutex<Streak>>::default();
        ctx.on_serial(move |cut: Arc<CallCut>| {
            let length = streaks.get(&cut.agent).lock().add(cut.at);
            let summary = "the output limit cut a call; asking for smaller pieces";
            let advice = (length <= config.max_in_a_row)
                .then(|| Message::notice(Self::NAME, summary, ADVICE));
            std::future::ready(Ok(advice))
        })?;
        Ok(())
    }
}
