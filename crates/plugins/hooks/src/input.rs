//! What a hook reads on stdin, in the words that scripts for other agents look for.

use std::path::Path;

use dsh_agent::Agent;
use dsh_tools::{Call, Output};
use serde_json::{Value, json};

/// Where the agent's log is.
pub(crate) fn transcript_path(agent: &Agent) -> Option<String> {
    Some(agent.session.path()?.to_string_lossy().into_owned())
}

/// A call under the names that those agents give its tool, the usual one first.
pub(crate) fn tool_names(call: &Call) -> Vec<String> {
    let editor_command = call.arguments["command"]
        .as_str()
        .filter(|_| call.name == "str_replace_editor");
    let known: &[&str] = match (call.name.as_str(), editor_command) {
        ("bash" | "terminal_send", _) => &["Bash"],
        ("read_image", _) | (_, Some("view")) => &["Read"],
        ("write", _) | (_, Some("create")) => &["Write", "apply_patch"],
        ("edit", _) | (_, Some(_)) => &["Edit", "MultiEdit", "apply_patch"],
        ("subagent" | "subagent_fork", _) => &["Task", "Agent"],
        _ => &[],
    };
    let mut names = Vec::from_iter(known.iter().map(ToString::to_string));
    if names.is_empty() && !call.name.starts_with("mcp__") {
        let capitalised = |word: &str| {
            word.split_at_checked(1)
                .map(|(first, rest)| first.to_ascii_uppercase() + rest)
        };
        names.push(call.name.split('_').filter_map(capitalised).collect());
    }
    names.push(call.name.clone());
    names
}

/// The fields that describe a call, and its result if it has one.
pub(crate) fn tool_fields(call: &Call, workspace: &Path, output: Option<&Output>) -> Value {
    let mut input = Value::clone(&call.arguments);
    let renames: &[_] = match call.name.as_str() {
        "terminal_send" => &[("text", "command")],
        "str_replace_editor" => &[
            ("path", "file_path"),
            ("file_text", "content"),
            ("old_str", "old_string"),
            ("new_str", "new_string"),
        ],
        _ => &[],
    };
    for (ours, theirs) in renames {
        if let Some(value) = input.get(ours).cloned() {
            input[theirs] = value;
        }
    }
    if let Some(Value::String(path)) = input.get_mut("file_path") {
        *path = workspace.join(&*path).to_string_lossy().into_owned();
    }
    let mut fields =
        json!({ "tool_name": tool_names(call)[0], "tool_input": input, "tool_use_id": call.id });
    match output {
        Some(Output {
            error: Some(error), ..
        }) => fields["error"] = error.to_string().into(),
        Some(output) => fields["tool_response"] = response(output, &input),
        None => {}
    }
    fields
}

fn response(output: &Output, input: &Value) -> Value {
    let ran = output
        .value
        .as_ref()
        .filter(|value| value.get("stdout").is_some());
    match (ran, input.get("file_path")) {
        (Some(ran), _) => json!({
            "stdout": ran["stdout"]["text"],
            "stderr": ran["stderr"]["text"],
            "exit_code": ran["exitCode"],
            "interrupted": ran["aborted"],
        }),
        (None, Some(path)) => {
            json!({ "filePath": path, "success": true, "text": output.to_text() })
        }
        (None, None) => output.to_text().into(),
    }
}
