//! What a run has to show, and its exit code.

use dsh_frontend::Exit;
use dsh_interaction::Answer;
use dsh_llm::code;
use dsh_session::{
    FileDiff, Turns,
    record::{Cause, Ending, Rejection},
};

pub struct Outcome {
    /// The answer, or as much of it as there is.
    pub text: String,
    pub trouble: Option<Trouble>,
}

/// Why the task was not done.
pub struct Trouble {
    pub exit: Exit,
    /// Stable, for scripts.
    pub code: String,
    pub message: String,
}

impl Outcome {
    pub fn done(text: String) -> Self {
        Self {
            text,
            trouble: None,
        }
    }

    pub fn of_last_turn(turns: &Turns) -> Self {
        let trouble = |exit, code: &str, message: &str| {
            Some(Trouble {
                exit,
                code: code.into(),
                message: message.into(),
            })
        };
        let trouble = match turns.ending.as_ref().filter(|_| !turns.open) {
            Some(Ending::Completed) => None,
            Some(Ending::Error { error }) => trouble(Exit::FAILED, &error.code, &error.message),
            Some(Ending::MaxTokens) => trouble(
                Exit::FAILED,
                "MAX_TOKENS",
                "a reply was cut at the output limit; continue with -c",
            ),
            Some(Ending::Blocked(Rejection {
                limit: Some(limit),
                message,
                ..
            })) => trouble(Exit::STOPPED, limit, message),
            Some(Ending::Blocked(Rejection { by, message, .. })) => {
                trouble(Exit::FAILED, "BLOCKED", &format!("{message} ({by})"))
            }
            Some(Ending::Aborted {
                reason: Cause::Hook { reason },
            }) => trouble(Exit::FAILED, code::ABORTED, reason),
            Some(Ending::Aborted { .. } | Ending::Interrupted) => {
                trouble(Exit::FAILED, code::ABORTED, "stopped; continue with -c")
            }
            None => trouble(Exit::FAILED, code::UNKNOWN, "the turn did not end"),
        };
        // After any other ending, the last text is a remark from the middle of the work.
        let answered = matches!(turns.ending, Some(Ending::Completed | Ending::MaxTokens));
        let text = turns
            .reply
            .as_ref()
            .filter(|_| answered)
            .map(|reply| reply.text());
        Self {
            text: text.unwrap_or_default(),
            trouble,
        }
    }
}

/// A command's answer, for a terminal with no picker.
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
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&hunk.old, &hunk.new);
        text.extend(
            diff.iter_all_changes()
                .map(|line| format!("{}{line}", line.tag())),
        );
    }
    text
}
