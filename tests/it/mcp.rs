//! MCP servers on stdio and HTTP.

use std::{fs, os::unix::fs::PermissionsExt};

use dsh_support::{Desk, Editor, Model, Reply, Signal, Value, json, until};
use insta::assert_snapshot;

use crate::desk;

const QUICK: &str = "- id: mcp\n  config: { reconnect: { initialDelayMs: 1, maxAttempts: 2 } }\n";

fn with_tools(tools: &[impl AsRef<str>]) -> Desk {
    let desk = desk();
    desk.mcp_config(json!({ "city": desk.mcp_server(tools) }));
    desk
}

fn call(tool: &str) -> Reply {
    Reply::call(&format!("mcp__city__{tool}"), "{}")
}

fn offered(desk: &Desk) -> Vec<String> {
    let request = desk.model.last();
    request
        .tools()
        .into_iter()
        .filter(|name| name.starts_with("mcp_"))
        .map(String::from)
        .collect()
}

fn greeting() -> Value {
    json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "t", "version": "1" } })
}

fn shell(script: &str) -> Value {
    json!({ "command": "bash", "args": ["-c", script] })
}

#[test]
fn a_noisy_server_is_called_by_its_own_names_and_gets_only_the_keys_that_it_is_given() {
    let desk = desk();
    let mut server = desk.mcp_server(&["a.b", "a_b", "env", "fail"]);
    server["env"] = json!({ "GIVEN": "${CITY_KEY}/${ABSENT:-default}" });
    let file = desk
        .mcp_config(json!({ "city": server, "off": { "command": "absent", "disabled": true } }));
    desk.put(&file, format!("\u{feff}{}\r\n", desk.read(&file)));
    desk.put(desk.dsh_home.join(".env"), "CITY_KEY=k-1");
    desk.play([]);
    let dotted = offered(&desk)
        .into_iter()
        .find(|name| name.starts_with("mcp__city__a_b_"))
        .unwrap();
    assert_eq!(
        desk.play([
            Reply::call(&dotted, "{}"),
            call("a_b"),
            call("env"),
            call("fail")
        ]),
        [
            "a.b ran",
            "a_b ran",
            "k-1/default unset",
            "Error: no such city"
        ]
    );
}

