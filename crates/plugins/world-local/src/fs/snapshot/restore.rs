//! Takes changes back, path by path.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use dsh_world::real_path;
use dsh_world::snapshot::{OnEdited, Revert, Reverted, Work};
use tempfile::NamedTempFile;

use super::save::read;
use super::store::{Store, hash};
use super::tree::{Finder, Node, changes};

/// One path to put back.
struct Step {
    path: PathBuf,
    present: Option<Node>,
    wanted: Option<Node>,
}

pub fn revert(store: &Store, folder: &Path, revert: &Revert) -> io::Result<Reverted> {
    let mut report = Reverted::default();
    let steps = plan(store, folder, revert, &mut report)?;
    if revert.edited == OnEdited::Stop && !report.edited.is_empty() {
        return Ok(report);
    }
    for (step, outcome) in steps.iter().zip(carry_out(store, folder, &steps)) {
        let name = step.path.to_string_lossy();
        match outcome {
            Err(error) => report.failed.push(format!("{name}: {error}")),
            Ok(()) if step.wanted.iter().any(Node::is_leaf) => report.restored.push(name.into()),
            Ok(()) if step.present.iter().any(Node::is_leaf) => report.removed.push(name.into()),
            Ok(()) => {}
        }
    }
    Ok(report)
}

/// Gives each step's outcome. Children leave before their folders, and come after them.
fn carry_out(store: &Store, folder: &Path, steps: &[Step]) -> Vec<io::Result<()>> {
    let unlocked = Vec::from_iter(steps.iter().filter_map(|step| step.unlock_parent(folder)));
    let mut outcomes = Vec::from_iter(steps.iter().rev().map(|step| step.clear(store, folder)));
    outcomes.reverse();
    for (step, outcome) in steps.iter().zip(&mut outcomes) {
        if outcome.is_ok() {
            *outcome = step.write(store, folder);
        }
    }
    for (path, mode) in unlocked {
        // The folder may have gone, or given way to something else.
        if path.is_dir() && refuse_links(&path).is_ok() {
            _ = fs::set_permissions(path, mode);
        }
    }
    // Last, since a folder may end up read-only.
    for (step, outcome) in steps.iter().zip(&mut outcomes).rev() {
        if let (Some(Node::Dir { mode, .. }), Ok(())) = (&step.wanted, &outcome) {
            *outcome = fs::set_permissions(folder.join(&step.path), Permissions::from_mode(*mode));
        }
    }
    outcomes
}

/// The steps, parents first. What gets none is reported.
fn plan(
    store: &Store,
    folder: &Path,
    revert: &Revert,
    report: &mut Reverted,
) -> io::Result<Vec<Step>> {
    // Each path's first and last state, and whether it also changed outside the work.
    let mut paths = BTreeMap::new();
    for work in &revert.works {
        for (path, [before, after]) in changes(store, &work.span)? {
            let is_shared = is_shared(work, folder, &path);
            let (_, last, edited) = paths
                .entry(path)
                .or_insert_with(|| (before.clone(), before.clone(), false));
            *edited |= is_shared || *last != before;
            *last = after;
        }
    }
    let (mut finder, mut steps) = (Finder::new(store, &revert.present)?, Vec::new());
    for (path, (wanted, last, edited)) in paths {
        let (present, name) = (finder.find(&path)?, path.to_string_lossy().into_owned());
        let may_replace =
            || matches!(&revert.edited, OnEdited::Replace(allowed) if allowed.contains(&name));
        if present == wanted {
            continue;
        } else if present.iter().chain(&wanted).any(Node::is_omitted) {
            report.uncovered.push(name);
        } else if (edited || present != last) && !may_replace() {
            report.edited.push(name);
        } else {
            steps.push(Step {
                path,
                present,
                wanted,
            });
        }
    }
    Ok(steps)
}

