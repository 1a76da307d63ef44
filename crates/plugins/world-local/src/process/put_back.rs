//! Holds a copy of a guarded path, and puts it back.
//!
//! Nothing is deleted: the changed version stays beside the old one, under a name that nothing runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use dsh_world::Breach;

const REJECTED: &str = ".dsh-rejected";
/// A larger file is watched by its change time, and cannot be put back.
const MAX_KEPT_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 8;

/// The files and links at or below a path.
pub type Contents = BTreeMap<PathBuf, Entry>;

#[derive(PartialEq)]
pub enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
    Opaque { changed: (i64, i64) },
}

pub fn contents(root: &Path) -> Contents {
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

/// Makes `root` hold what it `held`, and lists what had changed.
pub fn put_back(root: &Path, held: &Contents) -> Vec<Breach> {
    // A link in place of a folder above would send these writes, which are not confined, elsewhere.
    let above: Vec<_> = root.ancestors().skip(1).collect();
    let planted = above.into_iter().rfind(|folder| folder.is_symlink());
    let mut breaches = Vec::from_iter(planted.map(|link| replace(link.to_owned(), None)));
    if breaches.iter().any(|breach| breach.kept.is_err()) {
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
pub fn replace(path: PathBuf, old: Option<&Entry>) -> Breach {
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

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
