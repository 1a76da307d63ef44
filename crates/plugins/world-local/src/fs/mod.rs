//! The file seam on this machine. Operations run on a blocking thread, each under its policy.

mod change;
mod closest;
mod lines;
mod search;
mod snapshot;
pub(crate) mod spill;
mod splice;
mod target;

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use dsh_world::fs::{
    Contents, DirEntry, FileKind, FileVersion, Fs, FsError, FsOp, FsReply, FsRequest, Line, Lines,
    Quirks, Stat, Window,
};
use dsh_world::{Machine, Utf16};
use nix::fcntl::OFlag;
use tokio_util::sync::CancellationToken;

use target::{At, Target};

/// How much of a file is handled at a time.
const CHUNK: usize = 256 << 10;
/// Up to this size a file is versioned by its contents, and a change to it comes with both texts.
const SMALL_FILE: u64 = 1 << 20;
/// A file with a NUL byte this near its start is not text.
const SNIFFED_BYTES: usize = 8192;

/// The files of this machine.
pub struct LocalFs {
    machine: Arc<Machine>,
}

impl LocalFs {
    /// Touches nothing until the first operation.
    pub fn new(machine: impl Into<Arc<Machine>>) -> Self {
        Self {
            machine: machine.into(),
        }
    }
}

#[async_trait]
impl Fs for LocalFs {
    async fn call(&self, request: FsRequest) -> Result<FsReply, FsError> {
        let (machine, cancel) = (self.machine.clone(), CancellationToken::new());
        // A few calls of `stat` take less time than a trip to another thread.
        if let FsOp::Existing { .. } = request.op {
            return execute(&machine, request, &cancel);
        }
        let _cancel_when_dropped = cancel.clone().drop_guard();
        let task = tokio::task::spawn_blocking(move || execute(&machine, request, &cancel));
        task.await
            .map_err(|error| FsError::Unavailable(error.to_string()))?
    }
}

fn execute(
    machine: &Machine,
    request: FsRequest,
    cancel: &CancellationToken,
) -> Result<FsReply, FsError> {
    let FsRequest { policy, path, op } = request;
    let path = path
        .strip_prefix("~")
        .map_or_else(|_| path.clone(), |rest| machine.home.join(rest));
    let access = policy.access(machine);
    let readable = || access.read(&path).map(|real| Target { real });
    let writable = || access.write(&path).map(|real| Target { real });
    Ok(match op {
        FsOp::Stat {} => FsReply::Stat(stat(readable()?)?),
        FsOp::Existing { mut paths } => {
            let whole = |it: &Path| access.workspace().join(&path).join(it);
            paths.retain(|it| whole(it).exists() && access.read(&whole(it)).is_ok());
            FsReply::Existing(paths)
        }
        FsOp::List {} => FsReply::List(list(&readable()?.real).at(&path)?),
        FsOp::Read { max_bytes } => FsReply::Read(read(readable()?, max_bytes)?),
        FsOp::ReadEach { paths, max_bytes } => {
            let target = |it: &Path| access.read(&path.join(it)).map(|real| Target { real });
            let each = paths.iter().map(|it| read(target(it)?, max_bytes));
            FsReply::ReadEach(each.collect())
        }
        FsOp::ReadLines { window } => FsReply::ReadLines(read_lines(readable()?, window, cancel)?),
        FsOp::Write { bytes, expect } => {
            FsReply::Write(change::write(&writable()?, &bytes, expect)?)
        }
        FsOp::Edit { edit, expect } => FsReply::Edit(change::edit(&writable()?, &edit, expect)?),
        FsOp::Glob { pattern, limit } => {
            FsReply::Glob(search::glob(&access, &path, &pattern, limit, cancel)?)
        }
        FsOp::Grep { query } => FsReply::Grep(search::grep(&access, &path, &query, cancel)?),
        FsOp::Spill { bytes } => FsReply::Spill(spill::save(
            &machine.spill_dir(&policy.workspace),
            &path,
            &bytes,
        )?),
        FsOp::Snapshot { owner, quota } => FsReply::Snapshot(snapshot::take(
            machine,
            &readable()?.real,
            &owner,
            quota,
            cancel,
        )?),
        FsOp::Keep { owner, snapshots } => {
            FsReply::Keep(snapshot::keep(machine, &owner, &snapshots)?)
        }
        FsOp::Recent { within } => FsReply::Recent(snapshot::recent(
            machine,
            &readable()?.real,
            within,
            cancel,
        )?),
        FsOp::Compare { span } => FsReply::Compare(snapshot::compare(machine, &span)?),
        FsOp::Revert { revert } => {
            FsReply::Revert(snapshot::revert(machine, &writable()?.real, &revert)?)
        }
        FsOp::Forget { owners, spills } => {
            spill::remove(&machine.spill_dir(&policy.workspace), &spills);
            FsReply::Forget(snapshot::forget(machine, &owners)?)
        }
    })
}

