//! What the log says of each turn's snapshots, and of what has been taken back.

use std::collections::BTreeSet;

use dsh_goal::Round;
use dsh_llm::Message;
use dsh_session::{
    Entry, Fold, Seq, SurfaceOp,
    record::{Rewound, TurnEnd, TurnStart, UserMessage},
    records,
};
use dsh_workspace::SnapshotId;
use dsh_world::snapshot::{Span, Work};
use serde::{Deserialize, Serialize};

const LABEL_CHARS: usize = 60;
/// How long after its last event a turn that was cut off still counts as the author of a change.
const GRACE_SECONDS: i64 = 5;

/// The files before a turn's first call that could change them. Of several, the last holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Began {
    pub turn: u32,
    pub snapshot: SnapshotId,
}

/// These paths changed in a turn while none of its calls ran. An empty one stands for all.
#[derive(Debug, Serialize, Deserialize)]
pub struct Edited {
    pub turn: u32,
    pub paths: Vec<String>,
}

/// The files after that turn. It is written soon after the turn's end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ended {
    pub turn: u32,
    pub snapshot: SnapshotId,
}

/// A command of the user's is about to replace files. `/recover` brings them back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacing {
    /// The command, and the turn after which it was given.
    pub by: String,
    pub before: SnapshotId,
}

/// That command is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replaced {
    /// The first few paths, for people. Empty if it replaced none.
    pub named: String,
    pub after: SnapshotId,
}

/// The user took something back. A `session/rewind` follows if messages are hidden.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undone {
    /// The turns whose messages are hidden.
    pub hidden: Vec<u32>,
    /// The turns whose changes were reverted.
    pub reverted: Vec<u32>,
    /// The files before and after that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Span>,
}

/// The last [`Undone`] that still stood was itself taken back.
#[derive(Debug, Serialize, Deserialize)]
pub struct Redone {}

/// `/recover` took back the command that had replaced these files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recovered {
    pub before: SnapshotId,
}

records! {
    Began = "checkpoint/begin",
    Edited = "checkpoint/edited",
    Ended = "checkpoint/end",
    Replacing = "checkpoint/replacing",
    Replaced = "checkpoint/replaced",
    Undone = "checkpoint/undo",
    Redone = "checkpoint/redo",
    Recovered = "checkpoint/recover",
}

#[derive(Clone, Default)]
pub struct Timeline {
    /// Every turn, from the first.
    pub turns: Vec<Turn>,
    /// What `/redo` can bring back, oldest first, each with its place in the log.
    pub undone: Vec<(Seq, Undone)>,
    /// What `/recover` can bring back, oldest first. A command that was cut off has no end.
    pub replaced: Vec<(Replacing, Option<Replaced>)>,
}

#[derive(Clone, Default)]
pub struct Turn {
    pub number: u32,
    /// Its `turn/start`.
    pub start: Seq,
    /// The start of its first message; `None` if nothing entered it.
    pub label: Option<String>,
    pub round: Option<u64>,
    pub before: Option<SnapshotId>,
    /// Missing if dsh was killed in the turn.
    pub after: Option<SnapshotId>,
    /// The paths that somebody else changed meanwhile.
    pub edited: BTreeSet<String>,
    /// The time of its last event.
    ended_at: i64,
    hidden: bool,
    /// The files before its changes were taken back, if they were.
    reverted: Option<SnapshotId>,
}

impl Turn {
    /// Whether the model sees it.
    pub fn is_shown(&self) -> bool {
        self.label.is_some() && !self.hidden
    }

    /// Whether it may have changed files that have not been put back.
    pub fn has_changes(&self) -> bool {
        self.before.is_some() && self.before != self.after && self.reverted.is_none()
    }

    fn hear(&mut self, message: &Message) {
        if let Some(Ok(Round { round, .. })) = message.source.parse() {
            (self.round, self.label) = (Some(round), Some(format!("goal round {round}")));
            return;
        }
        let label = self.label.get_or_insert_default();
        if label.is_empty() && message.is_human() {
            label.extend(message.text().trim().chars().take(LABEL_CHARS));
        }
    }
}

impl Timeline {
    /// The turn with this number.
    pub fn turn(&self, number: u32) -> Option<&Turn> {
        self.turns.get((number as usize).checked_sub(1)?)
    }

    /// What a turn did to the files. One with no end of its own reaches to the next snapshot.
    pub fn work(&self, turn: &Turn, present: &SnapshotId) -> Option<Work> {
        let next = || {
            self.turns[turn.number as usize..]
                .iter()
                .find_map(|later| later.before.as_ref())
        };
        let after = turn.after.as_ref().or_else(next).unwrap_or(present);
        let span = Span {
            before: turn.before.clone()?,
            after: after.clone(),
        };
        let was_cut_off = turn.after.is_none();
        Some(Work {
            span,
            until: was_cut_off.then_some(turn.ended_at / 1000 + GRACE_SECONDS),
            edited: turn.edited.clone(),
        })
    }

    fn update(&mut self, numbers: &[u32], change: impl Fn(&mut Turn)) {
        for number in numbers {
            if let Some(turn) = self.turns.get_mut((*number as usize).wrapping_sub(1)) {
                change(turn);
            }
        }
    }
}

impl Fold for Timeline {
    fn apply(&mut self, entry: &Entry) {
        if let Some(TurnStart { turn }) = entry.get() {
            self.turns.push(Turn {
                number: *turn,
                start: entry.seq,
                ..Turn::default()
            });
        } else if let (Some(UserMessage(message)), Some(SurfaceOp::Append)) =
            (entry.get(), entry.surface_op)
        {
            self.undone.clear();
            if let Some(turn) = self.turns.last_mut() {
                turn.hear(message);
            }
        } else if let Some(TurnEnd { turn, .. }) = entry.get() {
            self.update(&[*turn], |turn| turn.ended_at = entry.time);
        } else if let Some(Began { turn, snapshot }) = entry.get() {
            self.update(&[*turn], |turn| turn.before = Some(snapshot.clone()));
        } else if let Some(Edited { turn, paths }) = entry.get() {
            self.update(&[*turn], |turn| turn.edited.extend(paths.iter().cloned()));
        } else if let Some(start) = entry.get::<Replacing>() {
            self.replaced.push((start.clone(), None));
        } else if let Some(end) = entry.get::<Replaced>() {
            if let Some((start, _)) = self.replaced.pop().filter(|_| !end.named.is_empty()) {
                self.replaced.push((start, Some(end.clone())));
            }
        } else if let Some(Ended { turn, snapshot }) = entry.get() {
            self.update(&[*turn], |turn| turn.after = Some(snapshot.clone()));
        } else if let Some(Rewound { hidden, shown, .. }) = entry.get() {
            self.update(hidden, |turn| turn.hidden = true);
            self.update(shown, |turn| turn.hidden = false);
        } else if let Some(undone) = entry.get::<Undone>() {
            let before = || Some(undone.files.as_ref()?.before.clone());
            self.update(&undone.reverted, |turn| turn.reverted = before());
            self.undone.push((entry.seq, undone.clone()));
        } else if entry.is::<Redone>()
            && let Some((_, undone)) = self.undone.pop()
        {
            self.update(&undone.reverted, |turn| turn.reverted = None);
        } else if let Some(Recovered { before }) = entry.get() {
            for turn in &mut self.turns {
                turn.reverted.take_if(|files| files == before);
            }
        }
    }
}
