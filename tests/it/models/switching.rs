use dsh_support::{Reply, Value, json};

use super::{CHAT, MESSAGES, RESPONSES, desk, sent};

#[test]
fn a_switch_leaves_a_history_that_the_new_wire_accepts() {
    let desk = desk();
    let mut odd = Reply::bash("echo 1").thinking("plain");
    odd.calls[0].id = "functions.bash:0".into();
    desk.play([odd]);
    let go_on = |model: &str, replies: Vec<Reply>| {
        assert!(
            desk.run(&["-c", "-p", &format!("/model {model}")])
                .ok()
                .out
                .contains("miss the prompt cache")
        );
        desk.play_with(&["-c"], replies)
    };

    assert_eq!(
        go_on(MESSAGES, vec![Reply::bash("echo 2").thinking("signed")]),
        ["1\n", "2\n"]
    );
    let last = desk.model.last();
    assert!(
        last.messages()
            .windows(2)
            .all(|pair| pair[0]["role"] != pair[1]["role"])
    );
    let blocks = Vec::from_iter(
        last.messages()
            .iter()
            .flat_map(|message| message["content"].as_array().unwrap()),
    );
    let all = |key| Vec::from_iter(blocks.iter().filter_map(|block| block.get(key)?.as_str()));
    assert_eq!(
        (all("thinking"), all("id")),
        (vec!["signed"], all("tool_use_id"))
    );
    assert!(!all("id")[0].contains(['.', ':']));

    assert_eq!(
        go_on(RESPONSES, vec![Reply::bash("echo 3").thinking("sealed")]),
        ["1\n", "2\n", "3\n"]
    );
    assert_eq!(
        (
            sent(&desk).matches("\"type\":\"reasoning\"").count(),
            sent(&desk).contains("signed-")
        ),
        (1, false)
    );

    go_on(CHAT, vec![]);
    let thoughts = Vec::from_iter(
        desk.model
            .last()
            .messages()
            .iter()
            .filter_map(|message| message.get("reasoning_content").cloned()),
    );
    assert_eq!(
        Value::from(thoughts),
        json!(["plain", "", "signed", "", "sealed", ""])
    );
    assert!(!sent(&desk).contains("sealed-"));
}

#[test]
fn a_sessions_choice_outlasts_the_run_and_a_flag_does_not() {
    let desk = desk();
    let route = |flags: &[&str]| {
        desk.play_with(flags, []);
        let last = desk.model.last();
        format!(
            "{} {}",
            last.body()["model"],
            last.body()["reasoning_effort"]
        )
        .replace('"', "")
    };
    assert_eq!(route(&[]), "deepseek-flash high");
    desk.run(&["-c", "-p", "/model deepseek-v4-pro"]).ok();
    desk.run(&["-c", "-p", "/effort MAX"]).ok();
    let levels = desk.run(&["-c", "-p", "/effort"]).ok().out;
    assert!(levels.contains("off") && levels.contains("max"), "{levels}");
    assert_eq!(
        route(&["-c", "--model", "deepseek-v4-flash"]),
        "deepseek-v4-flash high"
    );
    assert_eq!(route(&["-c", "--effort", "low"]), "deepseek-v4-pro low");
    desk.run(&["-c", "-p", "/model nowhere/x"])
        .exits(1)
        .warns("no provider is named `nowhere`");
    desk.run(&["-c", "-p", "/model openrouter/a/b"])
        .exits(1)
        .warns("OPENROUTER_API_KEY");
    desk.run(&["-c", "-p", "/effort some"])
        .exits(1)
        .warns("off, low, high, max");
    assert_eq!(route(&["-c"]), "deepseek-v4-pro max");
    assert_eq!(route(&[]), "deepseek-flash high");
}

#[test]
fn a_provider_is_a_few_lines_and_deepseek_also_speaks_messages() {
    let desk = desk();
    desk.config(
        "
- insert:
    - id: mine
      name: llm-provider
      config:
        provider: mine
        wire: messages
        dialect: deepseek
        baseURL: ${DEEPSEEK_BASE_URL}/anthropic
        apiKeyEnv: DEEPSEEK_API_KEY
        reasoningEffort: high",
    );
    desk.play([Reply::bash("true").thinking("earlier")]);
    desk.play_with(&["-c", "--model", "mine/deepseek-flash"], []);
    let last = desk.model.last();
    assert_eq!(
        (&*last.path, &last.body()["thinking"]),
        ("/anthropic/v1/messages", &json!({"type": "enabled"}))
    );
    assert_eq!(
        [1, 3].map(|at| &last.messages()[at]["content"][0]["thinking"]),
        ["earlier", ""]
    );
}

#[test]
fn models_are_listed_with_windows_and_prices() {
    let desk = desk();
    desk.model.page(
        "/api/v0/models",
        Reply::json(
            &json!({"data": [{"id": "seer", "type": "vlm", "loaded_context_length": 8192}]}),
        ),
    );
    insta::assert_snapshot!(
        desk.run(&["models"])
            .ok()
            .out
            .replace(&desk.model.url(), "URL")
    );
}

#[test]
fn another_providers_model_is_not_taken_for_the_current_ones() {
    let desk = super::desk();
    desk.run(&["-p", "/model claude-sonnet-5"])
        .exits(1)
        .warns("`/model anthropic/claude-sonnet-5`");
    for name in ["deepseek-v4-pro", "not-listed", "deepseek/claude-sonnet-5"] {
        desk.run(&["-p", &format!("/model {name}")]).ok();
    }
}
