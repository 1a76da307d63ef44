//! Private files for text that is too long to show. They outlast the process, since the log
//! points to them, but not for ever.

use std::fs::{self, DirBuilder, DirEntry};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use dsh_world::fs::FsError;

use super::target::At;

const KEEP_FOR: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Saves `bytes` in a new file of `folder`, whose name ends with what is safe of `label`.
pub fn save(folder: &Path, label: &Path, bytes: &[u8]) -> Result<PathBuf, FsError> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .at(folder)?;
    remove_old(folder);
    let label = label
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let suffix = format!("-{label:.64}.txt");
    let mut file = tempfile::Builder::new()
        .prefix("")
        .rand_bytes(12)
        .suffix(&suffix)
        .tempfile_in(folder)
        .at(folder)?;
    file.write_all(bytes).at(folder)?;
    file.into_temp_path().keep().at(folder)
}

/// Removes files from `folder` and the folders beside it, each given as `workspace/file`.
pub fn remove(folder: &Path, files: &[String]) {
    for file in files
        .iter()
        .filter(|file| !file.starts_with('/') && !file.contains(".."))
    {
        let _ = fs::remove_file(folder.with_file_name(file));
    }
}

/// Removes old files from `folder` and from the other workspaces' folders beside it, once a run.
pub fn remove_old(folder: &Path) {
    static SWEPT: Once = Once::new();
    fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
        fs::read_dir(folder).into_iter().flatten().flatten()
    }
    SWEPT.call_once(|| {
        let folders = folder.parent().into_iter().flat_map(entries);
        let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for file in folders.flat_map(|folder| entries(&folder.path())) {
            let modified = file.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP_FOR)) {
                let _ = fs::remove_file(file.path());
            }
        }
    });
}
