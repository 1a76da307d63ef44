//! What front ends show of a goal: where it stands, each round's summary, and the closing report.

use std::{fmt, sync::Arc};

use dsh_agent::Agent;
use dsh_session::{Entry, Fold, records};
use dsh_text::one_line;
use dsh_workspace::{ChangeKind, FileChange};
use serde::{Deserialize, Serialize};

use crate::{
    Account, BlockReason, GoalRef, GoalView, Goals, Limits, Measure, Phase, Snapshot, Tally, Used,
};

records! {
    CheckSet = "goal/check",
    CheckRan = "goal/check-result",
    RoundEnded = "goal/round-end",
    Report = "goal/report",
}

/// All that a goal bar shows.
#[derive(Clone, Debug)]
pub struct Standing {
    pub view: GoalView,
    pub check: Option<String>,
    /// With the default cap filled in.
    pub limits: Limits,
    pub used: Used,
}

impl Goals {
    /// Where an agent's unfinished goal stands at this moment.
    pub fn standing(&self, agent: &Arc<Agent>) -> Option<Standing> {
        let view = self
            .get(agent)
            .ok()?
            .filter(|view| view.goal.phase != Phase::Complete)?;
        Some(agent.session.history(|history| {
            Standing {
                view,
                check: history.fold::<Check>().command.clone(),
                limits: history
                    .fold::<Limits>()
                    .clone()
                    .capped(Tally::is_priced(history)),
                used: history.fold::<Tally>().used(Account::Goal),
            }
        }))
    }
}

impl Standing {
    /// `running`, or why not and the way on.
    pub fn state(&self) -> String {
        if self.view.is_armed() {
            "running".into()
        } else {
            stopped(&self.view.goal)
        }
    }
}

/// The state of an unfinished goal that is not armed.
fn stopped(goal: &Snapshot) -> String {
    match (&goal.blocked_reason, goal.phase) {
        (Some(BlockReason { code, message }), _) => {
            let message = one_line(message);
            let is_sentence = message.ends_with(['.', '?', '!', '。']);
            let stop = if is_sentence { "" } else { "." };
            format!("blocked ({code}): {message}{stop} To go on: /goal resume")
        }
        (None, Phase::Paused) => "paused: /goal resume".into(),
        (None, _) => "waiting: /goal resume".into(),
    }
}

/// A human set the command that must pass before a goal is complete, or removed it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckSet {
    pub command: Option<String>,
}

/// The check was run on a claim that this revision is complete.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckRan {
    pub goal: GoalRef,
    pub command: String,
    pub passed: bool,
}

/// A session's check.
#[derive(Default)]
pub struct Check {
    pub command: Option<String>,
    last_pass: Option<(GoalRef, String)>,
}

impl Check {
    /// The command whose success let this goal become complete.
    pub fn that_verified(&self, goal: &Snapshot) -> Option<&str> {
        let (checked, command) = self.last_pass.as_ref()?;
        let led_here = checked.id == goal.id && checked.revision + 1 == goal.revision;
        (goal.phase == Phase::Complete && led_here).then_some(command)
    }
}

impl Fold for Check {
    fn apply(&mut self, entry: &Entry) {
        if let Some(CheckSet { command }) = entry.get() {
            self.command.clone_from(command);
        } else if let Some(CheckRan {
            goal,
            command,
            passed,
        }) = entry.get()
        {
            self.last_pass = passed.then(|| (goal.clone(), command.clone()));
        }
    }
}

/// Changed files. The counts are whole; the list may stop short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub count: usize,
    pub added: u64,
    pub removed: u64,
    pub files: Vec<FileChange>,
}

impl From<Vec<FileChange>> for Changes {
    fn from(mut files: Vec<FileChange>) -> Self {
        const MAX_LISTED: usize = 50;
        let (added, removed) = (
            files.iter().map(|file| file.added).sum(),
            files.iter().map(|file| file.removed).sum(),
        );
        let count = files.len();
        files.truncate(MAX_LISTED);
        Self {
            count,
            added,
            removed,
            files,
        }
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => f.write_str("no files changed"),
            count => write!(
                f,
                "{} +{} -{}",
                counted(count as u64, "file"),
                self.added,
                self.removed
            ),
        }
    }
}

/// A round is over. It displays as one line.
#[derive(Debug, Serialize, Deserialize)]
pub struct RoundEnded {
    pub round: u64,
    pub used: Used,
    /// Absent if the workspace could not be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

impl fmt::Display for RoundEnded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "round {}", self.round)?;
        let parts = [
            self.used.show(Measure::Time),
            self.changes.as_ref().map(Changes::to_string),
            self.used.show(Measure::Cost),
        ];
        parts
            .iter()
            .flatten()
            .try_for_each(|part| write!(f, " | {part}"))
    }
}

/// A goal has stopped running, finished or not. It displays as a few lines, safe for a terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub goal: Snapshot,
    pub rounds_started: u64,
    pub used: Used,
    /// The check that passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified_by: Option<String>,
    /// Since the goal was set; absent if the workspace could not be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// Those of the changes that could weaken a check.
    pub test_and_build_changes: Changes,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.goal.phase, &self.verified_by) {
            (Phase::Complete, Some(check)) => {
                writeln!(f, "Goal complete, verified by `{}`", one_line(check))
            }
            (Phase::Complete, None) => writeln!(f, "Goal complete, unverified: no check was run"),
            _ => writeln!(f, "Goal {}", stopped(&self.goal)),
        }?;
        write!(
            f,
            "{} | {}",
            counted(self.rounds_started, "round"),
            self.used
        )?;
        let Some(changes) = &self.changes else {
            return f.write_str("\nChanges to files, tests among them, could not be tracked");
        };
        write!(f, " | {changes}")?;
        let Changes { count, files, .. } = &self.test_and_build_changes;
        if *count > 0 {
            f.write_str("\nTest and build files to review:")?;
        }
        for file in files {
            let kind = match file.kind {
                ChangeKind::Added => "added",
                ChangeKind::Modified => "changed",
                ChangeKind::Deleted => "deleted",
            };
            write!(f, "\n  {kind:7}  {}", one_line(&file.path))?;
        }
        match count.saturating_sub(files.len()) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
