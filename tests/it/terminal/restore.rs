//! Every way out leaves a working terminal.

use dsh_support::{Reply, Signal, Window};

use super::{IDLE, WIDE, open};
use crate::desk;

fn assert_restored(window: &Window) {
    window.until("a restored terminal", |screen| {
        !screen.hide_cursor() && !screen.bracketed_paste() && !screen.alternate_screen()
    });
    assert!(window.is_cooked());
}

#[test]
fn quitting_leaves_the_cost_and_a_command_that_resumes() {
    let desk = desk();
    let mut window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").shows(IDLE).press("\x03");
    window.shows("ctrl+c again").press("\x03");
    assert_eq!(window.wait(), Some(0));
    assert_restored(&window);
    let text = window.shows("This session used $").text();
    assert!(!text.contains(IDLE));
    desk.window(
        WIDE,
        &["--resume", text.rsplit_once("--resume ").unwrap().1],
    )
    .shows("› Go.")
    .shows("DONE");
}

#[test]
fn a_signal_in_the_viewer_restores_the_terminal() {
    for (signal, code) in [(Signal::SIGTERM, 143), (Signal::SIGINT, 130)] {
        let desk = desk();
        let mut window = open(&desk, WIDE);
        window.press("\x14");
        window.shows("q closes").signal(signal);
        assert_eq!(window.wait(), Some(code));
        assert_restored(&window);
    }
}

#[test]
fn f36_a_hang_up_saves_and_exits() {
    let desk = desk();
    desk.model.reply([Reply::bash("echo started; sleep 300")]);
    let mut window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("   started");
    window.hang_up();
    assert!(window.wait().is_some());
    assert_eq!(desk.logged("turn/end").len(), 1);
}

#[test]
fn suspending_hands_the_terminal_back_and_keeps_the_draft() {
    let desk = desk();
    let window = desk.shell_window(WIDE, "set -m; \"$0\"; echo suspended; read -r; fg");
    window.shows(IDLE).paste("half a thought");
    window.press("\x1a");
    assert_restored(window.shows("suspended"));
    window.press("\n");
    assert!(!window.shows("› half a thought").is_cooked());
}

#[test]
fn a_stop_signal_from_outside_does_the_same_each_time() {
    let desk = desk();
    let script = "set -m; \"$0\"; echo stopped-1; read -r; fg; echo stopped-2; read -r";
    let window = desk.shell_window(WIDE, script);
    for stopped in ["stopped-1", "stopped-2"] {
        window.shows(IDLE);
        desk.sh(&format!(
            "kill -TSTP $(cat /proc/{0}/task/{0}/children)",
            window.pid()
        ));
        assert_restored(window.shows(stopped));
        window.press("\n");
    }
}
