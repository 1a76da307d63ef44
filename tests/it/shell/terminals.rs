//! `terminal_*`.

use dsh_support::{Reply, Value, json};
use insta::assert_snapshot;

use super::wait_for;
use crate::{desk, files::shown};

#[test]
fn a_send_of_several_lines_waits_for_the_last() {
    let desk = desk();
    desk.config("- id: tool-terminal\n  disabled: false\n");
    let lines = json!({"sessionId": "pty-1", "text": "true\nsleep 1; echo $((6 * 7))"});
    let results = desk.play([
        Reply::call("terminal_open", json!({"type": "shell"})),
        Reply::call("terminal_send", lines),
    ]);
    assert!(
        results[1].contains("42\ndsh> \n[wait: stdin_read]"),
        "{results:?}"
    );
}

#[test]
fn a_terminal_runs_a_program_that_asks_questions() {
    let desk = desk();
    desk.config("- id: tool-terminal\n  disabled: false\n");
    desk.put(
        "ask.sh",
        "[ -t 0 ] && read -p 'Name? ' name; printf '\\033[1mhello %s\\033[0m\\n' $name",
    );
    let to = |tool: &str, mut arguments: Value| {
        arguments["sessionId"] = "pty-1".into();
        Reply::call(tool, arguments)
    };
    let send = |text: &str| to("terminal_send", json!({"text": text}));
    let open = || Reply::call("terminal_open", json!({"type": "shell", "name": "main"}));
    let results = desk.play([
        open(),
        open(),
        send("bash ask.sh"),
        send("Ada"),
        to("terminal_read", json!({"offset": 1, "count": 2})),
        to("terminal_signal", json!({"signal": "SIGKILL"})),
        to(
            "terminal_send",
            json!({"text": "sh -c 'touch began; exec sleep 300'", "run_in_background": true}),
        ),
        send("true"),
        Reply::bash("until [ -e began ]; do sleep 0.01; done"),
        to("terminal_signal", json!({"signal": "SIGINT"})),
        wait_for("pty-send-1"),
        send("exit 3"),
        to("terminal_close", json!({})),
        Reply::call("terminal_list", "{}"),
        send("true"),
    ]);
    let results: Vec<_> = results
        .iter()
        .map(|text| {
            text.trim_end_matches(|c: char| text.starts_with("signalled") && c.is_ascii_digit())
                .into()
        })
        .collect();
    assert_snapshot!(shown(&desk, &results), @r#"
    started terminal session pty-1 (main) [type: shell]
    dsh> 
    ---
    Error: a terminal session has that name already; see terminal_list
    ---
    bash ask.sh
    Name? 
    [wait: stdin_read]
    [session: running]
    ---
    Ada
    hello Ada
    dsh> 
    [wait: stdin_read]
    [session: running]
    ---
    Name? Ada
    hello Ada
    [lines: 2-3 of 4]
    ---
    Error: invalid arguments: only the shell is in the foreground; use terminal_close to end it
    ---
    started background job pty-send-1
    ---
    Error: pty-1 is busy with a background send; wait for that job, or kill it
    ---
    (no output)
    ---
    signalled foreground process group 
    ---
    sh -c 'touch began; exec sleep 300'

    dsh> 
    [status: completed, wait: stdin_read]
    ---
    exit 3
    exit
    [wait: session_exit]
    [session: exited code=3 signal=null]
    ---
    closed terminal session pty-1
    ---
    (no terminal sessions)
    ---
    Error: you have no terminal session "pty-1"; see terminal_list
    "#);
}
