//! `--worktree`: a checkout of its own, so that a goal can work while the user edits.

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Command,
};

use dsh_llm::SessionId;
use dsh_runtime::{Host, Result};

/// A new git worktree, on a new branch. It stays after the run.
pub struct Worktree {
    /// The place in it that matches the folder where dsh was started.
    pub cwd: PathBuf,
    /// For the user: where it is, and how to take its work or drop it.
    pub note: String,
}

/// Checks out the `HEAD` of the repository that holds `host.cwd`.
pub fn create(host: &Host) -> Result<Worktree> {
    let needs = |what| move |error| format!("--worktree needs {what}: {error}");
    let top = PathBuf::from(
        git(host, ["rev-parse", "--show-toplevel"]).map_err(needs("a git repository"))?,
    );
    git(host, ["rev-parse", "--verify", "HEAD"]).map_err(needs("a commit to start from"))?;

    let (id, parent) = (SessionId::fresh(), host.home.join("worktrees"));
    let tail = &id[id.len() - 8..];
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&parent)?;
    let project = top.file_name().unwrap_or_default().to_string_lossy();
    let (root, branch) = (
        parent.canonicalize()?.join(format!("{project}-{tail}")),
        format!("dsh/{tail}"),
    );
    git(
        host,
        ["worktree", "add", "--quiet", "-b", &branch]
            .map(OsStr::new)
            .into_iter()
            .chain([root.as_os_str()]),
    )?;

    let cwd = PathBuf::from_iter(
        root.join(host.cwd.strip_prefix(&top).unwrap_or(Path::new("")))
            .components(),
    );
    fs::create_dir_all(&cwd)?;
    let note = format!(
        "working in {} on branch {branch}, from HEAD; uncommitted changes stay behind. `git worktree remove` drops it",
        root.display()
    );
    Ok(Worktree { cwd, note })
}

fn git(host: &Host, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, String> {
    let output = Command::new("git")
        .args(args)
        .current_dir(&host.cwd)
        .output();
    let output = output.map_err(|error| format!("git could not be run: {error}"))?;
    let text = |bytes| {
        String::from_utf8_lossy(bytes)
            .trim_end_matches('\n')
            .to_owned()
    };
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}
