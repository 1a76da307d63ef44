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
fn f33_resizing_inside_tmux_keeps_every_line_once() {
    let (desk, gate) = (desk(), Gate::default());
    let lines = String::from_iter((0..300).map(|n| format!("row-{n}-\n")));
    desk.model
        .reply([Reply::text(lines).delivered(Delivery::PauseMidway(gate.clone()))]);
    desk.put("pane.sh", "seq -f history-%g- 0 59; exec \"$1\" Go.");
    // With its client gone, this server ends by itself.
    desk.put("tmux.conf", "set -g status off\nset -g exit-unattached on");
    let tmux = r#"exec tmux -u -S ~/socket -f tmux.conf new-session "sh pane.sh '$0'""#;
    let window = desk.shell_window((100, 30), tmux);
    window.shows("row-140-");
    window.resize((40, 12));
    window.shows("tab queues\n");
    gate.open();
    window.shows("row-299-").shows(IDLE);
    window.resize((100, 30));
    window.shows("describe a task");
    window.resize((30, 30));
    window.shows("› / commands");

    let text = desk.sh("tmux -u -S ~/socket capture-pane -p -S -");
    let rows = (0..300).map(|n| format!("row-{n}-"));
    for line in rows.chain((0..60).map(|n| format!("history-{n}-"))) {
        assert_eq!(text.matches(&line).count(), 1, "{line} in:\n{text}");
    }
    assert_eq!(text.matches('›').count(), 2, "a stale composer in:\n{text}");
}

#[test]
fn f36_a_key_costs_as_much_after_a_long_transcript_as_before_it() {
    let desk = desk();
    desk.model.reply([Reply {
        piece: 20_000,
        ..Reply::text("row\n".repeat(5_000) + "END")
    }]);
    let window = open(&desk, WIDE);
    let echo = || {
        window.paste("typing");
        let before = window.shows("› typing").received().len();
        window.press("\x7f");
        let sent = window.hides("› typing").received().len() - before;
        window.press("\x15");
        window.shows(IDLE);
        sent
    };
    let at_first = echo();
    window.submit("Go.");
    window.shows("END").shows(IDLE);
    // The status line or the title may still change, but no more than that.
    assert!(echo() < at_first + 300);
}

#[test]
fn ctrl_l_empties_the_screen_and_loses_nothing() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.submit("Go.");
    let before = steady(&desk, window.shows("DONE").shows(IDLE));
    window.press("\x0c");
    assert_eq!(steady(&desk, window.hides("DONE").shows(IDLE)), before);
}

#[test]
fn a_reply_that_is_cut_or_stops_at_the_limit_says_so() {
    let desk = desk();
    desk.config("- id: llm-retry\n  config: { initialDelayMs: 1, maxDelayMs: 1 }\n");
    let long = Reply::text("word ".repeat(100));
    desk.model.reply([
        long.clone().delivered(Delivery::Cut),
        Reply {
            truncated: true,
            ..long
        },
    ]);
    desk.window(WIDE, &["Go."])
        .shows("that reply was cut off")
        .shows("stopped at the output limit");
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

#[test]
fn a_long_script_is_cut_in_the_scrollback_and_whole_in_the_viewer() {
    let desk = desk();
    let code = String::from_iter((1..=12).map(|n| format!("const line{n}_ = 0;\n")));
    let arguments = json!({ "description": "Count", "code": code });
    desk.model.reply([Reply::call("run_code", arguments)]);
    let window = desk.window(WIDE, &["--preset", "code", "Go."]);
    let text = window.shows("… 4 more lines").shows(IDLE).text();
    assert!(
        text.contains("line8_") && !text.contains("line9_"),
        "{text}"
    );
    window.press("\x14");
    window.shows("line12_");
}
