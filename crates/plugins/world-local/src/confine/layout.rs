//! An [`Access`] cut down to what a backend can act on: the paths that exist now.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dsh_world::{Access, Guard, Layer, Right, is_below};

/// Everything that fixes a sandbox. While it stays equal, the same supervisor serves.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    /// The exceptions to a readable, unwritable `/`, parents first.
    pub layers: Vec<Layer>,
    /// Folders and links whose renaming would carry a guarded or hidden path out of its guard.
    pub pins: BTreeSet<PathBuf>,
    /// Sockets outside that a person granted.
    pub sockets: Vec<PathBuf>,
    pub network: bool,
    /// A mount or rule is tied to an inode, so it lapses when its path is replaced from outside.
    identities: Vec<Identity>,
}

type Identity = (u64, Option<SystemTime>);

impl Layout {
    pub fn new<'a>(access: &'a Access, network: bool) -> Self {
        let mut layout = Self {
            network,
            ..Self::default()
        };
        let (links, guarded): (Vec<_>, Vec<_>) = access
            .guarded()
            .iter()
            .filter(|it| it.removable_with.is_none())
            .partition(|it| it.guard == Guard::Link);
        let mut wanted: Vec<_> = access
            .layers()
            .iter()
            .map(|layer| (&layer.path, layer.right))
            .collect();
        wanted.extend(guarded.iter().map(|it| (&it.path, Right::Read)));
        let describe =
            |(path, right): (&'a PathBuf, _)| Some((path, right, path.symlink_metadata().ok()?));
        let mut present: Vec<_> = wanted.into_iter().filter_map(describe).collect();
        present.sort_by_key(|(path, ..)| *path);

        for (path, right, metadata) in present {
            if right == Right::Write && metadata.file_type().is_socket() {
                layout.sockets.push(path.clone());
            }
            if right != layout.right(path) && !metadata.is_symlink() {
                if right != Right::Write {
                    layout.pin(path.parent().unwrap_or(path));
                }
                layout.layers.push(Layer {
                    path: path.clone(),
                    right,
                });
                layout.identities.push(identity(&metadata));
            }
        }
        for link in links {
            layout.pin(&link.path);
        }
        layout
    }

    /// The right that holds at `path`.
    pub fn right(&self, path: &Path) -> Right {
        self.layers
            .iter()
            .rfind(|layer| is_below(path, &layer.path))
            .map_or(Right::Read, |it| it.right)
    }

    /// Whether it covers what is at a guarded path now. What came later, it does not.
    pub fn covers(&self, path: &Path, metadata: &Metadata) -> bool {
        if self
            .layers
            .iter()
            .any(|layer| layer.path.as_os_str() == path)
        {
            self.identities.contains(&identity(metadata))
        } else {
            self.right(path) != Right::Write || metadata.is_symlink() && self.pins.contains(path)
        }
    }

    /// The paths that have this right.
    pub fn paths(&self, right: Right) -> impl Iterator<Item = &PathBuf> {
        self.layers
            .iter()
            .filter(move |layer| layer.right == right)
            .map(|layer| &layer.path)
    }

    /// Adds a layer over a path that has none below it.
    pub fn cover(&mut self, path: PathBuf, right: Right) {
        self.layers.push(Layer { path, right });
        self.layers.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Pins `path` and its ancestors, as far as they lie in writable folders.
    fn pin(&mut self, path: &Path) {
        for (entry, folder) in path.ancestors().zip(path.ancestors().skip(1)) {
            if self.right(folder) == Right::Write {
                self.pins.insert(entry.to_owned());
            }
        }
    }
}

/// Inode numbers are reused, so a time goes with each.
fn identity(metadata: &Metadata) -> Identity {
    let rewritten = || metadata.modified().ok().filter(|_| metadata.is_file());
    (metadata.ino(), metadata.created().ok().or_else(rewritten))
}
