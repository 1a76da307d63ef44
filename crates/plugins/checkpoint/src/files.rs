//! Puts files back, with the user's consent for any that were edited elsewhere.

use std::fmt::Write;

use dsh_interaction::{AskError, Invocation, Question, ask};
use dsh_runtime::Result;
use dsh_session::Turns;
use dsh_workspace::{SnapshotId, Workspace};
use dsh_world::snapshot::{OnEdited, Revert, Reverted, Span, Work};

use crate::{snapshots::Snapshots, timeline::Replaced};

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
    let mut before = snapshots.snapshot(agent).await?;
    let works = works(&before);
    let revert = |present, edited| {
        let works = works.clone();
        snapshots.revert(
            agent,
            Revert {
                works,
                present,
                edited,
            },
        )
    };
    let mut report = revert(before.clone(), OnEdited::Stop).await?;
    if !report.edited.is_empty() {
        let replaces = match consent {
            Consent::Ask => may_replace(call, &report.edited).await?,
            Consent::Keep => false,
            Consent::Replace => true,
        };
        let edited = match replaces {
            true => OnEdited::Replace(report.edited.into_iter().collect()),
            false => OnEdited::Keep,
        };
        // The user may have gone on editing while the question was open.
        before = snapshots.snapshot(agent).await?;
        report = revert(before.clone(), edited).await?;
    }
    let after = snapshots.snapshot(agent).await?;
    let files = Span { before, after };
    if !report.restored.is_empty() {
        let turn = agent.session.read(|turns: &Turns| turns.count);
        agent.session.append(Replaced {
            by: format!("/{command} after turn {turn}"),
            named: name(&report.restored),
            files: files.clone(),
        })?;
    }
    Ok((files, report))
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
