//! The `goal/change` record, and the strict fold that derives a goal from a log.

use std::collections::HashSet;

use dsh_session::{
    Entry, Fold, Gist, Record,
    record::{TurnEnd, UserMessage},
};
use serde::{Deserialize, Serialize};

use crate::{GoalId, GoalRef, Operation, Phase, Round, Snapshot};

const VERSION: u32 = 1;

/// A goal as the log has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Projection {
    pub goal: Snapshot,
    pub rounds_started: u64,
    /// Milliseconds since the epoch.
    pub created_at: i64,
    pub updated_at: i64,
}

impl Projection {
    /// Whether its cap allows another round.
    pub fn has_rounds_left(&self) -> bool {
        self.rounds_started < self.goal.max_goal_rounds
    }

    /// The only round that may start now.
    pub fn next_round(&self) -> Round {
        Round {
            goal_id: self.goal.id.clone(),
            revision: self.goal.revision,
            round: self.rounds_started + 1,
        }
    }
}

/// One durable change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub enum GoalChange {
    /// The whole goal after the operation.
    Set(Operation, Projection),
    /// A tombstone, one revision past the goal that it clears.
    Cleared { cleared: GoalRef, at: i64 },
}

impl GoalChange {
    /// What was done.
    pub fn operation(&self) -> Operation {
        match self {
            Self::Set(operation, _) => *operation,
            Self::Cleared { .. } => Operation::Clear,
        }
    }
}

dsh_session::records!(GoalChange = "goal/change");

/// The JSON of both kinds of change.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Stored {
    kind: String,
    version: u32,
    operation: Operation,
    #[serde(skip_serializing_if = "Option::is_none")]
    goal: Option<Snapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rounds_started: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cleared: Option<GoalRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cleared_at: Option<i64>,
}

impl From<GoalChange> for Stored {
    fn from(change: GoalChange) -> Self {
        let operation = change.operation();
        let (set, cleared, cleared_at) = match change {
            GoalChange::Set(_, set) => (Some(set), None, None),
            GoalChange::Cleared { cleared, at } => (None, Some(cleared), Some(at)),
        };
        Self {
            kind: GoalChange::TYPE.into(),
            version: VERSION,
            operation,
            rounds_started: set.as_ref().map(|it| it.rounds_started),
            created_at: set.as_ref().map(|it| it.created_at),
            updated_at: set.as_ref().map(|it| it.updated_at),
            goal: set.map(|it| it.goal),
            cleared,
            cleared_at,
        }
    }
}

impl TryFrom<Stored> for GoalChange {
    type Error = String;

    fn try_from(it: Stored) -> Result<Self, String> {
        require(
            it.kind == Self::TYPE && it.version == VERSION,
            "its kind or version is unknown",
        )?;
        let set = (it.goal, it.rounds_started, it.created_at, it.updated_at);
        let is_clear = it.operation == Operation::Clear;
        match (set, (it.cleared, it.cleared_at)) {
            ((None, None, None, None), (Some(cleared), Some(at))) if is_clear => {
                Ok(Self::Cleared { cleared, at })
            }
            (
                (Some(goal), Some(rounds_started), Some(created_at), Some(updated_at)),
                (None, None),
            ) if !is_clear => {
                let new = Projection {
                    goal,
                    rounds_started,
                    created_at,
                    updated_at,
                };
                Ok(Self::Set(it.operation, new))
            }
            _ => Err(format!("its keys are not those of `{}`", it.operation)),
        }
    }
}

/// A session's goal. Only `goal/change` and the messages that start rounds move it.
///
/// It detects a corrupt log. It is no defence against plugins, which can append what they like.
#[derive(Default)]
pub struct GoalState {
    current: Option<Projection>,
    used_ids: HashSet<GoalId>,
    open_round: Option<Round>,
}

impl GoalState {
    /// The current goal, which may be complete.
    pub fn current(&self) -> Option<&Projection> {
        self.current.as_ref()
    }

    /// The current goal, unless it is complete.
    pub fn unfinished(&self) -> Option<&Projection> {
        self.current().filter(|it| it.goal.phase != Phase::Complete)
    }

    /// Whether the open turn is the latest round of the goal's present revision.
    pub fn in_current_round(&self) -> bool {
        let latest = |it: &Projection| Round {
            round: it.rounds_started,
            ..it.next_round()
        };
        self.open_round.is_some() && self.open_round == self.current().map(latest)
    }

