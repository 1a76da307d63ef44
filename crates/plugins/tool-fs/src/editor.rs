//! `str_replace_editor`: viewing and editing in one tool, for the `minimal` preset.

use std::{
    fmt::Write,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError, event::Usage};
use dsh_world::{
    FsError, Policy,
    fs::{DirEntry, Edit, Expect, FileKind, Quirks, Window},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    change::{edited, proposal, report},
    files::Files,
    results::{announce, explain},
};

const MAX_VIEW_BYTES: usize = 16_000;
const CLIPPED: &str = "<response clipped>";

pub struct Editor(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    command: Command,
    /// Absolute path
    path: PathBuf,
    /// For create
    file_text: Option<String>,
    /// For str_replace: exact text that occurs once
    old_str: Option<String>,
    /// For str_replace (omit to delete) and insert
    new_str: Option<String>,
    /// For insert: the line to insert after; 0 is the top
    insert_line: Option<u64>,
    /// For view: [first, last] line, from 1; a last of -1 is the end
    view_range: Option<Vec<i64>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Command {
    View,
    Create,
    StrReplace,
    Insert,
}

impl Tool for Editor {
    type Args = Args;

    fn name(&self) -> &str {
        "str_replace_editor"
    }

    fn description(&self) -> String {
        "View a file or folder, create a new file, or edit a file that you have viewed or created."
            .into()
    }

    fn returns(&self) -> &str {
        "unknown"
    }

    fn preview(&self, args: &Args) -> Preview {
        let (old, new) = (
            args.old_str.as_deref(),
            args.file_text.as_deref().or(args.new_str.as_deref()),
        );
        match args.command {
            Command::View => Preview::new(Action::Read, args.path.to_string_lossy()),
            _ => proposal(&args.path, old.unwrap_or_default(), new.unwrap_or_default()),
        }
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let (files, path, policy) = (&self.0, &args.path, self.0.sandbox.policy(&call.agent));
        let missing = |name| ToolError::invalid(format!("this command needs {name}"));
        let edit = match args.command {
            Command::View => {
                return match files.fs.stat(&policy, path).await.map_err(explain)? {
                    folder if folder.kind == FileKind::Dir => {
                        self.view_folder(&policy, &folder.real).await
                    }
                    _ => self.view_file(call, path, args.view_range.as_deref()).await,
                };
            }
            Command::Create => {
                let text = args.file_text.ok_or_else(|| missing("file_text"))?;
                let created = match files
                    .fs
                    .write(&policy, path, text.into(), Expect::Absent)
                    .await
                {
                    Err(error @ FsError::Exists(_)) => {
                        return Err(ToolError::new(
                            error.code(),
                            format!("{error}; view it, then edit it"),
                        ));
                    }
                    created => files.remember(call, &policy, created, Quirks::default())?,
                };
                return report(
                    call,
                    &policy,
                    Output::text(format!("Created {}", created.real.display())),
                    created,
                )
                .await;
            }
            Command::StrReplace => {
                let old = args.old_str.ok_or_else(|| missing("old_str"))?;
                Edit::Replace {
                    old,
                    new: args.new_str.unwrap_or_default(),
                    all: false,
                }
            }
            Command::Insert => {
                let after = args.insert_line.ok_or_else(|| missing("insert_line"))?;
                Edit::Insert {
                    after,
                    text: args.new_str.ok_or_else(|| missing("new_str"))?,
                }
            }
        };
        let changed = files.edit(call, &policy, path, edit).await?;
        report(call, &policy, edited(&changed), changed).await
    }
}

impl Editor {
    async fn view_file(
        &self,
        call: &Call,
        path: &Path,
        range: Option<&[i64]>,
    ) -> Result<Output, ToolError> {
        let (first, last) = match *range.unwrap_or(&[1, -1]) {
            [first @ (1..), -1] => (first as u64, None),
            [first @ (1..), last] if last >= first => (first as u64, Some(last as u64)),
            _ => {
                return Err(ToolError::invalid(
                    "view_range is [first, last], with first from 1 \
                     and last either -1 or at least first",
                ));
            }
        };
        let window = Window {
            first: NonZeroU64::new(first).unwrap_or(NonZeroU64::MIN),
            max_lines: last.map_or(usize::MAX, |last| (last - first + 1) as usize),
            max_bytes: MAX_VIEW_BYTES,
            max_line_chars: MAX_VIEW_BYTES,
        };
        let read = self.0.read(call, path, window).await?;
        if let Some(total) = read.total.filter(|&total| last > Some(total)) {
            return Err(explain(FsError::PastEnd {
                path: read.real,
                total,
            }));
        }
        let size = read
            .total
            .map_or("very large".into(), |total| format!("{total} lines"));
        let mut text = format!("{} ({size}):", read.real.display());
        for line in &read.lines {
            _ = write!(
                text,
                "\n{:6}  {}{}",
                line.number,
                line.text,
                if line.cut { CLIPPED } else { "" }
            );
        }
        if let Some(shown) = read
            .lines
            .last()
            .filter(|shown| Some(shown.number) != last.or(read.total))
        {
            _ = write!(
                text,
                "\n{CLIPPED} Go on with view_range [{}, -1].",
                shown.number + 1
            );
        }
        announce(call, read.real, Usage::Read, None, Output::text(text)).await
    }

    /// Lists two levels.
    async fn view_folder(&self, policy: &Policy, folder: &Path) -> Result<Output, ToolError> {
        let list = async |folder: &Path| {
            let mut entries = self.0.fs.list(policy, folder).await?;
            entries.retain(|entry| {
                !entry.name.starts_with('.')
                    && !["node_modules", "__pycache__"].contains(&&*entry.name)
            });
            Ok(entries)
        };
        let row = |folder: &Path, entry: &DirEntry| {
            let kind = match entry.kind {
                FileKind::Dir => 'd',
                FileKind::File => 'f',
                FileKind::Other => '?',
            };
            format!("{kind}\t{}\n", folder.join(&entry.name).display())
        };
        let mut text = format!("d\t{}\n", folder.display());
        for entry in list(folder).await.map_err(explain)? {
            text += &row(folder, &entry);
            if entry.kind == FileKind::Dir {
                let inner = folder.join(&entry.name);
                text.extend(
                    list(&inner)
                        .await
                        .iter()
                        .flatten()
                        .map(|entry| row(&inner, entry)),
                );
            }
            if text.len() > MAX_VIEW_BYTES {
                text.truncate(text.floor_char_boundary(MAX_VIEW_BYTES));
                return Ok(Output::text(text + CLIPPED));
            }
        }
        Ok(Output::text(text))
    }
}
