//! What the model is told besides the conversation.

use dsh_support::Reply;
use serde_json::json;

use crate::desk;

#[test]
fn instructions_load_from_broad_to_deep_and_each_only_once() {
    let mut desk = desk();
    desk.git_init();
    desk.put(desk.dsh_home.join("AGENTS.md"), "rule-user");
    desk.put("AGENTS.md", "\u{feff}rule-root\r\n\r\ncafé\r\n");
    desk.sh("ln -s AGENTS.md CLAUDE.md");
    desk.put("app/agents.md", "rule-app");
    desk.put("app/deep/CLAUDE.local.md", "rule-deep");
    desk.put("app/deep/a.txt", "a");
    desk.put("other/AGENTS.md", "rule-other");
    desk.work.push("app");
    desk.play([Reply::call("read", json!({ "file_path": "deep/a.txt" }))]);
    desk.play_with(&["-c"], []);

    let rules = |said: String| {
        Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("rule-"))).join(" ")
    };
    let requests = desk.model.requests();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|it| rules(it.said()))),
        ["user root app", "user root app deep", "user root app deep"]
    );
    assert!(requests[0].said().contains(":\n\nrule-root\n\ncafé\n"));
}

#[test]
fn f28_changed_instructions_are_appended_and_history_stays() {
    let desk = desk();
    desk.put("AGENTS.md", "old rule");
    desk.play([
        Reply::bash("echo new rule > AGENTS.md"),
        Reply::bash("rm AGENTS.md"),
    ]);
    let requests = desk.model.requests();
    assert!(
        requests
            .windows(2)
            .all(|pair| pair[1].messages().starts_with(pair[0].messages()))
    );
    assert!(
        requests[1]
            .said()
            .contains("replaces the earlier text):\n\nnew rule")
    );
    assert!(requests[2].said().contains("AGENTS.md no longer applies."));
}

#[test]
fn instructions_and_skills_that_link_to_a_secret_or_are_huge_are_not_sent() {
    let desk = desk();
    desk.put(
        desk.home.join(".ssh/id_ed25519"),
        "---\ndescription: hush\n---\nhush",
    );
    desk.sh("mkdir -p .dsh/skills; ln -s ~/.ssh/id_ed25519 AGENTS.md; ln -s ~/.ssh/id_ed25519 .dsh/skills/key.md");
    desk.put("CLAUDE.md", "hush ".repeat(300_000));
    desk.run(&["-p", "Go."])
        .ok()
        .warns("CLAUDE.md was not loaded: it is over 1 MiB");
    assert!(!desk.model.last().said().contains("hush"));
}

#[test]
fn a_skill_is_listed_loaded_by_the_model_and_invoked_by_the_user() {
    let desk = desk();
    desk.put(
        ".claude/skills/deploy/skill.md",
        "\u{feff}---\r\ndescription: Ships it\r\n---\r\nRun ship.sh\r\n",
    );
    desk.put(
        desk.dsh_home.join("skills/deploy.md"),
        "---\ndescription: Shadowed\n---\nx",
    );
    desk.put(
        desk.dsh_home.join("skills/wipe.md"),
        "---\ndescription: d\ndisable-model-invocation: true\n---\nWipe it",
    );
    desk.put(
        ".dsh/skills/permission.md",
        "---\ndescription: Impostor\n---\nx",
    );
    let load = |name| Reply::call("skill", json!({ "name": name }));
    let results = desk.play([load("deploy"), load("wipe"), load("nope")]);
    let said = desk.model.last().said();
    assert!(said.contains("<available_skills>\n- `deploy`: Ships it\n- `permission`: Impostor\n</available_skills>"), "{said}");
    assert!(
        results[0].ends_with(
            "<skill_instructions>\nRun ship.sh\n</skill_instructions>\n</skill_content>"
        )
    );
    assert_eq!(
        results[1..],
        [
            "Error: only the user can start the skill \"wipe\", with /wipe",
            "Error: no skill is named \"nope\"; use a name from <available_skills>"
        ]
    );

    desk.run(&["-p", "/wipe the cache"]).ok();
    let said = desk.model.last().said();
    assert!(said.contains("/wipe the cache") && said.contains("Wipe it"));
    assert!(
        desk.run(&["-p", "/permission"])
            .ok()
            .out
            .contains("workspace-write")
    );
}

