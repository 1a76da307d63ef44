//! A policy worked out on one machine: real paths, each with a right.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::git::{Repository, Search};
use crate::paths::{Route, is_below};
use crate::{Machine, Mode, Policy};

/// What may be done at and below a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Nothing.
    Hidden,
    /// Reading and executing.
    Read,
    /// Anything.
    Write,
}

/// A real path and the right that holds below it, unless a deeper layer says otherwise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layer {
    /// It need not exist.
    pub path: PathBuf,
    /// What may be done there.
    pub right: Right,
}

/// A path in a writable folder whose content would later act outside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Guarded {
    /// It need not exist. It is real, except that a [`Guard::Link`] is the link itself.
    pub path: PathBuf,
    /// What it is.
    pub guard: Guard,
    /// A git folder that a command may remove, and this with it. No lock allows that, so such a
    /// path is only watched.
    pub removable_with: Option<PathBuf>,
}

/// The kinds of [`Guarded`] path. Earlier ones decide where later ones are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    /// A symbolic link on the way to another guarded path.
    Link,
    /// A `.git`, `commondir` or `gitdir` file, which ties a checkout to its config and hooks.
    GitPointer,
    /// A git config file.
    GitConfig,
    /// A folder of git hooks.
    GitHooks,
    /// An entry of [`Policy::protected`].
    Listed,
}

/// The policy does not allow an operation on a path.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Denied {
    /// It may hold secrets.
    #[error("the sandbox hides {0}, which may hold secrets")]
    Hidden(PathBuf),
    /// It is guarded.
    #[error("the sandbox protects {0}, because it can run code outside the sandbox")]
    Protected(PathBuf),
    /// It lies in no writable folder.
    #[error("{0} is outside the folders that the sandbox lets you write")]
    Outside(PathBuf),
    /// Where it leads is unknown.
    #[error("{0} passes through too many symbolic links")]
    Endless(PathBuf),
}

/// What a [`Policy`] allows on one machine at this moment. Make a new one for each operation.
#[derive(Debug, Clone)]
pub struct Access {
    workspace: PathBuf,
    confined: bool,
    layers: Vec<Layer>,
    grants: Vec<PathBuf>,
    /// The links on the way to hidden paths. Without one, what it leads to would be in plain view.
    hiding_links: Vec<PathBuf>,
    machine: Machine,
    protected: Vec<PathBuf>,
    /// Other checkouts inside the workspace.
    nested: Arc<[PathBuf]>,
    /// Found on first use, since a read has no need of them.
    guarded: OnceLock<Vec<Guarded>>,
}

impl Policy {
    /// Works out what the policy allows on `machine`. This reads the file system.
    pub fn access(&self, machine: &Machine) -> Access {
        let Route {
            end: workspace,
            links: workspace_links,
        } = Route::follow(Path::new("/"), &self.workspace);
        let mut access = Access {
            workspace: workspace.clone(),
            confined: self.mode != Mode::DangerFullAccess,
            layers: Vec::new(),
            grants: Vec::new(),
            hiding_links: Vec::new(),
            machine: machine.clone(),
            protected: self.protected.clone(),
            nested: Arc::default(),
            guarded: OnceLock::new(),
        };
        if !access.confined {
            access.set("/".into(), Right::Write);
            return access;
        }
        // A command could swap a writable folder for a link, to move the right somewhere else.
        let grants = self
            .grants
            .iter()
            .map(|path| machine.follow(&workspace, path));
        access.grants = grants
            .filter(|route| route.links.is_empty())
            .map(|route| route.end)
            .collect();
        let mut open = machine.temp.iter().chain(&access.grants);
        let is_diverted =
            open.any(|folder| workspace_links.iter().any(|link| is_below(link, folder)));

        access.set("/".into(), Right::Read);
        let is_writing = self.mode == Mode::WorkspaceWrite;
        if is_writing {
            let caches = machine.cache_dir(&self.workspace);
            let caches = ["cargo", "tools"].map(|name| caches.join(name));
            for root in machine.temp.iter().cloned().chain(caches) {
                access.set(root, Right::Write);
            }
        }
        if is_writing && !is_diverted {
            let git_dir = Repository::around(&workspace).and_then(Repository::own_dir);
            for root in git_dir.into_iter().chain([workspace.clone()]) {
                access.set(root, Right::Write);
            }
        } else if !is_diverted {
            // Even to be read, the workspace needs a layer: it may lie in a hidden folder.
            access.set(workspace.clone(), Right::Read);
        }
        for path in &self.hidden {
            let Route { end, links } = machine.follow(&workspace, path);
            access.set(end, Right::Hidden);
            access.hiding_links.extend(links);
        }
        let shown = self
            .shown
            .iter()
            .map(|path| machine.follow(&workspace, path).end);
        for path in shown.chain([machine.spill_dir(&self.workspace)]) {
            if access.right(&path) == Right::Hidden {
                access.set(path, Right::Read);
            }
        }
        for path in access.grants.clone() {
            access.set(path, Right::Write);
        }
        access
    }
}

