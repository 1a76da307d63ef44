//! Where git keeps the things that it would execute, found without running git.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::Guard;
use crate::paths::{Route, real_path};

/// The most that is read of a config or pointer file.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Bounds on cycles of includes and submodules.
const MAX_REPOSITORIES: usize = 1024;
const MAX_DEPTH: usize = 10;

/// The settings that `git init`, `clone` and `remote add` write. None of them names a program.
const INERT_SETTINGS: &[&str] = &[
    "branch.merge",
    "branch.remote",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.symlinks",
    "core.worktree",
    "extensions.objectformat",
    "extensions.refstorage",
    "remote.fetch",
    "remote.url",
    "user.email",
    "user.name",
];

/// Whether a config file holds only settings that cannot make git run anything.
pub fn is_inert_config(file: &Path) -> bool {
    // Escapes and continued lines could make git read it differently than `settings` does.
    text(file).is_some_and(|text| {
        !text.contains('\\') && settings(&text).all(|(name, _)| INERT_SETTINGS.contains(&&*name))
    })
}

/// Where a `.git` or `commondir` file sends git.
pub fn pointer_target(file: &Path) -> Option<PathBuf> {
    let text = text(file)?;
    let target = text
        .strip_prefix("gitdir: ")
        .unwrap_or(&text)
        .trim_end_matches(['\r', '\n']);
    Some(Route::follow(file.parent()?, Path::new(target)).end)
}

/// A checkout and its git folders, as real paths.
pub(crate) struct Repository {
    top: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
}

impl Repository {
    /// The repository that holds `folder`.
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// The repository whose checkout starts at `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let entry = Route::follow(top, Path::new(".git")).end;
        let git_dir = if entry.metadata().ok()?.is_dir() {
            entry
        } else {
            pointer_target(&entry)?
        };
        let common_dir = pointer_target(&git_dir.join("commondir")).unwrap_or(git_dir.clone());
        Some(Self {
            top: top.to_owned(),
            git_dir,
            common_dir,
        })
    }

    /// The folder that a commit writes. A pointer to anything but a git folder opens nothing.
    pub fn own_dir(self) -> Option<PathBuf> {
        let genuine = self.git_dir.starts_with(&self.common_dir)
            && self.common_dir.join("HEAD").is_file()
            && self.common_dir.join("objects").is_dir();
        genuine.then_some(self.common_dir)
    }
}

/// Every path through which a change would make a later git command run something.
pub(crate) fn guarded(
    workspace: &Path,
    repositories: Vec<Repository>,
    home: &Path,
) -> Vec<(Route, Guard)> {
    let mut search = Search {
        home,
        found: Vec::new(),
        seen: Vec::new(),
    };
    search.entry(workspace);
    // Git takes any folder that looks like this for a repository.
    if workspace.join("HEAD").exists() && workspace.join("refs").is_dir() {
        search.git_dir(workspace, workspace, 0);
    }
    for repository in repositories {
        search.repository(&repository);
    }
    search.found
}

struct Search<'a> {
    home: &'a Path,
    found: Vec<(Route, Guard)>,
    seen: Vec<PathBuf>,
}

