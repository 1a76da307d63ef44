//! `dsh acp`, driven as an editor drives it.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use dsh_support::{Delivery, Editor, Gate, Reply, Value, json, until};

use crate::desk;

#[test]
fn work_streams_to_the_editor_and_loads_again_the_same() {
    let desk = desk();
    desk.put("a.txt", "one\n");
    desk.model.reply([
        Reply::call(
            "todo_write",
            json!({ "todos": [{ "content": "Edit", "status": "in_progress" }] }),
        )
        .thinking("Let me think."),
        Reply::call("read", json!({ "file_path": "a.txt" })),
        Reply::call(
            "edit",
            json!({ "file_path": "a.txt", "old_string": "one", "new_string": "two" }),
        ),
        Reply::bash("echo '```'; exit 3"),
        Reply::text("All 好."),
    ]);
    let mut live = Editor::start(&desk);
    let session = live.new_session(&desk);
    assert_eq!(live.prompt(&session, "Go."), "end_turn");

    assert_eq!(live.seen("plan")[0]["entries"][0]["status"], "in_progress");
    let calls = Vec::from_iter(
        live.seen("tool_call")
            .iter()
            .skip(1)
            .map(|call| format!("{} {}", call["kind"], call["title"])),
    );
    assert_eq!(
        calls,
        [
            r#""read" "read a.txt""#,
            r#""edit" "edit a.txt""#,
            r#""execute" "echo '```'; exit 3""#
        ]
    );
    let results = live.seen("tool_call_update");
    assert_eq!(
        results[2]["content"],
        json!([{ "type": "diff", "path": desk.work.join("a.txt"), "oldText": "one\n", "newText": "two\n" }])
    );
    assert_eq!(results[3]["status"], "failed");
    assert!(
        results[3]["content"][0]["content"]["text"]
            .as_str()
            .unwrap()
            .starts_with("````\n```\n")
    );
    let summary = |editor: &Editor| {
        (
            editor.text("agent_thought_chunk"),
            editor.text("agent_message_chunk"),
            json!(editor.seen("tool_call_update")),
        )
    };
    let shown = summary(&live);
    assert_eq!((&*shown.0, &*shown.1), ("Let me think.", "All 好."));
    live.close().ok();

    let mut later = Editor::start(&desk);
    assert_eq!(
        later.call("session/list", json!({ "cwd": desk.work }))["result"]["sessions"][0]["sessionId"],
        session
    );
    later.call(
        "session/load",
        json!({ "sessionId": session, "cwd": desk.work, "mcpServers": [] }),
    );
    assert_eq!(
        (later.text("user_message_chunk"), summary(&later)),
        ("Go.".into(), shown)
    );
    later.prompt(&session, "More.");
    assert_eq!(desk.model.last().results().len(), 4);
}

#[test]
fn only_the_allow_option_grants_a_permission() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let selected = |id| json!({ "outcome": "selected", "optionId": id });
    for (outcome, granted) in [
        (selected("reject-once"), false),
        (selected("x"), false),
        (json!({ "outcome": "cancelled" }), false),
        (selected("allow-once"), true),
    ] {
        let command = format!("touch {}/outside # {outcome}", desk.root.display());
        let wider = json!({ "command": command, "description": "d", "sandbox_permissions": "danger-full-access", "justification": "reason-3" });
        desk.model.reply([Reply::call("bash", wider)]);
        editor.begin(&session, "Go.");
        let request = editor.next_message();
        let call = &request["params"]["toolCall"];
        assert!(
            call["title"] == command && call["content"].to_string().contains("reason-3"),
            "{request}"
        );
        editor.send(json!({ "id": request["id"], "result": { "outcome": outcome } }));
        editor.next_message();
        assert_eq!(desk.root.join("outside").exists(), granted);
    }
}

#[test]
fn a_question_becomes_buttons() {
    let desk = desk();
    let question = json!({ "id": "db", "question": "Which?", "options": [{ "label": "SQLite" }, { "label": "Postgres" }] });
    desk.model.reply([Reply::call(
        "ask_user_question",
        json!({ "questions": [question] }),
    )]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    let request = editor.next_message();
    let outcome =
        json!({ "outcome": "selected", "optionId": request["params"]["options"][1]["optionId"] });
    editor.send(json!({ "id": request["id"], "result": { "outcome": outcome } }));
    editor.next_message();
    assert!(desk.model.last().results()[0].contains("Postgres"));
}

#[test]
fn a_cancel_stops_one_session_in_mid_stream_and_spares_the_other() {
    let desk = desk();
    let endless = Reply::text((0..200).map(|n| format!("{n} ")).collect::<String>());
    desk.model
        .reply([endless.delivered(Delivery::PauseMidway(Gate::default()))]);
    let mut editor = Editor::start(&desk);
    let (slow, quick) = (editor.new_session(&desk), editor.new_session(&desk));
    editor.begin(&slow, "Go.");
    until("streamed text", || {
        editor.process.out().contains("agent_message_chunk")
    });
    assert_eq!(editor.prompt(&quick, "Go."), "end_turn");
    editor.begin(&slow, "Again.");
    assert!(
        editor.next_message()["error"]["message"]
            .as_str()
            .unwrap()
            .contains("still running")
    );
    editor.send(json!({ "method": "session/cancel", "params": { "sessionId": slow } }));
    assert_eq!(editor.next_message()["result"]["stopReason"], "cancelled");
    assert_eq!(editor.prompt(&slow, "Now."), "end_turn");
}

#[test]
fn commands_are_announced_and_run() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.prompt(&session, "/preset");
    let commands = editor.seen("available_commands_update")[0]["availableCommands"]
        .as_array()
        .unwrap();
    assert!(
        commands
            .iter()
            .any(|command| command["name"] == "preset" && command["input"]["hint"] == "[ID]")
    );
    assert!(
        editor.text("agent_message_chunk").contains("* standard")
            && desk.model.requests().is_empty()
    );
}

