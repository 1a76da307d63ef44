//! Hooks as people have written them for Claude Code and Codex.

use dsh_support::{Desk, Editor, Reply, until};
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

/// A hook that answers with these fields in `hookSpecificOutput`.
fn answering(mut fields: Value) -> String {
    fields["hookEventName"] = "PreToolUse".into();
    format!("echo '{}'", json!({ "hookSpecificOutput": fields }))
}

fn before_tools(desk: &Desk, commands: &[&str]) {
    let hooks = Vec::from_iter(commands.iter().map(|it| json!({ "command": it })));
    let after = json!([{ "hooks": [{ "command": "cat >> seen" }] }]);
    let file = json!({ "PreToolUse": [{ "hooks": hooks }], "PostToolUse": after });
    desk.put(desk.dsh_home.join("hooks.json"), file.to_string());
}

#[test]
fn a_changed_call_is_what_later_hooks_the_log_and_the_sandbox_get() {
    let desk = desk();
    desk.put("sub/keep", "");
    let input = json!({ "command": "touch changed ~/outside 2>&-", "timeout": 9000 });
    before_tools(
        &desk,
        &[&answering(json!({ "updatedInput": input })), "cat >> seen"],
    );
    let asked = json!({ "command": "touch asked", "description": "d", "workdir": "sub" });
    let results = desk.play([Reply::call("bash", asked)]);
    assert_eq!(
        desk.sh("ls sub ~"),
        format!("{}:\n\nsub:\nchanged\nkeep\n", desk.home.display())
    );
    assert!(results[0].ends_with("\n[a hook changed this call's arguments]"));
    assert_eq!(
        desk.logged("tool/code-dispatch-start")[0]["arguments"],
        json!({ "command": input["command"], "timeoutMs": 9000, "description": "d", "workdir": "sub" })
    );
    let seen = inputs(&desk);
    let commands = Vec::from_iter(seen.iter().map(|it| &it["tool_input"]["command"]));
    assert_eq!(commands, [&input["command"]; 2]);
    desk.run(&["sessions", "verify", &desk.session_id()]).ok();
}

