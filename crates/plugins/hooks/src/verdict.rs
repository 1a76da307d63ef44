//! What a hook's exit code and output mean.

use std::sync::Arc;

use dsh_llm::Message;
use dsh_runtime::Plugin;
use dsh_world::{Ending, Exit, Outcome};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{book::Point, runner::Hooks};

/// The most of one reason, context or notice. It has room for a head, a tail and the mark between.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// The sum of what some hooks said.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    pub decision: Decision,
    reasons: Vec<String>,
    /// For the model.
    contexts: Vec<String>,
    /// For the user.
    pub notices: Vec<String>,
    /// Why the whole turn must stop.
    pub halt: Option<String>,
    /// What the call is to run with, in place of its own arguments.
    pub input: Option<Map<String, Value>>,
}

/// Later ones win. To allow grants nothing that was not allowed before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    #[default]
    #[serde(alias = "approve")]
    Allow,
    Ask,
    #[serde(alias = "block")]
    Deny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    decision: Option<Decision>,
    reason: Option<String>,
    r#continue: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    hook_specific_output: Option<Specific>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Specific {
    hook_event_name: Option<String>,
    permission_decision: Option<Decision>,
    permission_decision_reason: Option<String>,
    additional_context: Option<String>,
    updated_input: Option<Map<String, Value>>,
}

impl Verdict {
    /// Only exit code 2 or a JSON reply blocks; any other failure is just reported.
    pub fn of(point: Point, outcome: &Outcome) -> Result<Self, String> {
        let (stdout, stderr) = (outcome.stdout.text(), outcome.stderr.text());
        match (outcome.ending, &outcome.exit) {
            (Ending::Cancelled, _) => Ok(Self::default()),
            (Ending::TimedOut, _) => Err("timed out".into()),
            (Ending::Finished, Exit::Code(0)) => Self::parse(point, stdout.trim()),
            (Ending::Finished, Exit::Code(2)) => Ok(Self::deny(stderr.trim())),
            (Ending::Finished, exit) => {
                let hint = if outcome.denied {
                    " (the sandbox may have blocked it; see `sandbox` in the `hooks` row)"
                } else {
                    ""
                };
                let last_words = stderr.trim().lines().last().unwrap_or_default();
                Err(format!("failed with {exit}{hint} {last_words:.1000}"))
            }
        }
    }

    /// Stops the turn.
    pub fn halt(reason: String) -> Self {
        Self {
            halt: Some(reason),
            ..Self::default()
        }
    }

    /// Blocks.
    pub fn deny(reason: &str) -> Self {
        Self {
            decision: Decision::Deny,
            reasons: vec![clip(reason.into())],
            ..Self::default()
        }
    }

    /// A hook that meant to change a call has not agreed to it as it is, however its reply went astray.
    pub fn refuse_lost_rewrite(&mut self, stdout: &str) {
        let has_value = |rest: &str| {
            let value = rest.trim_start().strip_prefix(':');
            value.is_some_and(|value| !value.trim_start().starts_with("null"))
        };
        if self.input.is_none() && stdout.split("\"updatedInput\"").skip(1).any(has_value) {
            self.merge(Self::deny(
                "it gave an `updatedInput` that dsh cannot use. The hook must exit 0 and print only \
                 JSON, with that object beside `hookEventName` in `hookSpecificOutput`",
            ));
        }
    }

    /// Adds another hook's verdict.
    pub fn merge(&mut self, other: Self) {
        if other.decision > self.decision {
            (self.decision, self.reasons) = (other.decision, other.reasons);
        } else if other.decision == self.decision {
            self.reasons.extend(other.reasons);
        }
        self.contexts.extend(other.contexts);
        self.halt = self.halt.take().or(other.halt);
        self.input = other.input.or(self.input.take());
    }

    /// Its contexts, as messages for the model.
    pub fn into_messages(self) -> impl Iterator<Item = Arc<Message>> {
        let message = |text| Message::context(Hooks::NAME, text);
        self.contexts.into_iter().map(message)
    }

    /// Why the decision was made.
    pub fn reason(&self) -> String {
        let reasons = Vec::from_iter(
            self.reasons
                .iter()
                .map(String::as_str)
                .filter(|reason| !reason.is_empty()),
        );
        if reasons.is_empty() {
            "no reason was given".into()
        } else {
            reasons.join("\n\n")
        }
    }

    fn parse(point: Point, stdout: &str) -> Result<Self, String> {
        let Ok(object @ Value::Object(_)) = dsh_json::parse(stdout) else {
            let is_context = matches!(
                point,
                Point::SessionStart | Point::SubagentStart | Point::UserPromptSubmit
            ) && !stdout.is_empty();
            return Ok(Self {
                contexts: Vec::from_iter(is_context.then(|| stdout.into())),
                ..Self::default()
            });
        };
        let reply = Reply::deserialize(object)
            .map_err(|error| format!("gave a reply that dsh cannot use: {error}"))?;
        let is_meant =
            |it: &Specific| it.hook_event_name.as_deref().and_then(Point::named) == Some(point);
        let specific = reply
            .hook_specific_output
            .filter(is_meant)
            .unwrap_or_default();
        let texts = |text: Option<String>| Vec::from_iter(text.map(clip));
        Ok(Self {
            decision: specific
                .permission_decision
                .or(reply.decision)
                .unwrap_or_default(),
            reasons: texts(specific.permission_decision_reason.or(reply.reason)),
            contexts: texts(specific.additional_context),
            notices: texts(reply.system_message),
            input: specific
                .updated_input
                .filter(|_| point == Point::PreToolUse),
            halt: (reply.r#continue == Some(false)).then(|| {
                reply
                    .stop_reason
                    .map_or_else(|| "a hook stopped the turn".into(), clip)
            }),
        })
    }
}

fn clip(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_TEXT_BYTES).., "…");
    }
    text
}

#[test]
fn the_strictest_decision_wins_and_a_reply_for_another_event_is_ignored() {
    let specific = |event, decision| {
        format!(
            r#"{{"hookSpecificOutput":{{"hookEventName":"{event}","permissionDecision":"{decision}","permissionDecisionReason":"{decision}"}}}}"#
        )
    };
    let sum = |replies: &[&str]| {
        let mut sum = Verdict::default();
        replies
            .iter()
            .for_each(|reply| sum.merge(Verdict::parse(Point::PreToolUse, reply).unwrap()));
        (sum.decision, sum.reason())
    };
    let (ask, deny) = (
        specific("PreToolUse", "ask"),
        specific("PreToolUse", "deny"),
    );
    assert_eq!(
        sum(&["plain text", &specific("Stop", "deny"), &ask]),
        (Decision::Ask, "ask".into())
    );
    assert_eq!(
        sum(&[&deny, &ask, r#"{"decision":"block","reason":"too"}"#]),
        (Decision::Deny, "deny\n\ntoo".into())
    );
}
