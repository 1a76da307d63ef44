use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use dsh_llm::{Failure, SessionId, code};
use dsh_runtime::{Ctx, Emit, Event, Fault, Scope, describe};
use parking_lot::RwLock;

use crate::{
    Durability, Entry, Fold, Foreign, History, Journal, Opened, Payload, Seq, SessionHeader,
    Sources, SurfaceOp, Turns, Violation,
    record::AssistantChunk,
    record::{EndSeed, Ending},
};

/// A log that this process is writing.
pub struct Session {
    pub header: SessionHeader,
    /// The scope of its events, which is also its agent's.
    pub scope: Scope,
    ctx: Ctx,
    history: RwLock<History>,
    journal: RwLock<Option<Arc<dyn Journal>>>,
    published: AtomicBool,
    /// Whether anything has happened that is worth a file.
    eventful: AtomicBool,
    notifying: AtomicBool,
}

/// An entry joined a session's log. A listener may read the session, but not append to it.
pub struct Appended {
    pub session: Arc<Session>,
    pub entry: Entry,
}

impl Event for Appended {
    const NAME: &'static str = "session/event";

    fn scope(&self) -> Option<&Scope> {
        Some(&self.session.scope)
    }
}

impl Emit for Appended {}

/// Why an entry was not appended, or not stored.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Violation(#[from] Violation),
    #[error("`{0}` is not in the vocabulary, so the log could not be read again")]
    Unknown(String),
    #[error("`{0}` nests more than 127 levels deep, so the log could not be read again")]
    TooDeep(String),
    #[error("a session/event listener cannot append to the session")]
    Reentered,
    #[error("could not write the session log, so nothing more was run")]
    Store(#[source] Fault),
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        Self::new(
            if matches!(error, LogError::Store(_)) {
                "LOG_WRITE_FAILED"
            } else {
                code::INVARIANT
            },
            describe(&error),
        )
    }
}

impl Session {
    /// Takes over a log. A turn that a crash left open is closed.
    pub fn start(
        ctx: &Ctx,
        Opened {
            header,
            history,
            journal,
        }: Opened,
    ) -> Result<Arc<Self>, LogError> {
        let turns = history.fold::<Turns>();
        let (closers, time) = (turns.closers(Ending::Interrupted), history.last_time());
        let has_seed = history.next_seq() > 0 && !turns.seeded();
        let session = Arc::new(Self {
            header,
            scope: Scope::default(),
            ctx: ctx.clone(),
            eventful: (history.next_seq() > 0).into(),
            history: RwLock::new(history),
            journal: RwLock::new(journal.map(Arc::from)),
            published: false.into(),
            notifying: false.into(),
        });
        for data in closers {
            session.commit(data, None, Sources::default(), time)?;
        }
        if has_seed {
            session.append(EndSeed {})?;
        }
        Ok(session)
    }

    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.header.id
    }

    /// Its file, if it is stored.
    pub fn path(&self) -> Option<std::path::PathBuf> {
        self.journal
            .read()
            .as_deref()
            .map(Journal::path)
            .map(Path::to_path_buf)
    }

    /// Checks a record and appends it. A message goes to the end of the surface.
    pub fn append(self: &Arc<Self>, record: impl Payload) -> Result<Seq, LogError> {
        self.append_citing(record, Sources::default())
    }

    /// Appends a record that was made from earlier entries.
    pub fn append_citing(
        self: &Arc<Self>,
        record: impl Payload,
        sources: Sources,
    ) -> Result<Seq, LogError> {
        self.commit(Arc::new(record), None, sources, now())
    }

    /// Appends a message that takes the place of the surface nodes from `start` to `end`.
    pub fn replace(
        self: &Arc<Self>,
        record: impl Payload,
        start: Seq,
        end: Seq,
        sources: Sources,
    ) -> Result<Seq, LogError> {
        self.commit(
            Arc::new(record),
            Some(SurfaceOp::Replace { start, end }),
            sources,
            now(),
        )
    }

    /// Ends the open turn, and first whatever is open inside it.
    pub fn end_turn(self: &Arc<Self>, reason: Ending) -> Result<(), LogError> {
        let closers = self.read(|turns: &Turns| turns.closers(reason));
        closers
            .into_iter()
            .try_for_each(|data| self.commit(data, None, Sources::default(), now()).map(drop))
    }

    /// Looks at one fold. Do not append from inside.
    pub fn read<F: Fold, T>(&self, look: impl FnOnce(&F) -> T) -> T {
        self.history(|history| look(history.fold()))
    }

    /// Looks at all folds. Do not append from inside.
    pub fn history<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.history.read_recursive())
    }

    /// Stores all that was appended. What depends on it must not run if this fails.
    pub async fn flush(&self, durability: Durability) -> Result<(), LogError> {
        let journal = self.journal.read().clone();
        let Some(journal) = journal.filter(|_| self.eventful.load(SeqCst)) else {
            return Ok(());
        };
        // At a turn's start and outside turns: often enough for a list, and no cost to a step.
        if self.read(|turns: &Turns| turns.step().is_none_or(|at| at.step == 1)) {
            journal.describe(self.history(History::gist));
        }
        journal.flush(durability).await.map_err(LogError::Store)
    }

    /// Whether its log is damaged: it can be shown and forked, but cannot go on.
    pub fn is_read_only(&self) -> bool {
        self.journal
            .read()
            .as_ref()
            .is_some_and(|journal| journal.is_read_only())
    }

    /// Lets listeners hear of entries from now on.
    pub fn publish(&self) {
        self.published.store(true, SeqCst);
    }

    /// Lets go of the log's file, and of anything not flushed.
    pub fn close(&self) {
        self.journal.write().take();
    }

    fn commit(
        self: &Arc<Self>,
        data: Arc<dyn Payload>,
        surface_op: Option<SurfaceOp>,
        sources: Sources,
        time: i64,
    ) -> Result<Seq, LogError> {
        if self.notifying.load(SeqCst) {
            return Err(LogError::Reentered);
        }
        let mut history = self.history.write();
        if !data.ignorable() && !history.vocabulary.knows(data.kind()) {
            return Err(LogError::Unknown(data.kind().into()));
        }
        let seq = history.next_seq();
        let mut entry = Entry::new(seq, time, data);
        (entry.surface_op, entry.sources) = (surface_op.or(entry.surface_op), sources);
        if is_too_deep(&entry) {
            return Err(LogError::TooDeep(entry.data.kind().into()));
        }
        history.push(&entry)?;
        drop(history);
        if let Some(journal) = &*self.journal.read() {
            journal.write(&entry);
        }
        if self.published.load(SeqCst) {
            self.eventful.fetch_or(!entry.data.incidental(), SeqCst);
            self.notifying.store(true, SeqCst);
            self.ctx.emit(&Appended {
                session: self.clone(),
                entry,
            });
            self.notifying.store(false, SeqCst);
        }
        Ok(seq)
    }
}

/// Whether the JSON parser would give up on it. Counting brackets spares most entries the trial.
fn is_too_deep(entry: &Entry) -> bool {
    let mut json = Vec::new();
    // Deltas are flat and many, and a foreign event is never parsed.
    !entry.is::<AssistantChunk>()
        && !entry.is::<Foreign>()
        && entry.data.write_json(&mut json).is_ok()
        && json
            .iter()
            .filter(|byte| matches!(byte, b'[' | b'{'))
            .count()
            > 127
        && serde_json::from_slice::<serde_json::Value>(&json).is_err()
}

/// Milliseconds since the epoch, as the log counts time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
