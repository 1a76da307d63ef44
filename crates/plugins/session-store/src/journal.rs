//! The writing end of a log.

use std::{
    fs::{self, File},
    io, mem,
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use dsh_runtime::{Ctx, Result};
use dsh_session::{Durability, Entry, Gist, Journal, SessionHeader};
use parking_lot::Mutex;

use crate::{
    codec::Encoder,
    error::at,
    shelf::{Card, private_file},
};

/// The longest that an entry waits for a flush before it is written anyway.
const BATCH: Duration = Duration::from_millis(200);
/// A buffer is not kept at more than this size.
const BUFFER: usize = 64 << 10;

/// Writes one log. An append goes to the kernel's cache at once, which costs less than a change of
/// threads would; only a sync leaves the runtime's thread.
pub struct FileJournal {
    ctx: Ctx,
    path: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Locked for as long as it is open. A new log has none until its first flush.
    file: Option<Arc<File>>,
    queue: Encoder,
    /// How much of the file is whole lines, and how much of that has reached the disk.
    written: u64,
    synced: u64,
    timer_set: bool,
    /// Whether the queue holds more than incidental entries.
    eventful: bool,
    /// Why nothing more can be stored.
    sealed: Option<String>,
    /// A subagent has none, because lists leave it out.
    card: Option<Card>,
    card_changed: bool,
}

impl FileJournal {
    /// For a log that has no file yet.
    pub fn begin(ctx: &Ctx, path: PathBuf, header: &SessionHeader) -> Self {
        let journal = Self::new(ctx, path, header, State::default());
        journal.state.lock().encode(|queue| {
            serde_json::to_writer(&mut queue.lines, header)?;
            queue.lines.push(b'\n');
            Ok(())
        });
        journal
    }

    /// For a locked file that holds `length` good bytes; `sealed` says why it cannot go on.
    pub fn resume(
        ctx: &Ctx,
        path: PathBuf,
        header: &SessionHeader,
        file: File,
        length: u64,
        sealed: Option<String>,
    ) -> Self {
        let file = Some(Arc::new(file));
        Self::new(
            ctx,
            path,
            header,
            State {
                file,
                written: length,
                synced: length,
                sealed,
                ..State::default()
            },
        )
    }

    fn new(ctx: &Ctx, path: PathBuf, header: &SessionHeader, state: State) -> Self {
        let card = Card::of(header, Gist::default());
        Self {
            ctx: ctx.clone(),
            path,
            state: Arc::new(Mutex::new(State { card, ..state })),
        }
    }

    fn write_soon(&self) {
        let state = Arc::downgrade(&self.state);
        _ = self.ctx.spawn(async move {
            tokio::time::sleep(BATCH).await;
            if let Some(state) = state.upgrade() {
                let mut state = state.lock();
                state.timer_set = false;
                // The next flush meets the same failure, and can act on it.
                _ = state.store();
            }
        });
    }
}

#[async_trait]
impl Journal for FileJournal {
    fn write(&self, entry: &Entry) {
        let mut state = self.state.lock();
        state.encode(|queue| queue.push(entry));
        state.eventful |= !entry.data.incidental();
        if state.file.is_some() && !mem::replace(&mut state.timer_set, true) {
            self.write_soon();
        }
    }

    async fn flush(&self, durability: Durability) -> Result {
        let (file, written) = {
            let mut state = self.state.lock();
            if let Some(reason) = &state.sealed {
                return Err(reason.as_str().into());
            }
            if state.file.is_none() {
                state.file = Some(Arc::new(create(&self.path).map_err(at(&self.path))?));
            }
            state.store().map_err(at(&self.path))?;
            if mem::take(&mut state.card_changed)
                && let Some(card) = &state.card
            {
                card.save(&self.path);
            }
            let due = durability == Durability::Synced && state.synced < state.written;
            (state.file.clone().filter(|_| due), state.written)
        };
        if let Some(file) = file {
            tokio::task::spawn_blocking(move || file.sync_data())
                .await?
                .map_err(at(&self.path))?;
            let mut state = self.state.lock();
            state.synced = state.synced.max(written);
        }
        Ok(())
    }

    fn describe(&self, gist: Gist) {
        let mut state = self.state.lock();
        if let Some(card) = state.card.as_mut().filter(|card| card.gist != gist) {
            card.gist = gist;
            state.card_changed = true;
        }
    }

    fn is_read_only(&self) -> bool {
        self.state.lock().sealed.is_some()
    }

    fn path(&self) -> &Path {
        &self.path
    }
}

impl State {
    fn encode(&mut self, encode: impl FnOnce(&mut Encoder) -> serde_json::Result<()>) {
        if self.sealed.is_none()
            && let Err(error) = encode(&mut self.queue)
        {
            self.sealed = Some(format!("an event cannot be written as JSON: {error}"));
        }
    }

    /// Writes the whole queue, or nothing.
    fn store(&mut self) -> io::Result<()> {
        self.encode(Encoder::end_run);
        let (Some(file), None) = (&self.file, &self.sealed) else {
            return Ok(());
        };
        let lines = &mut self.queue.lines;
        if lines.is_empty() {
            return Ok(());
        }
        // Lists go by the file's time. The end of `/fork` must not put a parent before its copy.
        let last_used = (!self.eventful).then(|| file.metadata()?.modified());
        // At an offset, so that another try covers a part that could not be cut off.
        file.write_all_at(lines, self.written)
            .inspect_err(|_| _ = file.set_len(self.written))?;
        if let Some(Ok(time)) = last_used {
            _ = file.set_modified(time);
        }
        self.eventful = false;
        self.written += lines.len() as u64;
        lines.clear();
        lines.shrink_to(BUFFER);
        Ok(())
    }
}

fn create(path: &Path) -> io::Result<File> {
    let folder = path.parent().expect("a log lies in its session's folder");
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let file = private_file().create_new(true).open(path)?;
    file.lock()?;
    Ok(file)
}