impl Search<'_> {
    fn repository(&mut self, repository: &Repository) {
        let Repository {
            top,
            git_dir,
            common_dir,
        } = repository;
        if self.seen.contains(top) || self.seen.len() >= MAX_REPOSITORIES {
            return;
        }
        self.seen.push(top.clone());
        self.entry(top);
        for global in [".gitconfig", ".config/git/config"] {
            self.config(self.home, global, top, 0);
        }
        self.git_dir(common_dir, top, 0);
        if git_dir != common_dir {
            self.worktree_dir(git_dir, top);
        }
        let modules = text(&top.join(".gitmodules")).unwrap_or_default();
        for (_, path) in settings(&modules).filter(|(name, _)| name == "submodule.path") {
            let checkout = Route::follow(top, Path::new(&path)).end;
            if let Some(submodule) = Repository::at(&checkout) {
                self.repository(&submodule);
            }
        }
    }

    /// A checkout's `.git`. As a folder it is written all the time, so only links to it count.
    fn entry(&mut self, top: &Path) {
        let route = Route::follow(top, Path::new(".git"));
        if route.end.is_dir() {
            let links = route.links.into_iter().map(|end| Route {
                end,
                links: Vec::new(),
            });
            self.found.extend(links.map(|link| (link, Guard::Link)));
        } else {
            self.found.push((route, Guard::GitPointer));
        }
    }

    fn git_dir(&mut self, dir: &Path, top: &Path, depth: usize) {
        self.worktree_dir(dir, top);
        self.config(dir, "config", top, 0);
        self.hooks(dir, "hooks");
        for worktree in folders(&dir.join("worktrees")) {
            self.worktree_dir(&real_path(&worktree), top);
        }
        self.modules(&dir.join("modules"), top, depth);
    }

    /// Submodules' git folders, checked out or not. A name with slashes makes nested folders.
    fn modules(&mut self, dir: &Path, top: &Path, depth: usize) {
        for module in folders(dir).filter(|_| depth < MAX_DEPTH) {
            if module.join("HEAD").exists() {
                self.git_dir(&real_path(&module), top, depth + 1);
            } else {
                self.modules(&module, top, depth + 1);
            }
        }
    }

    fn worktree_dir(&mut self, dir: &Path, top: &Path) {
        self.add(dir, "commondir", Guard::GitPointer);
        self.config(dir, "config.worktree", top, 0);
    }

    fn config(&mut self, base: &Path, name: &str, top: &Path, depth: usize) {
        let file = self.add(base, name, Guard::GitConfig);
        for (name, value) in settings(&text(&file).unwrap_or_default()) {
            match (name.as_str(), file.parent()) {
                ("core.hookspath", _) if !value.is_empty() => self.hooks(top, &value),
                ("include.path" | "includeif.path", Some(folder)) if depth < MAX_DEPTH => {
                    self.config(folder, &value, top, depth + 1);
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
                self.found.push((
                    Route::follow(&dir, hook.file_name().as_ref()),
                    Guard::Listed,
                ));
            }
        }
    }

    fn add(&mut self, base: &Path, name: &str, guard: Guard) -> PathBuf {
        let (base, name) = name
            .strip_prefix("~/")
            .map_or((base, name), |rest| (self.home, rest));
        let route = Route::follow(base, Path::new(name));
        let end = route.end.clone();
        self.found.push((route, guard));
        end
    }
}

fn folders(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|it| it.path())
}

/// The text of a small regular file. Anything else, such as a FIFO, is not opened.
fn text(file: &Path) -> Option<String> {
    file.metadata()
        .ok()
        .filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    let mut bytes = Vec::new();
    fs::File::open(file)
        .ok()?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned(),
    )
}

/// The settings in git config text as `section.key`, in lower case and without any subsection.
fn settings(text: &str) -> impl Iterator<Item = (String, String)> {
    let mut section = String::new();
    text.split(['\n', '\r']).filter_map(move |line| {
        let mut line = line.trim();
        while let Some(header) = line.strip_prefix('[') {
            let (header, rest) = split_unquoted(header, &[']']);
            section = header.split([' ', '\t', '.']).next()?.to_ascii_lowercase();
            line = rest.trim();
        }
        let (line, _comment) = split_unquoted(line, &['#', ';']);
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        let name = format!("{section}.{}", key.trim().to_ascii_lowercase());
        (!line.is_empty()).then(|| (name, value.trim().replace('"', "")))
    })
}

fn split_unquoted<'a>(line: &'a str, marks: &[char]) -> (&'a str, &'a str) {
    let mut quoted = false;
    let mark = |c| {
        quoted ^= c == '"';
        !quoted && marks.contains(&c)
    };
    line.split_once(mark).unwrap_or((line, ""))
}
