//! What a run shows of a goal, and how the goal decides its exit code.

use dsh_frontend::Exit;
use dsh_goal::{
    Check, CheckRan, GoalChange, GoalState, Operation, Phase, Report, Round, RoundEnded, Snapshot,
};
use dsh_session::{Entry, History, record::UserMessage};
use serde::Serialize;

use crate::{console::Console, outcome::Trouble};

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

/// The goal that this run started, resumed or finished.
#[derive(Default)]
pub struct Driven {
    /// Its latest revision. The exit code rests on this, because a report may never be written.
    pub goal: Option<Snapshot>,
    pub report: Option<Report>,
}

impl Driven {
    pub fn see(&mut self, entry: &Entry) {
        if let Some(GoalChange::Set(operation, new)) = entry.get()
            && (self.goal.is_some() || !matches!(operation, Operation::Edit | Operation::Pause))
        {
            self.goal = Some(new.goal.clone());
        } else if let Some(report) = entry.get::<Report>() {
            self.report = Some(report.clone());
        }
    }
}

/// What is wrong, unless the goal is complete. The last turn's trouble is told, but decides nothing.
pub fn trouble(goal: &Snapshot, of_turn: Option<Trouble>, console: &Console) -> Option<Trouble> {
    let stopped = |code: &str, message| Trouble {
        exit: Exit::STOPPED,
        code: code.into(),
        message,
    };
    if let Some(reason) = &goal.blocked_reason {
        return Some(stopped(&reason.code, reason.message.clone()));
    }
    let is_complete = goal.phase == Phase::Complete;
    if let Some(Trouble { message, .. }) = of_turn {
        let when = if is_complete {
            "after the goal was complete"
        } else {
            "the goal's last turn ended early"
        };
        console.warn(&format!("{when}: {message}"));
    }
    let message = format!("the goal stopped unfinished, and is {}", goal.phase);
    (!is_complete).then(|| stopped("goal-stopped", message))
}

/// What a user could wrongly think was done by a run that drove no goal.
pub fn left_undone(history: &History) -> Option<&'static str> {
    let state = history.fold::<GoalState>();
    if state.unfinished().is_some() {
        Some("this session's goal is still unfinished; go on with: dsh -c -p \"/goal resume\"")
    } else if history.fold::<Check>().command.is_some() && state.current().is_none() {
        Some("the check was not run, because it guards goals; use: dsh -p \"/goal TASK\"")
    } else {
        None
    }
}
