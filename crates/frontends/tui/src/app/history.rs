//! The messages that were sent in a folder, kept as one JSON string a line.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use sha2::{Digest, Sha256};

use super::App;

const MAX_ENTRIES: usize = 500;
/// A longer message is remembered for this run only.
const MAX_ENTRY_BYTES: usize = 10_000;

impl App {
    pub(super) fn load_history(&mut self) {
        let path = self.history_path();
        let bytes = fs::read(&path).unwrap_or_default();
        let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        let newest: IndexSet<String> = lines
            .iter()
            .rev()
            .take(MAX_ENTRIES)
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect();
        self.state.composer.history = newest
            .iter()
            .rev()
            .map(|text| dsh_text::clean(text))
            .collect();
        if lines.len() > 2 * MAX_ENTRIES {
            _ = fs::write(path, lines[lines.len() - MAX_ENTRIES..].concat());
        }
    }

    /// History is a convenience, so a failure to save it is only logged.
    pub(super) fn remember(&self, text: &str) {
        if text.len() <= MAX_ENTRY_BYTES
            && let Err(error) = append(&self.history_path(), text)
        {
            tracing::warn!("cannot save the message history: {error}");
        }
    }

    fn history_path(&self) -> PathBuf {
        let folder = Sha256::digest(self.agent.cwd().as_os_str().as_encoded_bytes());
        self.host
            .home
            .join("history")
            .join(hex::encode(&folder[..8]))
            .with_extension("jsonl")
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.with_file_name("");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let line = serde_json::to_string(text)? + "\n";
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?
        .write_all(line.as_bytes())
}
