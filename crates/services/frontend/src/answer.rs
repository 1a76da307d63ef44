//! A command's answer as plain text.

use std::time::Duration;

use dsh_interaction::Answer;
use dsh_session::FileDiff;

/// A command's answer, for a front end with no picker.
pub fn plain_text(answer: Answer) -> String {
    match answer {
        Answer::Text(text) | Answer::Switch { text, .. } => text,
        Answer::Diff(files) => files.iter().map(unified).collect(),
        Answer::Choose { choices, .. } => {
            let width = choices
                .iter()
                .map(|choice| choice.label.chars().count())
                .max()
                .unwrap_or(0);
            let rows = choices.iter().map(|choice| {
                let mark = if choice.current { '*' } else { ' ' };
                format!("{mark} {:width$}  {}", choice.label, choice.detail)
                    .trim_end()
                    .to_owned()
                    + "\n"
            });
            rows.collect()
        }
    }
}

fn unified(file: &FileDiff) -> String {
    let mut text = format!("--- a/{0}\n+++ b/{0}\n", file.path);
    for hunk in &file.hunks {
        let (old, new) = (hunk.old.lines().count(), hunk.new.lines().count());
        text += &format!(
            "@@ -{},{old} +{},{new} @@\n",
            hunk.old_start, hunk.new_start
        );
        let diff = similar::TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&hunk.old, &hunk.new);
        text.extend(
            diff.iter_all_changes()
                .map(|line| format!("{}{line}", line.tag())),
        );
    }
    text
}
