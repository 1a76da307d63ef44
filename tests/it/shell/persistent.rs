//! The `bash` that keeps its state.

use dsh_support::{Editor, Reply, json, until};
use insta::assert_snapshot;

use crate::{desk, files::shown};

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
fn a_change_of_permissions_or_a_cancel_resets_the_persistent_shell() {
    let desk = desk();
    let mut editor = Editor::start_with(&desk, &["--preset", "minimal"]);
    let session = editor.new_session(&desk);
    desk.model
        .reply([Reply::bash("X=1; echo $X; touch began; sleep 300")]);
    editor.begin(&session, "Go.");
    until("the command to begin", || desk.work.join("began").exists());
    editor.send(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    assert_eq!(editor.next_message()["result"]["stopReason"], "cancelled");

    desk.model.reply([Reply::bash("echo \"[$X]\"; X=2")]);
    editor.prompt(&session, "Go.");
    editor.prompt(&session, "/permission read-only");
    desk.model
        .reply([Reply::bash("echo \"[$X]\"; touch f 2>&- || echo refused")]);
    editor.prompt(&session, "Go.");
    assert_snapshot!(shown(&desk, &desk.model.last().results()), @r"
    Error: interrupted; the command was killed. Its output so far:
    1
    [the shell was reset: its folder, variables and background processes are gone]
    ---
    []

    ---
    [the shell was reset: its folder, variables and background processes are gone]
    []
    refused
    ");
}
