//! What a run shows of a goal, and how the goal decides its exit code.

use dsh_frontend::Exit;
use dsh_goal::{CheckRan, GoalChange, Operation, Phase, Report, Round, RoundEnded, Snapshot};
use dsh_session::{Entry, record::UserMessage};
use serde::Serialize;

use crate::outcome::Trouble;

/// A `goal` line of `--json`.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Change {
        operation: Operation,
        goal: Option<&'a Snapshot>,
    },
    RoundStart(Round),
    Check(&'a CheckRan),
    RoundEnd(&'a RoundEnded),
    Report(&'a Report),
}

impl<'a> Event<'a> {
    pub fn of(entry: &'a Entry) -> Option<Self> {
        let change = |change: &'a GoalChange| match change {
            GoalChange::Set(operation, new) => Self::Change {
                operation: *operation,
                goal: Some(&new.goal),
            },
            GoalChange::Cleared { .. } => Self::Change {
                operation: Operation::Clear,
                goal: None,
            },
        };
        let round = || entry.get::<UserMessage>()?.0.source.parse()?.ok();
        (entry.get().map(change))
            .or_else(|| round().map(Self::RoundStart))
            .or_else(|| entry.get().map(Self::Check))
            .or_else(|| entry.get().map(Self::RoundEnd))
            .or_else(|| entry.get().map(Self::Report))
    }
}

/// What is wrong, unless the goal that this run drove is complete.
pub fn trouble(goal: &Snapshot) -> Option<Trouble> {
    let (code, message) = match (&goal.blocked_reason, goal.phase) {
        (_, Phase::Complete) => return None,
        (Some(reason), _) => (reason.code.clone(), reason.message.clone()),
        (None, _) => (
            "goal-stopped".into(),
            format!("the goal stopped unfinished, and is {}", goal.phase),
        ),
    };
    Some(Trouble {
        exit: Exit::STOPPED,
        code,
        message,
    })
}
