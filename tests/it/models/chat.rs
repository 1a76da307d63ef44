//! The habits of Chat Completions servers.

use dsh_support::{KEY, Model, Reply, Value, json};

use super::{CHAT, ask, desk, retried, sent};

/// A stream of these deltas, with no usage and no `[DONE]`.
fn deltas(deltas: impl IntoIterator<Item = Value>, finish: &str) -> Reply {
    let events = deltas
        .into_iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}));
    Reply::events(&Vec::from_iter(
        events.chain([json!({"choices": [{"finish_reason": finish}]})]),
    ))
}

#[test]
fn f2_fragments_find_their_calls_whatever_the_indexes_and_ids() {
    let desk = desk();
    let (head, a, b) = (r#"{"file_path":"#, r#""a"}"#, r#""b"}"#);
    let (whole_a, whole_b) = (format!("{head}{a}"), format!("{head}{b}"));
    // Each fragment is its index, id, name and arguments.
    let habits = json!({
        "blank later ids": [[0, "c1", "read", head], [1, "c2", "read", head], [0, "", "", a], [1, null, null, b]],
        "no indexes": [[null, "c3", "read", head], [null, null, null, a], [null, "c4", "read", whole_b]],
        "one index for all": [[0, "c5", "read", whole_a], [0, "c6", "read", head], [0, null, null, b]],
        "neither": [[null, null, "read", whole_a], [null, null, "read", whole_b]],
        "one id for all, used before": [[0, "c1", "read", whole_a], [1, "c1", "read", whole_b]],
        "all repeated": [[7, "c7", "read", head], [7, "c7", "read", a], [7, "c7", "read", whole_a], [-1, "c8", "read", whole_b]],
        "an id for each fragment": [[0, "x1", "read", head], [0, "x2", "read", a], [1, "x3", "read", head], [1, "x4", null, b]],
        "an index for each fragment": [[0, "c9", "read", head], [1, null, null, a], [2, "c10", "read", {"file_path": "b"}]],
        "the name last": [[0, "c11", null, head], [0, null, "read", a], [1, "c12", "read", whole_b]],
    });
    let habits = habits.as_object().unwrap();
    let fragment = |it: &Value| json!({"tool_calls": [{"index": it[0], "id": it[1], "function": {"name": it[2], "arguments": it[3]}}]});
    ask(
        &desk,
        CHAT,
        habits
            .values()
            .map(|fragments| deltas(fragments.as_array().unwrap().iter().map(fragment), "stop")),
    )
    .ok();

    let calls = desk.logged("tool/call");
    for (habit, pair) in habits.keys().zip(calls.chunks(2)) {
        let seen = Vec::from_iter(
            pair.iter()
                .map(|call| json!([call["name"], call["arguments"]])),
        );
        assert_eq!(
            seen,
            [json!(["read", whole_a]), json!(["read", whole_b])],
            "{habit}"
        );
    }
    let ids = std::collections::BTreeSet::from_iter(
        calls
            .iter()
            .filter_map(|call| call["callId"].as_str().filter(|id| !id.is_empty())),
    );
    assert_eq!(
        (ids.len(), &calls[0]["callId"]),
        (habits.len() * 2, &json!("c1"))
    );
    assert_eq!(
        desk.logged("llm/spend")[0]["estimated"],
        true,
        "these streams report no usage"
    );
}

#[test]
fn f1_reasoning_is_kept_once_and_goes_back_on_every_reply() {
    let call =
        json!({"tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}}]});
    let detail = |text| json!([{"type": "reasoning.text", "text": text}]);
    let thoughts = [
        json!({"reasoning": "one ", "reasoning_details": detail("one ")}),
        json!({"reasoning_details": detail("two")}),
        call.clone(),
    ];
    for is_custom in [false, true] {
        let desk = desk();
        let url = desk.model.url();
        let flags = if is_custom {
            &["--base-url", &url, "--model", "any"][..]
        } else {
            &[]
        };
        desk.play_with(
            flags,
            [
                deltas(thoughts.clone(), "tool_calls"),
                deltas([call.clone()], "tool_calls"),
            ],
        );
        desk.play_with(&[flags, &["-c"]].concat(), []);
        let last = desk.model.last();
        let replies = last
            .messages()
            .iter()
            .filter(|message| message["role"] == "assistant");
        assert_eq!(
            Vec::from_iter(replies.map(|reply| &reply["reasoning_content"])),
            ["one two", "", ""]
        );
    }
}

#[test]
fn signed_reasoning_details_go_back_whole() {
    let desk = desk();
    let detail = |field: &str, value| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, field: value}]});
    let call =
        json!({"tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}}]});
    ask(
        &desk,
        CHAT,
        [deltas(
            [
                detail("text", "a"),
                detail("text", "b"),
                detail("signature", "s"),
                call,
            ],
            "tool_calls",
        )],
    )
    .ok();
    assert!(sent(&desk).contains(
        r#""reasoning_details":[{"type":"reasoning.text","index":0,"text":"ab","signature":"s"}]"#
    ));
}

#[test]
fn f4_odd_finishes_are_failures() {
    let desk = desk();
    let text = || [json!({"content": "half"})];
    let unfinished =
        Reply::raw("data: {\"choices\":[{\"delta\":{\"content\":\"half\"}}]}\n\ndata: [DONE]\n\n");
    let replies = [
        unfinished,
        deltas(text(), "insufficient_system_resource"),
        deltas(text(), "content_filter"),
    ];
    assert_eq!(
        ask(&desk, CHAT, replies)
            .exits(1)
            .warns("CONTENT_FILTER")
            .out,
        ""
    );
    assert_eq!(
        retried(&desk),
        ["STREAM_CLOSED", "INSUFFICIENT_SYSTEM_RESOURCE"]
    );
}

#[test]
fn f29_nested_cache_counts_in_a_trailing_chunk_are_read() {
    let desk = desk();
    let usage = json!({"prompt_tokens": 50_000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 48_000}});
    let events = [
        json!({"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": null}),
        json!({"usage": usage}),
    ];
    ask(&desk, CHAT, [Reply::events(&events)]).ok();
    let usage = &desk.logged("llm/spend")[0]["usage"];
    assert_eq!(
        [&usage["inputTokens"], &usage["cacheReadTokens"]],
        [2000, 48_000]
    );
}

