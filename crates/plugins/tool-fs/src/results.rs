//! What the file tools answer: frames, paths, and errors that say what to do next.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use dsh_tools::{
    Call, Output, ToolError,
    event::{FileUsed, Usage},
};
use dsh_world::{FsError, Policy};

/// Lets other plugins hear which file a call used, and add to its result.
pub async fn announce(
    call: &Call,
    path: PathBuf,
    usage: Usage,
    before: Option<String>,
    output: Output,
) -> Result<Output, ToolError> {
    let event = FileUsed {
        call: call.clone(),
        path,
        usage,
        before,
        output: output.clone(),
    };
    let heard = call
        .agent
        .ctx
        .waterfall(event, |event| async { Ok(event.output) })
        .await;
    // The file has been changed, so a failing listener must not make the call look failed.
    Ok(heard
        .inspect_err(|fault| tracing::warn!("a listener of fs/observed failed: {fault}"))
        .unwrap_or(output))
}

/// The frame around what `read` and `write` answer.
pub fn framed(path: &Path, body: &str) -> Output {
    Output::text(format!(
        "<path>{}</path>\n<type>file</type>\n<content>\n{body}\n</content>",
        path.display()
    ))
}

/// A path as it is shown: relative to the workspace if it lies inside.
pub fn shorten(policy: &Policy, path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    path.strip_prefix(&policy.workspace)
        .or_else(|_| path.strip_prefix("."))
        .unwrap_or(path)
        .display()
        .to_string()
}

/// The error, with the way out.
pub fn explain(error: FsError) -> ToolError {
    let mut message = error.to_string();
    match &error {
        FsError::Exists(path) => {
            message = format!("{path:?} exists and you have not read it; read it first, then retry")
        }
        FsError::Stale(_) => message += "; read it again, then retry",
        FsError::NotText(_) | FsError::BadUtf16(_) => {
            message += "; inspect or convert it with a shell command"
        }
        FsError::NoMatch { closest, .. } if closest.is_empty() => {
            message += "; read the file and copy the text exactly"
        }
        FsError::NoMatch { closest, .. } => {
            message +=
                ". These lines are closest; copy from them exactly, minding tabs and spaces:";
            for line in closest {
                _ = write!(
                    message,
                    "\n{}: {}{}",
                    line.number,
                    line.text,
                    if line.cut { "..." } else { "" }
                );
            }
        }
        FsError::Ambiguous { count, lines, .. } => {
            let more = if *count > lines.len() as u64 {
                ", ..."
            } else {
                ""
            };
            let lines = lines
                .iter()
                .map(u64::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            _ = write!(
                message,
                " (lines {lines}{more}); include more of the surrounding text to pick one"
            );
        }
        _ => {}
    }
    ToolError::new(error.code(), message)
}
