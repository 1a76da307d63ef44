//! Looks at every file that a snapshot covers, without reading any.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{io, iter, thread};

use ignore::gitignore::Gitignore;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::save::read;

/// A workspace with more entries than this is refused.
const MAX_ENTRIES: u64 = 250_000;
/// Deeper folders are omitted.
const MAX_DEPTH: usize = 100;
/// A folder that git ignores is covered only up to these sizes.
const IGNORED_ENTRIES: u64 = 1000;
const IGNORED_BYTES: u64 = 32 << 20;
/// A `.gitignore` is not used if it and those above it weigh more than this. A byte weighs one.
const RULES_WEIGHT: u64 = 128 << 10;
/// Compiled, each wildcard takes kilobytes.
const WILDCARD_WEIGHT: u64 = 16;
/// The subfolders that make a second thread worth its start, and the most threads to add.
const WIDE: usize = 6;
const HELPERS: usize = 3;

/// Never covered: history, and what package managers and interpreters can make again.
const NEVER: &[&str] = &[".git", ".hg", ".jj", ".svn", "node_modules", "__pycache__"];
/// Not covered if git ignores them. Elsewhere these names may hold sources.
const BUILD: &[&str] = &["build", "dist", "out", "target", ".gradle", ".next", ".tox"];
/// A folder that holds one of these files is a cache or a virtual environment.
const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

/// One entry of a folder.
pub struct Seen {
    pub name: OsString,
    pub mode: u32,
    pub kind: Kind,
    /// Its ctime, from the epoch. A folder has none if that only tells of a change to its entries.
    pub changed: Option<Duration>,
}

pub enum Kind {
    /// `stamp` changes when the file does.
    File {
        size: u64,
        stamp: u64,
    },
    Link,
    Dir(Vec<Seen>),
    OmittedDir,
}

/// The entries of `folder`, without `private`, which is dsh's own home.
pub fn walk(folder: &Path, private: &Path, cancel: &CancellationToken) -> io::Result<Vec<Seen>> {
    let helpers = thread::available_parallelism()
        .map_or(0, |cores| cores.get() - 1)
        .min(HELPERS);
    let walk = Walk {
        private,
        cancel,
        helpers: helpers.into(),
    };
    let room = Room::new(MAX_ENTRIES, u64::MAX);
    let top = Place {
        depth: 0,
        rules: None,
        room: &room,
        ignored: false,
    };
    match walk.folder(folder, top)? {
        _ if cancel.is_cancelled() => Err(io::ErrorKind::Interrupted.into()),
        Some(seen) if !room.is_spent() => Ok(seen),
        _ => Err(io::Error::other(format!(
            "the folder holds more than {MAX_ENTRIES} files, too many for snapshots"
        ))),
    }
}

fn changed(about: &Metadata) -> Option<Duration> {
    let (seconds, nanos) = (about.ctime(), about.ctime_nsec());
    let is_own = !about.is_dir() || (seconds, nanos) != (about.mtime(), about.mtime_nsec());
    is_own.then(|| Duration::new(seconds.max(0) as u64, nanos as u32))
}

/// Summarises all that `stat` says of a file's contents.
fn stamp(about: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    let times = (
        about.mtime(),
        about.mtime_nsec(),
        about.ctime(),
        about.ctime_nsec(),
    );
    (about.dev(), about.ino(), about.len(), times).hash(&mut hasher);
    hasher.finish()
}

struct Walk<'a> {
    private: &'a Path,
    cancel: &'a CancellationToken,
    /// How many more threads may start.
    helpers: AtomicUsize,
}

/// What a folder inherits from those above it.
#[derive(Clone, Copy)]
struct Place<'a> {
    depth: usize,
    rules: Option<&'a Rules<'a>>,
    room: &'a Room,
    ignored: bool,
}

/// A `.gitignore`, and those above it.
struct Rules<'a> {
    own: Gitignore,
    above: Option<&'a Rules<'a>>,
    /// Of all these files; see [`RULES_WEIGHT`].
    weight: u64,
}

impl<'a> Rules<'a> {
    fn read(file: &Path, above: Option<&'a Self>) -> Option<Self> {
        let weigh = |byte| match byte {
            b'*' | b'?' | b'[' | b',' => WILDCARD_WEIGHT,
            _ => 1,
        };
        let own: u64 = read(file, RULES_WEIGHT).ok()?.into_iter().map(weigh).sum();
        let weight = own + above.map_or(0, |rules| rules.weight);
        (weight <= RULES_WEIGHT).then(|| Self {
            own: Gitignore::new(file).0,
            above,
            weight,
        })
    }
}

