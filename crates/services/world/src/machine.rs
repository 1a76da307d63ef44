//! The folders of the machine on which operations run.

use std::path::{Path, PathBuf};

use dsh_runtime::Service;
use sha2::{Digest, Sha256};

use crate::paths::{Route, real_path};

/// Provided while the world is another machine. Every session then works in its `workspace`.
#[derive(Debug, Clone)]
pub struct Remote {
    /// How the user named the machine.
    pub name: String,
    /// The real path of the working folder over there.
    pub workspace: PathBuf,
    /// The user's home over there.
    pub home: PathBuf,
}

impl Service for Remote {
    const NAME: &'static str = "remote";
}

/// Where things are on the machine that carries out an operation. Every path is real.
#[derive(Debug, Clone)]
pub struct Machine {
    /// The user's home.
    pub home: PathBuf,
    /// dsh's own home.
    pub dsh_home: PathBuf,
    /// The user's shared cache folder.
    pub cache_home: PathBuf,
    /// The temporary folders that `workspace-write` leaves open.
    pub temp: Vec<PathBuf>,
}

impl Machine {
    /// Locates the folders; `var` looks up an environment variable.
    pub fn new(home: &Path, dsh_home: &Path, var: impl Fn(&str) -> Option<PathBuf>) -> Self {
        let folder = |name| var(name).filter(|path| path.is_absolute());
        let home = real_path(home);
        let cache_home = folder("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache"));
        let temp = ["/tmp", "/dev/shm"].map(PathBuf::from).into_iter();
        let temp = temp.chain(folder("TMPDIR")).map(|path| real_path(&path));
        Self {
            dsh_home: real_path(dsh_home),
            cache_home: real_path(&cache_home),
            // A `TMPDIR` that holds the home would open all of it.
            temp: temp
                .filter(|path| path == "/tmp" || !home.starts_with(path))
                .collect(),
            home,
        }
    }

    /// Where long outputs from work in `workspace` are saved. Commands and file tools can read it.
    pub fn spill_dir(&self, workspace: &Path) -> PathBuf {
        self.dsh_home.join("spill").join(project_key(workspace))
    }

    /// The folder that holds the package caches private to `workspace`.
    pub fn cache_dir(&self, workspace: &Path) -> PathBuf {
        self.cache_home.join("dsh").join(project_key(workspace))
    }

    /// Follows a listed path from the folder that it starts at.
    pub(crate) fn follow(&self, workspace: &Path, path: &Path) -> Route {
        let anchors = [("~", &self.home), ("$DSH_HOME", &self.dsh_home)];
        let anchored = anchors
            .into_iter()
            .find_map(|(prefix, base)| Some((base.as_path(), path.strip_prefix(prefix).ok()?)));
        let (base, rest) = anchored.unwrap_or((workspace, path));
        Route::follow(base, rest)
    }
}

fn project_key(workspace: &Path) -> String {
    hex::encode(&Sha256::digest(workspace.as_os_str().as_encoded_bytes())[..8])
}
