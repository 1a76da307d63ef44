use std::{any::Any, path::PathBuf, sync::Arc};

use dsh_llm::SessionId;
use serde::{Deserialize, Serialize};

use crate::{Digest, Entry, Gist, Seq, Turns, Vocabulary, now, record::AssistantChunk};

/// The version of the log format that this build writes.
pub const FORMAT_VERSION: u32 = 1;

/// The first line of a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "session", rename_all = "camelCase")]
pub struct SessionHeader {
    pub version: u32,
    pub id: SessionId,
    pub created_at: i64,
    pub cwd: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_session: Option<SessionId>,
    /// How many entries a fork copied from its parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_length: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    pub delegation_depth: u32,
}

/// What started a session, when no human did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Subagent,
}

impl SessionHeader {
    /// The header of a new root session.
    pub fn new(cwd: PathBuf) -> Self {
        let id = SessionId::fresh();
        Self {
            version: FORMAT_VERSION,
            id,
            created_at: now(),
            cwd,
            parent_session: None,
            seed_length: None,
            origin: None,
            delegation_depth: 0,
        }
    }
}

/// State that is derived from a log, one entry at a time.
///
/// A fold sees every entry but streamed chunks, which the message that follows them repeats. That
/// keeps streaming cheap, and lets a resume skip most of a log.
pub trait Fold: Any + Send + Sync {
    /// Says why an entry cannot come next. It runs before a store and on every load.
    fn check(&self, _entry: &Entry) -> Result<(), String> {
        Ok(())
    }

    /// Takes in an entry that every fold has accepted.
    fn apply(&mut self, entry: &Entry);

    /// Adds what it knows to the session's line in a list.
    fn summarize(&self, _gist: &mut Gist) {}

    /// Who is named when the check fails.
    fn owner(&self) -> &'static str {
        std::any::type_name::<Self>()
            .split("::")
            .next()
            .unwrap_or_default()
    }
}

/// An entry that breaks a rule of the log.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("INVARIANT: {owner}: event {seq} ({kind}): {rule}")]
pub struct Violation {
    pub owner: &'static str,
    pub seq: Seq,
    pub kind: String,
    pub rule: String,
}

/// The folds of one log, whether it is live or only being read.
pub struct History {
    pub(crate) vocabulary: Arc<Vocabulary>,
    folds: Vec<Box<dyn Fold>>,
    next: Seq,
    last_time: i64,
}

impl History {
    /// The history of an empty log.
    pub fn new(vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            folds: vocabulary.folds.iter().map(|make| make()).collect(),
            vocabulary,
            next: 0,
            last_time: 0,
        }
    }

    /// Checks the next entry and folds it in. A refused entry changes nothing.
    pub fn push(&mut self, entry: &Entry) -> Result<(), Violation> {
        let broken = |owner, rule| Violation {
            owner,
            seq: entry.seq,
            kind: entry.data.kind().into(),
            rule,
        };
        if entry.seq != self.next {
            return Err(broken(
                env!("CARGO_CRATE_NAME"),
                format!("event {} should come here", self.next),
            ));
        }
        if entry.is::<AssistantChunk>() {
            let turns = self.fold::<Turns>();
            turns
                .check(entry)
                .map_err(|rule| broken(turns.owner(), rule))?;
            self.skip_chunks(1, entry.time);
            return Ok(());
        }
        for fold in &self.folds {
            fold.check(entry)
                .map_err(|rule| broken(fold.owner(), rule))?;
        }
        self.folds.iter_mut().for_each(|fold| fold.apply(entry));
        (self.next, self.last_time) = (entry.seq + 1, entry.time);
        Ok(())
    }

    /// Passes over chunks that were not decoded, the last of which came at `time`.
    pub fn skip_chunks(&mut self, count: u64, time: i64) {
        (self.next, self.last_time) = (self.next + count, time);
    }

    /// A fold's present value.
    pub fn fold<F: Fold>(&self) -> &F {
        let found = self
            .folds
            .iter()
            .find_map(|fold| (&**fold as &dyn Any).downcast_ref());
        found.unwrap_or_else(|| panic!("{} is not in the vocabulary", std::any::type_name::<F>()))
    }

    /// The seq that the next entry gets.
    pub fn next_seq(&self) -> Seq {
        self.next
    }

    /// The time of the last entry.
    pub fn last_time(&self) -> i64 {
        self.last_time
    }

    /// What a list of sessions says of this one.
    pub fn gist(&self) -> Gist {
        let mut gist = Gist::default();
        self.folds.iter().for_each(|fold| fold.summarize(&mut gist));
        gist
    }

    /// A digest of the request that this history stands for. It costs only what is new.
    pub fn request_digest(&self) -> Digest {
        Digest::of(self.fold(), self.fold())
    }
}

/// The shape of a [`Fold::check`] rule.
pub(crate) fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}