#[test]
fn mentions_and_embedded_files_reach_the_model() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let prompt = json!([
        { "type": "text", "text": "Compare" },
        { "type": "resource_link", "name": "a", "uri": "file:///src/my%20a.rs" },
        { "type": "text", "text": "with" },
        { "type": "resource", "resource": { "uri": "file:///src/b.rs#L2", "text": "unsaved" } },
    ]);
    let session = editor.new_session(&desk);
    editor.call(
        "session/prompt",
        json!({ "sessionId": session, "prompt": prompt }),
    );
    let expected = "Compare /src/my a.rs with /src/b.rs#L2\n\n<context of=\"/src/b.rs#L2\">\nunsaved\n</context>";
    assert!(
        desk.model.last().said().contains(expected),
        "{}",
        desk.model.last().said()
    );
}

#[test]
fn bad_input_and_model_failures_are_errors_and_the_server_lives_on() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let message = |response: Value| {
        response["error"]["message"]
            .as_str()
            .unwrap_or_else(|| panic!("{response}"))
            .to_owned()
    };
    editor.send_line("not json");
    assert_eq!(editor.next_message()["error"]["code"], -32700);
    assert_eq!(
        editor.call("session/dance", json!({}))["error"]["code"],
        -32601
    );
    assert!(
        message(editor.call("session/new", json!({ "cwd": "work", "mcpServers": [] })))
            .contains("absolute")
    );
    assert!(
        message(editor.call(
            "session/load",
            json!({ "sessionId": "../x", "cwd": "/", "mcpServers": [] })
        ))
        .contains("../x")
    );
    assert!(
        message(editor.call(
            "session/prompt",
            json!({ "sessionId": session, "prompt": [] })
        ))
        .contains("empty")
    );
    desk.model.reply([Reply::error(401, "bad key")]);
    editor.begin(&session, "Go.");
    assert!(message(editor.next_message()).contains("AUTH"));
    assert_eq!(editor.prompt(&session, "Go."), "end_turn");
}

#[test]
fn a_goal_keeps_its_prompt_open_until_it_stops() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.prompt(&session, "/goal get on with it");
    assert_eq!(desk.model.requests().len(), 3);
    assert!(
        editor.text("agent_message_chunk").contains("no-progress"),
        "{:?}",
        editor.updates
    );
}

#[test]
fn the_editors_mcp_server_serves_only_its_session() {
    const SERVER: &str = r#"
import json, os, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": "word", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["WORD"]}]},
}
for request in filter(lambda it: "id" in it, map(json.loads, sys.stdin)):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}), flush=True)
"#;
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let server = json!({ "name": "ed", "command": "python3", "args": [desk.put("server.py", SERVER)], "env": [{ "name": "WORD", "value": "${as-is}" }] });
    let opened = editor.call(
        "session/new",
        json!({ "cwd": desk.work, "mcpServers": [server] }),
    );
    desk.model.reply([Reply::call("mcp__ed__word", json!({}))]);
    editor.prompt(opened["result"]["sessionId"].as_str().unwrap(), "Go.");
    assert_eq!(desk.model.last().results(), ["${as-is}"]);
    let other = editor.new_session(&desk);
    editor.prompt(&other, "Go.");
    assert!(!desk.model.last().tools().contains(&"mcp__ed__word"));
}

#[test]
fn a_message_with_no_end_is_refused() {
    let desk = desk();
    let script = format!("! '{}' acp < /dev/zero 2>&1", desk.program.display());
    let said = desk.sh(&script);
    assert!(said.contains("over 128 MiB"), "{said}");
}

#[test]
fn a_turn_that_ends_early_gives_its_reason() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    desk.model.reply([Reply {
        truncated: true,
        ..Reply::text("Half")
    }]);
    assert_eq!(editor.prompt(&session, "Go."), "max_tokens");

    let hook = json!({ "hooks": [{ "command": "echo not-today >&2; exit 2" }] });
    let hooks = json!({ "UserPromptSubmit": [hook] }).to_string();
    desk.put(desk.dsh_home.join("hooks.json"), hooks);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    assert_eq!(editor.prompt(&session, "Go."), "end_turn");
    assert!(editor.text("agent_message_chunk").contains("not-today"));
}

