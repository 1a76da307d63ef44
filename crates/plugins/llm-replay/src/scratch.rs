use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use dsh_frontend::Usage;
use dsh_runtime::{Host, Result};

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;

/// A new private folder, which is left for the user to look at afterwards.
pub fn folder(prefix: &str) -> io::Result<PathBuf> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?
        .keep()
        .canonicalize()
}

/// A copy of the working folder, without its ignored files.
pub fn copy(host: &Host) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Usage(format!(
            "cannot copy {} for the replay: {why}; run it from the project's folder",
            host.cwd.display()
        ))
    };
    // A copy of a secret would be outside the rules that hide the original.
    if [&host.user_home, &host.home].iter().any(|home| {
        home.canonicalize()
            .is_ok_and(|home| home.starts_with(&host.cwd))
    }) {
        return Err(refuse("it holds your home folder or dsh's").into());
    }
    let (mut entries, mut bytes) = (Vec::new(), 0);
    // A `.git` that is a file or a link leads back to the real repository.
    let is_own = |entry: &ignore::DirEntry| {
        entry.file_name() != ".git" || entry.file_type().is_some_and(|kind| kind.is_dir())
    };
    for entry in ignore::WalkBuilder::new(&host.cwd)
        .hidden(false)
        .require_git(false)
        .parents(false)
        .filter_entry(is_own)
        .build()
        .skip(1)
    {
        let entry = entry?;
        let about = entry.metadata()?;
        bytes += about.len();
        entries.push((entry.into_path(), about));
        if entries.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(refuse(&format!(
                "it holds over {MAX_FILES} files or {} GiB",
                MAX_BYTES >> 30
            ))
            .into());
        }
    }
    let scratch = folder("dsh-replay-")?;
    for (path, about) in entries {
        let target = scratch.join(path.strip_prefix(&host.cwd)?);
        if about.is_dir() {
            fs::create_dir(target)?;
        } else if about.is_symlink() {
            symlink(fs::read_link(path)?, target)?;
        } else if about.is_file() {
            fs::copy(path, target)?;
        }
    }
    Ok(scratch)
}