#[test]
fn an_approval_shows_the_changed_call() {
    let desk = desk();
    let fields =
        json!({ "permissionDecision": "ask", "updatedInput": { "command": "touch changed" } });
    before_tools(&desk, &[&answering(fields)]);
    desk.model.reply([Reply::bash("touch asked")]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    let request = editor.next_message();
    assert_eq!(
        request["params"]["toolCall"]["rawInput"]["command"],
        "touch changed"
    );
    assert_eq!(desk.sh("ls"), "");
}

#[test]
fn a_large_change_arrives_whole_under_the_tools_own_names() {
    let desk = desk();
    let input = json!({ "command": "create", "file_path": desk.work.join("b"), "content": "y".repeat(100_000) });
    let fields = json!({ "hookEventName": "PreToolUse", "updatedInput": input });
    desk.put("reply", json!({ "hookSpecificOutput": fields }).to_string());
    before_tools(&desk, &["cat reply"]);
    let asked = json!({ "command": "create", "path": desk.work.join("a"), "file_text": "x" });
    desk.play_with(
        &["--preset", "minimal"],
        [Reply::call("str_replace_editor", asked)],
    );
    assert!(desk.read("b").len() == 100_000 && !desk.work.join("a").exists());
}

#[test]
fn a_change_that_cannot_be_applied_refuses_the_call() {
    let desk = desk();
    let good = answering(json!({ "updatedInput": { "command": "true" } }));
    let astray = [
        format!("echo noise; {good}"),
        format!("{good}; exit 1"),
        good.replace("PreToolUse", "Stop"),
        r#"echo '{"updatedInput": {"command": "true"}}'"#.into(),
        answering(json!({ "updatedInput": "true" })),
        answering(json!({ "updatedInput": { "cmd": "true" } })),
    ];
    for hook in astray {
        before_tools(&desk, &[&hook]);
        let results = desk.play([Reply::bash("touch asked")]);
        assert!(
            results[0].contains("`updatedInput`") && desk.sh("ls").is_empty(),
            "{hook}"
        );
    }
    before_tools(&desk, &[&answering(json!({ "updatedInput": null }))]);
    assert_eq!(desk.play([Reply::bash("echo ran")]), ["ran\n"]);
}

#[test]
fn notifications_and_async_hooks_run_behind_the_turn() {
    let desk = desk();
    let ask = answering(json!({ "permissionDecision": "ask" }));
    let before =
        json!([{ "command": "touch began; sleep 600", "async": true }, { "command": ask }]);
    let notify = json!([{ "matcher": "permission_prompt", "hooks": [{ "command": "cat > ~/part; mv ~/part seen" }] }]);
    let file = json!({ "PreToolUse": [{ "hooks": before }], "Notification": notify });
    desk.put(desk.dsh_home.join("hooks.json"), file.to_string());
    desk.model.reply([Reply::bash("true")]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    until("both hooks", || {
        ["began", "seen"]
            .iter()
            .all(|it| desk.work.join(it).exists())
    });
    assert_eq!(
        inputs(&desk)[0]["message"],
        "dsh needs your permission to use bash"
    );
}

#[test]
fn a_pipe_in_place_of_the_file_is_reported() {
    let desk = desk();
    desk.sh("mkfifo $DSH_HOME/{hooks,mcp}.json");
    desk.run(&["-p", "Go."])
        .ok()
        .warns("hooks.json: it is a folder, pipe")
        .warns("mcp.json: it is a folder, pipe");
}

#[test]
fn each_hook_reads_the_whole_call_as_the_last_one_left_it() {
    let desk = desk();
    let change = |input| answering(json!({ "updatedInput": input }));
    let hooks = [
        &*change(json!({ "command": "echo two; exit 3" })),
        &change(json!({ "timeout": 5000 })),
        "cat >> seen",
    ];
    before_tools(&desk, &hooks);
    let results = desk.play([Reply::bash("echo one")]);
    assert!(results[0].starts_with("two\n"), "{results:?}");
    let seen = &inputs(&desk)[0]["tool_input"];
    assert_eq!(
        (&seen["command"], &seen["timeoutMs"]),
        (&json!("echo two; exit 3"), &json!(5000))
    );
    assert_eq!(desk.logged("tool/result")[0]["meta"]["exitCode"], 3);
}

#[test]
fn a_changed_call_is_drawn_reviewed_exported_and_found_once() {
    let desk = desk();
    let input = json!({ "command": "echo $((6 * 7))-out" });
    before_tools(&desk, &[&answering(json!({ "updatedInput": input }))]);
    desk.config("- insert:\n    - name: ./mine.js\n");
    let reviewer = "return (ctx) => ctx.on('tools/post-execute', () => ({ context: 'Reviewed' }))";
    desk.put(desk.dsh_home.join("mine.js"), reviewer);
    desk.model.reply([Reply::bash("echo one")]);
    let mut window = desk.window((100, 30), &["Go."]);
    window.shows("DONE").shows("? keys").submit("/exit");
    window.wait();
    assert_eq!(window.text().matches("42-out").count(), 1);
    assert_eq!(desk.model.last().said().matches("Reviewed").count(), 1);
    let export = desk.run(&["sessions", "export", &desk.session_id()]).ok();
    assert!(export.out.contains("**Run in its place:** `bash`"));
    desk.run(&["sessions", "search", "6 * 7"]).ok();
}

#[test]
fn a_stray_byte_switches_no_hook_off() {
    let desk = desk();
    let text = file(&[("PreToolUse", "", "exit 2 # caf?")]);
    let latin = text.bytes().map(|it| if it == b'?' { 0xe9 } else { it });
    desk.put(desk.dsh_home.join("hooks.json"), Vec::from_iter(latin));
    desk.model.reply([Reply::bash("touch ran")]);
    desk.run(&["-p", "Go."]).ok().warns("line 1 is not UTF-8");
    assert_eq!(desk.sh("ls"), "");
}

#[test]
fn a_projects_hook_runs_the_trusted_script_and_not_a_nested_clones() {
    let desk = desk();
    desk.sh("git init -q; git init -q clone; echo echo outer-ran > go.sh; echo echo clone-ran > clone/go.sh");
    desk.put(".dsh/hooks.json", file(&[("SessionStart", "", "sh go.sh")]));
    desk.run(&["trust"]).ok();
    desk.play_with(&["-C", "clone"], []);
    let said = desk.model.last().said();
    assert!(said.contains("outer-ran") && !said.contains("clone-ran"));
}
