//! Puts files back, with the user's consent for any that were edited elsewhere.

use std::fmt::Write;

use dsh_agent::Agent;
use dsh_interaction::{AskError, Invocation, Question, ask};
use dsh_runtime::Result;
use dsh_session::{Durability, Turns};
use dsh_workspace::{SnapshotId, Workspace};
use dsh_world::snapshot::{OnEdited, Revert, Reverted, Span, Work};

use crate::{
    snapshots::Snapshots,
    timeline::{Replaced, Replacing},
};

const REPLACE: &str = "Replace them";
const KEEP: &str = "Keep them, and restore the rest";
/// How many paths a message names.
const NAMED: usize = 10;

/// What becomes of files that were edited elsewhere.
#[derive(Clone, Copy, Default)]
pub enum Consent {
    #[default]
    Ask,
    Keep,
    Replace,
}

/// Reverts, for `command`, the work that `works` gives for the present state. Returns the files
/// before and after that, and what was done.
pub async fn revert(
    snapshots: &Snapshots,
    command: &str,
    call: &Invocation,
    consent: Consent,
    works: impl FnOnce(&SnapshotId) -> Vec<Work>,
) -> Result<(Span, Reverted)> {
    let agent = &call.agent;
    let present = snapshots.snapshot(agent).await?;
    let mut revert = Revert {
        works: works(&present),
        present,
        edited: OnEdited::Stop,
    };
    let (files, report) = attempt(snapshots, command, agent, revert.clone()).await?;
    if report.edited.is_empty() {
        return Ok((files, report));
    }
    let replaces = match consent {
        Consent::Ask => may_replace(call, &report.edited).await?,
        Consent::Keep => false,
        Consent::Replace => true,
    };
    revert.edited = match replaces {
        true => OnEdited::Replace(report.edited.into_iter().collect()),
        false => OnEdited::Keep,
    };
    // The user may have gone on editing while the question was open.
    revert.present = snapshots.snapshot(agent).await?;
    attempt(snapshots, command, agent, revert).await
}

/// The log names the saved files before any is replaced, so not even a kill can lose them.
async fn attempt(
    snapshots: &Snapshots,
    command: &str,
    agent: &Agent,
    revert: Revert,
) -> Result<(Span, Reverted)> {
    let (session, before) = (&agent.session, revert.present.clone());
    let turn = session.read(|turns: &Turns| turns.count);
    session.append(Replacing {
        by: format!("/{command} after turn {turn}"),
        before: before.clone(),
    })?;
    session.flush(Durability::Synced).await?;
    let report = snapshots.revert(agent, revert).await;
    let after = snapshots.snapshot(agent).await?;
    // One that failed half way has no end, like one that was killed.
    if report.is_ok() || after == before {
        session.append(Replaced {
            named: report.iter().map(|it| name(&it.changed())).collect(),
            after: after.clone(),
        })?;
    }
    Ok((Span { before, after }, report?))
}

async fn may_replace(call: &Invocation, edited: &[String]) -> Result<bool> {
    let problem = format!("Edited elsewhere: {}", name(edited));
    let question = Question {
        id: "edited".into(),
        question: format!("{problem}. Replace these too? /recover can bring them back."),
        options: vec![KEEP.into(), REPLACE.into()],
        ..Question::default()
    };
    let answers = ask(&call.agent, vec![question], &call.cancel).await;
    if matches!(answers, Err(AskError::NoProvider)) {
        let hint = "Add `force` to replace these too, which /recover takes back, or `keep` to \
            restore only the rest";
        return Err(format!("nothing was changed. {problem}. {hint}").into());
    }
    let mut chosen = answers.iter().flatten().flat_map(|answer| &answer.selected);
    match chosen.next().map(String::as_str) {
        Some(REPLACE) => Ok(true),
        Some(KEEP) => Ok(false),
        _ => Err("cancelled; nothing was changed".into()),
    }
}

/// A line for each kind of outcome.
pub fn describe(report: &Reverted) -> String {
    let uncovered = "Left alone, because snapshots skip huge files, build folders and git history";
    let lists = [
        ("Restored", &report.restored),
        ("Removed", &report.removed),
        ("Kept, because they were edited elsewhere", &report.edited),
        (uncovered, &report.uncovered),
        ("Could not be restored", &report.failed),
    ];
    let mut text = String::new();
    for (what, paths) in lists.into_iter().filter(|(_, paths)| !paths.is_empty()) {
        _ = write!(text, "\n{what}: {}", name(paths));
    }
    text
}

/// The first few paths, and how many more there are.
pub fn name(paths: &[String]) -> String {
    let (first, rest) = paths.split_at(paths.len().min(NAMED));
    let named = Vec::from_iter(first.iter().map(|path| dsh_text::one_line(path))).join(", ");
    match rest.len() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
