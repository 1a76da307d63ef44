//! What a run has to show, and its exit code.

use dsh_frontend::Exit;
use dsh_llm::code;
use dsh_session::{
    Turns,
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
            Some(Ending::Completed) if turns.heard_human && turns.reply.is_none() => trouble(
                Exit::FAILED,
                "EMPTY_RESPONSE",
                "the model ended its turn with no answer; continue with -c",
            ),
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
