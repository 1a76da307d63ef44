//! Makes a stored log ready to go on, whatever state a crash left it in.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_llm::SessionId;
use dsh_session::{Vocabulary, now};

use crate::{
    error::{StoreError, at},
    reader::{Damage, Reader},
    shelf::private_file,
};

/// A log that has been read to its end, and is locked.
pub struct Recovered {
    pub reader: Reader,
    pub file: File,
    /// Where the next line goes.
    pub length: u64,
    /// For the user: what was set aside.
    pub notes: Vec<String>,
}

/// Becomes the only writer of a log, until the file is dropped or the process dies.
pub fn lock(id: &SessionId, path: &Path) -> Result<File, StoreError> {
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(at(path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(id.clone())),
        Err(TryLockError::Error(error)) => Err(at(path)(error)),
    }
}

/// Locks and loads a log. Junk is copied aside, and cut off if it is at the end; a log that lacks
/// events is left exactly as it is.
pub fn recover(
    id: &SessionId,
    path: &Path,
    vocabulary: &Arc<Vocabulary>,
) -> Result<Recovered, StoreError> {
    let file = lock(id, path)?;
    let reader = Reader::open(path, vocabulary)?.finish()?;
    let mut log = Recovered {
        length: reader.end,
        reader,
        file,
        notes: Vec::new(),
    };
    if log.reader.damage.is_none() {
        log.tidy(path).map_err(at(path))?;
    }
    Ok(log)
}

/// Tells the user of damage, and of the way on.
pub fn offer_fork(id: &SessionId, damage: &Damage) -> String {
    format!(
        "the log of session {id} is {damage}, so it is read-only; `dsh --fork {id}` goes on from its last good turn"
    )
}

impl Recovered {
    fn tidy(&mut self, path: &Path) -> io::Result<()> {
        for span in &self.reader.junk {
            // Junk between events stays where it is, so its place names it for good.
            let (name, what) = match span.start < self.reader.end {
                true => (
                    format!("set-aside-{}", span.start),
                    "held junk between two events",
                ),
                false => (
                    format!("set-aside-{}-{}", span.start, now()),
                    "ended in a torn record",
                ),
            };
            if let Some(copy) = set_aside(&self.file, span, path.with_file_name(name))? {
                let (size, copy) = (span.end - span.start, copy.display());
                self.notes.push(format!(
                    "the session log {what}; those {size} bytes were set aside in {copy}"
                ));
            }
        }
        if self.file.metadata()?.len() > self.length {
            self.file.set_len(self.length)?;
        }
        if !self.reader.terminated {
            self.file.write_all_at(b"\n", self.length)?;
            self.length += 1;
        }
        Ok(())
    }
}

/// Copies some bytes of a log, unless that was done before.
fn set_aside(mut log: &File, span: &Range<u64>, copy: PathBuf) -> io::Result<Option<PathBuf>> {
    if copy.exists() {
        return Ok(None);
    }
    let mut out = private_file().create_new(true).open(&copy)?;
    log.seek(SeekFrom::Start(span.start))?;
    io::copy(&mut log.take(span.end - span.start), &mut out)?;
    out.sync_data()?;
    Ok(Some(copy))
}