fn stat(Target { real }: Target) -> Result<Stat, FsError> {
    let metadata = real.symlink_metadata().at(&real)?;
    Ok(Stat {
        kind: kind(&metadata),
        real,
    })
}

fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let entries = fs::read_dir(folder)?.map(|entry| {
        let entry = entry?;
        let kind = entry
            .path()
            .metadata()
            .as_ref()
            .map_or(FileKind::Other, kind);
        Ok(DirEntry {
            name: entry.file_name().to_string_lossy().into_owned(),
            kind,
        })
    });
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn kind(metadata: &Metadata) -> FileKind {
    match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Dir,
        _ => FileKind::Other,
    }
}

fn read(target: Target, max_bytes: u64) -> Result<Contents, FsError> {
    let (file, real) = (target.open(OFlag::O_RDONLY)?, target.real);
    let version = version(&file).at(&real)?;
    let mut bytes = Vec::new();
    let size = file
        .take(max_bytes.saturating_add(1))
        .read_to_end(&mut bytes)
        .at(&real)?;
    let truncated = size as u64 > max_bytes;
    bytes.truncate(size - usize::from(truncated));
    Ok(Contents {
        real,
        version,
        bytes: bytes.into(),
        truncated,
    })
}

fn read_lines(
    target: Target,
    window: Window,
    cancel: &CancellationToken,
) -> Result<Lines, FsError> {
    let (file, real) = (target.open(OFlag::O_RDONLY)?, target.real);
    let version = version(&file).at(&real)?;
    let (utf16, text) = utf16_text(&file, &real)?.unzip();
    let source: &mut dyn Read = match &text {
        Some(text) => &mut text.as_bytes(),
        None => &mut Cancellable(&file, cancel),
    };
    let mut reader = BufReader::with_capacity(CHUNK, source);
    let start = reader.fill_buf().at(&real)?;
    if start[..start.len().min(SNIFFED_BYTES)].contains(&0) {
        return Err(FsError::NotText(real));
    }
    let (lines, total, quirks) = lines::read(reader, window).at(&real)?;
    Ok(Lines {
        real,
        version,
        lines,
        total,
        quirks: Quirks { utf16, ..quirks },
    })
}

/// The whole text of a file that is in UTF-16. It does not move the file's position.
fn utf16_text(file: &File, path: &Path) -> Result<Option<(Utf16, String)>, FsError> {
    let mut bytes = vec![0; 2];
    let Some(encoding) = file.read_at(&mut bytes, 0).ok().and(Utf16::of(&bytes)) else {
        return Ok(None);
    };
    let unusable = || FsError::BadUtf16(path.into());
    let size = file.metadata().at(path)?.len();
    if size > Utf16::MAX_BYTES {
        return Err(unusable());
    }
    bytes.resize(size as usize, 0);
    file.read_exact_at(&mut bytes, 0).at(path)?;
    let text = encoding.decode(&bytes).ok_or_else(unusable)?;
    Ok(Some((encoding, text)))
}

/// Small files go by their contents, so that `chmod`, `touch` or a formatter with nothing to do
/// does not force another read. Leaves the file at its start.
fn version(mut file: &File) -> io::Result<FileVersion> {
    let (meta, mut hasher) = (file.metadata()?, DefaultHasher::new());
    file.rewind()?;
    if meta.len() <= SMALL_FILE {
        let mut bytes = Vec::with_capacity(meta.len() as usize + 1);
        file.take(SMALL_FILE).read_to_end(&mut bytes)?;
        file.rewind()?;
        bytes.hash(&mut hasher);
    } else {
        let times = (
            meta.mtime(),
            meta.mtime_nsec(),
            meta.ctime(),
            meta.ctime_nsec(),
        );
        (meta.dev(), meta.ino(), meta.len(), times).hash(&mut hasher);
    }
    Ok(FileVersion(hasher.finish()))
}

fn cut_line(number: u64, text: &str, max_bytes: usize) -> Line {
    let end = text.floor_char_boundary(max_bytes);
    Line {
        number,
        text: text[..end].into(),
        cut: end < text.len(),
    }
}

/// A file that fails to read once nobody waits for the result.
struct Cancellable<'a>(&'a File, &'a CancellationToken);

impl Read for Cancellable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() {
            return Err(io::Error::other("cancelled"));
        }
        self.0.read(buffer)
    }
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
