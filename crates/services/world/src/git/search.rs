//! Finds every path through which a change would make a later git command run something.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::config::settings;
use super::{Repository, pointer_target, text};
use crate::paths::{Route, real_path};
use crate::{Access, Guard, Right};

/// Bounds on cycles of includes and submodules.
const MAX_REPOSITORIES: usize = 1024;
const MAX_DEPTH: usize = 10;

/// The way to a path that must be guarded.
pub struct Found {
    pub route: Route,
    pub guard: Guard,
    /// See [`Guarded::removable_with`](crate::Guarded::removable_with).
    pub removable_with: Option<PathBuf>,
}

pub struct Search<'a> {
    pub found: Vec<Found>,
    access: &'a Access,
    home: &'a Path,
    /// The git folder that is being searched, if a command may remove it.
    removable: Option<PathBuf>,
    checkouts: HashSet<OsString>,
    /// The config files that were read for the present checkout.
    configs: Vec<PathBuf>,
}

impl<'a> Search<'a> {
    /// Begins with the workspace itself.
    pub fn new(access: &'a Access, home: &'a Path) -> Self {
        let mut search = Self {
            found: Vec::new(),
            access,
            home,
            removable: None,
            checkouts: HashSet::new(),
            configs: Vec::new(),
        };
        let workspace = access.workspace();
        search.entry(workspace);
        // Git takes any folder that looks like this for a repository.
        if workspace.join("HEAD").exists() && workspace.join("refs").is_dir() {
            search.git_dir(workspace, workspace, 0);
        }
        search
    }

    /// Adds a repository and its submodules.
    pub fn repository(&mut self, repository: &Repository) {
        let Repository {
            top,
            git_dir,
            common_dir,
        } = repository;
        if self.checkouts.len() >= MAX_REPOSITORIES || !self.checkouts.insert(top.into()) {
            return;
        }
        self.configs.clear();
        self.entry(top);
        for global in [".gitconfig", ".config/git/config"] {
            self.config(self.home, global, top, 0);
        }
        if git_dir != common_dir {
            self.worktree_dir(git_dir, top);
        }
        self.git_dir(common_dir, top, 0);
        let modules = text(&top.join(".gitmodules")).unwrap_or_default();
        for path in settings(&modules).filter(|it| it.name == "submodule.path") {
            let checkout = Route::follow(top, Path::new(&path.value)).end;
            if let Some(submodule) = Repository::at(&checkout) {
                self.repository(&submodule);
            }
        }
    }

    /// Adds a repository that merely lies in a writable folder, and that a command may delete.
    pub fn nested(&mut self, repository: &Repository) {
        self.removable = Some(repository.top.join(".git"));
        self.repository(repository);
        self.removable = None;
    }

    /// A checkout's `.git`. As a folder it is written all the time, so only links to it count.
    fn entry(&mut self, top: &Path) {
        let route = Route::follow(top, Path::new(".git"));
        if !route.end.is_dir() {
            return self.push(route, Guard::GitPointer);
        }
        route.links.into_iter().for_each(|link| self.link(link));
    }

    fn git_dir(&mut self, dir: &Path, top: &Path, depth: usize) {
        self.worktree_dir(dir, top);
        self.config(dir, "config", top, 0);
        self.hooks(dir, "hooks");
        for worktree in self.folders(&dir.join("worktrees")) {
            self.linked_worktree(&real_path(&worktree), top);
        }
        self.modules(&dir.join("modules"), top, depth);
    }

    /// `git worktree remove` and `prune` may delete one whose checkout is writable or gone.
    fn linked_worktree(&mut self, dir: &Path, top: &Path) {
        let is_kept = pointer_target(&dir.join("gitdir"))
            .is_some_and(|entry| self.access.right(&entry) != Right::Write && entry.exists());
        let outer = self.removable.clone();
        if is_kept {
            // Or a command could make it look gone first.
            self.add(dir, "gitdir", Guard::GitPointer);
        } else {
            self.removable = Some(dir.to_owned());
        }
        self.worktree_dir(dir, top);
        self.removable = outer;
    }

    /// Submodules' git folders, checked out or not. A name with slashes makes nested folders.
    fn modules(&mut self, dir: &Path, top: &Path, depth: usize) {
        if depth >= MAX_DEPTH {
            return;
        }
        for module in self.folders(dir) {
            if module.join("HEAD").exists() {
                self.git_dir(&real_path(&module), top, depth + 1);
            } else {
                self.modules(&module, top, depth + 1);
            }
        }
    }

    /// The git folders in `dir`. A link among them would lead git to one that is not searched.
    fn folders(&mut self, dir: &Path) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_symlink() => self.link(entry.path()),
                _ => {}
            }
        }
        folders
    }

    fn link(&mut self, end: PathBuf) {
        let links = Vec::new();
        self.push(Route { end, links }, Guard::Link);
    }

    fn worktree_dir(&mut self, dir: &Path, top: &Path) {
        self.add(dir, "commondir", Guard::GitPointer);
        self.config(dir, "config.worktree", top, 0);
    }

    fn config(&mut self, base: &Path, name: &str, top: &Path, depth: usize) {
        let file = self.add(base, name, Guard::GitConfig);
        let Some(text) = text(&file).filter(|_| !self.configs.contains(&file)) else {
            return;
        };
        self.configs.push(file.clone());
        for setting in settings(&text) {
            match (setting.name.as_str(), file.parent()) {
                ("core.hookspath", _) if !setting.value.is_empty() => {
                    self.hooks(top, &setting.value);
                }
                ("include.path" | "includeif.path", Some(folder)) if depth < MAX_DEPTH => {
                    self.config(folder, &setting.value, top, depth + 1);
                }
                _ => {}
            }
        }
    }

    fn hooks(&mut self, base: &Path, name: &str) {
        let dir = self.add(base, name, Guard::GitHooks);
        // Husky's hooks, in `.husky/_`, only run the scripts of the folder above.
        if dir.ends_with("_") {
            self.add(&dir, "..", Guard::GitHooks);
        }
        // A hook is often a link to a script in the checkout.
        for hook in fs::read_dir(&dir).into_iter().flatten().flatten() {
            if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                let route = Route::follow(&dir, hook.file_name().as_ref());
                self.push(route, Guard::Listed);
            }
        }
    }

    fn add(&mut self, base: &Path, name: &str, guard: Guard) -> PathBuf {
        let (base, name) = name
            .strip_prefix("~/")
            .map_or((base, name), |rest| (self.home, rest));
        let route = Route::follow(base, Path::new(name));
        let end = route.end.clone();
        self.push(route, guard);
        end
    }

    pub fn push(&mut self, route: Route, guard: Guard) {
        self.found.push(Found {
            route,
            guard,
            removable_with: self.removable.clone(),
        });
    }
}
