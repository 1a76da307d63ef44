//! What is drawn, and what stays in the scrollback.

use dsh_support::{Delivery, Gate, Reply, json};

use super::{ESC, IDLE, WIDE, open, steady};
use crate::desk;

#[test]
fn a_turn_in_a_wide_and_a_narrow_window() {
    for size in [WIDE, (40, 12)] {
        let desk = desk();
        desk.put("lex.rs", "loop {\n    if pos > len {\n        break;\n");
        desk.put("parse.rs", "");
        let (lex, parse) = (
            json!({ "file_path": "lex.rs" }),
            json!({ "file_path": "parse.rs" }),
        );
        let edit =
            json!({ "file_path": "lex.rs", "old_string": "pos > len", "new_string": "pos >= len" });
        let answer = "The lexer read **one byte** past the end of its input.\n\n\
            - All 48 tests pass, 包括中文的那一个。";
        desk.model.reply([
            Reply::call("read", lex)
                .and_call("read", parse)
                .thinking("Look first."),
            Reply::bash("seq 200; exit 101"),
            Reply::call("edit", edit),
            Reply::bash("seq 5"),
            Reply::text(answer),
        ]);
        let window = open(&desk, size);
        window.submit("why does the parser test fail?");
        window.shows("All 48").shows(IDLE);
        insta::assert_snapshot!(format!("turn_{}", size.0), steady(&desk, &window));
    }
}

#[test]
fn f33_resizing_mid_stream_keeps_every_line_once() {
    let (desk, gate) = (desk(), Gate::default());
    let lines = String::from_iter((0..300).map(|n| format!("row-{n}-\n")));
    desk.model
        .reply([Reply::text(lines).delivered(Delivery::PauseMidway(gate.clone()))]);
    let window = desk.shell_window((100, 30), "seq -f history-%g- 0 59; exec \"$0\" Go.");
    window.shows("row-140-");
    window.resize((40, 12));
    window.hides("deepseek-flash");
    gate.open();
    window.shows("row-299-").shows(IDLE);
    window.resize((100, 30));
    window.shows("deepseek-flash");
    let text = window.text();
    for line in (0..300)
        .map(|n| format!("row-{n}-"))
        .chain((0..60).map(|n| format!("history-{n}-")))
    {
        assert_eq!(text.matches(&line).count(), 1, "{line} in:\n{text}");
    }
    assert_eq!(text.matches('›').count(), 2, "a stale composer in:\n{text}");
}

#[test]
fn f15_untrusted_text_cannot_drive_the_terminal() {
    let desk = desk();
    let sequences = "a\x1b]2;taken\x07b\x1b]52;c;aGk=\x07c\x1b[3J\x1b[2Jd&#27;[2J";
    desk.model.reply([
        Reply::bash(r"printf '10%%\r99%%\n\033[?1049h\377\033[31mred\n'"),
        Reply {
            piece: 1,
            ..Reply::text(sequences).thinking(sequences)
        },
    ]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("abcd[2J").shows(IDLE).shows("  99%");
    let received = window.received();
    for sequence in ["]2;taken", "]52;", "\x1b[3J", "\x1b[2J", "\x1b[?1049h"] {
        assert!(!received.contains(sequence), "{sequence:?} got through");
    }
}

#[test]
fn a_huge_line_and_a_tiny_window_are_survived() {
    let desk = desk();
    desk.model.reply([
        Reply::bash("printf %0100000d 1; false"),
        Reply {
            piece: 20_000,
            ..Reply::text("x".repeat(100_000) + "\n\nEND")
        },
    ]);
    let mut window = desk.window((10, 3), &["Go."]);
    desk.model.wait_for(2);
    // The idle composer alone proves nothing: the first frame has it too.
    dsh_support::until("the turn's end", || {
        desk.read(desk.log_path()).contains("turn/end")
    });
    window.shows("› / comma");
    window.press(&format!("/\x03\x12{ESC}\x14k\x14\x04"));
    assert_eq!(window.wait(), Some(0));
    assert!(window.text().contains("xxxxxxxxxx\n\nEND"));
}

#[test]
fn the_viewer_shows_and_finds_what_was_folded() {
    let desk = desk();
    desk.model
        .reply([Reply::bash("seq -f line-%g- 200").thinking("a private thought")]);
    let window = open(&desk, (80, 12));
    window.submit("Go.");
    window.shows("DONE").shows(IDLE);
    let before = window.text();
    assert!(!before.contains("line-50-") && !before.contains("private"));
    window.press("\x14");
    window.press("/");
    window.submit("LINE-50-");
    window.shows("line-50-").press("g");
    window.shows("a private thought").press("q");
    assert_eq!(window.shows(IDLE).text(), before);
}

#[test]
fn a_retry_counts_down_and_a_rejected_key_offers_login() {
    let desk = desk();
    desk.model.reply([
        Reply::error(429, "slow down").header("retry-after", "200"),
        Reply::error(401, "bad key"),
    ]);
    let window = open(&desk, (120, 20));
    window.submit("Go.");
    window.shows("retry 1 of").shows("slow down").press(ESC);
    window.shows(IDLE).submit("Again.");
    window.shows("error: AUTH").shows("/login");
}

#[test]
fn no_color_and_an_ascii_locale_are_obeyed() {
    let mut desk = desk();
    desk.set_env("NO_COLOR", "1");
    desk.set_env("LANG", "C");
    desk.model.reply([
        Reply::bash(r"printf '\033[31mred'; false"),
        Reply::text("- `item`"),
    ]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    let received = window.shows("* item").shows(IDLE).received();
    assert!(
        received.is_ascii() && !received.contains("38;5") && !received.contains("\x1b[31m"),
        "{received:?}"
    );
}

#[test]
fn a_dumb_terminal_gets_plain_lines() {
    let mut desk = desk();
    desk.set_env("TERM", "dumb");
    let mut window = desk.window(WIDE, &[]);
    window.shows(">").press("Go.\n");
    window.shows("DONE").press("\x04");
    assert_eq!(window.wait(), Some(0));
    assert!(!window.received().contains('\x1b'));
}

#[test]
fn diffs_are_tinted_once_the_background_is_known() {
    let desk = desk();
    let write = |name| Reply::call("write", json!({ "file_path": name, "content": "new\n" }));
    desk.model
        .reply([write("a"), Reply::text("ONE"), write("b")]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    assert!(!window.shows("ONE").received().contains("48;5"));
    window.press("\x1b]11;rgb:ffff/ffff/ffff\x07");
    window.submit("Go.");
    assert!(window.shows("DONE").received().contains("48;5;194"));
}

#[test]
fn a_scripts_calls_are_nested_and_notes_for_the_model_are_left_out() {
    let mut desk = desk();
    desk.set_env("DSH_TOOLS_MODE", "code");
    desk.put("a", "");
    let code = "
        const list = (status) => tools.todo_write({ todos: [{ content: 'Look', status }] });
        await list('in_progress');
        await tools.read({ file_path: 'a' });
        await tools.bash({ command: 'echo why >&2; exit 2', description: 'd' });
        await tools.bash({ command: 'exit 3', description: 'd' });
        await tools.job_list({});
        await list('completed');";
    let arguments = json!({ "description": "Survey", "code": code });
    desk.model.reply([Reply::call("run_code", arguments)]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").shows(IDLE);
    // A call that is no command shows its time only if it was slow.
    insta::assert_snapshot!(steady(&desk, &window).replace("  #", ""));
}
