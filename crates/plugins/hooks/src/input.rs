//! What a hook reads on stdin, in the words that scripts for other agents look for.

use std::path::Path;

use dsh_agent::Agent;
use dsh_tools::{Call, Output};
use serde_json::{Map, Value, json};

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

/// Our name and theirs, for each argument that has two.
fn renames(call: &Call) -> &'static [(&'static str, &'static str)] {
    match call.name.as_str() {
        "bash" => &[("timeoutMs", "timeout")],
        "terminal_send" => &[("text", "command")],
        "str_replace_editor" => &[
            ("path", "file_path"),
            ("file_text", "content"),
            ("old_str", "old_string"),
            ("new_str", "new_string"),
        ],
        _ => &[],
    }
}

/// A call's arguments under both names, with its file's whole path.
fn tool_input(call: &Call, workspace: &Path) -> Value {
    let mut input = Value::clone(&call.arguments);
    for (ours, theirs) in renames(call) {
        if let Some(value) = input.get(ours).cloned() {
            input[theirs] = value;
        }
    }
    if let Some(Value::String(path)) = input.get_mut("file_path") {
        *path = workspace.join(&*path).to_string_lossy().into_owned();
    }
    input
}

/// The arguments that a hook's `updatedInput` stands for, unless they change nothing.
/// The error names a change that the tool, whose schema this is, would ignore.
pub(crate) fn rewritten(
    call: &Call,
    workspace: &Path,
    schema: &Value,
    mut input: Map<String, Value>,
) -> Result<Option<Value>, String> {
    let shown = tool_input(call, workspace);
    // A script for another agent cannot know to repeat these.
    let required = schema["required"].as_array().into_iter().flatten();
    let implied = required.filter_map(Value::as_str).chain(["workdir"]);
    for (key, value) in implied.filter_map(|key| Some((key, shown.get(key)?))) {
        input.entry(key).or_insert_with(|| value.clone());
    }
    if shown.as_object() == Some(&input) {
        return Ok(None);
    }
    for &(ours, theirs) in renames(call) {
        if let Some(value) = input.shift_remove(theirs)
            && (value != shown[theirs] || !input.contains_key(ours))
        {
            input.insert(ours.into(), value);
        }
    }
    let known = schema["properties"].as_object().filter(|it| !it.is_empty());
    let is_ignored = |key: &&String| {
        input[*key] != shown[*key] && known.is_some_and(|known| !known.contains_key(*key))
    };
    match input.keys().find(is_ignored) {
        Some(key) => Err(format!(
            "its `updatedInput` sets `{key}`, which `{}` does not take",
            call.name
        )),
        None => Ok(Some(input.into())),
    }
}

/// The fields that describe a call, and its result if it has one.
pub(crate) fn tool_fields(call: &Call, workspace: &Path, output: Option<&Output>) -> Value {
    let input = tool_input(call, workspace);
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