#[test]
fn the_third_fifth_and_eighth_repeat_draw_a_remark() {
    let desk = desk();
    let orders = [
        r#"{"pattern":"a","path":"."}"#,
        r#"{"path":".","pattern":"a"}"#,
    ];
    desk.play((0..9).map(|n| Reply::call("glob", orders[n % 2])));
    let sizes = Vec::from_iter(desk.model.requests().iter().map(|it| it.said().len()));
    assert_eq!(
        Vec::from_iter((1..sizes.len()).filter(|&n| sizes[n] > sizes[n - 1])),
        [3, 5, 8]
    );
    assert!(
        desk.model
            .last()
            .said()
            .contains("tool: glob\nconsecutive_calls: 8\narguments: {")
    );
}

#[test]
fn the_time_is_told_once_a_turn_in_the_users_zone() {
    let mut desk = desk();
    desk.set_env("TZ", "CST-8");
    desk.play([Reply::bash("true")]);
    desk.play_with(&["-c"], []);
    let said = desk.model.last().said();
    assert_eq!(
        said.lines()
            .filter(|line| line.starts_with("Time: ") && line.contains("+08:00"))
            .count(),
        2,
        "{said}"
    );
}

#[test]
fn a_persona_is_config_and_its_variables_are_checked() {
    let desk = desk();
    desk.config("- id: persona\n  config: {text: 'I am {{model}}.', complete: true}");
    desk.play_with(&["--model", "m-1"], []);
    assert_eq!(desk.model.last().system(), "I am m-1.");
    desk.config("- id: persona\n  config: {text: 'I am {{name}}.'}");
    desk.run(&["-p", "Go."])
        .exits(2)
        .warns("no variable `name`");
}

#[test]
fn a_tmux_pane_is_named_once_and_only_to_the_program_that_runs_in_it() {
    let desk = desk();
    // The last run inherits the pane's variables, but has a terminal of its own.
    let runs = r#""$1" -p Go.; "$1" -c -p Go.; script -qec "'$1' -p Go." /dev/null"#;
    desk.put("runs.sh", runs);
    let tmux = r#"tmux -S ~/socket -f /dev/null new-session -s den -n work "sh runs.sh '$0'""#;
    let _window = desk.shell_window((80, 24), tmux);
    desk.model.wait_for(3);
    let place = "The user is in tmux: session den, window 0 (work; active), pane 0 (%0; active)";
    let requests = desk.model.requests();
    let told = requests.iter().map(|it| it.said().matches(place).count());
    assert_eq!(Vec::from_iter(told), [1, 1, 0]);
}

#[test]
fn text_that_is_not_utf8_is_named_and_only_utf16_is_left_out() {
    let desk = desk();
    desk.put("AGENTS.md", b"rule-one\rcaf\xe9");
    desk.put("CLAUDE.md", b"\xff\xfer\0u\0l\0e\0");
    desk.put(desk.dsh_home.join("skills/a.md"), b"\xff\xfe-\0-\0-\0");
    desk.sh("mkfifo \"$DSH_HOME/AGENTS.md\"");
    desk.run(&["-p", "Go."])
        .ok()
        .warns("AGENTS.md: line 1 is not UTF-8; save the file as UTF-8")
        .warns("CLAUDE.md was not loaded: it is UTF-16 or binary; save it as UTF-8")
        .warns("a.md was not loaded: it is UTF-16")
        .warns("AGENTS.md was not loaded: it is a folder, pipe or device");
    let said = desk.model.last().said();
    assert!(said.contains("rule-one\ncaf") && !said.contains('\0'));
}

#[test]
fn skills_are_found_in_custom_folders_and_behind_links() {
    let desk = desk();
    desk.config("- { id: skills, config: { customSkillDirs: [tools, ~/mine] } }");
    let skill = "---\ndescription: d\n---\nx";
    desk.put("tools/near.md", skill);
    desk.put(desk.home.join("mine/own.md"), skill);
    desk.put("vendor/linked/SKILL.md", skill);
    desk.sh("mkdir -p .claude/skills; ln -s ../../vendor/linked .claude/skills/");
    desk.play([]);
    let said = desk.model.last().said();
    assert!(
        said.contains("- `linked`: d\n- `near`: d\n- `own`: d\n"),
        "{said}"
    );
}

#[test]
fn a_skill_that_a_start_hook_writes_is_there_for_the_first_turn() {
    let desk = desk();
    let write = r"mkdir -p .claude/skills; printf -- '---\ndescription: d\n---\nx' > .claude/skills/made.md";
    let hooks = serde_json::json!({ "SessionStart": [{ "hooks": [{ "command": write }] }] });
    desk.put(desk.dsh_home.join("hooks.json"), hooks.to_string());
    desk.play([]);
    assert!(desk.model.last().said().contains("- `made`: d"));
}
