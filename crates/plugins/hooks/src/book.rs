//! Hook files, and which of their hooks an event concerns.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use dsh_runtime::Result;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A moment at which hooks run, under the name that hook files give it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Point {
    SessionStart,
    SessionEnd,
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    Stop,
    SubagentStart,
    SubagentStop,
    PreCompact,
    Notification,
}

/// The hooks of all files, in the order that they run.
#[derive(Default)]
pub(crate) struct Book {
    pub hooks: Vec<Hook>,
    /// What was left out, and why.
    pub problems: Vec<String>,
}

pub(crate) struct Hook {
    pub point: Point,
    pub command: String,
    pub timeout: Duration,
    /// Runs behind the turn, which ignores its answer.
    pub detached: bool,
    pub file: PathBuf,
    /// The name by which trust knows its file; `None` for the user's own.
    pub project_file: Option<&'static str>,
    matcher: Option<Regex>,
    matcher_text: String,
}

#[derive(Deserialize)]
struct Wrapped {
    hooks: Option<Events>,
    #[serde(default, rename = "disableAllHooks")]
    disabled: bool,
}

type Events = BTreeMap<String, Vec<Group>>;

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Handler>,
}

#[derive(Deserialize)]
struct Handler {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    #[serde(alias = "timeoutSec")]
    timeout: Option<f64>,
    #[serde(default, rename = "async")]
    detached: bool,
}

impl Book {
    /// Adds a file's hooks: all of them, or none if the file is broken.
    pub fn add(&mut self, file: &Path, project_file: Option<&'static str>, bytes: &[u8]) {
        let before = self.hooks.len();
        if let Err(why) = self.parse(file, project_file, bytes) {
            self.hooks.truncate(before);
            self.problems.push(format!(
                "no hooks were loaded from {}: {why}",
                file.display()
            ));
        }
    }

    /// The hooks for a point whose matcher fits any of `names`. With no names, all of them.
    pub fn matching<'a>(
        &'a self,
        point: Point,
        names: &'a [String],
    ) -> impl Iterator<Item = &'a Hook> {
        let fits =
            |matcher: &Regex| names.is_empty() || names.iter().any(|name| matcher.is_match(name));
        self.hooks
            .iter()
            .filter(move |hook| hook.point == point && hook.matcher.as_ref().is_none_or(fits))
    }

    fn parse(&mut self, file: &Path, project_file: Option<&'static str>, bytes: &[u8]) -> Result {
        if bytes.len() as u64 > dsh_trust::MAX_FILE_BYTES {
            return Err("it is over 1 MiB".into());
        }
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok(());
        }
        // A list would pass for a struct, so make sure first that this is an object.
        serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?;
        let events = match serde_json::from_str(text)? {
            Wrapped { disabled: true, .. } => return Ok(()),
            Wrapped {
                hooks: Some(events),
                ..
            } => events,
            Wrapped { hooks: None, .. } => serde_json::from_str(text)?,
        };
        let is_codex = project_file.is_some_and(|name| name.starts_with(".codex"));
        for (event, groups) in events {
            let Ok(point) = serde_json::from_value(event.as_str().into()) else {
                self.problems.push(format!(
                    "{}: dsh has no event `{event}`, so its hooks do not run",
                    file.display()
                ));
                continue;
            };
            for Group { matcher, hooks } in groups {
                let matcher_text = matcher.unwrap_or_default();
                let matcher = compile(matcher_text.trim(), is_codex)?;
                for Handler {
                    kind,
                    command,
                    timeout,
                    detached,
                } in hooks
                {
                    if let Some(kind) = kind.filter(|kind| kind != "command") {
                        self.problems.push(format!(
                            "{}: a {event} hook of type `{kind}` does not run; only commands do",
                            file.display()
                        ));
                        continue;
                    }
                    self.hooks.push(Hook {
                        point,
                        command: command
                            .ok_or_else(|| format!("a {event} hook has no `command`"))?,
                        timeout: Duration::try_from_secs_f64(timeout.unwrap_or(600.0))
                            .map_err(|_| "a `timeout` is not a number of seconds")?,
                        detached,
                        file: file.into(),
                        project_file,
                        matcher: matcher.clone(),
                        matcher_text: matcher_text.clone(),
                    });
                }
            }
        }
        Ok(())
    }
}

/// For Claude Code a list of plain names is exact; all else is an unanchored expression.
fn compile(matcher: &str, is_codex: bool) -> Result<Option<Regex>, regex::Error> {
    let is_list = matcher
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '|'));
    match matcher {
        "" | "*" => Ok(None),
        names if is_list && !is_codex => Regex::new(&format!("(?i-u)^(?:{names})$")).map(Some),
        expression => Regex::new(expression).map(Some),
    }
}

impl fmt::Display for Book {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for hooks in self.hooks.chunk_by(|a, b| a.file == b.file) {
            lines.push(hooks[0].file.display().to_string());
            lines.extend(hooks.iter().map(|it| {
                format!(
                    "  {}: {}",
                    format!("{:?} {}", it.point, it.matcher_text).trim_end(),
                    it.command
                )
            }));
        }
        if lines.is_empty() {
            lines.push(
                "No hooks. Put yours in $DSH_HOME/hooks.json; a project's load after `dsh trust`."
                    .into(),
            );
        }
        lines.extend_from_slice(&self.problems);
        f.write_str(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn book(project_file: Option<&'static str>, text: &str) -> Book {
        let mut book = Book::default();
        book.add("h.json".as_ref(), project_file, text.as_bytes());
        book
    }

    #[test]
    fn matchers_follow_their_dialect() {
        let fires = |file, matcher: &str, name: &str| {
            let text = format!(
                "\u{feff}{{\r\n\"PreToolUse\": [{{\"matcher\": \"{matcher}\", \"hooks\": [{{\"command\": \"x\"}}]}}]}}"
            );
            book(file, &text)
                .matching(Point::PreToolUse, &[name.into()])
                .count()
                == 1
        };
        assert!(
            fires(None, "Edit|Write", "Write")
                && fires(None, "bash", "Bash")
                && fires(None, "*", "Bash")
        );
        assert!(fires(None, "mcp__.*", "mcp__a__b") && !fires(None, "Write", "TodoWrite"));
        assert!(fires(Some(".codex/hooks.json"), "Write", "TodoWrite"));
    }

    #[test]
    fn a_broken_file_loads_nothing_and_says_where() {
        let broken = book(
            None,
            "{\"hooks\": {\n\"Stop\": [{\"hooks\": [{\"command\": \"x\"}]},\n{\"hooks\": 3}]}}",
        );
        assert!(broken.hooks.is_empty());
        assert_eq!(
            broken.problems,
            [
                "no hooks were loaded from h.json: invalid type: integer `3`, expected a sequence at line 3 column 11"
            ]
        );
    }
}
