//! One-shot runs: what goes in, what comes out, and the exit code.

use std::{fs::File, io::Write, process::Stdio};

use dsh_support::{Delivery, Desk, Gate, Outcome, Reply, Running, Signal, json};

use crate::desk;

const NO_RETRY_DELAY: &str = "- id: llm-retry\n  config: { initialDelayMs: 1, maxDelayMs: 1 }\n";

fn piped(desk: &Desk, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let input = File::open(desk.put(desk.root.join("input"), input)).unwrap();
    Running::spawn(desk.command(args).stdin(input)).wait()
}

#[test]
fn stdout_is_only_the_answer_and_cannot_drive_the_terminal() {
    let desk = desk();
    let remark = Reply {
        text: "Let me look.".into(),
        ..Reply::bash("echo noise; exit 1")
    };
    desk.model.reply([
        remark,
        Reply::text("答案\x1b]0;owned\x07 42").thinking("hidden"),
    ]);
    let outcome = desk.run(&["-p", "Go."]).ok();
    assert_eq!((&*outcome.out, &*outcome.err), ("答案 42\n", ""));
}

#[test]
fn json_tells_the_whole_run_once_even_when_a_stream_is_cut() {
    let desk = desk();
    desk.config(NO_RETRY_DELAY);
    let answer = Reply::text("It printed hi. ".repeat(20));
    desk.model.reply([
        Reply::bash("echo hi").thinking("Hm."),
        answer.clone().delivered(Delivery::Cut),
        answer.clone(),
    ]);
    let events = desk.run(&["--json", "Go."]).ok().events();
    let names = Vec::from_iter(
        events
            .iter()
            .map(|event| event["phase"].as_str().or(event["type"].as_str()).unwrap()),
    );
    let expected = "session turn_start step_start thinking tool_call tool_result step_end step_start text step_end turn_end final";
    assert_eq!(names.join(" "), expected);
    assert_eq!(
        events[0],
        json!({ "type": "session", "sessionId": desk.session_id(), "cwd": desk.work })
    );
    assert_eq!(
        (&events[4]["tool"], &events[4]["input"]["command"]),
        (&json!("bash"), &json!("echo hi"))
    );
    assert_eq!(
        (&events[5]["callId"], &events[5]["status"]),
        (&events[4]["callId"], &json!("completed"))
    );
    assert_eq!(events[6]["usage"]["inputTokens"], 1000);
    assert_eq!(events[11]["text"], answer.text);
    assert!(events[11]["cost"].as_f64().unwrap() > 0.0);
}

#[test]
fn stdin_is_the_task_or_its_attachment() {
    let desk = desk();
    piped(&desk, &["-p", "-"], "\u{feff}the task\r\n").ok();
    piped(&desk, &[], "the task").ok();
    piped(&desk, &["-p", "the task"], b"/undo \xff line 7\n").ok();
    let said = Vec::from_iter(desk.model.requests().iter().map(|request| request.said()));
    assert!(
        said.len() == 3
            && said
                .iter()
                .all(|text| text.lines().any(|line| line == "the task")),
        "{said:?}"
    );
    assert!(
        said[2].contains("<stdin>\n/undo \u{fffd} line 7\n</stdin>")
            && !said[0].contains("<stdin>"),
        "{said:?}"
    );

    piped(&desk, &["-p"], " \n")
        .exits(2)
        .warns("there is no task");
    piped(&desk, &["-p", "Go."], vec![b'x'; 11 << 20])
        .exits(2)
        .warns("10 MiB");
    assert_eq!(desk.log_paths().len(), 3);
}

#[test]
fn an_open_and_silent_stdin_does_not_hang_the_run() {
    let desk = desk();
    let mut silent = Running::spawn(desk.command(&["-p", "Go."]).stdin(Stdio::piped()));
    let _open = silent.take_stdin();
    silent.wait().ok().warns("stdin was silent");

    let mut fed = Running::spawn(desk.command(&["-p", "Go."]).stdin(Stdio::piped()));
    fed.take_stdin().write_all(b"from a pipe").unwrap();
    fed.wait().ok();
    assert!(desk.model.last().said().contains("from a pipe"));
}

#[test]
fn f37_every_failure_exits_non_zero_with_its_reason() {
    let desk = desk();
    desk.config(NO_RETRY_DELAY);
    let check = |reply: Reply, code: &str, out: &str| {
        desk.model.script(move |_| reply.clone());
        assert_eq!(desk.run(&["-p", "Go."]).exits(1).warns(code).out, out);
        let events = desk.run(&["--json", "Go."]).exits(1).events();
        assert_eq!(
            (
                &events[events.len() - 2]["code"],
                &events[events.len() - 1]["type"]
            ),
            (&json!(code), &json!("final"))
        );
    };
    check(Reply::error(503, "down"), "SERVER", "");
    check(Reply::error(401, "bad key"), "AUTH", "");
    check(Reply::text(""), "EMPTY_RESPONSE", "");
    check(
        Reply {
            truncated: true,
            ..Reply::text("half")
        },
        "MAX_TOKENS",
        "half\n",
    );
}

