//! `bash`, with a fresh shell for each call.

use dsh_support::{KEY, Reply, Signal, json, until};
use insta::assert_snapshot;

use super::{bash, is_gone};
use crate::{
    desk,
    files::{saved, shown},
};

/// Holds a lock for as long as it lives, and ignores a polite request to stop.
const STUBBORN: &str =
    "flock lock bash -c 'trap \"\" TERM; echo partial; touch began; sleep 300' | cat";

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
        Reply::bash("a\0"),
        Reply::bash(" x".repeat(65_000)),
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
    Error: invalid arguments: command holds a NUL byte; write it as \0 in printf
    ---
    Error: invalid arguments: command is over 128 KB; put long text in a file with write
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
        json!({"view": "command", "exitCode": 2, "notes": ["[exit code: 2]"]})
    );
}

#[test]
fn a_card_leaves_out_the_notes_for_the_model_but_not_output_that_looks_like_one() {
    let desk = desk();
    desk.model.reply([Reply::bash(
        "echo \"[timed out $((6 * 7))]\" >&2; exit $((1 + 2))",
    )]);
    let window = desk.window((100, 30), &["Go."]);
    window.shows("exit 3").shows("[timed out 42]");
    window.hides("[exit code: 3]").hides("[stderr]");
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
fn f14_an_endless_line_leaves_memory_flat_and_its_file_capped_and_can_be_stopped() {
    const ENDLESS: &str = "tr '\\0' x < /dev/zero";
    let desk = desk();
    // The marker comes after the file's cap and several times the memory that is allowed.
    let flood = format!("{ENDLESS} | head -c 200000000; touch past; {ENDLESS}");
    desk.model
        .reply([bash(ENDLESS, json!({"timeoutMs": 200})), Reply::bash(flood)]);
    let running = desk.start(&["-p", "Go."]);
    until("the flood", || desk.work.join("past").exists());
    assert!(running.peak_mb() < 100.0, "{} MB", running.peak_mb());
    running.signal(Signal::SIGINT);
    running.wait().exits(130);
    let results = desk.play_with(&["-c"], []);
    assert!(results[0].contains("[timed out after 200ms]"));
    assert_eq!(saved(&results[1], "first 64 MiB: ").len(), 64 << 20);
}

#[test]
fn no_piece_of_a_key_is_left_at_a_cut_or_in_the_saved_output() {
    let desk = desk();
    desk.put("key", KEY);
    let pad = |bytes: usize| format!("printf '%0{bytes}d' 0");
    let script = format!("{}; cat key; {}; printf sk-", pad(15_990), pad(40_000));
    let result = &desk.play([Reply::bash(script)])[0];
    let whole = saved(result, "full output: ");
    assert!(whole.contains("0[key hidden by dsh]0") && whole.ends_with("0sk-"));
    assert!(!desk.read(desk.log_path()).contains(&KEY[..8]));
}

#[test]
fn a_key_that_the_users_own_command_prints_reaches_neither_the_model_nor_the_log() {
    let desk = desk();
    desk.put("key", format!("is {KEY}"));
    let window = desk.window((100, 30), &["Go."]);
    desk.model.wait_for(1);
    window.submit("!cat key");
    window.shows("ok    $ cat key").submit("Well?");
    until("the output to be sent", || {
        desk.model.last().said().contains("is [key hidden by dsh]")
    });
    assert!(!desk.read(desk.log_path()).contains(KEY));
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
