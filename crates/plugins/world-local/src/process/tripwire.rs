//! Watches the guarded paths that the backend cannot lock, and puts them back after a command.
//!
//! A sandbox locks only the paths that existed when it started, and Landlock alone can lock none.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use dsh_world::{Access, Breach, Guard, Guarded, Right, git};
use parking_lot::Mutex;

use super::pool::Sandbox;
use super::put_back::{Contents, Entry, contents, exists, put_back, replace};

/// One tripwire for each workspace, shared by the commands that overlap in it.
#[derive(Default)]
pub struct Tripwires {
    wires: Mutex<HashMap<PathBuf, Wire>>,
    breaches: Mutex<Vec<Breach>>,
}

struct Wire {
    baseline: Baseline,
    /// With none left alive, a change is taken to be the user's.
    watchers: Vec<Weak<Watcher>>,
}

/// Stands for a process that is running, in the sandbox that it started in.
struct Watcher(Arc<Sandbox>);

/// Keeps a workspace watched, and checks it when dropped.
pub struct Watch {
    tripwires: Arc<Tripwires>,
    workspace: PathBuf,
    watcher: Arc<Watcher>,
}

impl Tripwires {
    /// Starts watching what `access` guards, from its present state.
    pub fn watch(self: &Arc<Self>, access: Access, sandbox: Arc<Sandbox>) -> Watch {
        let workspace = access.workspace().to_owned();
        let mut wires = self.wires.lock();
        let earlier = wires.remove(&workspace).map(|wire| wire.watchers);
        let watcher = Arc::new(Watcher(sandbox));
        let mut watchers = earlier.unwrap_or_default();
        watchers.retain(|it| it.strong_count() > 0);
        watchers.push(Arc::downgrade(&watcher));
        let sandboxes = watchers
            .iter()
            .filter_map(|it| Some(it.upgrade()?.0.clone()));
        let baseline = Baseline::take(access, sandboxes.collect());
        wires.insert(workspace.clone(), Wire { baseline, watchers });
        Watch {
            tripwires: self.clone(),
            workspace,
            watcher,
        }
    }

    /// Undoes what processes that are still running have changed, in every workspace.
    pub fn check(&self) {
        for wire in self.wires.lock().values_mut() {
            let mut breaches = self.breaches.lock();
            if wire.watchers.iter().any(|it| it.strong_count() > 0) {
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

    /// Takes what has been undone since the last call.
    pub fn take_breaches(&self) -> Vec<Breach> {
        std::mem::take(&mut self.breaches.lock())
    }
}

impl Watch {
    /// Whether it stands for a process in this very sandbox.
    pub fn is_for(&self, sandbox: &Arc<Sandbox>) -> bool {
        Arc::ptr_eq(&self.watcher.0, sandbox)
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
    /// Those of the processes that are watched. An older one may lock less than the newest.
    sandboxes: Vec<Arc<Sandbox>>,
    access: Access,
    /// The guarded paths that existed.
    known: BTreeSet<PathBuf>,
    /// Those of them that some sandbox does not lock, with all that they held.
    unlocked: Vec<(Guarded, Contents)>,
    /// When each git folder that may be removed was made. Its inode may be used again at once.
    births: HashMap<PathBuf, Option<SystemTime>>,
}

fn birth(folder: &Path) -> Option<SystemTime> {
    folder.symlink_metadata().and_then(|it| it.created()).ok()
}

impl Baseline {
    fn take(access: Access, sandboxes: Vec<Arc<Sandbox>>) -> Self {
        let (mut known, mut unlocked) = (BTreeSet::new(), Vec::new());
        for guarded @ Guarded { path, guard, .. } in access.guarded() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            known.insert(path.clone());
            let locks = |it: &Arc<Sandbox>| {
                it.backend.enforces(*guard) && it.layout.covers(path, &metadata)
            };
            if !sandboxes.iter().all(locks) {
                unlocked.push((guarded.clone(), contents(path)));
            }
        }
        let removable = unlocked
            .iter()
            .filter_map(|(it, _)| it.removable_with.as_ref());
        Self {
            births: removable.map(|it| (it.clone(), birth(it))).collect(),
            sandboxes,
            access,
            known,
            unlocked,
        }
    }

    fn retake(&mut self) {
        *self = Self::take(self.access.revisited(), self.sandboxes.clone());
    }

    /// Whether a path that is not locked may be as it is now, whatever it `held`.
    fn excuses(&self, guarded: &Guarded, held: &Contents) -> bool {
        let Guarded {
            path,
            guard,
            removable_with,
        } = guarded;
        // A clone may be deleted, and one that is made in its place lacks the old hooks and config.
        let is_remade = |folder: &PathBuf| {
            let is_old = |(path, entry)| held.get(path) == Some(entry);
            matches!(guard, Guard::GitConfig | Guard::GitHooks)
                && self.births.get(folder) != Some(&birth(folder))
                && contents(path).iter().all(is_old)
        };
        if removable_with
            .as_ref()
            .is_some_and(|it| !exists(it) || is_remade(it))
        {
            return true;
        }
        // A config that no lock was meant for may be filled in, as it may when it first appears.
        let is_open =
            removable_with.is_some() || self.sandboxes.iter().all(|it| it.backend.enforces(*guard));
        match held.get(path) {
            Some(Entry::File { bytes, .. }) if *guard == Guard::GitConfig && is_open => {
                !path.is_symlink() && git::is_inert_change(&String::from_utf8_lossy(bytes), path)
            }
            _ => false,
        }
    }

    fn enforce(&mut self) -> Vec<Breach> {
        let mut breaches: Vec<_> = self
            .unlocked
            .iter()
            .filter(|(guarded, held)| !self.excuses(guarded, held))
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
            let Some(guarded) = new.min_by_key(|it| it.guard) else {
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
            *self = Self::take(access, self.sandboxes.clone());
        }
        breaches
    }

    /// Between commands a process in the background may still act. Its changes cannot be told from
    /// the user's, except for this one, which no git command makes.
    fn reject_redirects(&self) -> Vec<Breach> {
        let is_redirect = |it: &Guarded| {
            it.path.ends_with("commondir") && exists(&it.path) && !self.dangers(it).is_empty()
        };
        let new = self.access.guarded().iter();
        let new = new.filter(|it| !self.known.contains(&it.path) && is_redirect(it));
        let changed = self.unlocked.iter().filter(|(it, _)| is_redirect(it));
        new.map(|it| replace(it.path.clone(), None))
            .chain(changed.flat_map(|(it, held)| put_back(&it.path, held)))
            .collect()
    }

    /// The parts of a new guarded path that go beyond what `git init`, `git worktree add` and
    /// `git submodule update` make.
    fn dangers(&self, guarded: &Guarded) -> Vec<PathBuf> {
        let path = &guarded.path;
        let harmless = match guarded.guard {
            Guard::GitHooks => return contents(path).into_keys().collect(),
            Guard::GitConfig => git::is_inert_change("", path),
            Guard::GitPointer if path.ends_with("gitdir") => true,
            Guard::GitPointer => git::pointer_target(path).is_some_and(|target| {
                if path.ends_with("commondir") {
                    return path.parent().and_then(Path::parent) == Some(&target.join("worktrees"));
                }
                let lies_in = |folder: &str| target.iter().any(|part| part == folder);
                let is_nested = guarded.removable_with.is_some();
                (lies_in("modules") || is_nested && lies_in("worktrees"))
                    && self.access.right(&target) == Right::Write
            }),
            Guard::Link | Guard::Listed => false,
        };
        Vec::from_iter((!harmless).then(|| path.clone()))
    }
}
