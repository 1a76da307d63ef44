//! Config layers, dumps, presets and trust.

use dsh_support::{Desk, Reply, Value};

use crate::desk;

fn model_patch(model: &str) -> String {
    format!("- id: agent-default-model\n  config:\n    model: {model}\n")
}

fn model_used(desk: &Desk, flags: &[&str]) -> String {
    desk.play_with(flags, []);
    desk.model.last().body()["model"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn each_layer_beats_those_before_it() {
    let mut desk = desk();
    desk.set_env("CHOICE", "from-env");
    desk.config(&model_patch("${CHOICE}"));
    assert_eq!(model_used(&desk, &[]), "from-env");
    desk.put(
        desk.dsh_home.join("profiles/headless.yml"),
        model_patch("from-profile"),
    );
    assert_eq!(model_used(&desk, &[]), "from-profile");
    desk.put(
        desk.dsh_home.join("profiles/work.yml"),
        model_patch("from-work"),
    );
    assert_eq!(model_used(&desk, &["--profile", "work"]), "from-work");
    desk.put(".dsh/config.yml", model_patch("from-project"));
    desk.run(&["trust"]).ok();
    assert_eq!(model_used(&desk, &["--profile", "work"]), "from-project");
    desk.put(
        "mine.yml",
        format!(
            "\u{feff}{}",
            model_patch("from-patch").replace('\n', "\r\n")
        ),
    );
    assert_eq!(model_used(&desk, &["--patch", "mine.yml"]), "from-patch");
    assert_eq!(
        model_used(&desk, &["--patch", "mine.yml", "--model", "from-flag"]),
        "from-flag"
    );
}

#[test]
fn the_dump_blames_layers_and_starts_nothing() {
    let desk = desk();
    desk.config(
        &(model_patch("${CHOICE:-mine}")
            + "- id: tool-bash\n  disabled: true\n- id: hot-reload\n  disabled: true\n"),
    );
    let dump = desk.run(&["-p", "--dump-config"]).ok().out;
    let blamed = dump
        .lines()
        .filter(|line| line.contains("config.yml"))
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let file = desk.dsh_home.join("config.yml").display().to_string();
    assert_eq!(
        Vec::from_iter(blamed),
        [
            format!("model: ${{CHOICE:-mine}} # {file}:3"),
            format!("disabled: true # {file}:5")
        ]
    );
    assert!(
        !desk
            .run(&["--dump-default-config"])
            .ok()
            .out
            .contains("config.yml")
    );
    assert!(desk.log_paths().is_empty());

    let schema: Value =
        serde_json::from_str(&desk.run(&["--dump-config-schema"]).ok().out).unwrap();
    assert_eq!(
        schema["$defs"]["agent-presets"]["properties"]["default"]["type"],
        "string"
    );
}

#[test]
fn a_dump_is_a_preset_that_loads() {
    let desk = desk();
    desk.play([]);
    let standard = desk.model.last();
    let dump = desk.run(&["--dump-default-config"]).ok().out;
    desk.put(
        desk.dsh_home.join("presets/copy.yml"),
        dump.split_once("# == agent preset standard").unwrap().1,
    );
    desk.play_with(&["--preset", "copy"], []);
    assert_eq!(
        (
            desk.model.last().system(),
            &desk.model.last().body()["tools"]
        ),
        (standard.system(), &standard.body()["tools"])
    );
}

#[test]
fn every_shipped_profile_and_preset_passes_its_checks() {
    let desk = desk();
    for profile in ["tui", "headless", "acp"] {
        desk.run(&["--profile", profile, "--dump-config"]).ok();
    }
    for preset in ["standard", "code", "minimal", "cordis"] {
        desk.play_with(&["--preset", preset], []);
    }
}

#[test]
fn broken_config_stops_the_start_and_names_the_place() {
    let desk = desk();
    let check = |patches: &str, message: &str| {
        desk.config(patches);
        desk.run(&["-p", "Go."]).exits(2).warns(message);
    };
    check(
        "\n- id: agent-lop\n  disabled: true",
        "config.yml:2: unknown row `agent-lop`; did you mean `agent-loop`?",
    );
    check(
        "- id: agent-presets\n  config:\n    defualt: code",
        "config.yml:3: in the config of `agent-presets`: unknown key `defualt`; did you mean `default`?",
    );
    check(
        "- id: tool-bash\n  config:\n    nonsense: 1",
        "config.yml:3: in the config of `tool-bash`: unknown key `nonsense`",
    );
    check("- id: llm\n  disabled: true", "row `agent-loop`");
    check(
        "- id: headless\n  disabled: true",
        "no row of the `headless` profile is a front end",
    );
    assert!(desk.model.requests().is_empty());
}

#[test]
fn a_users_preset_extends_a_shipped_one_and_stays_with_its_session() {
    let desk = desk();
    let presets = desk.dsh_home.join("presets");
    desk.put(presets.join("no-shell.yml"), "description: No commands\nextends: standard\npatch:\n  - { id: tool-bash, disabled: true }\n");
    desk.put(presets.join("torn.yml"), "rows: [");
    let listed = desk.run(&["-p", "/preset"]).ok().out;
    assert!(
        listed.contains("no-shell  No commands") && listed.contains("torn      broken: "),
        "{listed}"
    );

    desk.run(&["-p", "/preset no-shell"]).ok();
    desk.play_with(&["-c"], []);
    let request = desk.model.last();
    assert!(request.tools().contains(&"read") && !request.tools().contains(&"bash"));
    desk.run(&["-c", "-p", "/preset standard"])
        .exits(1)
        .warns("agent-preset-locked");
    desk.run(&["--preset", "no-shel", "-p", "Go."])
        .exits(2)
        .warns("did you mean `no-shell`?");
}

#[test]
fn a_preset_that_leaks_a_service_fails_unless_it_isolates_it() {
    let desk = desk();
    let preset = desk.dsh_home.join("presets/own.yml");
    desk.put(
        &preset,
        "extends: standard\nrows:\n  - { id: own-commands, name: commands }\n",
    );
    desk.run(&["--preset", "own", "-p", "Go."])
        .exits(2)
        .warns("own.yml:3")
        .warns("root realm");
    assert!(desk.log_paths().is_empty());
    desk.put(&preset, "extends: standard\nrows:\n  - { id: own-commands, name: commands, isolate: { commands: true } }\n");
    desk.play_with(&["--preset", "own"], []);
}

#[test]
fn a_subagent_joins_the_running_generation_after_the_file_is_gone() {
    let desk = desk();
    let preset = desk.put(
        desk.dsh_home.join("presets/own.yml"),
        "extends: standard\npatch: [{ id: tool-bash, disabled: true }]",
    );
    let mut first = Some(Reply::call(
        "subagent",
        dsh_support::json!({ "description": "Look", "prompt": "child-task" }),
    ));
    desk.model.script(move |_| {
        first
            .take()
            .inspect(|_| std::fs::remove_file(&preset).unwrap())
            .unwrap_or_else(Reply::done)
    });
    desk.run(&["--preset", "own", "-p", "Go."]).ok();
    let child = desk.model.wait_for(2);
    assert!(
        child.said().contains("child-task")
            && child.tools().contains(&"read")
            && !child.tools().contains(&"bash")
    );
}

#[test]
fn a_projects_config_waits_for_trust_which_lapses_when_it_changes() {
    let desk = desk();
    desk.git_init();
    assert!(
        desk.run(&["trust"])
            .ok()
            .out
            .starts_with("Nothing to trust")
    );
    desk.put(".dsh/config.yml", "not even: [yaml");
    desk.run(&["-p", "Go."])
        .ok()
        .warns(".dsh/config.yml not loaded: this project is not trusted");

    desk.put(".dsh/config.yml", model_patch("theirs"));
    desk.put("src/main.rs", "");
    assert!(
        desk.run(&["-C", "src", "trust"])
            .ok()
            .out
            .contains("\n  .dsh/config.yml\n")
    );
    assert_eq!(model_used(&desk, &[]), "theirs");

    desk.put(".dsh/config.yml", model_patch("changed"));
    desk.run(&["-p", "Go."])
        .ok()
        .warns(".dsh/config.yml changed since you trusted this project");
    assert_eq!(model_used(&desk, &[]), "deepseek-flash");

    desk.run(&["trust"]).ok();
    desk.run(&["trust", "--revoke"]).ok();
    assert_eq!(model_used(&desk, &[]), "deepseek-flash");
}

#[test]
fn the_agent_cannot_write_a_layer_that_lies_in_its_workspace() {
    let desk = desk();
    let linked = desk.put("dotfiles/dsh.yml", "[]");
    let own = desk.dsh_home.join("profiles/headless.yml");
    desk.sh(&format!(
        "mkdir -p {:?} && ln -s {linked:?} {own:?}",
        own.with_file_name("")
    ));
    desk.put("run.yml", "[]");
    let widen = "- { id: sandbox-policy, config: { hidden: [] } }";
    for file in ["run.yml", "dotfiles/dsh.yml"] {
        let command = Reply::bash(format!("echo '{widen}' >{file}"));
        desk.model.reply([command]);
        desk.run(&["--patch", "run.yml", "-p", "Go."]);
        assert_eq!(desk.read(file), "[]");
    }
}
