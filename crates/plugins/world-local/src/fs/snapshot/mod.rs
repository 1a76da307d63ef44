//! Snapshots of a workspace, in a content-addressed store under `$DSH_HOME/snapshots`.
//!
//! It needs no git, so no attribute, filter or nested repository changes a byte, and the user's
//! `.git` is never opened.

mod restore;
mod save;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dsh_world::snapshot::{ChangeKind, Difference, Quota, Revert, Reverted, SnapshotId, Span};
use dsh_world::{FsError, Machine, file_text};
use tokio_util::sync::CancellationToken;

use super::target::At;
use store::Store;
use tree::Node;
use walk::Kind;

/// A comparison brings the texts of files up to this size, until it has this much in all.
const TEXT_BYTES: u64 = 1 << 20;
const ALL_TEXT_BYTES: u64 = 16 << 20;

pub fn take(
    machine: &Machine,
    folder: &Path,
    owner: &str,
    quota: Quota,
    cancel: &CancellationToken,
) -> Result<SnapshotId, FsError> {
    if machine.home.starts_with(folder) || folder == machine.dsh_home {
        return Err(FsError::Unavailable(
            "no snapshots are taken of a home folder, or of one above it".into(),
        ));
    }
    folder.read_dir().at(folder)?;
    with_store(machine, |store| {
        // One snapshot takes at most 3/8 of the quota, so the store never outgrows it.
        let share = quota.store_bytes / 8 * 3;
        if store.used() > quota.store_bytes - share {
            store.collect(share)?;
        }
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let seen = walk::walk(folder, &machine.dsh_home, cancel)?;
        let largest = save::largest_to_keep(&seen, quota.file_bytes, share);
        let root = save::save(store, folder, &seen, largest, began, cancel)?;
        store.own(owner, &root)?;
        Ok(SnapshotId(hex::encode(root)))
    })
}

pub fn keep(machine: &Machine, owner: &str, ids: &[SnapshotId]) -> Result<(), FsError> {
    with_store(machine, |store| {
        let owned = HashSet::<_>::from_iter(store.roots()?);
        let roots = ids.iter().filter_map(|id| tree::root(id).ok());
        roots
            .filter(|root| owned.contains(root))
            .try_for_each(|root| store.own(owner, &root))
    })
}

pub fn recent(
    machine: &Machine,
    folder: &Path,
    within: Duration,
    cancel: &CancellationToken,
) -> Result<Vec<String>, FsError> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let times = now.saturating_sub(within)..=now;
    let seen = walk::walk(folder, &machine.dsh_home, cancel).at(folder)?;
    let (mut paths, mut folders) = (Vec::new(), vec![(PathBuf::new(), &seen)]);
    while let Some((folder, entries)) = folders.pop() {
        for entry in entries {
            let path = || folder.join(&entry.name);
            match &entry.kind {
                _ if entry.changed.is_some_and(|time| times.contains(&time)) => {
                    paths.push(path().to_string_lossy().into());
                }
                Kind::Dir(inside) => folders.push((path(), inside)),
                Kind::File { .. } | Kind::Link | Kind::OmittedDir => {}
            }
        }
    }
    Ok(paths)
}

pub fn compare(machine: &Machine, span: &Span) -> Result<Vec<Difference>, FsError> {
    with_store(machine, |store| {
        let mut room = ALL_TEXT_BYTES;
        let mut differences = Vec::new();
        for (path, sides) in tree::changes(store, span)? {
            let sides = sides.map(|side| side.filter(Node::is_leaf));
            let kind = match &sides {
                [None, None] => continue,
                [None, Some(_)] => ChangeKind::Added,
                [Some(_), None] => ChangeKind::Deleted,
                [Some(_), Some(_)] => ChangeKind::Modified,
            };
            let [before, after] = sides.map(|side| text(store, side, &mut room));
            differences.push(Difference {
                path: path.to_string_lossy().into(),
                kind,
                texts: before.zip(after),
            });
        }
        Ok(differences)
    })
}

pub fn revert(machine: &Machine, folder: &Path, revert: &Revert) -> Result<Reverted, FsError> {
    with_store(machine, |store| restore::revert(store, folder, revert))
}

pub fn forget(machine: &Machine, owners: &[String]) -> Result<(), FsError> {
    with_store(machine, |store| {
        let mut any = false;
        for owner in owners {
            any |= store.disown(owner)?;
        }
        if any { store.collect(u64::MAX) } else { Ok(()) }
    })
}

fn with_store<T>(
    machine: &Machine,
    work: impl FnOnce(&Store) -> io::Result<T>,
) -> Result<T, FsError> {
    let outcome = Store::open(machine.dsh_home.join("snapshots")).and_then(|store| work(&store));
    outcome.map_err(|error| FsError::Unavailable(error.to_string()))
}

fn text(store: &Store, node: Option<Node>, room: &mut u64) -> Option<String> {
    let bytes = match node {
        None => Vec::new(),
        Some(Node::Link { target }) => target,
        Some(Node::File { size, content, .. }) if size <= TEXT_BYTES => {
            *room = room.checked_sub(size)?;
            store.get(&content).ok()?
        }
        Some(_) => return None,
    };
    Some(file_text(&bytes).into_owned()).filter(|text| !text.contains('\0'))
}
