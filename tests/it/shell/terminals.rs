//! `terminal_*`.

use dsh_support::{Desk, Editor, Reply, Value, json};
use insta::assert_snapshot;

use super::wait_for;
use crate::{desk, files::shown};

fn with_terminals() -> Desk {
    let desk = desk();
    desk.config("- id: tool-terminal\n  disabled: false\n");
    desk
}

fn open() -> Reply {
    Reply::call("terminal_open", json!({"type": "shell"}))
}

fn to(tool: &str, mut arguments: Value) -> Reply {
    arguments["sessionId"] = "pty-1".into();
    Reply::call(tool, arguments)
}

fn send(text: &str) -> Reply {
    to("terminal_send", json!({"text": text}))
}

#[test]
fn a_send_of_several_lines_waits_for_the_last() {
    let desk = with_terminals();
    let lines = json!({"sessionId": "pty-1", "text": "true\nsleep 1; echo $((6 * 7))"});
    let results = desk.play([open(), Reply::call("terminal_send", lines)]);
    assert!(
        results[1].contains("42\ndsh> \n[wait: stdin_read]"),
        "{results:?}"
    );
}

#[test]
fn a_terminal_runs_a_program_that_asks_questions() {
    let desk = with_terminals();
    desk.put(
        "ask.sh",
        "[ -t 0 ] && read -p 'Name? ' name; printf '\\033[1mhello %s\\033[0m\\n' $name",
    );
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

#[test]
fn what_a_terminal_cannot_take_is_refused_and_its_scrollback_is_bounded() {
    let desk = with_terminals();
    let results = desk.play([
        Reply::call("terminal_open", json!({"type": "vt"})),
        open(),
        send(&"x".repeat(4001)),
        send("yes $(printf %0999d 0) | head -n 5000"),
        to("terminal_read", json!({"count": 1})),
        to(
            "terminal_send",
            json!({"text": "kill -9 $$ #", "submit": false}),
        ),
        send(""),
        send("true"),
        Reply::call("terminal_list", "{}"),
    ]);
    let kept: usize = results[4]
        .rsplit(' ')
        .next()
        .unwrap()
        .trim_end_matches(']')
        .parse()
        .unwrap();
    assert!((2000..4200).contains(&kept), "{kept} lines");
    let listed = results[8].split(" pid=").next().unwrap().to_owned();
    let told = [&results[0], &results[2], &results[7], &listed].map(String::clone);
    assert_snapshot!(shown(&desk, &told), @r#"
    Error: there is no terminal type "vt"; use "shell"
    ---
    Error: invalid arguments: a terminal takes lines of up to 4000 bytes; put longer text in a file
    ---
    Error: pty-1 has exited code=null signal=SIGKILL; open another
    ---
    pty-1 [shell] exited code=null signal=SIGKILL
    "#);
}

#[test]
fn the_eleventh_terminal_is_refused_and_open_ones_hold_the_permission_mode() {
    let desk = with_terminals();
    desk.model.reply((0..11).map(|_| open()));
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.prompt(&session, "Go.");
    assert!(desk.model.last().results()[10].contains("10 terminal sessions are open"));
    editor.begin(&session, "/permission read-only");
    let answer = editor.next_message().to_string() + &editor.text("agent_message_chunk");
    assert!(answer.contains("terminal pty-1 is open"), "{answer}");
    assert_eq!(desk.logged("sandbox/mode").len(), 1);
}

#[test]
fn killing_a_send_interrupts_what_it_started() {
    let typed = "sh -c 'touch began; exec sleep 300'";
    let results = with_terminals().play([
        open(),
        to(
            "terminal_send",
            json!({"text": typed, "run_in_background": true}),
        ),
        Reply::bash("until [ -e began ]; do sleep 0.01; done"),
        Reply::call("job_kill", json!({"job_id": "pty-send-1"})),
        wait_for("pty-send-1"),
        send("echo $?"),
    ]);
    assert!(results[5].contains("130\n"), "{results:?}");
}
