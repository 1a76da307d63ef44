//! `glob` and `grep`.

use std::{fmt::Write, path::PathBuf, time::Duration};

use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, View};
use dsh_world::{
    Policy,
    fs::{self, Found, LineMatch},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{
    files::Files,
    results::{explain, shorten},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const SHOWN_PATHS: usize = 100;
const SHOWN_MATCHES: usize = 250;
/// How many results scripts get, and the file of a capped list holds.
const KEPT: usize = 10_000;
const MAX_LINE_BYTES: usize = 2000;

pub struct Glob(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct GlobArgs {
    /// Like src/**/*.{c,h}. Without a slash it matches names at any depth
    pattern: String,
    /// Folder to search
    path: Option<PathBuf>,
}

impl Tool for Glob {
    type Args = GlobArgs;

    fn name(&self) -> &str {
        "glob"
    }

    fn description(&self) -> String {
        "Find files by path, newest first. Skips ignored files. Use this, not find.".into()
    }

    fn returns(&self) -> &str {
        "{root: string, paths: string[], total: number}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn timeout(&self) -> Option<Duration> {
        Some(TIMEOUT)
    }

    fn preview(&self, args: &GlobArgs) -> Preview {
        Preview::new(Action::Search, &args.pattern)
    }

    async fn run(&self, args: GlobArgs, call: &Call) -> Result<Output, ToolError> {
        let (policy, root) = (
            self.0.sandbox.policy(&call.agent),
            args.path.unwrap_or_default(),
        );
        let mut found = self
            .0
            .fs
            .glob(&policy, &root, non_empty(args.pattern)?, KEPT)
            .await
            .map_err(explain)?;
        found
            .items
            .iter_mut()
            .for_each(|path| *path = shorten(&policy, &path));
        let mut text = found.items[..found.items.len().min(SHOWN_PATHS)].join("\n");
        if found.items.is_empty() {
            text += "No files found";
        } else if found.items.len() > SHOWN_PATHS {
            let saved = save(&self.0, &policy, call, &found, found.items.join("\n")).await;
            _ = write!(
                text,
                "\n\n(Showing {SHOWN_PATHS} of {} paths. {saved})",
                found.total
            );
        }
        let root = policy.workspace.join(root);
        Ok(output(text, &found).with_value(
            json!({"root": root.to_string_lossy(), "paths": found.items, "total": found.total}),
        ))
    }
}

pub struct Grep(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct GrepArgs {
    /// ripgrep regex; (?i) ignores case
    pattern: String,
    /// File or folder to search
    path: Option<PathBuf>,
    /// One glob for the files, like *.{ts,tsx}
    include: Option<String>,
}

impl Tool for Grep {
    type Args = GrepArgs;

    fn name(&self) -> &str {
        "grep"
    }

    fn description(&self) -> String {
        "Find matching lines in files. Skips hidden and ignored ones unless path names them. \
         Use this, not shell grep."
            .into()
    }

    fn returns(&self) -> &str {
        "{matches: {path: string, lineNumber: number, line: string}[], total: number}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn timeout(&self) -> Option<Duration> {
        Some(TIMEOUT)
    }

    fn preview(&self, args: &GrepArgs) -> Preview {
        Preview::new(Action::Search, &args.pattern)
    }

    async fn run(&self, args: GrepArgs, call: &Call) -> Result<Output, ToolError> {
        let include = args.include.filter(|glob| !glob.is_empty());
        if include
            .as_deref()
            .is_some_and(|glob| glob.starts_with('!') || is_list(glob))
        {
            return Err(ToolError::invalid(
                "include takes one glob, not a negation or a list; write several as {*.c,*.h}",
            ));
        }
        let query = fs::Grep {
            pattern: non_empty(args.pattern)?,
            include,
            limit: KEPT,
            max_line_bytes: MAX_LINE_BYTES,
        };
        let policy = self.0.sandbox.policy(&call.agent);
        let mut found = self
            .0
            .fs
            .grep(&policy, &args.path.unwrap_or_default(), query)
            .await
            .map_err(explain)?;
        found
            .items
            .iter_mut()
            .for_each(|found| found.path = shorten(&policy, &found.path));
        let text = match found.total {
            0 => "No matches found".into(),
            1 => format!("Found 1 match\n{}", grouped(&found.items)),
            total if found.items.len() <= SHOWN_MATCHES => {
                format!("Found {total} matches\n{}", grouped(&found.items))
            }
            total => {
                let saved = save(&self.0, &policy, call, &found, grouped(&found.items)).await;
                format!(
                    "Found {SHOWN_MATCHES} of {total} matches\n{}\n\n({saved})",
                    grouped(&found.items[..SHOWN_MATCHES])
                )
            }
        };
        let matches = found
            .items
            .iter()
            .map(|it| json!({"path": it.path, "lineNumber": it.line.number, "line": it.line.text}));
        Ok(output(text, &found)
            .with_value(json!({"matches": matches.collect::<Vec<_>>(), "total": found.total})))
    }
}

fn grouped(matches: &[LineMatch]) -> String {
    let mut text = String::new();
    for file in matches.chunk_by(|a, b| a.path == b.path) {
        _ = write!(text, "\n{}\n", file[0].path);
        for LineMatch { line, .. } in file {
            _ = writeln!(
                text,
                "Line {}: {}{}",
                line.number,
                line.text,
                if line.cut { " (line truncated)" } else { "" }
            );
        }
    }
    text.pop();
    text
}

/// Saves a list that is too long to show, and says where the rest of it is.
async fn save<T>(
    files: &Files,
    policy: &Policy,
    call: &Call,
    found: &Found<T>,
    list: String,
) -> String {
    match files
        .fs
        .spill(policy, call.name.as_ref(), list.into())
        .await
    {
        Ok(path) if found.total > KEPT as u64 => format!(
            "Narrow the search, or see the first {KEPT} in {}",
            path.display()
        ),
        Ok(path) => format!("Narrow the search, or see them all in {}", path.display()),
        Err(_) => "Narrow the search to see the rest.".into(),
    }
}

fn output<T>(mut text: String, found: &Found<T>) -> Output {
    if found.unreadable > 0 {
        _ = write!(
            text,
            "\n\n(Files or folders that could not be read: {}.)",
            found.unreadable
        );
    }
    Output::text(text).with_view(View::Search {
        matches: found.total,
    })
}

fn non_empty(pattern: String) -> Result<String, ToolError> {
    if pattern.is_empty() {
        Err(ToolError::invalid("pattern is empty"))
    } else {
        Ok(pattern)
    }
}

/// Whether a glob has a comma outside braces.
fn is_list(glob: &str) -> bool {
    let mut depth = 0;
    glob.chars().any(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    })
}
