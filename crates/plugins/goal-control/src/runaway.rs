//! Ends a turn that keeps making the same few calls and getting the same results.

use std::{collections::VecDeque, num::NonZeroU32, sync::Arc};

use dsh_agent::PerAgent;
use dsh_goal::{BlockReason, Goals, code};
use dsh_runtime::{Ctx, Next, Plugin, Result, Service};
use dsh_session::{Turns, record::Step};
use dsh_tools::{Call, Output, event::PostExecute};
use dsh_workspace::SnapshotId;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{calls::Digest, snapshot};

/// The longest cycle of calls that is noticed.
const MEMORY: usize = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How many steps in a row may only repeat recent calls and their results.
    max_repeats: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_repeats: const { NonZeroU32::new(12).unwrap() },
        }
    }
}

pub struct Runaway {
    goals: Arc<Goals>,
    max_repeats: u32,
    streaks: PerAgent<Mutex<Streak>>,
}

#[derive(Default)]
struct Streak {
    recent: VecDeque<u64>,
    at: Option<Step>,
    repeats: u32,
    /// The workspace half way to the limit.
    midway: Option<SnapshotId>,
}

impl Streak {
    /// Takes in a call, and returns how many steps in a row have repeated recent ones.
    fn count(&mut self, at: Step, print: u64) -> u32 {
        let last = self.at.replace(at);
        if last.is_some_and(|last| last.turn != at.turn) {
            self.recent.clear();
        }
        if self.recent.contains(&print) {
            self.repeats += u32::from(last != Some(at));
        } else {
            self.recent.push_front(print);
            self.recent.truncate(MEMORY);
            (self.repeats, self.midway) = (0, None);
        }
        self.repeats
    }
}

impl Plugin for Runaway {
    const NAME: &'static str = "runaway-guard";
    const INJECT: &'static [&'static str] = &[<Goals as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let guard = Arc::new(Self {
            goals: ctx.require()?,
            max_repeats: config.max_repeats.get(),
            streaks: PerAgent::default(),
        });
        ctx.around(move |event: PostExecute, next: Next<_>| {
            let guard = guard.clone();
            async move {
                guard.see(&event.call, &event.output).await;
                next.run(event).await
            }
        })?;
        Ok(())
    }
}

impl Runaway {
    async fn see(&self, call: &Call, output: &Output) {
        let agent = &call.agent;
        // A script's own loop has limits of its own.
        let (Some(at), None) = (agent.session.read(Turns::step), &call.parent) else {
            return;
        };
        let (streak, digest) = (self.streaks.get(agent), Digest::of(call, output));
        let repeats = streak.lock().count(at, digest.fingerprint);
        if repeats > 0 && digest.is_polling {
            *streak.lock() = Streak::default();
        } else if repeats >= self.max_repeats {
            let now = snapshot(agent).await;
            let midway = streak.lock().midway.take();
            if midway.zip(now).is_some_and(|(midway, now)| midway != now) {
                // The same silent command can do new work each time.
                *streak.lock() = Streak::default();
            } else {
                let message = format!(
                    "The model repeated the same calls ({}) with the same results {repeats} times, \
                     so its turn was ended. Tell it what to try instead.",
                    call.name
                );
                let reason = BlockReason::new(code::NO_PROGRESS, message);
                crate::halt(&self.goals, agent, Self::NAME, reason);
            }
        } else if repeats == self.max_repeats / 2 {
            let midway = snapshot(agent).await;
            streak.lock().midway = midway;
        }
    }
}