    fn check_round(&self, round: &Round) -> Result<(), String> {
        require(round.round > 0, "rounds count from 1")?;
        let current = self.current().ok_or("a round needs a goal")?;
        let next = current.next_round();
        require(
            current.goal.phase == Phase::Active,
            "a round needs an active goal",
        )?;
        require(
            (&round.goal_id, round.revision) == (&next.goal_id, next.revision),
            "the round is for another goal or a stale revision",
        )?;
        require(
            round.round == next.round,
            format_args!("round {} should come here, not {}", next.round, round.round),
        )?;
        require(
            current.has_rounds_left(),
            "the round is above the goal's cap",
        )
    }

    fn check_change(&self, change: &GoalChange) -> Result<(), String> {
        let (operation, new) = match change {
            GoalChange::Cleared { cleared, at } => return self.predecessor(cleared, *at).map(drop),
            GoalChange::Set(operation, new) => (*operation, new),
        };
        new.goal.validate().map_err(|error| error.to_string())?;
        require(
            (0..=new.updated_at).contains(&new.created_at),
            "it was updated before it was created",
        )?;
        if operation == Operation::Create {
            let is_new =
                (new.goal.revision, new.goal.phase, new.rounds_started) == (1, Phase::Active, 0);
            require(
                is_new,
                "a new goal is active, at revision 1, with no rounds",
            )?;
            require(
                self.unfinished().is_none(),
                "it replaces an unfinished goal",
            )?;
            return require(
                !new.goal.id.is_empty() && !self.used_ids.contains(&new.goal.id),
                "a new goal needs a new id",
            );
        }
        let old = self.predecessor(&new.goal.reference(), new.updated_at)?;
        require(
            (new.created_at, new.rounds_started) == (old.created_at, old.rounds_started),
            "it alters the creation time or the rounds started",
        )?;
        let (was, is) = (&old.goal, &new.goal);
        require(
            operation.leads_from(was.phase) == Some(is.phase),
            format_args!(
                "`{operation}` does not lead from {} to {}",
                was.phase, is.phase
            ),
        )?;
        require(
            operation != Operation::Resume || old.has_rounds_left(),
            "it resumes a goal that has no rounds left",
        )?;
        if operation == Operation::Edit {
            require(
                is.blocked_reason == was.blocked_reason,
                "an edit keeps the block reason",
            )
        } else {
            require(
                (&is.objective, is.max_goal_rounds) == (&was.objective, was.max_goal_rounds),
                "only an edit changes the objective or the cap",
            )
        }
    }

    /// The current goal, if `next` is its next revision and time has not gone back.
    fn predecessor(&self, next: &GoalRef, at: i64) -> Result<&Projection, String> {
        let old = self.current().ok_or("there is no goal to change")?;
        require(
            next.id == old.goal.id && next.revision == old.goal.revision + 1,
            "it is not the current goal's next revision",
        )?;
        require(at >= old.updated_at, "its time goes back")?;
        Ok(old)
    }
}

impl Fold for GoalState {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        if let Some(change) = entry.get() {
            return self.check_change(change);
        }
        match round_of(entry) {
            Some(round) => self
                .check_round(&round.map_err(|error| format!("its round is malformed: {error}"))?),
            None => Ok(()),
        }
    }

    fn apply(&mut self, entry: &Entry) {
        match entry.get() {
            Some(GoalChange::Set(_, new)) => {
                self.used_ids.insert(new.goal.id.clone());
                self.current = Some(new.clone());
            }
            Some(GoalChange::Cleared { .. }) => self.current = None,
            None if entry.is::<TurnEnd>() => self.open_round = None,
            None => {
                if let (Some(Ok(round)), Some(current)) = (round_of(entry), &mut self.current) {
                    current.rounds_started = round.round;
                    self.open_round = Some(round);
                }
            }
        }
    }

    fn summarize(&self, gist: &mut Gist) {
        gist.status = self.current().map(|it| format!("goal {}", it.goal.phase));
    }
}

fn round_of(entry: &Entry) -> Option<serde_json::Result<Round>> {
    entry.get::<UserMessage>()?.0.source.parse()
}

fn require(holds: bool, rule: impl ToString) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_string()) }
}
