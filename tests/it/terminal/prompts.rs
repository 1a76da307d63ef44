//! Approvals, questions, trust and the first run.

use std::os::unix::fs::PermissionsExt;

use dsh_support::{Desk, Reply, Window, json};

use super::{IDLE, WIDE, open, steady};
use crate::desk;

/// Shown once an approval, or a question, takes keys.
const APPROVAL: &str = "esc stops the turn";
const QUESTION: &str = "enter answers";

fn asking_to_run(desk: &Desk, command: &str, size: (u16, u16)) -> Window {
    let arguments = json!({ "command": command, "description": "d", "sandbox_permissions": "danger-full-access", "justification": "it writes\u{202e} outside" });
    desk.model.reply([Reply::call("bash", arguments)]);
    let window = open(desk, size);
    window.submit("Go.");
    window.shows(APPROVAL);
    window
}

#[test]
fn only_a_lone_y_grants_an_approval() {
    let desk = desk();
    let window = asking_to_run(&desk, "touch ../granted # \x1b[8mhidden", WIDE);
    insta::assert_snapshot!(steady(&desk, &window));
    assert!(
        window.received().contains("\x07\x1b]2;dsh: needs you"),
        "no bell"
    );
    window.press("\r");
    window.paste("y");
    window.press("y");
    window.shows("› yy").shows(APPROVAL);
    assert!(!desk.root.join("granted").exists());
    window.press("y");
    window.shows("DONE").shows("› yy");
    assert!(desk.root.join("granted").exists());
}

#[test]
fn a_long_command_is_printed_whole_and_a_refusal_can_say_why() {
    let desk = desk();
    let command = String::from_iter((0..30).map(|n| format!("touch ../file-{n}-\n")));
    let window = asking_to_run(&desk, &command, (40, 12));
    assert!(command.lines().all(|line| window.text().contains(line)));
    window.press("t");
    window.shows("Why not").submit("stay inside");
    assert!(desk.model.wait_for(2).said().contains("stay inside"));
    assert!(!desk.root.join("file-0-").exists());
}

