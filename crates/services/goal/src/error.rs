use dsh_session::LogError;

use crate::{GoalRef, Operation, Phase};

/// Why the goal service refused an operation.
#[derive(Debug, thiserror::Error)]
pub enum GoalError {
    #[error("this agent is no longer live")]
    AgentNotLive,
    #[error("there is no goal")]
    NotFound,
    #[error("there is already a goal, and it is {0}")]
    AlreadyExists(Phase),
    #[error("the goal has changed: it is now {} at revision {}", .0.id, .0.revision)]
    StaleRevision(GoalRef),
    #[error("cannot {operation} a goal that is {phase}")]
    InvalidTransition { operation: Operation, phase: Phase },
    #[error("the goal is already running")]
    AlreadyArmed,
    #[error("the goal has used all its rounds ({0}); raise the limit to resume it")]
    OutOfRounds(u64),
    #[error("the objective is blank")]
    InvalidObjective,
    #[error("the round limit must be a whole number from 1 to 2^53-1")]
    InvalidMaxRounds,
    #[error("a block reason needs a code in lower kebab case and a message")]
    InvalidBlockReason,
    #[error("an edit needs an objective, a round limit or both")]
    InvalidEdit,
    #[error("could not record the goal change")]
    Record(#[from] LogError),
}

impl GoalError {
    /// The stable code for logs and tool results.
    pub fn code(&self) -> &'static str {
        match self {
            Self::AgentNotLive => "GOAL_AGENT_NOT_LIVE",
            Self::NotFound => "GOAL_NOT_FOUND",
            Self::AlreadyExists(_) => "GOAL_ALREADY_EXISTS",
            Self::StaleRevision(_) => "GOAL_STALE_REVISION",
            Self::InvalidTransition { .. } | Self::AlreadyArmed | Self::OutOfRounds(_) => {
                "GOAL_INVALID_TRANSITION"
            }
            Self::InvalidObjective => "GOAL_INVALID_OBJECTIVE",
            Self::InvalidMaxRounds => "GOAL_INVALID_MAX_ROUNDS",
            Self::InvalidBlockReason => "GOAL_INVALID_BLOCK_REASON",
            Self::InvalidEdit => "GOAL_INVALID_EDIT",
            Self::Record(_) => "LOG_WRITE_FAILED",
        }
    }
}
