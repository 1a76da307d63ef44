//! Writing, sending, queueing and stopping.

use dsh_support::{Delivery, Gate, Reply};

use super::{IDLE, WIDE, open};
use crate::desk;

#[test]
fn f34_a_paste_is_one_draft_with_or_without_brackets() {
    let desk = desk();
    let lines = String::from_iter((1..=40).map(|n| format!("line {n}\r")));
    let window = open(&desk, WIDE);
    window.paste(&lines);
    window.shows("› [paste: 40 lines]").press(&lines);
    window.shows("[paste: 40 lines][paste: 40 lines]");
    assert!(desk.model.requests().is_empty());
    window.submit("");
    assert!(
        desk.model
            .wait_for(1)
            .said()
            .contains(lines.replace('\r', "\n").repeat(2).trim())
    );
}

#[test]
fn a_megabyte_is_sent_whole_and_shown_short() {
    let (desk, paste) = (desk(), "0123456789abcde\n".repeat(1 << 16));
    let window = open(&desk, WIDE);
    window.submit(&paste);
    window.shows("65536 lines").shows("DONE");
    assert!(
        desk.model
            .requests()
            .iter()
            .any(|request| request.said().contains(paste.trim()))
    );
}

#[test]
fn f35_the_cursor_rests_at_the_caret_while_a_reply_streams() {
    let (desk, gate) = (desk(), Gate::default());
    desk.model
        .reply([Reply::text("word ".repeat(200)).delivered(Delivery::PauseMidway(gate))]);
    let window = desk.window((20, 12), &["Go."]);
    window.shows("word").press("你好世界你好世界你好😀世界");
    window.press("\x1b[D\x1b[D\x7f");
    window.until("the caret after 好, with the emoji gone", |screen| {
        let (row, column) = screen.cursor_position();
        let text = screen.rows(0, 20).nth(row.into()).unwrap_or_default();
        text.trim() == "好世界" && column == 4 && !screen.hide_cursor()
    });
}

#[test]
fn waiting_messages_are_shown_and_esc_returns_them() {
    let desk = desk();
    desk.model.reply([Reply::bash("echo partial; sleep 300")]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("   partial").submit("first");
    window.paste("second");
    window.press("\t");
    window
        .shows("steer: first")
        .shows("next: second")
        .press("\x1b");
    window
        .shows("! stopped")
        .shows("› first\n  second")
        .shows("   partial");
    assert_eq!(desk.model.requests().len(), 1);
}

#[test]
fn a_steer_joins_the_next_step_and_a_queued_message_the_next_turn() {
    let (desk, gate) = (desk(), Gate::default());
    desk.model
        .reply([Reply::bash("true").delivered(Delivery::After(gate.clone()))]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    desk.model.wait_for(1);
    window.paste("later-on");
    window.press("\x1b\r");
    window.submit("right-now");
    window.shows("steer: right-now");
    gate.open();
    let step = desk.model.wait_for(2).said();
    assert!(step.contains("right-now") && !step.contains("later-on"));
    assert!(desk.model.wait_for(3).said().contains("later-on"));
}

#[test]
fn history_outlives_the_process_and_is_searchable() {
    let desk = desk();
    let first = open(&desk, WIDE);
    first.submit("mend the lexer");
    first.shows("DONE").paste("never sent");
    first.shows("never sent").press("\x03");
    first.shows(IDLE);
    let second = open(&desk, WIDE);
    second.press("\x1b[A");
    second.shows("› never sent").press("\x12");
    second.submit("lexer");
    second.shows("› mend the lexer");
}

#[test]
fn menus_complete_files_and_commands() {
    let desk = desk();
    desk.git_init();
    desk.put(".gitignore", "built/\n");
    desk.put("built/lexer.o", "");
    desk.put("src/lexer.rs", "");
    let window = open(&desk, WIDE);
    window.paste("see @lexer");
    assert!(!window.shows("→ src/lexer.rs").text().contains("built"));
    window.press("\t");
    window.shows("› see @src/lexer.rs").press("\x03");
    window.submit("/stat");
    window.shows("permission  workspace-write").submit("/hlep");
    window.shows("did you mean /help?");
    assert!(desk.model.requests().is_empty());
}

#[test]
fn the_model_sees_the_output_of_a_bang_command() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.submit("!echo $((6000 + 77)) >&2; exit 3");
    window
        .shows("FAIL")
        .shows("6077")
        .shows(IDLE)
        .submit("Why?");
    assert!(desk.model.wait_for(1).said().contains("6077"));
}

#[test]
fn the_editor_gets_the_draft_and_a_cooked_terminal() {
    let mut desk = desk();
    desk.set_env(
        "EDITOR",
        "stty -a | grep -q ' icanon' && sed -i s/rough/final/",
    );
    let window = open(&desk, WIDE);
    window.paste("a rough draft");
    window.press("\x07");
    assert!(!window.shows("› a final draft").is_cooked());
}

#[test]
fn a_paste_past_the_limit_is_refused_and_the_draft_stays() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.paste("a draft");
    window.paste(&"0123456789abcde\n".repeat(5 << 16));
    window.shows("over 4 MiB").shows("› a draft\n");
}
