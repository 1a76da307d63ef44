//! Slash commands, and what their answers look like.

use dsh_support::{Delivery, Gate, Reply, json};

use super::{IDLE, WIDE, open, steady};
use crate::desk;

#[test]
fn help_and_the_context_chart_fit_a_narrow_window() {
    let desk = desk();
    let window = open(&desk, (40, 12));
    window.submit("/help");
    let help = window.shows("suspend").shows(IDLE).text();
    assert!(help.contains("/quit  ") && help.contains("\n  stop the turn and pause the goal\n"));
    window.submit("Go.");
    window.shows("DONE").shows(IDLE).submit("/context");
    let text = window.shows("your messages").shows(IDLE).text();
    let bars = Vec::from_iter(text.lines().filter(|row| row.contains('█')));
    let is_whole = |row: &&str| row.contains(char::is_alphabetic) && row.contains(char::is_numeric);
    assert!(bars.len() > 3 && bars.iter().all(is_whole), "{text}");
}

#[test]
fn diff_is_tinted_for_the_theme_that_was_picked() {
    let desk = desk();
    desk.put("a", "one\n");
    desk.model.reply([Reply::bash("echo two > a")]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").shows(IDLE).submit("/theme");
    window.shows("ask the terminal").press("\x1b[B\r");
    window.shows("The theme is dark").submit("/diff");
    let received = window.shows("a  +1 -1\n1 - one\n1 + two").received();
    assert!(received.contains("48;5;28") && received.contains("48;5;88"));
}

#[test]
fn clear_and_exit_work_as_in_other_agents() {
    let desk = desk();
    let mut window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").shows(IDLE).submit("/clear");
    window.shows("Go on with").shows(IDLE).submit("/exit");
    assert_eq!(window.wait(), Some(0));
}

#[test]
fn a_command_that_is_near_no_other_gets_the_list() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.submit("/zzz is full");
    window.shows("there is no command /zzz; the commands are /allow, ");
}

#[test]
fn a_skill_is_echoed_once() {
    let desk = desk();
    desk.put(".dsh/skills/ship.md", "---\ndescription: d\n---\nShip it");
    let window = open(&desk, WIDE);
    window.submit("/ship now");
    let text = steady(&desk, window.shows("DONE").shows(IDLE));
    assert!(text.starts_with("/ship now\n"), "{text}");
    assert_eq!(text.matches("/ship").count(), 1, "{text}");
}

#[test]
fn copy_takes_the_last_reply_while_the_next_is_awaited() {
    let desk = desk();
    let stalled = Reply::done().delivered(Delivery::After(Gate::default()));
    desk.model.reply([Reply::text("first"), stalled]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("first").shows(IDLE).submit("Again.");
    window.shows("esc stops").submit("/copy");
    let received = window.shows("clipboard").received();
    assert!(received.contains("\x1b]52;c;Zmlyc3Q="));
}

#[test]
fn fork_and_resume_by_id_switch_sessions() {
    let desk = desk();
    desk.play([Reply::call("glob", json!({ "pattern": "*" }))]);
    let id = desk.session_id();
    let window = desk.window((80, 90), &["--resume"]);
    window.shows("Sessions of this folder").press("\t");
    window.shows("Sessions of all folders").press("\r");
    window.shows("DONE").shows(IDLE).submit("/fork");
    let has_entered = |count| {
        let headings = |text: String| text.matches("── dsh ").count();
        window.until("a heading", |screen| headings(screen.contents()) == count);
        window.shows(IDLE);
    };
    has_entered(3);
    window.submit(&format!("/resume {id}"));
    has_entered(4);
    window.submit(&format!("/resume {id}"));
    window.shows("that is this session");
    assert_eq!(desk.log_paths().len(), 2);
}
