//! `--worktree`: a checkout of its own, so that a goal can work while the user edits.

use std::{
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

/// Checks out the `HEAD` of the repository that holds `host.cwd`. It runs none of that repository's
/// hooks, filters or monitors, which nobody may have trusted.
pub fn create(host: &Host) -> Result<Worktree> {
    let needs = |what| move |error| format!("--worktree needs {what}: {error}");
    let top = run(git(&host.cwd).args(["rev-parse", "--show-toplevel"]));
    let top = PathBuf::from(top.map_err(needs("a git repository"))?);
    run(git(&top).args(["rev-parse", "--verify", "HEAD"]))
        .map_err(needs("a commit to start from"))?;

    let (id, parent) = (SessionId::fresh(), host.home.join("worktrees"));
    let tail = &id[id.len() - 8..];
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&parent)?;
    let project = top.file_name().unwrap_or_default().to_string_lossy();
    let root = parent.canonicalize()?.join(format!("{project}-{tail}"));
    let branch = format!("dsh/{tail}");
    let add = ["worktree", "add", "--quiet", "--no-checkout", "-b", &branch];
    run(git(&top).args(add).arg(&root))?;
    check_out(&root)?;

    let mut cwd = root.clone();
    cwd.extend(host.cwd.strip_prefix(&top).unwrap_or(Path::new("")));
    fs::create_dir_all(&cwd)?;
    let note = format!(
        "working in {} on branch {branch}, from HEAD; uncommitted changes stay behind. \
         `git worktree remove` drops it",
        root.display()
    );
    Ok(Worktree { cwd, note })
}

/// Fills a new worktree. The user's own filters, such as that of Git LFS, still run. The config is
/// read here and not in the main checkout, because an include may depend on the branch.
fn check_out(root: &Path) -> Result<(), String> {
    let keys = run(git(root).args(["config", "--list", "--show-scope", "--name-only"]))?;
    let mut reset = git(root);
    for (scope, key) in keys.lines().filter_map(|line| line.split_once('\t')) {
        if matches!(scope, "local" | "worktree")
            && let Some((driver, _)) = key.rsplit_once('.')
            && driver.starts_with("filter.")
        {
            // Unlike `-c`, this allows an equals sign in the driver's name.
            let off = ["clean", "smudge", "process", "required"];
            reset.args(off.map(|name| format!("--config-env={driver}.{name}=DSH_EMPTY")));
        }
    }
    let fill = ["reset", "--quiet", "--hard", "--no-recurse-submodules"];
    run(reset.env("DSH_EMPTY", "").args(fill)).map(drop)
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder)
        .args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="]);
    git
}

fn run(git: &mut Command) -> Result<String, String> {
    let output = git
        .output()
        .map_err(|error| format!("git could not be run: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').into();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}