#[test]
fn questions_take_options_and_free_text() {
    let desk = desk();
    let options = json!([{ "label": "Red", "description": "warm" }, { "label": "Blue" }]);
    let questions = json!([{ "id": "a", "question": "Which colour?", "options": options }, { "id": "b", "question": "Its name?", "options": options }]);
    desk.model.reply([Reply::call(
        "ask_user_question",
        json!({ "questions": questions }),
    )]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    insta::assert_snapshot!(steady(&desk, window.shows(QUESTION)));
    window.press("\x1b[B\r");
    window.shows("Its name?").submit("Azure");
    let answer = desk.model.wait_for(2).results().concat();
    assert!(
        answer.contains("Blue") && answer.contains("Azure") && !answer.contains("Red"),
        "{answer}"
    );
}

#[test]
fn a_project_is_trusted_only_by_choice() {
    let desk = desk();
    desk.put(
        ".dsh/config.yml",
        "- id: agent-default-model\n  config: { model: deepseek-v4-pro }\n",
    );
    let (declines, accepts) = (desk.window(WIDE, &["Go."]), desk.window(WIDE, &[]));
    declines
        .shows(".dsh/config.yml")
        .shows(QUESTION)
        .press("\r");
    declines.shows("not trusted").shows("DONE");
    assert_eq!(desk.model.last().body()["model"], "deepseek-flash");
    accepts.shows(QUESTION).press("\x1b[B\r");
    accepts.shows("deepseek-v4-pro");
}

#[test]
fn a_task_typed_into_the_question_of_trust_is_kept() {
    let desk = desk();
    desk.put(".dsh/config.yml", "[]\n");
    let window = desk.window(WIDE, &[]);
    window.shows(QUESTION).submit("mend the lexer");
    window.shows("not trusted").hides(IDLE).press("\r");
    assert!(desk.model.wait_for(1).said().contains("mend the lexer"));
}

#[test]
fn the_first_run_checks_a_masked_key_and_stores_it_privately() {
    let mut desk = desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    desk.model
        .reply([Reply::error(401, "no"), Reply::error(402, "no balance")]);
    let window = desk.window(WIDE, &["Go."]);

    window
        .shows("Setting DEEPSEEK_API_KEY")
        .submit("sk-wrong-secret");
    window.shows("rejected that key");

    window.submit("  sk-right-secret\n");
    window.shows("no balance").press("\r");
    window
        .shows("Stored as DEEPSEEK_API_KEY")
        .shows("› Go.")
        .submit("");
    assert_eq!(
        desk.model.wait_for(3).headers["authorization"],
        "Bearer sk-right-secret"
    );
    window
        .shows("DONE")
        .shows(IDLE)
        .submit("/login sk-typed-secret");
    window.shows("Enter your API key");

    let store = desk.dsh_home.join(".credentials.yaml");
    assert_eq!(
        store.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(
        desk.sh("grep -rl -e -secret \"$DSH_HOME\"").trim(),
        store.to_string_lossy()
    );
    // A key typed after `/login` shows in the draft like any text, but must not stay.
    assert!(!window.text().contains("-secret"));
    let received = window.received();
    assert!(!received.contains("wrong-secret") && !received.contains("right-secret"));
}

#[test]
fn several_options_can_be_ticked_and_a_question_dismissed() {
    let desk = desk();
    let options = ["Red", "Green", "Blue"].map(|label| json!({ "label": label }));
    let ask = |question| Reply::call("ask_user_question", json!({ "questions": [question] }));
    desk.model.reply([
        ask(json!({ "id": "a", "question": "Which?", "options": options, "multi_select": true })),
        ask(json!({ "id": "b", "question": "Why?" })),
    ]);
    let window = open(&desk, WIDE);
    window.submit("Go.");
    window
        .shows("space ticks")
        .press(" \x1b[B \x1b[B \x1b[A \x1b[A");
    window
        .shows("→ [x] Red\n  [ ] Green\n  [x] Blue")
        .press("\r");
    window.shows("answer:").shows(QUESTION).press(super::ESC);
    let results = desk.model.wait_for(3).results();
    assert!(results[0].contains(r#"["Red","Blue"]"#), "{results:?}");
    assert!(results[1].contains("dismissed"), "{results:?}");
}

#[test]
fn a_resumed_session_shows_the_plan_and_the_answer() {
    let desk = desk();
    let plan = "# Mend it\n\n1. step-one\n\n```sh\nmake step-two\n```";
    desk.model
        .reply([Reply::call("exit_plan_mode", json!({ "plan": plan }))]);
    let mut window = open(&desk, WIDE);
    window.submit("/plan Go.");
    window.shows("step-two").shows(QUESTION).submit("not yet");
    window.shows("DONE").shows(IDLE).press("\x04");
    window.wait();
    let again = desk.window(WIDE, &["-c"]);
    for text in [window.text(), again.shows("DONE").text()] {
        let (_, turn) = text.split_once("› Go.\n\n").unwrap();
        let exchange = "Mend it\n\n1. step-one\n\n```sh\nmake step-two\n```\n\n› not yet\n\n  FAIL";
        assert!(turn.contains(exchange), "{text}");
    }
}

#[test]
fn n_refuses_an_approval_and_esc_withdraws_it() {
    let desk = desk();
    let window = asking_to_run(&desk, "touch ../granted", WIDE);
    window.press("\x14");
    window
        .shows("dsh needs you")
        .shows("touch ../granted")
        .press("q");
    window.shows(APPROVAL).press("n");
    assert!(desk.model.wait_for(2).results()[0].contains("refused"));

    let window = asking_to_run(&desk, "touch ../granted", WIDE);
    window.press(super::ESC);
    window
        .shows("! stopped")
        .shows(IDLE)
        .hides("Allow this once?");
    assert!(!desk.root.join("granted").exists());
}

#[test]
fn a_message_with_no_key_waits_in_the_draft_for_a_good_one() {
    let mut desk = desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    let window = desk.window(WIDE, &[]);
    window.shows("Enter your API key").press(super::ESC);
    window.shows(IDLE).submit("Go.");
    window.shows("Enter your API key").submit("two words");
    window.shows("not a usable key").submit("sk-good");
    window.shows("Stored as DEEPSEEK_API_KEY").shows("› Go.");
}
