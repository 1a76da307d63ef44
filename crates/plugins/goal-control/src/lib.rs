//! The plugins around a goal. Each is a row of its own, and none starts a round.
//!
//! | Row | Job |
//! |---|---|
//! | `command-goal` | `/goal` |
//! | `tool-goal` | `get_goal`, `create_goal`, `update_goal`, and who may call them |
//! | `goal-verify` | `/verify`, and the check that a claim of success must pass |
//! | `budget` | `/budget`, and the limits that every request is held to |
//! | `goal-guard` | waits for jobs, and blocks a goal that stalls or whose provider fails |
//! | `runaway-guard` | ends a turn that repeats itself |
//! | `goal-report` | each round's summary, and the closing report |

mod budget;
mod calls;
mod clock;
mod command;
mod guard;
mod report;
mod runaway;
mod sensitive;
mod servers;
mod tools;
mod verify;

use std::sync::Arc;

use dsh_agent::Agent;
use dsh_goal::{BlockReason, Goals};
use dsh_runtime::{Catalog, describe};
use dsh_session::{Vocabulary, record::Rejection};
use dsh_workspace::{SnapshotId, Workspace};

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog
        .add::<command::GoalCommand>()
        .add::<tools::GoalTools>()
        .add::<verify::Verifier>()
        .add::<budget::Budget>()
        .add::<guard::Guard>()
        .add::<runaway::Runaway>()
        .add::<report::Reporter>();
}

/// Lists this crate's record and fold.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<report::BaselineTaken>()
        .fold::<report::Baseline>();
}

/// Stops an agent at a limit: blocks its goal if that runs, and ends its turn if it is in one.
fn halt(goals: &Goals, agent: &Arc<Agent>, by: &str, reason: BlockReason) {
    if let Some(view) = goals.armed(agent)
        && let Err(error) = goals.block(agent, &view.goal.reference(), reason.clone())
    {
        tracing::error!("{}", describe(&error));
        _ = goals.disarm(agent);
    }
    agent.halt(Rejection {
        by: by.into(),
        message: reason.message,
        limit: Some(reason.code),
    });
}

/// The workspace now, if it can be known.
async fn snapshot(agent: &Agent) -> Option<SnapshotId> {
    agent.ctx.get::<dyn Workspace>()?.snapshot(agent).await.ok()
}
