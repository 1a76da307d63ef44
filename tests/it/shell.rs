//! `bash`, background jobs and terminals.

use std::fs;

use dsh_support::{Desk, Reply, Signal, Value, json, until};
use insta::assert_snapshot;

use crate::{
    desk,
    files::{saved, shown},
};

/// Holds a lock for as long as it lives, and ignores a polite request to stop.
const STUBBORN: &str =
    "flock lock bash -c 'trap \"\" TERM; echo partial; touch began; sleep 300' | cat";
/// Ends once the file `go` exists.
const GATED: &str = "until [ -e go ]; do sleep 0.01; done";

fn bash(command: &str, mut more: Value) -> Reply {
    (more["command"], more["description"]) = (command.into(), "Run it".into());
    Reply::call("bash", more)
}

fn background(command: &str) -> Reply {
    bash(command, json!({"run_in_background": true}))
}

fn wait_for(job: &str) -> Reply {
    Reply::call("job_output", json!({"job_id": job, "wait": true}))
}

fn is_gone(desk: &Desk) -> bool {
    fs::File::open(desk.work.join("lock"))
        .unwrap()
        .try_lock()
        .is_ok()
}

#[test]
fn a_result_has_both_streams_and_how_the_command_ended() {
    let desk = desk();
    desk.put("sub/marker", "");
    let results = desk.play([
        Reply::bash("true"),
        Reply::bash("printf out; echo err >&2; exit 3"),
        Reply::bash("kill -KILL $$"),
        Reply::bash("cat; printf '\\377 %s %s' $DSH_SHELL $TERM"),
        bash("ls", json!({"workdir": "sub"})),
        bash("ls", json!({"workdir": "nowhere"})),
        Reply::bash("  "),
        bash("true", json!({"timeoutMs": 0})),
    ]);
    assert_snapshot!(shown(&desk, &results), @r#"
    (no output)
    ---
    out
    [stderr]
    err
    [exit code: 3]
    ---
    (no output)
    [killed by signal: SIGKILL]
    ---
    � 1 dumb
    ---
    marker

    ---
    Error: the command did not start: its working folder $WORK/nowhere does not exist
    ---
    Error: invalid arguments: command is blank
    ---
    Error: invalid arguments: timeoutMs: invalid value: integer `0`, expected a nonzero u64
    "#);
}

#[test]
fn the_log_holds_the_output_once_and_a_view_of_it() {
    let desk = desk();
    desk.play([Reply::bash("echo needle$((6 * 7)); exit 2")]);
    assert_eq!(desk.read(desk.log_path()).matches("needle42").count(), 1);
    assert_eq!(
        desk.logged("tool/result")[0]["meta"],
        json!({"view": "command", "exitCode": 2})
    );
}

#[test]
fn f12_a_child_left_in_the_background_does_not_hold_the_call() {
    let desk = desk();
    let results = desk.play([
        Reply::bash("sleep 300 & echo started"),
        Reply::bash("while echo . >&2; do sleep 0.01; done & echo started"),
    ]);
    assert!(
        results.iter().all(|text| text.starts_with("started\n")),
        "{results:?}"
    );
}

#[test]
fn a_command_that_traps_the_signal_and_succeeds_still_shows_the_timeout() {
    let results = desk().play([bash(
        "trap 'echo bye; exit 0' TERM; sleep 300 & wait",
        json!({"timeoutMs": 1000}),
    )]);
    assert_eq!(results, ["bye\n[timed out after 1000ms]"]);
}

#[test]
fn f13_an_interrupt_ends_the_tree_and_keeps_the_output() {
    let desk = desk();
    desk.model.reply([Reply::bash(STUBBORN)]);
    let running = desk.start(&["-p", "Go."]);
    until("the command to begin", || desk.work.join("began").exists());
    running.signal(Signal::SIGINT);
    running.wait().exits(130);
    until("the tree to end", || is_gone(&desk));
    let result = &desk.play_with(&["-c"], [])[0];
    assert!(
        result.starts_with("Error: interrupted") && result.contains("partial"),
        "{result}"
    );
}

#[test]
fn f14_a_flood_keeps_its_start_and_end_and_a_file_has_the_rest() {
    let desk = desk();
    let result = &desk.play([Reply::bash(
        "echo START; yes 语 | head -n 100000 | tr -d '\\n'; echo END",
    )])[0];
    assert!(
        result.starts_with("START\n语")
            && result.contains("语END\n")
            && result.contains(" bytes omitted]\n")
    );
    assert!(result.len() < 50_000 && !result.contains('\u{fffd}'));
    assert_eq!(saved(result, "full output: ").len(), 300_010);
}

#[test]
fn a_job_is_read_waited_for_and_killed_with_no_notice() {
    let desk = desk();
    let results = desk.play([
        Reply::call("job_list", "{}"),
        background(&format!("{GATED}; echo done; exit 4")),
        Reply::call(
            "job_output",
            json!({"job_id": "bash-1", "wait": true, "timeout_ms": 1}),
        ),
        Reply::bash("touch go").and_call("job_output", json!({"job_id": "bash-1", "wait": true})),
        wait_for("bash-1"),
        bash("sleep 300", json!({"daemon": true})),
        Reply::call("job_list", "{}"),
        Reply::call("job_kill", json!({"job_id": "bash-2"})),
        wait_for("bash-2"),
        Reply::call("job_kill", json!({"job_id": "bash-1"})),
        wait_for("bash-9"),
    ]);
    assert_snapshot!(shown(&desk, &results), @r#"
    (no background jobs)
    ---
    started background job bash-1
    ---
    (no new output)
    [status: running]
    ---
    (no output)
    ---
    done
    [status: completed, exit code: 4]
    ---
    (no new output)
    [status: completed, exit code: 4]
    ---
    started background job bash-2
    ---
    bash-1 [bash] completed — until [ -e go ]; do sleep 0.01; done; echo done; exit 4
    bash-2 [bash] running — sleep 300
    ---
    bash-2: cancellation-requested
    [status: stopping]
    ---
    (no new output)
    [status: killed, signal: SIGTERM]
    ---
    bash-1: already-finished
    [status: completed, exit code: 4]
    ---
    Error: there is no job "bash-9" (known: bash-1, bash-2)
    "#);
    assert!(!desk.model.last().said().contains("Job bash-"));
}

#[test]
fn a_slow_command_becomes_a_job_and_its_end_is_announced() {
    let desk = desk();
    desk.config("- id: tool-bash\n  config: { timeoutMs: 50 }\n");
    let mut steps = [Reply::bash(format!("echo early; {GATED}; echo late"))].into_iter();
    let mut read = false;
    desk.model.script(move |request| match steps.next() {
        Some(reply) => reply,
        None if !request
            .said()
            .contains("Job bash-1 ended (completed, exit code: 0)") =>
        {
            bash("touch go; sleep 0.02", json!({"timeoutMs": 60_000}))
        }
        None if !std::mem::replace(&mut read, true) => {
            Reply::call("job_output", json!({"job_id": "bash-1"}))
        }
        None => Reply::done(),
    });
    desk.run(&["-p", "Go."]).ok();
    let results = desk.model.last().results();
    let note = "[still running after 50ms, now as background job bash-1]";
    assert!(results[0].ends_with(note), "{results:?}");
    assert_eq!(
        results[0].replace(note, "") + results.last().unwrap(),
        "early\nlate\n[status: completed, exit code: 0]"
    );
}

#[test]
fn the_eleventh_job_is_refused_and_none_outlives_dsh() {
    let desk = desk();
    let calls = (0..11).map(|_| background("flock -s lock sleep 300"));
    let results =
        desk.play(calls.chain([bash("until [ -e lock ]; do sleep 0.01; done", json!({}))]));
    assert_eq!(results[9], "started background job bash-10");
    assert!(
        results[10].starts_with("Error: 10 jobs are already running"),
        "{results:?}"
    );
    until("the jobs to end", || is_gone(&desk));
}

#[test]
fn without_the_job_tools_a_slow_command_is_killed() {
    let desk = desk();
    desk.config(
        "- id: tool-bash\n  config: { timeoutMs: 50 }\n- id: tool-jobs\n  disabled: true\n",
    );
    let results = desk.play([Reply::bash("sleep 300"), background("true")]);
    assert!(
        results[0].contains("[timed out after 50ms]") && results[1].contains("not available"),
        "{results:?}"
    );
}

#[test]
fn the_persistent_shell_keeps_its_state_through_bad_input() {
    let desk = desk();
    let commands = [
        "mkdir sub; cd sub; X='it'\\''s'; greet() { echo hi $X; }",
        "greet; pwd",
        "cat <<'END'\n$X\nEND",
        "(echo 'unclosed",
        "read line; echo $? >&2; false",
        "exec >/dev/null; echo hidden; greet >&2",
        "exit 7",
        "echo \"[$X]\"; pwd",
    ];
    let mut results = desk.play_with(&["--preset", "minimal"], commands.map(Reply::bash));
    let broken = results.remove(3);
    assert!(
        broken.contains("unexpected EOF") && broken.ends_with("[exit code: 2]"),
        "{broken}"
    );
    assert_snapshot!(shown(&desk, &results), @r#"
    (no output)
    ---
    hi it's
    $WORK/sub

    ---
    $X

    ---
    1
    [exit code: 1]
    ---
    hi it's

    ---
    (no output)
    [shell exited: code 7]
    [the shell was reset: its folder, variables and background processes are gone]
    ---
    []
    $WORK
    "#);
}

#[test]
fn a_command_cannot_hang_the_persistent_shell_by_closing_a_descriptor() {
    let commands = [Reply::bash("exec 99>&-; echo on")];
    let results = desk().play_with(&["--preset", "minimal"], commands);
    assert_eq!(results, ["on\n"]);
}

#[test]
fn both_shells_blame_the_sandbox_for_a_denial_but_not_for_a_missing_execute_bit() {
    for (preset, can_escalate) in [("standard", true), ("minimal", false)] {
        let desk = desk();
        desk.put("script", "true");
        let commands = ["touch ../outside", "./script"];
        let results = desk.play_with(&["--preset", preset], commands.map(Reply::bash));
        assert!(
            results[0].contains("[sandbox: file access denied") && results[0].contains("/allow"),
            "{results:?}"
        );
        assert_eq!(results[0].contains("sandbox_permissions"), can_escalate);
        assert!(results[1].ends_with("Permission denied\n[exit code: 126]"));
    }
}

#[test]
fn a_timeout_resets_the_persistent_shell() {
    let desk = desk();
    desk.config("- id: tool-bash-persistent\n  config: { timeoutMs: 1500 }\n");
    let results = desk.play_with(
        &["--preset", "minimal"],
        ["X=1; echo partial; sleep 300", "echo \"[$X]\""].map(Reply::bash),
    );
    assert!(
        results[0].starts_with("partial\n")
            && results[0].contains("[timed out after 1500ms]\n[the shell was reset"),
        "{results:?}"
    );
    assert_eq!(results[1], "[]\n");
}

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

/// A reply that starts job number `n`, which ends once the file `go<n>` exists.
fn job_number(n: usize) -> Reply {
    background(&GATED.replace("go", &format!("go{n}")))
}

fn turns_ended(desk: &Desk, count: usize) {
    until("the turn to end", || {
        desk.log_paths()
            .first()
            .is_some_and(|log| desk.read(log).matches("\"turn/end\"").count() == count)
    });
}

#[test]
fn a_finished_job_wakes_an_idle_agent_three_times_and_then_waits_for_a_human() {
    let desk = desk();
    desk.model
        .reply((1..=4).flat_map(|n| [job_number(n), Reply::done()]));
    let window = desk.window((100, 30), &["Go."]);
    for n in 1..=4 {
        window
            .shows(&format!("background job bash-{n}"))
            .shows("1 job");
        turns_ended(&desk, n);
        desk.put(format!("go{n}"), "");
    }
    window.hides("1 job");
    window.submit("/jobs");
    window.shows("bash-4 [bash] completed");
    window.submit("Anything new?");
    let said = desk.model.wait_for(9).said();
    assert!(
        said.contains("Job bash-4 ended") && said.contains("Anything new?"),
        "{said}"
    );
}

#[test]
fn the_user_can_watch_and_kill_a_job_and_the_agent_hears_of_it_later() {
    let desk = desk();
    desk.model
        .reply([background("echo port$((4000 + 1)); touch began; sleep 300")]);
    let window = desk.window((100, 30), &["Go."]);
    turns_ended(&desk, 1);
    until("the job to begin", || desk.work.join("began").exists());
    window.shows("1 job").submit("/jobs bash-1");
    window.shows("port4001").submit("/jobs kill bash-1");
    window.hides("1 job").submit("Well?");
    let said = desk.model.wait_for(3).said();
    assert!(
        said.contains("Job bash-1 ended (killed") && said.contains("Well?"),
        "{said}"
    );
}
