//! Watches the guarded paths that the backend cannot lock, and puts them back after a command.
//!
//! A sandbox locks only the paths that existed when it started, and Landlock alone can lock none.
//! Nothing is deleted: the changed version stays beside the old one, under a name that nothing runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_world::{Access, Breach, Guard, Guarded, Right, git};
use parking_lot::Mutex;

use super::pool::Sandbox;

const REJECTED: &str = ".dsh-rejected";
/// A larger file is watched by its change time, and cannot be put back.
const MAX_KEPT_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 8;

/// One tripwire for each workspace, shared by the commands that overlap in it.
#[derive(Default)]
pub struct Tripwires {
    wires: Mutex<HashMap<PathBuf, Wire>>,
    breaches: Mutex<Vec<Breach>>,
}

struct Wire {
    baseline: Baseline,
    /// Shared with every [`Watch`]. With none left, a change is taken to be the user's.
    watchers: Arc<()>,
}

/// Keeps a workspace watched, and checks it when dropped.
pub struct Watch {
    tripwires: Arc<Tripwires>,
    workspace: PathBuf,
    _watcher: Arc<()>,
}

impl Tripwires {
    /// Starts watching what `access` guards, from its present state.
    pub fn watch(self: &Arc<Self>, access: Access, sandbox: Arc<Sandbox>) -> Watch {
        let workspace = access.workspace().to_owned();
        let mut wires = self.wires.lock();
        let watchers = wires
            .remove(&workspace)
            .map(|wire| wire.watchers)
            .unwrap_or_default();
        let baseline = Baseline::take(access, sandbox);
        wires.insert(
            workspace.clone(),
            Wire {
                baseline,
                watchers: watchers.clone(),
            },
        );
        Watch {
            tripwires: self.clone(),
            workspace,
            _watcher: watchers,
        }
    }

    /// Undoes what processes that are still running have changed, in every workspace.
    pub fn check(&self) {
        for wire in self.wires.lock().values_mut() {
            let mut breaches = self.breaches.lock();
            if Arc::strong_count(&wire.watchers) > 1 {
                breaches.extend(wire.baseline.enforce());
            } else {
                breaches.extend(wire.baseline.reject_redirects());
            }
        }
    }

    /// Takes the present state as right, after a change that a person approved.
    pub fn accept(&self) {
        for Wire { baseline, .. } in self.wires.lock().values_mut() {
            baseline.retake();
        }
    }

    pub fn take_breaches(&self) -> Vec<Breach> {
        std::mem::take(&mut self.breaches.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Tripwires { wires, breaches } = &*self.tripwires;
        if let Some(wire) = wires.lock().get_mut(&self.workspace) {
            breaches.lock().extend(wire.baseline.enforce());
        }
    }
}

struct Baseline {
    sandbox: Arc<Sandbox>,
    access: Access,
    /// The guarded paths that existed.
    known: BTreeSet<PathBuf>,
    /// Those of them that the sandbox does not lock, with all that they held.
    unlocked: Vec<(Guarded, Contents)>,
}

impl Baseline {
    fn take(access: Access, sandbox: Arc<Sandbox>) -> Self {
        let (mut known, mut unlocked) = (BTreeSet::new(), Vec::new());
        for guarded @ Guarded { path, guard } in access.guarded() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            known.insert(path.clone());
            if !sandbox.backend.enforces(*guard) || !sandbox.layout.covers(path, &metadata) {
                unlocked.push((guarded.clone(), contents(path)));
            }
        }
        Self {
            sandbox,
            access,
            known,
            unlocked,
        }
    }

    fn retake(&mut self) {
        *self = Self::take(self.access.revisited(), self.sandbox.clone());
    }

    fn enforce(&mut self) -> Vec<Breach> {
        // A config that came after the sandbox may be filled in, as it may when it first appears.
        let is_excused = |it: &Guarded| {
            it.guard == Guard::GitConfig
                && self.sandbox.backend.enforces(it.guard)
                && git::is_inert_config(&it.path)
        };
        let mut breaches: Vec<_> = self
            .unlocked
            .iter()
            .filter(|(guarded, _)| !is_excused(guarded))
            .flat_map(|(guarded, held)| put_back(&guarded.path, held))
            .collect();
        // What a new link or pointer leads to is not new itself, so each is dealt with before
        // looking again at where things lead.
        let mut judged = self.known.clone();
        let mut access = self.access.revisited();
        loop {
            let new = access
                .guarded()
                .iter()
                .filter(|it| !judged.contains(&it.path) && exists(&it.path));
            let Some(guarded) = new.min_by_key(|it| judging_order(it.guard)) else {
                break;
            };
            judged.insert(guarded.path.clone());
            let dangers = self.dangers(guarded);
            if !dangers.is_empty() {
                breaches.extend(dangers.into_iter().map(|path| replace(path, None)));
                access = access.revisited();
            }
        }
        if !breaches.is_empty() || judged.len() > self.known.len() {
            *self = Self::take(access, self.sandbox.clone());
        }
        breaches
    }

