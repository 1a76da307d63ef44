//! To-dos, questions and plan mode.

use dsh_support::Reply;
use serde_json::json;

use crate::desk;

fn todos(items: &[(&str, &str)]) -> Reply {
    let todos = Vec::from_iter(
        items
            .iter()
            .map(|(content, status)| json!({ "content": content, "status": status })),
    );
    Reply::call("todo_write", json!({ "todos": todos }))
}

#[test]
fn a_to_do_list_is_checked_and_logged() {
    let desk = desk();
    let results = desk.play([
        todos(&[(" a ", "in_progress"), ("b", "pending")]),
        todos(&[("a", "pending"), ("a ", "completed")]),
    ]);
    assert_eq!(
        results[0],
        "Updated todo list: 1 pending, 1 in progress, 0 completed."
    );
    assert!(results[1].starts_with("Error: invalid arguments: each item"));
    let list = json!([{ "content": "a", "status": "in_progress" }, { "content": "b", "status": "pending" }]);
    assert_eq!(desk.logged("todo/write"), [json!({ "todos": list })]);
}

#[test]
fn f37_a_one_shot_run_cannot_wait_on_a_question() {
    let results = desk().play([Reply::call(
        "ask_user_question",
        json!({ "questions": [{ "id": "q", "question": "Which?" }] }),
    )]);
    assert_eq!(results, ["Error: unknown tool \"ask_user_question\""]);
}

#[test]
fn plan_mode_survives_a_resume_and_never_changes_the_prefix() {
    let desk = desk();
    let submit = |plan| Reply::call("exit_plan_mode", json!({ "plan": plan }));
    desk.play([submit("# Early")]);
    desk.run(&["-c", "-p", "/plan"]).ok();
    let results = desk.play_with(&["-c"], [submit("no heading"), submit("# Plan")]);
    assert_eq!(
        results,
        [
            "Error: plan mode is off; go on with the work",
            "Error: invalid arguments: the plan must start with a \"# \" heading",
            "Error: nobody is here to review the plan; give it as your answer, and change nothing"
        ]
    );
    desk.run(&["-c", "-p", "/plan off"]).ok();
    desk.play_with(&["-c"], []);

    let (first, last) = (desk.model.requests()[0].clone(), desk.model.last());
    assert_eq!(
        (first.system(), first.tools()),
        (last.system(), last.tools())
    );
    let said = last.said();
    let snapshots = said
        .split("Runtime context;")
        .skip(1)
        .map(|it| it.contains("Plan mode is on"));
    assert_eq!(Vec::from_iter(snapshots), [false, true, false]);
}

#[test]
fn a_plan_is_revised_until_the_user_approves_it() {
    let desk = desk();
    let submit = |plan| Reply::call("exit_plan_mode", json!({ "plan": plan }));
    desk.model.reply([
        submit("# First\n\nRewrite it all."),
        submit("# Second\n\nFix one line."),
    ]);
    let window = desk.window((80, 40), &["/plan the parser"]);
    window
        .shows("Rewrite it all.")
        .shows("enter answers")
        .submit("less, please");
    window
        .shows("Fix one line.")
        .shows("enter answers")
        .press("\r");
    window.shows("DONE");
    let last = desk.model.last();
    assert_eq!(
        last.results(),
        [
            "Error: the plan was not approved; keep planning. The user says: less, please",
            r#"{"approved":true}"#
        ]
    );
    assert!(last.said().contains("the parser"));
    assert_eq!(
        desk.logged("plan/mode"),
        [true, false].map(|active| json!({ "active": active }))
    );
}