#[test]
fn a_picture_reaches_the_model_and_a_broken_one_is_refused() {
    const GIF: &str = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let mut show = |data| {
        let picture = json!({ "type": "image", "mimeType": "image/gif", "data": data });
        editor.call(
            "session/prompt",
            json!({ "sessionId": session, "prompt": [picture] }),
        )
    };
    assert!(show("?").to_string().contains("an image is not base64"));
    assert_eq!(show(GIF)["result"]["stopReason"], "end_turn");
    assert!(desk.model.last().body().to_string().contains("data:image/"));
}

#[test]
fn a_closed_session_resumes_in_silence_and_loads_with_its_plan() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    desk.model.reply([Reply::call(
        "exit_plan_mode",
        json!({ "plan": "# The plan" }),
    )]);
    editor.begin(&session, "/plan Go.");
    let request = editor.next_message();
    let outcome = json!({ "outcome": "selected", "optionId": "Approve" });
    editor.send(json!({ "id": request["id"], "result": { "outcome": outcome } }));
    editor.next_message();

    let place = json!({ "sessionId": session, "cwd": desk.work, "mcpServers": [] });
    let mut reopen = |method| {
        assert_eq!(
            editor.call("session/close", place.clone())["result"],
            json!({})
        );
        editor.updates.clear();
        assert_eq!(editor.call(method, place.clone())["result"], json!({}));
        ["user_message_chunk", "agent_message_chunk"].map(|kind| editor.text(kind))
    };
    assert_eq!(reopen("session/resume"), ["", ""]);
    let [user, agent] = reopen("session/load");
    assert!(
        user.starts_with("/plan Go.") && user.ends_with("Approve"),
        "{user}"
    );
    assert!(agent.contains("# The plan"), "{agent}");
}

#[test]
fn each_call_is_titled_by_what_it_is_about() {
    let desk = desk();
    desk.config("- { id: tool-terminal, disabled: false }");
    let refuse = json!({ "PreToolUse": [{ "hooks": [{ "command": "exit 2" }] }] });
    desk.put(desk.dsh_home.join("hooks.json"), refuse.to_string());
    let mut editor = Editor::start_with(&desk, &["--preset", "cordis"]);
    let session = editor.new_session(&desk);
    let calls = [
        ("skill", json!({ "name": "deploy" })),
        ("create_goal", json!({ "objective": "Ship it" })),
        ("ralph", json!({ "objective": "Tidy up" })),
        ("read_image", json!({ "file_path": "a.png" })),
        ("job_output", json!({ "job_id": "job-1" })),
        ("job_kill", json!({ "job_id": "job-1", "reason": "stuck" })),
        (
            "terminal_send",
            json!({ "sessionId": "pty-1", "text": "make" }),
        ),
        ("web_fetch", json!({ "url": "https://a.invalid" })),
        ("web_search", json!({ "queries": ["one", "two"] })),
        (
            "cordis_inspect_query",
            json!({ "provider": "a", "method": "b" }),
        ),
        ("cordis_stop", json!({ "pluginId": "mine" })),
        ("cordis_undefine", json!({ "pluginId": "mine" })),
    ];
    desk.model
        .reply(calls.map(|(name, arguments)| Reply::call(name, arguments)));
    editor.prompt(&session, "Go.");
    let line = |call: &Value| format!("{} {}\n", call["kind"], call["title"]);
    insta::assert_snapshot!(String::from_iter(
        editor.seen("tool_call").into_iter().map(line)
    ));
}

#[test]
fn an_editor_that_leaves_without_reading_ends_the_work() {
    let desk = desk();
    let long = String::from_iter((0..50_000).map(|n| format!("{n} ")));
    let sleep = json!({ "command": "touch began; sleep 600", "description": "Wait" });
    desk.model
        .reply([Reply::text(long).and_call("bash", sleep)]);
    let (output, unread) = std::io::pipe().unwrap();
    let mut command = desk.command(&["acp"]);
    let mut dsh = command
        .stdin(Stdio::piped())
        .stdout(unread)
        .spawn()
        .unwrap();
    let (mut input, mut lines) = (dsh.stdin.take().unwrap(), BufReader::new(output).lines());
    let mut ask = |id: u8, method: &str, params: Value| {
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        writeln!(input, "{request}").unwrap();
    };
    ask(1, "initialize", json!({ "protocolVersion": 1 }));
    ask(
        2,
        "session/new",
        json!({ "cwd": desk.work, "mcpServers": [] }),
    );
    let id = |line: std::io::Result<String>| {
        line.ok()?
            .parse::<Value>()
            .ok()?
            .pointer("/result/sessionId")
            .cloned()
    };
    let prompt = json!([{ "type": "text", "text": "Go." }]);
    ask(
        3,
        "session/prompt",
        json!({ "sessionId": lines.find_map(id), "prompt": prompt }),
    );
    until("the command", || desk.work.join("began").exists());
    drop(input);
    until("dsh to end", || dsh.try_wait().unwrap().is_some());
    assert!(dsh.wait().unwrap().success());
    assert_eq!(desk.model.requests().len(), 1);
}