/// The entries and bytes that a walk has met, and its limits on each.
struct Room {
    entries: AtomicU64,
    bytes: AtomicU64,
    max_entries: u64,
    max_bytes: u64,
}

impl Room {
    fn new(max_entries: u64, max_bytes: u64) -> Self {
        Self {
            entries: 0.into(),
            bytes: 0.into(),
            max_entries,
            max_bytes,
        }
    }

    fn take(&self, entries: u64, bytes: u64) {
        self.entries.fetch_add(entries, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    fn is_spent(&self) -> bool {
        self.entries.load(Relaxed) > self.max_entries || self.bytes.load(Relaxed) > self.max_bytes
    }
}

impl Walk<'_> {
    /// `None` if the folder turns out not to be covered.
    fn folder(&self, path: &Path, place: Place) -> io::Result<Option<Vec<Seen>>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name();
            if place.room.is_spent()
                || self.cancel.is_cancelled()
                || place.depth > 0 && MARKERS.iter().any(|marker| name == *marker)
            {
                return Ok(None);
            }
            // It may have gone since it was listed.
            let Ok(about) = entry.metadata() else {
                continue;
            };
            place.room.take(1, about.len());
            let kind = match about.file_type() {
                kind if kind.is_dir() => Kind::OmittedDir,
                // A worktree's or a submodule's pointer into history.
                _ if name == ".git" => continue,
                kind if kind.is_symlink() => Kind::Link,
                kind if kind.is_file() => Kind::File {
                    size: about.len(),
                    stamp: stamp(&about),
                },
                _ => continue,
            };
            entries.push(Seen {
                name,
                mode: about.mode() & 0o7777,
                kind,
                changed: changed(&about),
            });
        }
        let has_rules = entries
            .iter()
            .any(|entry| entry.name == ".gitignore" && matches!(entry.kind, Kind::File { .. }));
        let folders = Vec::from_iter(
            entries
                .iter_mut()
                .filter(|entry| matches!(entry.kind, Kind::OmittedDir)),
        );
        let rules = (has_rules && !folders.is_empty())
            .then(|| Rules::read(&path.join(".gitignore"), place.rules))
            .flatten();
        let inner = Place {
            depth: place.depth + 1,
            rules: rules.as_ref().or(place.rules),
            ..place
        };
        self.share(folders, |entry| {
            if let Some(inside) = self.subfolder(&path.join(&entry.name), inner) {
                entry.kind = Kind::Dir(inside);
            }
        });
        Ok(Some(entries))
    }

    fn subfolder(&self, path: &Path, place: Place) -> Option<Vec<Seen>> {
        let is_among = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        if is_among(NEVER) || path == self.private || place.depth > MAX_DEPTH {
            return None;
        }
        let mut verdicts = iter::successors(place.rules, |rules| rules.above)
            .map(|rules| rules.own.matched(path, true));
        let is_ignored = verdicts
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore());
        if is_ignored && is_among(BUILD) {
            None
        } else if is_ignored && !place.ignored {
            let room = Room::new(IGNORED_ENTRIES, IGNORED_BYTES);
            let inside = Place {
                room: &room,
                ignored: true,
                ..place
            };
            let seen = self
                .folder(path, inside)
                .ok()?
                .filter(|_| !room.is_spent())?;
            place
                .room
                .take(room.entries.into_inner(), room.bytes.into_inner());
            Some(seen)
        } else {
            self.folder(path, place).ok()?
        }
    }

    /// Does `work` on each item, with the help of any threads that are free.
    fn share<T: Send>(&self, items: Vec<T>, work: impl Fn(T) + Sync) {
        let helpers = if items.len() < WIDE {
            0
        } else {
            self.helpers.swap(0, Relaxed)
        };
        let queue = Mutex::new(items.into_iter());
        let drain = || iter::from_fn(|| queue.lock().next()).for_each(&work);
        thread::scope(|scope| {
            for _ in 0..helpers {
                // A thread that cannot start only costs time.
                _ = thread::Builder::new().spawn_scoped(scope, || {
                    drain();
                    self.helpers.fetch_add(1, Relaxed);
                });
            }
            drain();
        });
    }
}
