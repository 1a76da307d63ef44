//! Real paths of files that may not exist yet.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The kernel's own bound on the links in one path.
const MAX_LINKS: usize = 40;

/// Where the absolute `path` leads: links are followed, dangling ones too, and missing parts kept.
pub fn real_path(path: &Path) -> PathBuf {
    Route::follow(Path::new("/"), path).end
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
        for part in path.components() {
            if part == Component::ParentDir {
                self.end.pop();
            } else if part != Component::CurDir {
                self.end.push(part);
                if !self.is_endless()
                    && let Ok(target) = fs::read_link(&self.end)
                {
                    self.links.push(self.end.clone());
                    self.end.pop();
                    self.extend(&target);
                }
            }
        }
    }
}
