//! `write` and `edit`.

use std::path::{Path, PathBuf};

use dsh_sandbox::Escalation;
use dsh_tools::{Action, Call, FileDiff, Output, Preview, Tool, ToolError, View, event::Usage};
use dsh_world::{
    Policy,
    fs::{self, Changed},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{
    files::Files,
    results::{announce, framed, shorten},
};

const RETURNS: &str = "{path: string, operation: \"create\" | \"update\", \
                       before: string | null, after: string | null}";

pub struct Write(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct WriteArgs {
    file_path: PathBuf,
    content: String,
    #[serde(flatten)]
    escalation: Escalation,
}

impl Tool for Write {
    type Args = WriteArgs;

    fn name(&self) -> &str {
        "write"
    }

    fn description(&self) -> String {
        "Create a file, with its folders, or replace one that you have read. \
         For a partial change use edit."
            .into()
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn preview(&self, args: &WriteArgs) -> Preview {
        proposal(&args.file_path, "", &args.content)
    }

    async fn run(&self, args: WriteArgs, call: &Call) -> Result<Output, ToolError> {
        if args.file_path.to_string_lossy().ends_with('/') {
            return Err(ToolError::invalid(
                "file_path names a folder; give the file's name too",
            ));
        }
        let policy = self.0.sandbox.escalate(call, &args.escalation).await?;
        let (changed, adapted) = self
            .0
            .write(call, &policy, &args.file_path, args.content)
            .await?;
        let body = match (changed.created, adapted) {
            (true, _) => "Created file",
            (false, false) => "Updated file",
            (false, true) => "Updated file, keeping its CRLF line endings or BOM",
        };
        report(call, &policy, framed(&changed.real, body), changed).await
    }
}

pub struct Edit(pub Files);

#[derive(Deserialize, JsonSchema)]
pub struct EditArgs {
    file_path: PathBuf,
    /// Exact text, without line numbers. Must be unique unless replace_all
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
    #[serde(flatten)]
    escalation: Escalation,
}

impl Tool for Edit {
    type Args = EditArgs;

    fn name(&self) -> &str {
        "edit"
    }

    fn description(&self) -> String {
        "Replace text in a file that you have read or written. \
         No need to read it again between edits."
            .into()
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn preview(&self, args: &EditArgs) -> Preview {
        proposal(&args.file_path, &args.old_string, &args.new_string)
    }

    async fn run(&self, args: EditArgs, call: &Call) -> Result<Output, ToolError> {
        let policy = self.0.sandbox.escalate(call, &args.escalation).await?;
        let edit = fs::Edit::Replace {
            old: args.old_string,
            new: args.new_string,
            all: args.replace_all == Some(true),
        };
        let changed = self.0.edit(call, &policy, &args.file_path, edit).await?;
        report(call, &policy, edited(&changed), changed).await
    }
}

/// The one line that confirms an edit.
pub fn edited(changed: &Changed) -> Output {
    Output::text(match changed.places {
        1 => format!("Edited {}", changed.real.display()),
        places => format!("Edited {} in {places} places", changed.real.display()),
    })
}

/// A change that has not been made yet, for an approval.
pub fn proposal(path: &Path, old: &str, new: &str) -> Preview {
    let subject = path.display().to_string();
    Preview {
        diff: Some(FileDiff::between(subject.clone(), old, new, usize::MAX)),
        ..Preview::new(Action::Edit, subject)
    }
}

/// Completes the result of a change with its diff and its value.
pub async fn report(
    call: &Call,
    policy: &Policy,
    mut output: Output,
    changed: Changed,
) -> Result<Output, ToolError> {
    /// The log holds the call's text already, so it gets only as much diff as a person would read.
    const MAX_DIFF_BYTES: usize = 32_000;
    if let Some((before, after)) = &changed.texts {
        output.view = Some(View::Diff(FileDiff::between(
            shorten(policy, &changed.real),
            before,
            after,
            MAX_DIFF_BYTES,
        )));
    }
    let (before, after) = changed.texts.unzip();
    let (operation, replaced) = if changed.created {
        ("create", None)
    } else {
        ("update", before.as_ref())
    };
    output.value = Some(json!({
        "path": changed.real.to_string_lossy(),
        "operation": operation,
        "before": replaced,
        "after": after,
    }));
    announce(call, changed.real, Usage::Changed, before, output).await
}
