//! What a session is left with after Esc.

use dsh_support::{Delivery, Gate, Reply, json, until};

use super::assert_strict;
use crate::desk;

#[test]
fn f21_esc_during_reasoning_and_between_calls_leaves_a_history_that_any_provider_takes() {
    let desk = desk();
    let bash = |command| json!({ "command": command, "description": "Step" });
    let thinking = Reply::done().thinking(String::from_iter((0..500).map(|n| format!("hm-{n} "))));
    desk.model.reply([
        thinking.delivered(Delivery::PauseMidway(Gate::default())),
        Reply::bash("echo first")
            .and_call("bash", bash("touch begun; sleep 60"))
            .and_call("bash", bash("touch third")),
    ]);
    let logged = |text| desk.read(desk.log_path()).matches(text).count();
    let mut window = desk.window((80, 40), &["Go."]);
    let escape = |turns| {
        window.press("\x1b[27u");
        until("the turn's end", || logged("turn/end") == turns);
    };
    desk.model.wait_for(1);
    until("the reasoning", || logged("hm-1") > 0);
    escape(1);
    window.shows("? keys").submit("Again.");
    until("the second call", || desk.work.join("begun").exists());
    escape(2);
    window.hang_up();
    window.wait();

    let results = desk.play_with(&["-c"], []);
    desk.model
        .requests()
        .iter()
        .for_each(|it| assert_strict(it));
    assert_eq!(results[0], "first\n");
    assert!(
        results[1..].iter().all(|it| it.contains("interrupted")),
        "{results:?}"
    );
    assert!(results.len() == 3 && !desk.work.join("third").exists());
}
