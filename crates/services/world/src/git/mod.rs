//! Where git keeps the things that it would execute, found without running git.

mod config;
mod search;

use std::collections::VecDeque;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use config::is_inert_change;
pub(crate) use search::Search;

use crate::paths::Route;

/// The most that is read of a config or pointer file.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Bounds on the look for clones, since each that is found adds to the cost of every command.
const MAX_CLONES: usize = 64;
const MAX_CLONE_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 10_000;

/// The checkouts below `workspace`, nearest first, as far as a short look finds them.
pub fn nested_checkouts(workspace: &Path) -> Vec<PathBuf> {
    let (mut found, mut seen) = (Vec::new(), 0);
    let mut pending = VecDeque::from([(workspace.to_owned(), 1)]);
    while let Some((folder, depth)) = pending.pop_front() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            seen += 1;
            if seen > MAX_ENTRIES || found.len() == MAX_CLONES {
                return found;
            }
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if !is_folder || matches!(entry.file_name().to_str(), Some(".git" | "node_modules")) {
                continue;
            }
            if entry.path().join(".git").exists() {
                found.push(entry.path());
            }
            if depth < MAX_CLONE_DEPTH {
                pending.push_back((entry.path(), depth + 1));
            }
        }
    }
    found
}

/// Where a `.git`, `commondir` or `gitdir` file sends git.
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