    /// Between commands a process in the background may still act. Its changes cannot be told from
    /// the user's, except for this one, which no git command makes.
    fn reject_redirects(&self) -> Vec<Breach> {
        let pointers = self
            .access
            .guarded()
            .iter()
            .filter(|it| it.path.ends_with("commondir"));
        let new = pointers.filter(|it| !self.known.contains(&it.path) && exists(&it.path));
        new.flat_map(|it| self.dangers(it))
            .map(|path| replace(path, None))
            .collect()
    }

    /// The parts of a new guarded path that go beyond what `git init`, `git worktree add` and
    /// `git submodule update` make.
    fn dangers(&self, Guarded { path, guard }: &Guarded) -> Vec<PathBuf> {
        let harmless = match guard {
            Guard::GitHooks => return contents(path).into_keys().collect(),
            Guard::GitConfig => git::is_inert_config(path),
            Guard::GitPointer => git::pointer_target(path).is_some_and(|target| {
                let is_submodule = target.iter().any(|part| part == "modules")
                    && self.access.right(&target) == Right::Write;
                if path.ends_with("commondir") {
                    path.parent().and_then(Path::parent) == Some(&target.join("worktrees"))
                } else {
                    is_submodule
                }
            }),
            Guard::Link | Guard::Listed => false,
        };
        Vec::from_iter((!harmless).then(|| path.clone()))
    }
}

fn judging_order(guard: Guard) -> u8 {
    match guard {
        Guard::Link => 0,
        Guard::GitPointer => 1,
        Guard::GitConfig => 2,
        Guard::GitHooks => 3,
        Guard::Listed => 4,
    }
}

/// The files and links at or below a path.
type Contents = BTreeMap<PathBuf, Entry>;

#[derive(PartialEq)]
enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
    Opaque { changed: (i64, i64) },
}

fn contents(root: &Path) -> Contents {
    let (mut found, mut pending) = (Contents::new(), vec![(root.to_owned(), 0)]);
    while let Some((path, depth)) = pending.pop() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_inert = depth > 0 && (name.ends_with(".sample") || name.ends_with(REJECTED));
        let Some(metadata) = path.symlink_metadata().ok().filter(|_| !is_inert) else {
            continue;
        };
        let entry = if metadata.is_dir() && depth < MAX_DEPTH {
            fs::read_dir(&path).map(|entries| {
                pending.extend(entries.flatten().map(|entry| (entry.path(), depth + 1)));
                None
            })
        } else if metadata.is_file() && metadata.len() <= MAX_KEPT_BYTES {
            fs::read(&path).map(|bytes| {
                Some(Entry::File {
                    bytes,
                    mode: metadata.mode(),
                })
            })
        } else {
            fs::read_link(&path).map(|target| Some(Entry::Link(target)))
        };
        let opaque = Entry::Opaque {
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        };
        found.extend(entry.unwrap_or(Some(opaque)).map(|entry| (path, entry)));
    }
    found
}

fn put_back(root: &Path, held: &Contents) -> Vec<Breach> {
    // A link in place of a folder above would send these writes, which are not confined, elsewhere.
    let above: Vec<_> = root.ancestors().skip(1).collect();
    let planted = above.into_iter().rfind(|folder| folder.is_symlink());
    let mut breaches = Vec::from_iter(planted.map(|link| replace(link.to_owned(), None)));
    let was_worktree = root
        .ancestors()
        .nth(2)
        .is_some_and(|folder| folder.ends_with("worktrees"));
    if breaches.iter().any(|breach| breach.kept.is_err())
        || was_worktree && !root.parent().is_some_and(exists)
    {
        return breaches;
    }
    let now = contents(root);
    let paths: BTreeSet<_> = now.keys().chain(held.keys()).collect();
    let changed = paths
        .into_iter()
        .filter(|path| now.get(*path) != held.get(*path));
    breaches.extend(changed.map(|path| replace(path.clone(), held.get(path))));
    breaches
}

/// Sets aside whatever is at `path`, and puts `old` there.
fn replace(path: PathBuf, old: Option<&Entry>) -> Breach {
    let attempt = || -> io::Result<Option<PathBuf>> {
        let kept = exists(&path).then(|| free_name(&path));
        if let Some(kept) = &kept {
            fs::rename(&path, kept)?;
        }
        if let (Some(_), Some(folder)) = (old, path.parent()) {
            fs::create_dir_all(folder)?;
        }
        match old {
            Some(Entry::File { bytes, mode }) => {
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(*mode)
                    .open(&path)?
                    .write_all(bytes)?;
            }
            Some(Entry::Link(target)) => symlink(target, &path)?,
            Some(Entry::Opaque { .. }) => {
                return Err(io::Error::other("no copy of the old version was held"));
            }
            None => {}
        }
        Ok(kept)
    };
    Breach {
        kept: attempt().map_err(|error| error.to_string()),
        path,
    }
}

fn free_name(path: &Path) -> PathBuf {
    let name = |number: u32| {
        let mut name = path.as_os_str().to_owned();
        name.push(if number == 1 {
            REJECTED.to_owned()
        } else {
            format!(".{number}{REJECTED}")
        });
        PathBuf::from(name)
    };
    (1..)
        .map(name)
        .find(|name| !exists(name))
        .expect("some number is free")
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
