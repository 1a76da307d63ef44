//! `read`.

use std::{fmt::Write, num::NonZeroU64, path::PathBuf};

use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, event::Usage};
use dsh_world::fs::{Lines, Window};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{
    files::Files,
    results::{announce, framed},
};

const MAX_LINES: usize = 2000;
const MAX_BYTES: usize = 51_200;
const MAX_LINE_CHARS: usize = 2000;

pub struct Read(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    file_path: PathBuf,
    /// First line, from 1
    offset: Option<u64>,
    /// Lines to read, at most 2000
    limit: Option<usize>,
}

impl Tool for Read {
    type Args = Args;

    fn name(&self) -> &str {
        "read"
    }

    fn description(&self) -> String {
        "Read a text file as numbered lines. Use this, not cat. \
         Calls sent together run in parallel."
            .into()
    }

    fn returns(&self) -> &str {
        "{path: string, offset: number, lines: {number: number, text: string}[], \
         totalLines: number | null}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Read, args.file_path.to_string_lossy())
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let window = Window {
            first: args
                .offset
                .and_then(NonZeroU64::new)
                .unwrap_or(NonZeroU64::MIN),
            max_lines: args
                .limit
                .filter(|limit| (1..MAX_LINES).contains(limit))
                .unwrap_or(MAX_LINES),
            max_bytes: MAX_BYTES,
            max_line_chars: MAX_LINE_CHARS,
        };
        let read = self.0.read(call, &args.file_path, window).await?;
        let lines: Vec<_> = read
            .lines
            .iter()
            .map(|line| json!({"number": line.number, "text": line.text}))
            .collect();
        let value = json!({
            "path": read.real.to_string_lossy(),
            "offset": window.first,
            "lines": lines,
            "totalLines": read.total,
        });
        let output = framed(&read.real, &body(&read, window)).with_value(value);
        announce(call, read.real, Usage::Read, None, output).await
    }
}

fn body(read: &Lines, window: Window) -> String {
    let mut body = String::new();
    for line in &read.lines {
        _ = write!(body, "{}: {}", line.number, line.text);
        if line.cut {
            _ = write!(body, "... (line truncated to {MAX_LINE_CHARS} chars)");
        }
        body.push('\n');
    }
    if !body.is_empty() {
        body.push('\n');
    }
    if read.quirks.lossy {
        body += "(Not UTF-8: \u{fffd} stands for other bytes. \
                 Edits keep them, but cannot match them.)\n";
    }
    if read.quirks.utf16.is_some() {
        body += "(The file is UTF-16. edit and write keep it so; shell tools need iconv.)\n";
    }
    let (first, last) = (
        window.first,
        read.lines.last().map_or(0, |line| line.number),
    );
    let next = format!("Use offset={} to continue.", last + 1);
    body + &match read.total {
        Some(total) if total == last => format!("(End of file - total {total} lines)"),
        _ if read.lines.len() < window.max_lines => {
            format!("(Output capped. Showing lines {first}-{last}. {next})")
        }
        Some(total) => format!("(Showing lines {first}-{last} of {total}. {next})"),
        None => format!("(Showing lines {first}-{last} of a very large file. {next})"),
    }
}
