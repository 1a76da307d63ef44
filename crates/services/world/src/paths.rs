//! Real paths of files that may not exist yet.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// The kernel's own bound on the links in one path.
const MAX_LINKS: usize = 40;

/// Where the absolute `path` leads: links are followed, dangling ones too, and missing parts kept.
pub fn real_path(path: &Path) -> PathBuf {
    Route::follow(Path::new("/"), path).end
}

/// `starts_with` for real paths, which can be compared as bytes. That is several times faster.
pub fn is_below(path: &Path, folder: &Path) -> bool {
    let folder = folder.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder);
    rest.is_some_and(|rest| folder == b"/" || matches!(rest, [] | [b'/', ..]))
}

/// The way that a path takes through the file system.
pub(crate) struct Route {
    /// The real path at its end.
    pub end: PathBuf,
    /// The symbolic links that it passes. Replacing one would send it elsewhere.
    pub links: Vec<PathBuf>,
}

impl Route {
    /// Follows `path` from the real folder `base`.
    pub fn follow(base: &Path, path: &Path) -> Self {
        let mut route = Self {
            end: base.to_owned(),
            links: Vec::new(),
        };
        route.extend(path);
        route
    }

    /// Whether it was given up, so that `end` may still hold a link.
    pub fn is_endless(&self) -> bool {
        self.links.len() > MAX_LINKS
    }

    fn extend(&mut self, path: &Path) {
        // Below a part that is missing there are no links to look for.
        let mut is_missing = false;
        for part in path.components() {
            if part == Component::ParentDir {
                self.end.pop();
                is_missing = false;
            } else if part != Component::CurDir {
                self.end.push(part);
                if is_missing || self.is_endless() {
                    continue;
                }
                match fs::read_link(&self.end) {
                    Ok(target) => {
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.extend(&target);
                    }
                    Err(error) => is_missing = error.kind() == io::ErrorKind::NotFound,
                }
            }
        }
    }
}
