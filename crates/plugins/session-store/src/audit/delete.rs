//! Deletes sessions, and what is kept for them elsewhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_llm::SessionId;
use dsh_runtime::{Result, describe};
use dsh_world::{Fs, Policy, snapshot::SnapshotId};

use crate::{
    error::{StoreError, at},
    recovery::lock,
    shelf::{Shelf, header_of},
};

/// The time that lies `age` in the past.
pub fn cutoff(age: &str) -> Result<i64, String> {
    if age.ends_with(['m', 'M']) {
        return Err("write `min` for minutes, or `mo` for months".into());
    }
    let span = age
        .parse::<jiff::Span>()
        .ok()
        .filter(|span| !span.is_negative());
    let time = span.and_then(|span| jiff::ZonedDateTime::now().checked_sub(span).ok());
    Ok(time
        .ok_or("give an age with a unit, such as 30d, 2w or 12h")?
        .timestamp()
        .as_millisecond())
}

/// Deletes all that it can. A session that is open stays, and makes this fail at the end.
pub async fn delete(
    shelf: &Shelf,
    ids: Vec<SessionId>,
    world: Option<Arc<dyn Fs>>,
    cwd: &Path,
    out: &mut impl Write,
) -> Result {
    let (mut subagents, mut forks) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (header, log) in shelf
        .logs(None)
        .filter_map(|log| Some((header_of(&log)?, log)))
    {
        match header.parent_session {
            Some(parent) if header.origin.is_some() => {
                subagents.entry(parent).or_default().push((header.id, log))
            }
            Some(parent) => forks.push((header.id, parent, log)),
            None => {}
        }
    }
    let (mut gone, mut problems, mut count) = (Gone::default(), Vec::new(), 0);
    for id in BTreeSet::from_iter(ids) {
        match shelf
            .locate(&id)
            .and_then(|log| gone.remove(id, &log, &mut subagents))
        {
            Ok(()) => count += 1,
            Err(StoreError::Locked(id)) => {
                problems.push(format!("session {id} is open, so it was not deleted"))
            }
            Err(error) => problems.push(describe(&error)),
        }
    }
    // A fork and its parent point to the same saved output.
    let relatives = forks
        .iter()
        .map(|(.., log)| log.clone())
        .chain(gone.parents.iter().filter_map(|id| shelf.locate(id).ok()));
    for log in relatives
        .filter(|_| !gone.spills.is_empty())
        .collect::<Vec<_>>()
    {
        let shared = File::open(log).map(spills).unwrap_or_default();
        gone.spills.retain(|file| !shared.contains(file));
    }
    if let Some(world) = world.filter(|_| count > 0) {
        let (policy, here) = (Policy::trusted(cwd), Path::new("."));
        for (fork, parent, log) in forks {
            if gone.owners.contains(&parent.to_string())
                && let Ok(log) = File::open(log)
            {
                world
                    .keep(&policy, here, fork.to_string(), snapshots(log))
                    .await?;
            }
        }
        let spills = Vec::from_iter(gone.spills);
        world.forget(&policy, here, gone.owners, spills).await?;
    }
    writeln!(
        out,
        "Deleted {count} session{}.",
        if count == 1 { "" } else { "s" }
    )?;
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems.join("; ").into())
    }
}

/// What the deleted sessions leave behind.
#[derive(Default)]
struct Gone {
    owners: Vec<String>,
    spills: BTreeSet<String>,
    parents: BTreeSet<SessionId>,
}

impl Gone {
    fn remove(
        &mut self,
        id: SessionId,
        log: &Path,
        subagents: &mut BTreeMap<SessionId, Vec<(SessionId, PathBuf)>>,
    ) -> Result<(), StoreError> {
        let locked = lock(&id, log)?;
        for (child, log) in subagents.remove(&id).unwrap_or_default() {
            if log.exists() {
                self.remove(child, &log, subagents)?;
            }
        }
        let (files, parent) = (
            spills(&locked),
            header_of(log).and_then(|header| header.parent_session),
        );
        let folder = log.parent().expect("a log lies in its session's folder");
        fs::remove_dir_all(folder).map_err(at(folder))?;
        // The project's folder goes with its last session.
        _ = folder.parent().map(fs::remove_dir);
        self.owners.push(id.to_string());
        self.spills.extend(files);
        self.parents.extend(parent);
        Ok(())
    }
}

/// The saved outputs that a log names, each as `workspace/file`.
fn spills(log: impl Read) -> BTreeSet<String> {
    const FOLDER: &[u8] = b"/spill/";
    let mut files = BTreeSet::new();
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        for start in memchr::memmem::find_iter(&line, FOLDER) {
            let path = line[start + FOLDER.len()..]
                .iter()
                .take(128)
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(byte));
            files.insert(
                String::from_iter(path.map(|byte| char::from(*byte)))
                    .trim_end_matches('.')
                    .into(),
            );
        }
    }
    files
}

/// All in a log that has the form of a snapshot's id, oldest first. The records that hold them
/// belong to other plugins, and the world passes over what is not one.
fn snapshots(log: impl Read) -> Vec<SnapshotId> {
    let strings = BufReader::new(log).split(b'"').map_while(Result::ok);
    strings
        .filter(|text| text.len() == 64 && text.iter().all(u8::is_ascii_hexdigit))
        .map(|id| SnapshotId(String::from_utf8_lossy(&id).into()))
        .collect()
}