impl Access {
    /// The real path to open for reading `path`, which may be relative to the workspace.
    pub fn read(&self, path: &Path) -> Result<PathBuf, Denied> {
        let route = Route::follow(&self.workspace, path);
        if route.is_endless() {
            Err(Denied::Endless(path.to_owned()))
        } else if self.hides(&route.end) {
            Err(Denied::Hidden(route.end))
        } else {
            Ok(route.end)
        }
    }

    /// The real path to open for writing `path`, which may be relative to the workspace.
    pub fn write(&self, path: &Path) -> Result<PathBuf, Denied> {
        let real = self.read(path)?;
        let guarded = self.find_guarded(real.ancestors().filter_map(Repository::at));
        let guards: Vec<_> = guarded
            .iter()
            .filter(|it| within(&real, &it.path))
            .collect();
        let is_granted_below_guards = self.layer(&real).is_some_and(|Layer { path, .. }| {
            guards
                .iter()
                .all(|it| *path != it.path && is_below(path, &it.path))
        });
        if guards.iter().any(|it| it.guard != Guard::Link) && !is_granted_below_guards {
            Err(Denied::Protected(real))
        } else if self.right(&real) == Right::Write {
            Ok(real)
        } else {
            Err(Denied::Outside(real))
        }
    }

    /// Whether the real path may not be read. It makes no system call, so a search can ask it of
    /// every entry.
    pub fn hides(&self, real: &Path) -> bool {
        self.confined && (self.right(real) == Right::Hidden || is_process_state(real))
    }

    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Every layer, in no order.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The paths that stay unwritable inside writable layers.
    pub fn guarded(&self) -> &[Guarded] {
        let nested = self.nested.iter().filter_map(|top| Repository::at(top));
        self.guarded.get_or_init(|| self.find_guarded(nested))
    }

    /// Also guards these checkouts, which [`nested_checkouts`](crate::git::nested_checkouts) found.
    pub fn with_nested(self, nested: Arc<[PathBuf]>) -> Self {
        Self {
            nested,
            guarded: OnceLock::new(),
            ..self
        }
    }

    /// The same layers, with the guarded paths to be found anew.
    pub fn revisited(&self) -> Self {
        Self {
            guarded: OnceLock::new(),
            ..self.clone()
        }
    }

    fn find_guarded(&self, nested: impl IntoIterator<Item = Repository>) -> Vec<Guarded> {
        if !self.confined {
            return Vec::new();
        }
        let mut search = Search::new(self, &self.machine.home);
        let granted = self.grants.iter().filter_map(|path| Repository::at(path));
        for repository in Repository::around(&self.workspace)
            .into_iter()
            .chain(granted)
        {
            search.repository(&repository);
        }
        for repository in nested {
            search.nested(&repository);
        }
        for path in &self.protected {
            search.push(self.machine.follow(&self.workspace, path), Guard::Listed);
        }

        let mut guarded = Vec::from_iter(self.hiding_links.iter().map(|path| Guarded {
            path: path.clone(),
            guard: Guard::Link,
            removable_with: None,
        }));
        // A person who grants exactly this path means it.
        search
            .found
            .retain(|it| !self.grants.contains(&it.route.end));
        for found in search.found {
            let Route { end, links } = found.route;
            let links = links.into_iter().map(|link| (link, Guard::Link));
            guarded.extend(
                links
                    .chain([(end, found.guard)])
                    .map(|(path, guard)| Guarded {
                        path,
                        guard,
                        removable_with: found.removable_with.clone(),
                    }),
            );
        }
        // Of a path that was found twice, the stricter guard stays.
        guarded.sort_by_key(|it| it.removable_with.is_some());
        let mut seen = HashSet::new();
        guarded.retain(|it| {
            self.right(&it.path) == Right::Write && seen.insert(it.path.as_os_str().to_owned())
        });
        guarded
    }

    /// The right that the layers give to a real path, guards aside.
    pub fn right(&self, real: &Path) -> Right {
        self.layer(real).map_or(Right::Hidden, |layer| layer.right)
    }

    fn layer(&self, real: &Path) -> Option<&Layer> {
        let covering = self
            .layers
            .iter()
            .filter(|layer| is_below(real, &layer.path));
        covering.max_by_key(|layer| layer.path.as_os_str().len())
    }

    fn set(&mut self, path: PathBuf, right: Right) {
        self.layers.retain(|layer| layer.path.as_os_str() != path);
        self.layers.push(Layer { path, right });
    }
}

/// Like `starts_with`, but blind to case, as the file systems of macOS and Windows are.
fn within(path: &Path, folder: &Path) -> bool {
    let mut parts = path.iter();
    folder.iter().all(|want| {
        parts
            .next()
            .is_some_and(|part| part.eq_ignore_ascii_case(want))
    })
}

/// `/proc/<pid>` shows a process's environment and memory, dsh's own included.
fn is_process_state(real: &Path) -> bool {
    let first = real
        .strip_prefix("/proc")
        .ok()
        .and_then(|rest| rest.components().next());
    matches!(first, Some(Component::Normal(name))
        if name == "kcore" || name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
}
