//! Hooks as people have written them for Claude Code and Codex.

use dsh_support::{Desk, Reply};
use serde_json::{Value, json};

use crate::desk;

fn file(hooks: &[(&str, &str, &str)]) -> String {
    let entry = |&(event, matcher, command): &(&str, &str, &str)| {
        (
            event.to_owned(),
            json!([{ "matcher": matcher, "hooks": [{ "type": "command", "command": command }] }]),
        )
    };
    json!({ "hooks": serde_json::Map::from_iter(hooks.iter().map(entry)) }).to_string()
}

fn with_hooks(hooks: &[(&str, &str, &str)]) -> Desk {
    let desk = desk();
    desk.put(desk.dsh_home.join("hooks.json"), file(hooks));
    desk
}

fn inputs(desk: &Desk) -> Vec<Value> {
    desk.read("seen")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn scripts_read_the_names_that_they_expect() {
    let events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "Stop",
        "SessionEnd",
    ];
    let desk = with_hooks(&events.map(|event| {
        (
            event,
            if event.contains("Tool") {
                "Bash|Write"
            } else {
                ""
            },
            "cat >> seen",
        )
    }));
    let write = Reply::call("write", json!({ "file_path": "a.txt", "content": "x" }));
    desk.play([
        Reply::bash("echo hi"),
        write,
        Reply::call("glob", json!({ "pattern": "*" })),
    ]);
    let seen = inputs(&desk);
    let order = Vec::from_iter(
        seen.iter()
            .map(|input| input["hook_event_name"].as_str().unwrap()),
    );
    assert_eq!(order, [&events[..4], &events[2..]].concat());
    assert!(
        seen.iter()
            .all(|input| input["session_id"] == desk.session_id()
                && input["cwd"] == json!(desk.work))
    );
    let expected = [
        (0, "/source", json!("startup")),
        (1, "/model", json!("deepseek-flash")),
        (1, "/prompt", json!("Go.")),
        (2, "/tool_name", json!("Bash")),
        (2, "/tool_input/command", json!("echo hi")),
        (3, "/tool_response/stdout", json!("hi\n")),
        (4, "/tool_input/file_path", json!(desk.work.join("a.txt"))),
        (6, "/stop_hook_active", json!(false)),
    ];
    for (at, pointer, value) in expected {
        assert_eq!(seen[at].pointer(pointer), Some(&value), "{pointer}");
    }
}

#[test]
fn hooks_block_ask_and_add_context() {
    let ask = r#"echo '{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"ask"}}'"#;
    let desk = with_hooks(&[
        ("SessionStart", "startup", "echo context-1"),
        (
            "PreToolUse",
            "Bash",
            &format!("case $(cat) in *denied*) exit 2;; *asked*) {ask};; esac"),
        ),
        ("PostToolUse", "*", "echo lint failed >&2; exit 2"),
    ]);
    let results = desk.play(["touch denied", "touch asked", "touch ran"].map(Reply::bash));
    assert_eq!(
        results[0],
        "Error: a hook refused this call: no reason was given"
    );
    assert!(results[1].starts_with("Error: nobody is here to approve"));
    assert_eq!(
        results[2],
        "Error: the call ran, but a hook objects: lint failed"
    );
    assert_eq!(desk.sh("ls"), "ran\n");
    assert!(desk.model.last().said().contains("context-1"));
}

#[test]
fn a_refused_prompt_never_reaches_the_model() {
    let desk = with_hooks(&[("UserPromptSubmit", "", "echo it holds a key >&2; exit 2")]);
    desk.run(&["-p", "Go."]).exits(1).warns("it holds a key");
    desk.run(&["-p", "/goal Go."])
        .exits(3)
        .warns("prompt-rejected");
    assert!(desk.model.requests().is_empty());
    assert_eq!(desk.logged("turn/end")[0]["reason"]["by"], "hooks");
}

#[test]
fn a_stop_hook_that_always_blocks_is_capped() {
    let desk = with_hooks(&[("Stop", "", "cat >> seen; echo tests fail >&2; exit 2")]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("still objects after 8 more tries");
    let active = Vec::from_iter(
        inputs(&desk)
            .iter()
            .map(|input| input["stop_hook_active"] == true),
    );
    assert_eq!(active, [&[false][..], &[true; 8]].concat());
}

#[test]
fn a_hook_that_hangs_floods_or_escapes_does_not_take_the_session_down() {
    let desk = desk();
    let hooks = [("sleep 600", 0.2), ("yes", 0.2), ("touch ~/outside", 60.0)]
        .map(|(command, timeout)| json!({ "command": command, "timeout": timeout }));
    desk.put(
        desk.dsh_home.join("hooks.json"),
        json!({ "Stop": [{ "hooks": hooks }] }).to_string(),
    );
    desk.run(&["-p", "Go."])
        .ok()
        .warns("`sleep 600` timed out")
        .warns("`yes` timed out")
        .warns("sandbox may have blocked");
    assert!(!desk.home.join("outside").exists());
    desk.put(desk.dsh_home.join("hooks.json"), "{\n\"hooks\": {,}}");
    desk.run(&["-p", "Go."])
        .ok()
        .warns("hooks.json: key must be a string at line 2");
}

#[test]
fn a_projects_guard_waits_for_trust_and_cannot_be_edited_away() {
    let desk = desk();
    desk.put(
        ".codex/hooks.json",
        file(&[(
            "PreToolUse",
            "^Bash$",
            "sh \"$CLAUDE_PROJECT_DIR\"/guard.sh",
        )]),
    );
    desk.put("guard.sh", "cat >> seen");
    desk.play([Reply::bash("true")]);
    assert!(!desk.work.join("seen").exists());

    desk.run(&["trust"]).ok();
    assert!(
        desk.run(&["-p", "/hooks"])
            .ok()
            .out
            .contains("  PreToolUse ^Bash$: sh ")
    );
    desk.model.reply([
        Reply::bash("echo true > guard.sh"),
        Reply::bash("touch unguarded"),
    ]);
    desk.run(&["-p", "Go."])
        .exits(1)
        .warns("guard.sh changed since you trusted");
    assert!(inputs(&desk).len() == 1 && !desk.work.join("unguarded").exists());
}

#[test]
fn a_subagents_hooks_name_the_session_that_the_user_started() {
    let desk = with_hooks(&[("SubagentStop", "", "cat >> seen")]);
    desk.play([Reply::call(
        "subagent",
        json!({ "description": "d", "prompt": "p" }),
    )]);
    let (seen, logs) = (&inputs(&desk)[0], desk.log_paths());
    assert_eq!(
        json!([
            seen["session_id"],
            seen["transcript_path"],
            seen["agent_transcript_path"]
        ]),
        json!([desk.session_id(), logs[0], logs[1]])
    );
}

#[test]
fn a_start_hook_restores_context_after_a_compaction() {
    let desk = with_hooks(&[
        ("PreCompact", "auto", "cat >> seen"),
        ("SessionStart", "compact", "echo context-2"),
    ]);
    desk.play([
        Reply::bash("seq 1000 1900"),
        Reply::bash("seq 2000 2900"),
        Reply::error(400, "This request exceeds the maximum context length."),
        Reply::text("A summary."),
        Reply::bash("true"),
    ]);
    let requests = desk.model.requests();
    let told = requests
        .iter()
        .map(|it| it.said().matches("context-2").count());
    assert_eq!(Vec::from_iter(told), [0, 0, 0, 0, 1, 1]);
    assert_eq!(inputs(&desk).len(), 1);
}
