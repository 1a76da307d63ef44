//! The rule that a file is read before it is changed.

use std::{
    collections::HashMap,
    fmt::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_agent::PerAgent;
use dsh_sandbox::{Sandbox, denial_note};
use dsh_tools::{Call, ToolError};
use dsh_world::{
    Fs, FsError, Mode, Policy,
    fs::{Changed, Edit, Expect, FileKind, FileVersion, Lines, Quirks, Window},
};
use parking_lot::Mutex;

use crate::results::explain;

/// The file seam, with a memory of what each agent has seen there.
#[derive(Clone)]
pub struct Files {
    pub fs: Arc<dyn Fs>,
    pub sandbox: Arc<Sandbox>,
    /// What follows a denial. It depends on whether the tools take `sandbox_permissions`.
    pub denial_note: fn(Mode) -> String,
    seen: PerAgent<Mutex<HashMap<PathBuf, Seen>>>,
}

/// A file as an agent last read or left it.
#[derive(Clone, Copy)]
struct Seen {
    version: FileVersion,
    quirks: Quirks,
}

impl Files {
    pub fn new(fs: Arc<dyn Fs>, sandbox: Arc<Sandbox>) -> Self {
        Self {
            fs,
            sandbox,
            denial_note,
            seen: PerAgent::default(),
        }
    }

    /// Reads some lines, which lets the agent change the file.
    pub async fn read(&self, call: &Call, path: &Path, window: Window) -> Result<Lines, ToolError> {
        let seen = self.seen.get(&call.agent);
        let read = self
            .fs
            .read_lines(&self.sandbox.policy(&call.agent), path, window)
            .await;
        let read = read.inspect_err(|error| {
            if let FsError::NotFound(real) = error {
                seen.lock().remove(real);
            }
        });
        let read = read.map_err(explain)?;
        if read.lines.is_empty() && window.first.get() > 1 {
            return Err(explain(FsError::PastEnd {
                path: read.real,
                total: read.total.unwrap_or_default(),
            }));
        }
        let mut seen = seen.lock();
        let earlier = seen
            .get(&read.real)
            .filter(|earlier| earlier.version == read.version);
        let lossy = read.quirks.lossy || earlier.is_some_and(|earlier| earlier.quirks.lossy);
        seen.insert(
            read.real.clone(),
            Seen {
                version: read.version,
                quirks: Quirks {
                    lossy,
                    ..read.quirks
                },
            },
        );
        Ok(read)
    }

    /// Creates a file, or replaces one that the agent has seen as it is now. The encoding, BOM and
    /// CRLF endings that reading hid are kept; the second result says whether there were any.
    pub async fn write(
        &self,
        call: &Call,
        policy: &Policy,
        path: &Path,
        mut text: String,
    ) -> Result<(Changed, bool), ToolError> {
        let seen = match self.fs.stat(policy, path).await {
            Ok(stat) => self.seen.get(&call.agent).lock().get(&stat.real).copied(),
            Err(FsError::NotFound(real))
                if self.seen.get(&call.agent).lock().remove(&real).is_some() =>
            {
                let message = format!(
                    "{real:?} was deleted after you read it; write again if it should come back"
                );
                return Err(ToolError::new(FsError::Stale(real).code(), message));
            }
            // The write itself reports what is wrong.
            Err(_) => None,
        };
        let mut quirks = seen.map(|seen| seen.quirks).unwrap_or_default();
        let given = text.len();
        refuse_stand_ins(quirks, &text)?;
        quirks.crlf &= !text.contains('\r');
        if quirks.crlf {
            text = text.replace('\n', "\r\n");
        }
        if quirks.bom && !text.starts_with('\u{feff}') {
            text.insert(0, '\u{feff}');
        }
        let adapted = text.len() != given;
        let expect = seen.map_or(Expect::Absent, |seen| Expect::Version(seen.version));
        let bytes = match quirks.utf16 {
            Some(encoding) => encoding.encode(&text),
            None => text.into(),
        };
        let changed = self.fs.write(policy, path, bytes.into(), expect).await;
        quirks.lossy = false;
        Ok((self.remember(call, policy, changed, quirks)?, adapted))
    }

    /// Edits a file that the agent has seen as it is now.
    pub async fn edit(
        &self,
        call: &Call,
        policy: &Policy,
        path: &Path,
        edit: Edit,
    ) -> Result<Changed, ToolError> {
        if let Edit::Replace { old, new, .. } = &edit {
            if old.is_empty() {
                return Err(ToolError::invalid("the text to replace is empty"));
            } else if old == new {
                return Err(ToolError::invalid("the old and the new text are the same"));
            }
        }
        let stat = self
            .fs
            .stat(policy, path)
            .await
            .map_err(|error| self.explain_change(policy, error))?;
        let seen = self.seen.get(&call.agent).lock().get(&stat.real).copied();
        let seen = seen.ok_or_else(|| match stat.kind {
            FileKind::File => explain(FsError::Exists(stat.real)),
            FileKind::Dir => explain(FsError::IsFolder(stat.real)),
            FileKind::Other => explain(FsError::NotRegular(stat.real)),
        })?;
        let (Edit::Replace { new: text, .. } | Edit::Insert { text, .. }) = &edit;
        refuse_stand_ins(seen.quirks, text)?;
        let changed = self
            .fs
            .edit(policy, path, edit, Expect::Version(seen.version))
            .await;
        self.remember(call, policy, changed, seen.quirks)
    }

    /// Notes a change that the agent made, so that it need not read the file again.
    pub fn remember(
        &self,
        call: &Call,
        policy: &Policy,
        changed: Result<Changed, FsError>,
        quirks: Quirks,
    ) -> Result<Changed, ToolError> {
        let changed = changed.map_err(|error| self.explain_change(policy, error))?;
        self.seen.get(&call.agent).lock().insert(
            changed.real.clone(),
            Seen {
                version: changed.version,
                quirks,
            },
        );
        Ok(changed)
    }

    fn explain_change(&self, policy: &Policy, error: FsError) -> ToolError {
        let denied = matches!(error, FsError::Denied(_));
        let mut error = explain(error);
        if denied {
            _ = write!(error.message, "\n{}", (self.denial_note)(policy.mode));
        }
        error
    }
}

/// U+FFFD in what was read stood for bytes that writing it back would destroy.
fn refuse_stand_ins(quirks: Quirks, text: &str) -> Result<(), ToolError> {
    if quirks.lossy && text.contains(char::REPLACEMENT_CHARACTER) {
        let message = "the file is not UTF-8, and \u{fffd} only stands for its other bytes; \
                       make edits that leave those characters out";
        return Err(ToolError::new("FS_NOT_TEXT", message));
    }
    Ok(())
}
