//! Sessions, goals and subagents.

use dsh_support::{Delivery, Gate, Reply, json};

use super::{IDLE, WIDE, open};
use crate::desk;

#[test]
fn new_and_resume_move_between_sessions() {
    let desk = desk();
    desk.model.reply([Reply::text("about-lexers")]);
    let window = open(&desk, WIDE);
    window.submit("first-session");
    window.shows("about-lexers").shows(IDLE).submit("/new");
    window.shows("Go on with").submit("second-session");
    assert!(!desk.model.wait_for(2).said().contains("first-session"));
    window.shows("DONE").shows(IDLE).submit("/resume");
    window
        .shows("just now")
        .shows("1/1  about-lexers")
        .press("\r");
    window
        .until("the replay", |screen| {
            screen.contents().matches("› first-session").count() == 2
        })
        .submit("More.");
    let said = desk.model.wait_for(3).said();
    assert!(said.contains("first-session") && !said.contains("second-session"));
}

#[test]
fn resuming_prints_the_last_twenty_turns_that_were_not_undone() {
    let desk = desk();
    desk.model
        .reply((1..=23).map(|n| Reply::text(format!("answer-{n}-"))));
    let mut window = open(&desk, WIDE);
    for n in 1..=23 {
        window.submit("Next.");
        window.shows(&format!("answer-{n}-")).shows(IDLE);
    }
    window.submit("/undo");
    window.shows("/redo").shows(IDLE).press("\x04");
    window.wait();
    let again = desk.window(WIDE, &["-c"]);
    let text = again.shows(IDLE).text();
    let printed = Vec::from_iter((1..=23).filter(|n| text.contains(&format!("answer-{n}-"))));
    assert_eq!(printed, Vec::from_iter(3..=22));
    again.press("\x14g");
    again.shows("answer-1-");
}

#[test]
fn a_picker_runs_the_command_that_was_chosen() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.submit("/model");
    window.shows("(current)").submit("v4-pro");
    window
        .shows("deepseek-v4-pro · workspace-write")
        .press("\x1b[Z");
    window
        .shows("workspace-write · plan")
        .submit("/permission danger-full-access");
    window.shows("danger-full-access · plan");
}

#[test]
fn copy_sends_the_last_reply_to_the_clipboard() {
    let desk = desk();
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").submit("/copy");
    assert!(
        window
            .shows("clipboard")
            .received()
            .contains("\x1b]52;c;RE9ORQ==")
    );
}

#[test]
fn esc_pauses_a_goal_of_instant_rounds_and_a_restart_does_not_run_it() {
    let (desk, mut count) = (desk(), 0);
    desk.model.script(move |_| {
        count += 1;
        if count % 2 == 1 {
            Reply::bash(format!("echo {count} >> work"))
        } else {
            Reply::text("More.")
        }
    });
    let mut window = open(&desk, WIDE);
    window.submit("/verify false");
    window.submit("/goal keep going");
    window
        .shows("GOAL running")
        .shows("keep going · check: false")
        .shows("── round 2")
        .press("\x1b");
    window
        .shows("paused: /goal resume")
        .shows(IDLE)
        .submit("/goal resume");
    window
        .shows("GOAL running")
        .signal(dsh_support::Signal::SIGKILL);
    window.wait();
    let requests = desk.model.requests().len();
    let again = desk.window((30, 12), &["-c"]);
    again
        .shows("waiting: /goal resume")
        .shows("GOAL ")
        .shows(IDLE);
    assert!(desk.model.requests().len() <= requests + 1);
}

#[test]
fn a_subagent_is_one_live_row() {
    let (desk, gate) = (desk(), Gate::default());
    desk.model.reply([
        Reply::call(
            "subagent",
            json!({ "description": "Survey", "prompt": "Look around." }),
        ),
        Reply::bash("echo inner-$((1 + 1))"),
        Reply::text("Found it.").delivered(Delivery::After(gate.clone())),
    ]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("agent Survey").shows("$ echo inner");
    gate.open();
    assert!(!window.shows("DONE").shows(IDLE).text().contains("inner"));
}

#[test]
fn the_demo_plays_in_the_interface() {
    let mut desk = desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    let window = desk.window((100, 40), &[]);
    window.shows("Enter your API key").press("\t");
    window.shows("Watch the demo").press("\r");
    window
        .shows("Goal complete, verified")
        .shows(IDLE)
        .press("\x04");
    window.shows("Enter your API key");
}

#[test]
fn a_workflow_shows_its_log_and_a_subagent_that_failed() {
    let (desk, gate) = (desk(), Gate::default());
    let script = "log('scanning'); await agent('Look.', { label: 'Scout' }); return 1";
    let meta = json!({ "name": "audit", "description": "d" });
    desk.model.reply([
        Reply::call("workflow", json!({ "meta": meta, "script": script })),
        Reply::error(400, "no").delivered(Delivery::After(gate.clone())),
    ]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window
        .shows("agent Scout")
        .shows("workflow audit")
        .shows("scanning");
    gate.open();
    window
        .shows("! agent Scout did not finish (error)")
        .shows("DONE");
}

#[test]
fn a_replay_leaves_out_commands_whose_answer_is_not_in_the_log() {
    let desk = desk();
    let mut window = open(&desk, WIDE);
    window.submit("Go.");
    window.shows("DONE").shows(IDLE).submit("/status");
    window.shows("permission  ").shows(IDLE).submit("/plan");
    window.shows("Plan mode is on").shows(IDLE).press("\x04");
    window.wait();
    let text = desk.window(WIDE, &["-c"]).shows(IDLE).text();
    assert!(
        text.contains("› /plan") && !text.contains("/status"),
        "{text}"
    );
}
