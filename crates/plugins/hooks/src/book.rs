//! Hook files, and which of their hooks an event concerns.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use dsh_config::TextError;
use dsh_runtime::Result;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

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

impl Point {
    /// The point with this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        use Point::*;
        let all = [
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
        ];
        all.into_iter()
            .find(|point| format!("{point:?}").eq_ignore_ascii_case(name.trim()))
    }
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
    timeout: Option<Value>,
    #[serde(default, rename = "async")]
    detached: bool,
}

impl Book {
    /// Adds a file's hooks: all of them, or none if the file is broken.
    pub fn add(
        &mut self,
        file: &Path,
        project_file: Option<&'static str>,
        bytes: Result<Vec<u8>, TextError>,
    ) {
        let before = self.hooks.len();
        let warn = |stray: TextError| self.problems.push(stray.to_string());
        let parsed = match bytes.and_then(|bytes| dsh_config::decode_lossily(file, &bytes, warn)) {
            Ok(text) => self.parse(file, project_file, &text),
            Err(error) => Err(error.fault.into()),
        };
        if let Err(why) = parsed {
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

    fn parse(&mut self, file: &Path, project_file: Option<&'static str>, text: &str) -> Result {
        let is_codex = project_file.is_some_and(|name| name.starts_with(".codex"));
        let mut skip = |why: String| self.problems.push(format!("{}: {why}", file.display()));
        for (event, groups) in events(text)? {
            let Some(point) = Point::named(&event) else {
                skip(format!(
                    "dsh has no event `{event}`, so its hooks do not run"
                ));
                continue;
            };
            for Group { matcher, hooks } in groups {
                let matcher_text = matcher.unwrap_or_default();
                let matcher = compile(matcher_text.trim(), is_codex)?;
                for handler in hooks {
                    let kind = handler.kind.as_deref().unwrap_or("command").trim();
                    if !kind.eq_ignore_ascii_case("command") {
                        skip(format!(
                            "a {event} hook of type `{kind}` does not run; only commands do"
                        ));
                        continue;
                    }
                    let no_command = || format!("a {event} hook has no `command`");
                    self.hooks.push(Hook {
                        point,
                        timeout: handler
                            .timeout()
                            .ok_or("a `timeout` is not a number of seconds")?,
                        command: handler.command.ok_or_else(no_command)?,
                        detached: handler.detached,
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

impl Handler {
    fn timeout(&self) -> Option<Duration> {
        let seconds = match &self.timeout {
            None => return Some(DEFAULT_TIMEOUT),
            Some(Value::String(text)) => text.trim().parse().ok()?,
            Some(number) => number.as_f64()?,
        };
        Duration::try_from_secs_f64(seconds).ok()
    }
}

/// A file's events, whether or not they stand under `hooks`.
fn events(text: &str) -> serde_json::Result<Events> {
    if text.trim().is_empty() {
        return Ok(Events::new());
    }
    // A list would pass for a struct, so make sure first that this is an object.
    serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?;
    match serde_json::from_str(text)? {
        Wrapped { disabled: true, .. } => Ok(Events::new()),
        Wrapped { hooks, .. } => hooks.map_or_else(|| serde_json::from_str(text), Ok),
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
        book.add("h.json".as_ref(), project_file, Ok(text.into()));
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
    fn loose_spelling_loads_and_what_cannot_run_is_named() {
        let text = r#"{"stop": [{"hooks": [{"type": " COMMAND", "command": "x", "timeout": "5"},
            {"type": "prompt"}]}], "Setup": []}"#;
        let loaded = book(None, text);
        assert_eq!(loaded.hooks[0].timeout, Duration::from_secs(5));
        assert_eq!(
            loaded.to_string(),
            "h.json\n  Stop: x\n\
             h.json: dsh has no event `Setup`, so its hooks do not run\n\
             h.json: a stop hook of type `prompt` does not run; only commands do"
        );
        for off in [
            " \n",
            r#"{"disableAllHooks": true, "hooks": {"Setup": []}}"#,
        ] {
            assert!(book(None, off).to_string().ends_with("after `dsh trust`."));
        }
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