#[test]
fn another_base_url_gets_no_other_providers_key_or_fields() {
    let mut desk = desk();
    let url = format!("{}/v1/", desk.model.url());
    let flags = ["--base-url", &url, "--model", "anthropic/hosted-elsewhere"];
    desk.play_with(&flags, [Reply::bash("true")]);
    let request = desk.model.last();
    assert_eq!(
        (&*request.path, &request.body()["model"]),
        ("/v1/chat/completions", &json!("anthropic/hosted-elsewhere"))
    );
    assert!(!request.headers.values().any(|value| value.contains(KEY)));
    assert!(!sent(&desk).contains("reasoning_content") && request.body().get("thinking").is_none());

    desk.set_env("CUSTOM_API_KEY", "its-own");
    desk.play_with(&flags, []);
    assert_eq!(desk.model.last().headers["authorization"], "Bearer its-own");
    desk.run(&["--base-url", "ftp://x", "-p", "Go."])
        .exits(1)
        .warns("must be an http:// or https:// address");
}

#[test]
fn a_proxy_carries_remote_requests_but_not_local_ones() {
    let (mut desk, proxy) = (desk(), Model::start());
    desk.set_env("HTTP_PROXY", proxy.url());
    desk.play([]);
    assert!(proxy.requests().is_empty());
    desk.set_env("DEEPSEEK_BASE_URL", "http://models.invalid");
    desk.run(&["-p", "Go."]).ok();
    assert_eq!(proxy.last().path, "http://models.invalid/chat/completions");
}

#[test]
fn content_in_parts_is_read_and_its_reasoning_goes_back_in_parts() {
    let desk = desk();
    let text = |text| json!({"type": "text", "text": text});
    let thinking = |words| json!({"type": "thinking", "thinking": [text(words)]});
    let call = json!({"id": "c1", "function": {"name": "glob", "arguments": r#"{"pattern":"*"}"#}});
    let first = [
        json!({"content": [thinking("Let me ")]}),
        json!({"content": [thinking("look."), text("One "), {"type": "reference"}]}),
        json!({"content": "moment.", "tool_calls": [call]}),
    ];
    let second = [json!({"content": [text("Done"), text(".")]})];
    let replies = [deltas(first, "tool_calls"), deltas(second, "stop")];
    assert_eq!(ask(&desk, "lmstudio/m", replies).ok().out, "Done.\n");
    let last = desk.model.last();
    assert_eq!(
        last.messages()[2]["content"],
        json!([thinking("Let me look."), text("One moment.")])
    );
    assert!(!sent(&desk).contains("reasoning_"));
}

#[test]
fn f3_leaked_calls_meet_the_usual_checks() {
    let desk = desk();
    let parameter = |(name, value)| {
        format!(r#"<|DSML|parameter name="{name}" string="true">{value}</|DSML|parameter>"#)
    };
    let arguments = [
        ("command", "touch ran"),
        ("description", "d"),
        ("sandbox_permissions", "danger-full-access"),
        ("justification", "j"),
    ];
    let arguments = arguments.map(parameter).concat();
    let invoke = |name| format!(r#"<|DSML|invoke name="{name}">{arguments}</|DSML|invoke>"#);
    let leaked = format!(
        "<|DSML|tool_calls>{}{}</|DSML|tool_calls>",
        invoke("absent"),
        invoke("bash")
    );
    let results = desk.play([Reply::text(leaked)]);
    assert_eq!(results[0], "Error: unknown tool \"absent\"");
    assert!(results[1].contains("nobody is here to approve") && desk.sh("ls").is_empty());
}