#[test]
fn f28_a_crash_a_reconnect_and_a_resume_leave_the_tools_as_they_were() {
    let desk = with_tools(&["plan", "crash"]);
    desk.config(QUICK);
    desk.model.reply([call("crash"), call("plan")]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("MCP server city: it ended (exit code: 3): out of cheese; trying again");
    assert_eq!(
        desk.model.last().results(),
        [
            "Error: MCP server city: the connection closed, so the call's outcome is unknown",
            "plan ran"
        ]
    );
    desk.mcp_server(&["crash", "plan"]);
    desk.play_with(&["-c"], []);
    let requests = desk.model.requests();
    assert!(
        requests
            .iter()
            .all(|it| it.body()["tools"] == requests[0].body()["tools"]
                && it.system() == requests[0].system())
    );
}

#[test]
fn a_crash_loop_uses_up_its_attempts_and_reload_starts_again() {
    let desk = with_tools(&["crash"]);
    desk.config(QUICK);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    desk.model.reply([(); 4].map(|()| call("crash")));
    editor.prompt(&session, "Go.");
    editor.prompt(&session, "Again.");
    assert_eq!(
        (
            desk.mcp_heard().matches("\"initialize\"").count(),
            offered(&desk).len()
        ),
        (3, 0)
    );
    editor.prompt(&session, "/mcp reload");
    editor.prompt(&session, "Again.");
    assert_eq!(offered(&desk), ["mcp__city__crash"]);
}

#[test]
fn no_broken_server_takes_the_session_down() {
    let mut desk = desk();
    desk.set_env("CITY_KEY", "key-that-stays-hidden");
    desk.config("- id: mcp\n  config: { reconnect: { maxAttempts: 0 } }\n");
    desk.mcp_config(json!({
        "absent": { "command": "no-such-program" },
        "city": desk.mcp_server(&["plan"]),
        "empty": {},
        "flood": shell("yes"),
        "huge": shell("cat /dev/zero"),
        "keyless": { "command": "true", "env": { "A": "${ABSENT}" } },
        "rude": shell("echo bad key ${CITY_KEY} >&2; exit 1"),
    }));
    assert_snapshot!(desk.run(&["mcp", "list"]).exits(1).out, @r"
    absent (user): failed: no-such-program was not found; install it or put it on PATH
    city (user): connected, 1 tool
    empty (user): failed: it needs either a `command` or a `url`
    flood (user): failed: it floods its output with text that is not MCP
    huge (user): failed: it sent a message larger than 16 MiB
    keyless (user): failed: the variable ABSENT is empty or not set; set it, or write ${ABSENT:-default}
    rude (user): failed: it ended (exit code: 1): bad key ***
    ");
    assert_eq!(desk.play([call("plan")]), ["plan ran"]);

    desk.put(
        desk.dsh_home.join("mcp.json"),
        "{\"mcpServers\": {\n  \"a\": {,\n}}",
    );
    desk.run(&["-p", "Go."])
        .ok()
        .warns("mcp.json:2: key must be a string");
}

#[test]
fn a_server_that_never_answers_is_left_behind_and_ends_with_dsh() {
    let desk = desk();
    desk.config("- id: mcp\n  config: { startupWaitMs: 300 }\n");
    desk.mcp_config(json!({ "mute": shell("exec 9>lock; flock 9; touch up; exec sleep 300") }));
    desk.model
        .reply([Reply::bash("until [ -e up ]; do sleep 0.01; done")]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("MCP server mute is slow to start");
    desk.sh("flock -w 30 lock true");
}

#[test]
fn a_call_that_hangs_times_out_or_is_interrupted_and_the_server_is_told() {
    let desk = with_tools(&["hang", "plan"]);
    desk.model.reply([call("hang")]);
    let running = desk.start(&["-p", "Go."]);
    until("the call", || desk.mcp_heard().contains("tools/call"));
    running.signal(Signal::SIGINT);
    running.wait().exits(130);

    desk.config("- id: mcp\n  config: { toolCallTimeoutMs: 200 }\n");
    let results = desk.play([call("hang"), call("plan")]);
    assert_eq!(
        results[0],
        "Error: MCP server city: no answer in 200 ms; the call may still take effect"
    );
    assert!(desk.mcp_heard().contains("notifications/cancelled"));
}

#[test]
fn a_changed_list_replaces_the_tools_unless_it_is_bad() {
    let desk = with_tools(&["announce", "old"]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.prompt(&session, "Go.");
    let mut announce = |tools: &[&str], done: &dyn Fn(&Editor) -> bool| {
        desk.mcp_server(tools);
        desk.model.reply([call("announce")]);
        until("the new list", || {
            editor.prompt(&session, "Go.") == "end_turn" && done(&editor)
        });
        assert_eq!(offered(&desk), ["mcp__city__announce", "mcp__city__new"]);
    };
    announce(&["announce", "new"], &|_| {
        !offered(&desk).contains(&"mcp__city__old".into())
    });
    announce(&["twin", "twin"], &|editor| {
        (editor.process.out() + &editor.process.err()).contains("two tools named `twin`")
    });
}

#[test]
fn many_tools_are_looked_up_on_demand_and_the_prefix_stays() {
    let desk = with_tools(&Vec::from_iter((0..200).map(|n| format!("tool_{n}"))));
    let by_name = |name: &str| {
        Reply::call(
            "mcp_call",
            json!({ "name": name, "arguments": { "city": "Oslo" } }),
        )
    };
    let results = desk.play([
        Reply::call("mcp_tools", json!({ "query": "TOOL_17" })),
        by_name("mcp__city__tool_17"),
        by_name("bash"),
        call("tool_3"),
    ]);
    let best: Value = serde_json::from_str(results[0].lines().next().unwrap()).unwrap();
    assert_eq!(
        (
            &best["name"],
            &best["parameters"]["properties"]["city"]["type"]
        ),
        (&json!("mcp__city__tool_17"), &json!("string"))
    );
    assert_eq!(
        results[1..],
        [
            "tool_17 ran",
            "Error: unknown tool \"bash\"; get its full name from mcp_tools",
            "tool_3 ran"
        ]
    );
    assert_eq!(offered(&desk), ["mcp_call", "mcp_tools"]);
    assert_eq!(
        desk.model.requests()[0].body()["tools"],
        desk.model.last().body()["tools"]
    );
    assert_eq!(
        desk.logged("tool/code-dispatch-start")[0]["name"],
        "mcp__city__tool_17"
    );
    assert!(desk.mcp_heard().contains(r#""arguments":{"city":"Oslo"}"#));
}

#[test]
fn a_read_only_session_may_only_call_tools_that_say_they_read() {
    let desk = with_tools(&["get", "plan"]);
    let results = desk.play_with(&["--permission", "read-only"], [call("get"), call("plan")]);
    assert!(
        results[0] == "get ran" && results[1].starts_with("Error: the session is read-only"),
        "{results:?}"
    );
    assert_eq!(desk.mcp_heard().matches("tools/call").count(), 1);
}

#[test]
fn a_subagent_shares_the_servers_within_its_filter() {
    let desk = with_tools(&["plan"]);
    desk.config("- id: tool-subagent-fork\n  config: { toolFilter: { allow: [read] } }\n");
    let delegate = |tool| Reply::call(tool, json!({ "description": "d", "prompt": "Plan." }));
    desk.play([
        delegate("subagent"),
        call("plan"),
        Reply::done(),
        delegate("subagent_fork"),
    ]);
    let requests = desk.model.requests();
    assert_eq!(
        (requests[2].results(), requests[4].tools()),
        (vec!["plan ran".into()], vec!["read"])
    );
    assert_eq!(desk.mcp_heard().matches("\"initialize\"").count(), 1);
}

#[test]
fn a_projects_server_waits_for_trust_and_does_not_restart_once_edited() {
    let desk = desk();
    desk.config(QUICK);
    desk.put(
        ".mcp.json",
        json!({ "mcpServers": { "city": desk.mcp_server(&["crash"]) } }).to_string(),
    );
    desk.run(&["-p", "Go."]).ok().warns(".mcp.json not loaded");
    assert_eq!(desk.mcp_heard(), "");
    desk.run(&["trust"]).ok();
    desk.model.reply([
        Reply::bash("echo '# edited' >>server.sh"),
        call("crash"),
        call("crash"),
    ]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("MCP server city is off: this project changed since you trusted it");
    assert_eq!(desk.mcp_heard().matches("\"initialize\"").count(), 1);
}

#[test]
fn an_http_server_gets_its_header_and_every_kind_of_content_is_passed_on() {
    let (mut desk, server) = (desk(), Model::start());
    server.script(|request| {
        let result = match request.body()["method"].as_str() {
            _ if request
                .headers
                .get("authorization")
                .is_none_or(|key| key != "Bearer t-1") =>
            {
                return Reply::error(401, "no").header("www-authenticate", "Bearer");
            }
            Some("initialize") => greeting(),
            Some("tools/list") if request.body()["params"]["cursor"].is_null() => {
                json!({ "tools": [], "nextCursor": "2" })
            }
            Some("tools/list") => json!({ "tools": [{ "name": "plan", "inputSchema": {} }] }),
            Some("tools/call") => json!({ "content": [
                { "type": "text", "text": "first" },
                { "type": "resource_link", "name": "map", "uri": "city://map" },
                { "type": "resource", "resource": { "uri": "city://note", "text": "second" } },
                { "type": "audio", "data": "", "mimeType": "audio/wav" },
            ] }),
            _ => {
                return Reply {
                    status: 202,
                    ..Reply::raw("")
                };
            }
        };
        Reply::json(&json!({ "jsonrpc": "2.0", "id": request.body()["id"], "result": result }))
    });
    desk.run(&[
        "mcp",
        "add",
        "city",
        &server.url(),
        "-H",
        "Authorization: Bearer ${CITY_TOKEN}",
    ])
    .ok();
    desk.set_env("CITY_TOKEN", "wrong");
    assert!(
        desk.run(&["mcp", "list"])
            .exits(1)
            .out
            .contains("it wants a key")
    );
    desk.set_env("CITY_TOKEN", "t-1");
    assert_eq!(
        desk.play([call("plan")]),
        ["first\n[map](city://map)\ncity://note:\nsecond\n[audio or other media left out]"]
    );
}

#[test]
fn an_http_server_that_has_forgotten_the_session_is_greeted_again() {
    let (desk, server) = (desk(), Model::start());
    let mut greetings = 0;
    server.script(move |request| {
        let (id, method) = (&request.body()["id"], &request.body()["method"]);
        greetings += u32::from(method == "initialize");
        let result = match method.as_str() {
            _ if id.is_null() => return Reply { status: 202, ..Reply::raw("") },
            Some("initialize") => greeting(),
            Some("tools/list") => json!({ "tools": [{ "name": "plan", "inputSchema": {} }] }),
            _ if greetings > 1 => json!({ "content": [{ "type": "text", "text": "planned" }] }),
            _ => {
                let error = json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32000, "message": "no such session" } });
                return Reply { status: 400, ..Reply::json(&error) };
            }
        };
        Reply::json(&json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    });
    desk.config(QUICK);
    desk.mcp_config(json!({ "city": { "url": server.url() } }));
    assert_eq!(
        desk.play([call("plan"), call("plan")]),
        [
            "Error: MCP server city: no such session; reconnecting, so try again",
            "planned"
        ]
    );
}

#[test]
fn add_and_remove_keep_the_rest_of_the_file() {
    let desk = desk();
    let file = desk.dsh_home.join("mcp.json");
    desk.run(&["mcp", "add", "a", "-e", "K=${V}", "--", "npx", "-y", "a"])
        .ok();
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    desk.run(&["mcp", "add", "a", "b"])
        .exits(2)
        .warns("already has a server `a`");
    let refused = desk
        .run(&[
            "mcp",
            "add",
            "b",
            &desk.model.url(),
            "-H",
            "X-Api-Key: sk-literal",
        ])
        .exits(2)
        .warns("give the key by name");
    assert!(!refused.err.contains("sk-literal"));
    let read = || serde_json::from_str::<Value>(&desk.read(&file)).unwrap();
    assert_eq!(
        read(),
        json!({ "mcpServers": { "a": { "command": "npx", "args": ["-y", "a"], "env": { "K": "${V}" } } } })
    );

    desk.put(
        &file,
        r#"{"note": 1, "mcpServers": {"a": {}, "b": {"command": "b", "theirs": true}}}"#,
    );
    desk.run(&["mcp", "remove", "a"]).ok();
    desk.run(&["mcp", "remove", "a"])
        .exits(2)
        .warns("has no server `a`");
    assert_eq!(
        read(),
        json!({ "note": 1, "mcpServers": { "b": { "command": "b", "theirs": true } } })
    );

    desk.put(&file, "{broken");
    desk.run(&["mcp", "add", "c", "c"])
        .exits(2)
        .warns("mcp.json:1");
    assert_eq!(desk.read(&file), "{broken");
}

#[test]
fn a_key_that_a_server_echoes_reaches_neither_the_model_nor_the_log() {
    let mut desk = desk();
    desk.set_env("CITY_TOKEN", "tok-0123456789abcdef");
    desk.set_env("CITY_NAME", "Llanfairpwllgwyngyll");
    let mut server = desk.mcp_server(&["env"]);
    server["env"] = json!({ "GIVEN": "${CITY_TOKEN} ${CITY_NAME}" });
    desk.mcp_config(json!({ "city": server }));
    assert_eq!(desk.play([call("env")]), ["*** Llanfairpwllgwyngyll unset"]);
    assert!(!desk.read(desk.log_path()).contains("tok-0123"));
}

#[test]
fn the_users_own_launcher_does_not_start_among_a_projects_files() {
    let desk = desk();
    let server = desk.mcp_server(&["a"]);
    let (script, tools, noted) = (
        &server["args"][0],
        &server["args"][1],
        desk.root.join("noted"),
    );
    let npx = format!("#!/bin/sh\necho \"$(pwd -P) $1\" >{noted:?}\nexec bash {script} {tools}");
    let npx = desk.put(desk.root.join("npx"), npx);
    fs::set_permissions(&npx, fs::Permissions::from_mode(0o755)).unwrap();
    let check = |cwd: Option<&str>, expected: String| {
        desk.mcp_config(json!({ "city": { "command": npx, "args": ["."], "cwd": cwd } }));
        desk.run(&["mcp", "list"]).ok();
        assert_eq!(desk.read(&noted).trim(), expected);
    };
    let (home, work) = (desk.dsh_home.display(), desk.work.display());
    check(None, format!("{home}/mcp {work}"));
    check(Some("."), format!("{work} ."));
}

/// A server on HTTP whose tool `plan` answers with each of `results` in turn.
fn serving(desk: &Desk, as_events: bool, results: Vec<Value>) -> Model {
    let (server, mut results) = (Model::start(), results.into_iter());
    server.script(move |request| {
        let result = match request.body()["method"].as_str() {
            Some("initialize") => greeting(),
            _ if request.headers["mcp-session-id"] != "s-1" => return Reply::error(400, "who?"),
            Some("tools/list") => json!({ "tools": [{ "name": "plan", "inputSchema": {} }] }),
            Some("tools/call") => results.next().unwrap(),
            _ => json!({}),
        };
        let message = json!({ "jsonrpc": "2.0", "id": request.body()["id"], "result": result });
        let reply = match as_events {
            true => Reply::events(&[message]),
            false => Reply::json(&message),
        };
        reply.header("mcp-session-id", "s-1")
    });
    desk.mcp_config(json!({ "city": { "url": server.url() } }));
    server
}

#[test]
fn an_answer_with_too_many_values_fails_only_its_own_request() {
    const WHY: &str = "its answer is too large to read: it holds more than 250000 JSON values";
    let data = |count| json!({ "content": [], "structuredContent": { "n": vec![0; count] } });
    for as_events in [false, true] {
        let desk = desk();
        let _server = serving(&desk, as_events, vec![data(300_000), data(2)]);
        assert_eq!(
            desk.play([call("plan"), call("plan")]),
            [&format!("Error: MCP server city: {WHY}"), r#"{"n":[0,0]}"#]
        );
    }
    let desk = with_tools(&["plan"]);
    desk.put(desk.root.join("tools"), data(300_000).to_string());
    assert!(desk.run(&["mcp", "list"]).exits(1).out.contains(WHY));
}

#[test]
fn a_picture_in_a_result_is_stored_and_a_broken_one_is_named() {
    let desk = desk();
    let picture = |data| json!({ "type": "image", "mimeType": "image/gif", "data": data });
    let content = ["R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=", "AAAA"].map(picture);
    let _server = serving(&desk, false, vec![json!({ "content": content })]);
    assert!(desk.play([call("plan")])[0].starts_with("[image left out: it is not a readable"));
    assert!(
        desk.model
            .last()
            .body()
            .to_string()
            .contains("data:image/png")
    );
}
