//! Puts files back, with the user's consent for any that were edited since.

use std::fmt::Write;

use dsh_interaction::{AskError, Invocation, Question, ask};
use dsh_runtime::Result;
use dsh_workspace::{SnapshotId, Workspace};
use dsh_world::snapshot::{OnEdited, Revert, Reverted, Span, Work};

use crate::snapshots::Snapshots;

const REPLACE: &str = "Replace them";
const KEEP: &str = "Keep them, and restore the rest";
/// How many paths a message names.
const NAMED: usize = 10;

/// Who decides about files that were edited since.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Consent {
    #[default]
    Ask,
    Given,
}

/// Reverts the work that `works` gives for the present state. Returns the files before and after
/// that, and what was done.
pub async fn revert(
    snapshots: &Snapshots,
    call: &Invocation,
    consent: Consent,
    works: impl FnOnce(&SnapshotId) -> Vec<Work>,
) -> Result<(Span, Reverted)> {
    let agent = &call.agent;
    let mut before = snapshots.snapshot(agent).await?;
    let works = works(&before);
    let revert = |present, edited| {
        snapshots.revert(
            agent,
            Revert {
                works: works.clone(),
                present,
                edited,
            },
        )
    };
    let mut report = revert(before.clone(), OnEdited::Stop).await?;
    if !report.edited.is_empty() {
        let edited = match consent {
            Consent::Given => OnEdited::Replace(report.edited.into_iter().collect()),
            Consent::Ask => decide(call, report.edited).await?,
        };
        // The user may have gone on editing while the question was open.
        before = snapshots.snapshot(agent).await?;
        report = revert(before.clone(), edited).await?;
    }
    Ok((
        Span {
            before,
            after: snapshots.snapshot(agent).await?,
        },
        report,
    ))
}

async fn decide(
    Invocation { agent, cancel, .. }: &Invocation,
    edited: Vec<String>,
) -> Result<OnEdited> {
    let problem = format!("Edited since: {}", name(&edited));
    let question = Question {
        id: "edited".into(),
        question: format!("{problem}. Replace these too? They are saved first."),
        options: vec![KEEP.into(), REPLACE.into()],
        ..Question::default()
    };
    let answers = ask(agent, vec![question], cancel).await;
    let chose = |label: &str| {
        answers
            .iter()
            .flatten()
            .flat_map(|answer| &answer.selected)
            .any(|chosen| chosen == label)
    };
    match answers {
        Ok(_) if chose(REPLACE) => Ok(OnEdited::Replace(edited.into_iter().collect())),
        Ok(_) if chose(KEEP) => Ok(OnEdited::Keep),
        Err(AskError::NoProvider) => Err(format!(
            "nothing was changed. {problem}. Add `force` to replace these too; they are saved first"
        )
        .into()),
        _ => Err("cancelled; nothing was changed".into()),
    }
}

/// A line for each kind of outcome.
pub fn describe(
    Reverted {
        restored,
        edited,
        uncovered,
        failed,
    }: &Reverted,
) -> String {
    let mut text = String::new();
    let lists = [
        ("Restored", restored),
        ("Kept, because they were edited since", edited),
        (
            "Left alone, because snapshots skip huge files, build folders and git history",
            uncovered,
        ),
        ("Could not be restored", failed),
    ];
    for (what, paths) in lists.into_iter().filter(|(_, paths)| !paths.is_empty()) {
        _ = write!(text, "\n{what}: {}", name(paths));
    }
    text
}

/// The first few paths, and how many more there are.
pub fn name(paths: &[String]) -> String {
    let named = Vec::from_iter(
        paths
            .iter()
            .take(NAMED)
            .map(|path| dsh_text::one_line(path)),
    )
    .join(", ");
    match paths.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
