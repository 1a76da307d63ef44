//! Config and presets that change while dsh runs. An editor's connection keeps it running.

use dsh_support::{Delivery, Editor, Gate, Reply, until};

use crate::desk;

fn model_patch(model: &str) -> String {
    format!("- id: agent-default-model\n  config:\n    model: {model}\n")
}

/// Makes a change, and waits until dsh has said `text` once more.
fn change(editor: &Editor, text: &str, act: impl FnOnce()) {
    let count = || editor.process.err().matches(text).count();
    let before = count();
    act();
    until(text, || count() > before);
}

#[test]
fn a_good_edit_applies_and_a_bad_one_changes_nothing() {
    let desk = desk();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let mut check = |patches: &str, notice: &str, model: &str, has_bash: bool| {
        change(&editor, notice, || desk.config(patches));
        editor.prompt(&session, "Go.");
        let request = desk.model.last();
        assert_eq!(
            (
                request.body()["model"].as_str().unwrap(),
                request.tools().contains(&"bash")
            ),
            (model, has_bash),
            "{patches}"
        );
    };
    check(&model_patch("one"), "config reloaded", "one", true);
    check(
        &(model_patch("two") + "- id: oops"),
        "config.yml:4: unknown row `oops`",
        "one",
        true,
    );
    check(
        &(model_patch("two") + "- { id: tool-bash, config: { oops: 1 } }"),
        "unknown key `oops`",
        "one",
        true,
    );
    check(
        &(model_patch("two") + "- { id: llm, disabled: true }"),
        "config not reloaded",
        "one",
        true,
    );
    check(
        &(model_patch("two") + "- { id: tools, disabled: true }"),
        "`tools` cannot change while dsh runs",
        "one",
        true,
    );
    check(
        &(model_patch("two") + "- { id: tool-bash, disabled: true }"),
        "config reloaded",
        "two",
        false,
    );
    check("", "config reloaded", "deepseek-flash", true);
}

#[test]
fn an_edit_waits_for_the_turn_to_end() {
    let (desk, gate) = (desk(), Gate::default());
    desk.model
        .reply([Reply::bash("sleep 0.4").delivered(Delivery::After(gate.clone()))]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    desk.model.wait_for(1);
    change(&editor, "config reloaded", || {
        desk.put(desk.dsh_home.join("profiles/acp.yml"), model_patch("late"));
        gate.open();
    });
    editor.next_message();
    editor.prompt(&session, "Again.");
    let models = Vec::from_iter(
        desk.model
            .requests()
            .iter()
            .map(|request| request.body()["model"].clone()),
    );
    assert_eq!(models, ["deepseek-flash", "deepseek-flash", "late"]);
}

#[test]
fn a_project_layer_loads_when_trusted_and_is_not_shed_by_a_lapse() {
    let desk = desk();
    desk.put(".dsh/config.yml", model_patch("theirs"));
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    change(&editor, "config reloaded", || {
        drop(desk.run(&["trust"]).ok())
    });
    change(&editor, "changed since you trusted", || {
        drop(desk.put(".dsh/config.yml", model_patch("changed")))
    });
    editor.prompt(&session, "Go.");
    assert_eq!(desk.model.last().body()["model"], "theirs");
}

#[test]
fn a_running_agent_keeps_its_generation_of_a_preset() {
    let desk = desk();
    desk.config("- id: agent-presets\n  config: { default: own }");
    let preset = desk.put(desk.dsh_home.join("presets/own.yml"), "extends: standard");
    let mut editor = Editor::start(&desk);
    let old = editor.new_session(&desk);
    desk.put(
        preset,
        "extends: standard\npatch: [{ id: tool-bash, disabled: true }]",
    );
    let new = editor.new_session(&desk);
    let has_bash = [old, new].map(|session| {
        editor.prompt(&session, "Go.");
        desk.model.last().tools().contains(&"bash")
    });
    assert_eq!(has_bash, [true, false]);
}

#[test]
fn a_patch_from_a_pipe_is_read_once_and_outlasts_a_reload() {
    let desk = desk();
    desk.sh("mkfifo pipe");
    let pipe = desk.work.join("pipe");
    std::thread::spawn(move || std::fs::write(pipe, model_patch("piped")));
    let mut editor = Editor::start_with(&desk, &["--patch", "pipe"]);
    let session = editor.new_session(&desk);
    change(&editor, "config reloaded", || {
        desk.config(&model_patch("lower"))
    });
    editor.prompt(&session, "Go.");
    assert_eq!(desk.model.last().body()["model"], "piped");
}