#[test]
fn f37_an_approval_is_denied_at_once_and_reported() {
    let desk = desk();
    let outside = desk.root.join("outside");
    let wider = json!({
        "command": format!("touch {}", outside.display()),
        "description": "Leave the workspace",
        "sandbox_permissions": "danger-full-access",
        "justification": "reason-17",
    });
    desk.model.reply([Reply::call("bash", wider)]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("denied: bash needs approval")
        .warns("reason-17");
    assert!(!outside.exists() && !desk.model.last().tools().contains(&"ask_user_question"));
}

#[test]
fn with_no_key_one_message_says_how_to_set_one() {
    let mut desk = desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    let outcome = desk
        .run(&["-p", "Go."])
        .exits(1)
        .warns("DEEPSEEK_API_KEY")
        .warns("dsh login");
    assert_eq!(
        (outcome.err.lines().count(), &*outcome.out),
        (1, ""),
        "{}",
        outcome.err
    );
}

#[test]
fn a_slash_command_needs_no_model_and_a_path_is_not_one() {
    let desk = desk();
    assert!(
        desk.run(&["-p", "/preset"])
            .ok()
            .out
            .starts_with("* standard")
    );
    desk.run(&["-p", "/prest"])
        .exits(1)
        .warns("did you mean /preset?");
    assert!(desk.model.requests().is_empty());
    desk.run(&["-p", "/etc/hosts is empty"]).ok();
    assert!(desk.model.last().said().contains("/etc/hosts is empty"));
}

#[test]
fn a_signal_ends_the_turn_in_the_log_and_sets_the_exit_code() {
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let desk = desk();
        desk.model
            .reply([Reply::done().delivered(Delivery::After(Gate::default()))]);
        let running = desk.start(&["--json", "Go."]);
        desk.model.wait_for(1);
        running.signal(signal);
        assert_eq!(
            running.wait().exits(code).events().pop().unwrap()["type"],
            "final"
        );
        assert_eq!(desk.logged("turn/end")[0]["reason"]["kind"], "aborted");
    }
}

#[test]
fn a_reader_that_leaves_stops_the_run() {
    let desk = desk();
    desk.model
        .script(|request| Reply::bash(format!("echo {}", request.bytes.len())));
    let script = format!(
        "set +e; {} --json Go. | head -n 3 >/dev/null; echo ${{PIPESTATUS[0]}}",
        desk.program.display()
    );
    assert_eq!(desk.sh(&script), "1\n");
}

#[test]
fn flags_pick_the_session() {
    let desk = desk();
    desk.run(&["-c", "-p", "Go."])
        .exits(2)
        .warns("no session to continue");
    desk.run(&["-p", "first-1"]).ok();
    let id = desk.session_id();
    let heard = |flags: &[&str], task: &str| {
        desk.run(&[flags, &["-p", task]].concat()).ok();
        let said = desk.model.last().said();
        said.lines()
            .filter(|line| line.ends_with("-1") && !line.contains(' '))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(heard(&["-c"], "second-1"), "first-1 second-1");
    assert_eq!(
        heard(&["--fork", &id], "aside-1"),
        "first-1 second-1 aside-1"
    );
    assert_eq!(
        heard(&["--session-id", &id[id.len() - 8..]], "third-1"),
        "first-1 second-1 third-1"
    );
    assert_eq!(heard(&[], "fresh-1"), "fresh-1");
    desk.run(&["Go.", "-p", "--resume"])
        .exits(2)
        .warns("needs an id");
}

#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let (mut desk, gate) = (desk(), Gate::default());
    desk.model
        .reply([Reply::bash("true").delivered(Delivery::After(gate.clone()))]);
    let dsh = std::mem::replace(&mut desk.program, "nohup".into());
    let running = desk.start(&[dsh.to_str().unwrap(), "-p", "Go."]);
    desk.model.wait_for(1);
    running.signal(Signal::SIGHUP);
    gate.open();
    assert_eq!(running.wait().ok().out, "DONE\n");
}

#[test]
fn f37_a_reply_with_only_reasoning_is_no_success() {
    let desk = desk();
    desk.model.reply([Reply::text("").thinking("Hm.")]);
    desk.run(&["-p", "Go."]).exits(1).warns("EMPTY_RESPONSE");
}

#[test]
fn a_person_at_the_terminal_sees_each_call_and_what_went_wrong() {
    let desk = desk();
    let slow = json!({ "command": "sleep 300", "description": "d", "timeoutMs": 1 });
    desk.model.reply([
        Reply::bash(format!("exit 3 # {}", "x".repeat(200))),
        Reply::call("bash", slow),
        Reply::call("read", json!({ "file_path": "gone" })),
    ]);
    desk.window((200, 20), &["-p", "Go."])
        .shows("x…\n✗ exit code 3\n• bash sleep 300\n✗ timed out")
        .shows("• read gone\n✗ Error")
        .shows("DONE");
}
