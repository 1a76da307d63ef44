//! `lsp`.

use std::{
    collections::BTreeSet,
    fmt,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, View};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    LspError,
    connection::Json,
    parse, server,
    servers::{Servers, Subject},
};

const MAX_LOCATIONS: usize = 100;
const MAX_HOVER_CHARS: usize = 16_000;

pub struct Navigate(pub Arc<Servers>);

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    operation: Operation,
    file_path: PathBuf,
    /// From 1
    line: NonZeroU32,
    /// Any column of the symbol, from 1, in UTF-16 units
    character: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Operation {
    GoToDefinition,
    FindReferences,
    GoToImplementation,
    Hover,
}

impl Operation {
    /// Its name in the protocol's methods and capabilities.
    fn name(self) -> &'static str {
        match self {
            Self::GoToDefinition => "definition",
            Self::FindReferences => "references",
            Self::GoToImplementation => "implementation",
            Self::Hover => "hover",
        }
    }
}

impl Tool for Navigate {
    type Args = Args;

    fn name(&self) -> &str {
        "lsp"
    }

    fn description(&self) -> String {
        let extensions = self.0.extensions().collect::<Vec<_>>().join(", ");
        format!(
            "Ask a language server about the symbol at a position; more exact than grep. \
             For files ending in: {extensions}."
        )
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }

    fn preview(&self, args: &Args) -> Preview {
        let (name, path) = (args.operation.name(), args.file_path.display());
        let subject = format!("{name} at {path}:{}:{}", args.line, args.character);
        Preview::new(Action::Search, subject)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let subject = self.0.subject(&call.agent, &args.file_path).await?;
        let lines = subject.source.text.lines().count();
        if args.line.get() as usize > lines {
            return Err(ToolError::invalid(format!(
                "the file has only {lines} lines"
            )));
        }
        let answer = match self.ask(&subject, &args).await {
            Err(LspError::Stopped(_)) => self.ask(&subject, &args).await,
            answer => answer,
        }?;
        Ok(match args.operation {
            Operation::Hover => hover(&answer)?,
            _ => locations(list(&answer)?, &subject.policy.workspace),
        })
    }
}

impl Navigate {
    async fn ask(&self, subject: &Subject<'_>, args: &Args) -> Result<Json, LspError> {
        let (mut server, source, name) = (
            self.0.borrow(subject).await?,
            &subject.source,
            args.operation.name(),
        );
        if !server.offers(&format!("{name}Provider")).await? {
            return Err(LspError::Unsupported);
        }
        server.show(source, &source.text);
        let mut params = json!({
            "textDocument": {"uri": source.uri.as_str()},
            "position": {"line": args.line.get() - 1, "character": args.character.get() - 1},
        });
        if args.operation == Operation::FindReferences {
            params["context"] = json!({"includeDeclaration": true});
        }
        server
            .connection
            .request(&format!("textDocument/{name}"), params)
            .await
    }
}

/// Wherever the protocol has a list, it also allows a single item or none.
fn list<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<Vec<T>, LspError> {
    if json.get().starts_with('[') {
        parse(json)
    } else {
        parse::<Option<T>>(json).map(Vec::from_iter)
    }
}

#[derive(Deserialize)]
struct Location {
    #[serde(alias = "targetUri")]
    uri: String,
    #[serde(alias = "targetSelectionRange")]
    range: Range,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Range {
    pub start: Position,
}

/// Counted from 0 on the wire, and shown from 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Position {
    line: u32,
    character: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}",
            u64::from(self.line) + 1,
            u64::from(self.character) + 1
        )
    }
}

fn locations(answer: Vec<Location>, workspace: &Path) -> Output {
    let place = |Location { uri, range }| {
        let path = server::path(&uri).map(|path| {
            path.strip_prefix(workspace)
                .unwrap_or(&path)
                .display()
                .to_string()
        });
        (path.unwrap_or(uri), range.start)
    };
    let places: BTreeSet<_> = answer.into_iter().map(place).collect();
    let mut lines: Vec<_> = places
        .iter()
        .take(MAX_LOCATIONS)
        .map(|(path, at)| format!("{path}:{at}"))
        .collect();
    if places.is_empty() {
        lines.push("No results.".into());
    } else if places.len() > MAX_LOCATIONS {
        lines.push(format!(
            "(Showing {MAX_LOCATIONS} of {} locations.)",
            places.len()
        ));
    }
    Output::text(lines.join("\n")).with_view(View::Search {
        matches: places.len() as u64,
    })
}

#[derive(Deserialize)]
struct Hover<'a> {
    #[serde(borrow)]
    contents: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Markup {
    Plain(String),
    Marked { value: String },
}

fn hover(answer: &RawValue) -> Result<Output, LspError> {
    let parts = match parse(answer)? {
        Some(Hover { contents }) => list(contents)?,
        None => Vec::new(),
    };
    let parts: Vec<_> = parts
        .into_iter()
        .map(|(Markup::Plain(value) | Markup::Marked { value })| value)
        .collect();
    Ok(Output::text(match parts.join("\n\n").trim() {
        "" => "No hover information.".into(),
        text if text.chars().count() > MAX_HOVER_CHARS => {
            format!("{text:.MAX_HOVER_CHARS$}\n(truncated)")
        }
        text => text.into(),
    }))
}
