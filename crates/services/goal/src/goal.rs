//! A goal's durable state, and the table of its transitions.

use std::fmt;

use dsh_llm::{SourceKind, string_id};
use serde::{Deserialize, Serialize};

use crate::GoalError;

/// The largest whole number that every JSON reader keeps exact.
const MAX_ROUND_CAP: u64 = (1 << 53) - 1;

string_id! {
    /// Names a goal, through all its revisions.
    GoalId
}

/// One revision of a goal. A change names the one that it was meant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoalRef {
    pub id: GoalId,
    pub revision: u64,
}

/// All that one revision says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Snapshot {
    pub id: GoalId,
    pub revision: u64,
    pub objective: String,
    pub phase: Phase,
    pub max_goal_rounds: u64,
    /// Present exactly when it is blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_reason: Option<BlockReason>,
}

impl Snapshot {
    /// What a change to this revision must name.
    pub fn reference(&self) -> GoalRef {
        GoalRef {
            id: self.id.clone(),
            revision: self.revision,
        }
    }

    /// Checks each field by itself.
    pub(crate) fn validate(&self) -> Result<(), GoalError> {
        if !is_tidy(&self.objective) {
            Err(GoalError::InvalidObjective)
        } else if !(1..=MAX_ROUND_CAP).contains(&self.max_goal_rounds) {
            Err(GoalError::InvalidMaxRounds)
        } else if self.blocked_reason.as_ref().map(BlockReason::is_valid)
            != (self.phase == Phase::Blocked).then_some(true)
        {
            Err(GoalError::InvalidBlockReason)
        } else {
            Ok(())
        }
    }
}

/// What has happened to a goal. Whether rounds may start is a separate matter: [`Activation`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Active,
    Paused,
    Blocked,
    Complete,
}

/// Whether this process may start a goal's next round. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Armed,
    Disarmed,
}

/// A durable change to a goal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Create,
    Edit,
    Pause,
    Resume,
    Complete,
    Block,
    Clear,
}

impl Operation {
    /// The phase in which this leaves a goal, if it is allowed and the goal lives on.
    pub(crate) fn leads_from(self, from: Phase) -> Option<Phase> {
        use Phase::*;
        match (self, from) {
            (Self::Edit, _) => Some(from),
            (Self::Pause, Active) => Some(Paused),
            (Self::Block, Active) => Some(Blocked),
            (Self::Resume, Active | Paused | Blocked) => Some(Active),
            (Self::Complete, Active | Paused | Blocked) => Some(Complete),
            _ => None,
        }
    }
}

macro_rules! display_as_serialized {
    ($($name:ty),+) => {
        $(impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        })+
    };
}

display_as_serialized!(Phase, Activation, Operation, crate::Measure);

/// Why a goal is blocked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockReason {
    /// Stable, in lower kebab case; see [`code`].
    pub code: String,
    /// For people and for the model.
    pub message: String,
}

/// The block codes that dsh itself uses.
pub mod code {
    pub const ROUND_LIMIT: &str = "round-limit";
    pub const QUEUE_FAILED: &str = "queue-failed";
    pub const PROMPT_REJECTED: &str = "prompt-rejected";
    pub const MODEL_REPORTED: &str = "model-reported";
    pub const PROVIDER_ERROR: &str = "provider-error";
    pub const BUDGET_LIMIT: &str = "budget-limit";
    pub const NO_PROGRESS: &str = "no-progress";
}

impl BlockReason {
    /// A reason, with its message trimmed.
    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self {
            code: code.into(),
            message: message.as_ref().trim().into(),
        }
    }

    fn is_valid(&self) -> bool {
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .bytes()
                    .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        };
        self.code.starts_with(|c: char| c.is_ascii_lowercase())
            && self.code.split('-').all(is_word)
            && is_tidy(&self.message)
    }
}

impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

/// The source of the message that starts a round. Logging that message spends the round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Round {
    pub goal_id: GoalId,
    pub revision: u64,
    pub round: u64,
}

impl SourceKind for Round {
    const KIND: &'static str = "goal";
}

fn is_tidy(text: &str) -> bool {
    !text.is_empty() && text.trim() == text
}