/// Whether somebody else changed a path within the work's span.
fn is_shared(work: &Work, folder: &Path, path: &Path) -> bool {
    let is_named = |path: &Path| work.edited.contains(&*path.to_string_lossy());
    // A folder's time says nothing of who made the changes in it.
    let changed_after = |time| {
        let about = folder.join(path).symlink_metadata();
        about.is_ok_and(|about| !about.is_dir() && about.mtime().max(about.ctime()) > time)
    };
    path.ancestors().any(is_named) || work.until.is_some_and(changed_after)
}

impl Step {
    /// Makes a read-only folder writable, and gives the mode to put back.
    fn unlock_parent(&self, folder: &Path) -> Option<(PathBuf, Permissions)> {
        let parent = folder.join(&self.path).parent()?.to_owned();
        let mode = parent.metadata().ok()?.mode();
        if mode & 0o200 != 0 || refuse_links(&parent).is_err() {
            return None;
        }
        fs::set_permissions(&parent, Permissions::from_mode(mode | 0o200)).ok()?;
        Some((parent, Permissions::from_mode(mode)))
    }

    /// Removes what is in the way. A file that a file will replace stays until then.
    fn clear(&self, store: &Store, folder: &Path) -> io::Result<()> {
        let path = &folder.join(&self.path);
        match (&self.present, &self.wanted) {
            (None, _)
            | (Some(Node::Dir { .. }), Some(Node::Dir { .. }))
            | (Some(Node::File { .. }), Some(Node::File { .. })) => Ok(()),
            (Some(Node::Dir { .. }), wanted) => match fs::remove_dir(self.check(store, path)?) {
                // It holds something that is not ours to remove.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && wanted.is_none() => {
                    Ok(())
                }
                removed => removed,
            },
            (Some(_), _) => fs::remove_file(self.check(store, path)?),
        }
    }

    fn write(&self, store: &Store, folder: &Path) -> io::Result<()> {
        let Some(wanted) = &self.wanted else {
            return Ok(());
        };
        let path = folder.join(&self.path);
        let parent = path.parent().expect("it lies in the workspace");
        refuse_links(parent)?;
        fs::create_dir_all(parent)?;
        match wanted {
            Node::Dir { .. } => refuse_links(&path).and_then(|()| fs::create_dir_all(&path)),
            Node::Link { target } => symlink(OsStr::from_bytes(target), &path),
            Node::File { mode, content, .. } => {
                let mut file = NamedTempFile::new_in(parent)?;
                file.write_all(&store.get(content)?)?;
                file.as_file()
                    .set_permissions(Permissions::from_mode(*mode))?;
                match self.present {
                    Some(Node::File { .. }) => file.persist(self.check(store, &path)?)?,
                    _ => file.persist_noclobber(&path)?,
                };
                Ok(())
            }
            Node::OmittedFile { .. } | Node::OmittedDir => {
                unreachable!("the plan leaves these out")
            }
        }
    }

    /// The path, if what lies there is still what the snapshot saved.
    fn check<'a>(&self, store: &Store, path: &'a Path) -> io::Result<&'a Path> {
        refuse_links(path.parent().expect("it lies in the workspace"))?;
        let is_saved = match &self.present {
            Some(Node::File { size, content, .. }) => match read(path, *size) {
                Ok(bytes) if hash(&bytes) == *content => {
                    // The store's copy is about to be the only one.
                    store.secure(content, &bytes)?;
                    true
                }
                _ => false,
            },
            Some(Node::Link { target }) => fs::read_link(path)?.as_os_str().as_bytes() == target,
            _ => true,
        };
        if is_saved {
            Ok(path)
        } else {
            Err(io::Error::other("it is being changed right now"))
        }
    }
}

/// A link in place of a folder could lead out of the workspace.
fn refuse_links(path: &Path) -> io::Result<()> {
    if real_path(path) == path {
        Ok(())
    } else {
        Err(io::Error::other("a folder on its path has become a link"))
    }
}
