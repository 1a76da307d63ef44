//! Cases that hold on all three wires.

use dsh_support::{Delivery, Gate, KEY, Model, Reply, Value, json};

use super::{CHAT, MESSAGES, ask, on_each_wire, retried, sent};

#[test]
fn parallel_calls_run_and_reasoning_goes_back_sealed() {
    on_each_wire(|desk, model| {
        let calls = Reply::bash("echo 一")
            .and_call("bash", json!({"command": "echo 二", "description": "d"}));
        let calls = Reply {
            text: "Two steps.".into(),
            piece: 1,
            ..calls.thinking("hmm, 想")
        };
        assert_eq!(
            ask(desk, model, [calls, Reply::text("答案")]).ok().out,
            "答案\n"
        );
        assert_eq!(desk.model.last().results(), ["一\n", "二\n"]);
        let (expected, key) = match model {
            CHAT => (
                r#""content":"Two steps.","reasoning_content":"hmm, 想""#,
                ("authorization", format!("Bearer {KEY}")),
            ),
            MESSAGES => (
                r#"[{"type":"thinking","thinking":"hmm, 想","signature":"signed-8"},{"type":"text""#,
                ("x-api-key", KEY.into()),
            ),
            _ => (
                r#""encrypted_content":"sealed-8"},{"type":"message""#,
                ("authorization", format!("Bearer {KEY}")),
            ),
        };
        assert!(
            sent(desk).contains(expected),
            "{:?}",
            desk.model.last().messages()
        );
        assert_eq!(desk.model.last().headers[key.0], key.1);
    });
}

#[test]
fn each_wire_sends_its_own_settings() {
    let desk = super::desk();
    let settings = |model, effort| {
        desk.run(&["--model", model, "--effort", effort, "-p", "Go."])
            .ok();
        let mut body = desk.model.last().body().clone();
        let long = [
            "model",
            "tools",
            "system",
            "instructions",
            "messages",
            "input",
            "stream",
        ];
        body.as_object_mut()
            .unwrap()
            .retain(|key, _| !long.contains(&key.as_str()));
        body
    };
    let usage = json!({"include_usage": true});
    assert_eq!(
        settings(CHAT, "max"),
        json!({"stream_options": usage, "thinking": {"type": "enabled"}, "reasoning_effort": "max", "max_tokens": 256_000})
    );
    assert_eq!(
        settings(CHAT, "off"),
        json!({"stream_options": usage, "thinking": {"type": "disabled"}, "max_tokens": 256_000})
    );
    assert_eq!(
        settings("lmstudio/any", "low"),
        json!({"stream_options": usage, "reasoning_effort": "low"})
    );
    let adaptive = json!({"type": "adaptive", "display": "summarized"});
    assert_eq!(
        settings(MESSAGES, "low"),
        json!({"thinking": adaptive, "output_config": {"effort": "low"}, "max_tokens": 64_000})
    );
    let (include, reasoning) = (
        ["reasoning.encrypted_content"],
        json!({"effort": "low", "summary": "auto"}),
    );
    assert_eq!(
        settings(super::RESPONSES, "low"),
        json!({"store": false, "include": include, "reasoning": reasoning, "max_output_tokens": 64_000})
    );
    desk.run(&["--effort", "medium", "-p", "Go."])
        .exits(1)
        .warns("use one of: off, low, high, max");
    assert_eq!(desk.model.requests().len(), 5);
}

#[test]
fn f28_each_request_extends_the_last_across_a_resume() {
    on_each_wire(|desk, model| {
        ask(
            desk,
            model,
            [
                Reply::bash("touch a").thinking("first"),
                Reply::bash("touch b"),
            ],
        )
        .ok();
        desk.play_with(&["-c", "--model", model], [Reply::bash("ls")]);
        let breakpoint = r#","cache_control":{"type":"ephemeral"}"#;
        let bodies = Vec::from_iter(
            desk.model
                .requests()
                .iter()
                .map(|request| String::from_utf8(request.bytes.clone()).unwrap()),
        );
        assert_eq!(
            bodies[4].matches(breakpoint).count(),
            if model == MESSAGES { 3 } else { 0 }
        );
        for pair in bodies.windows(2) {
            let [before, after] = [0, 1].map(|at| pair[at].replace(breakpoint, ""));
            assert!(after.starts_with(before.rsplit_once(r#"],"stream""#).unwrap().0));
        }
    });
}

#[test]
fn f29_cached_tokens_are_counted_once_and_priced_apart() {
    on_each_wire(|desk, model| {
        let price =
            "{ defaults: { price: { input: 100, cacheRead: 1, output: 1000 } }, models: null }";
        desk.config(&String::from_iter(
            ["deepseek", "anthropic", "openai"]
                .map(|row| format!("- id: llm-{row}\n  config: {price}\n")),
        ));
        ask(
            desk,
            model,
            [Reply {
                prompt_tokens: 50_000,
                cached_tokens: 48_000,
                ..Reply::done()
            }],
        )
        .ok();
        let spent = &desk.logged("llm/spend")[0];
        let figures = [
            &spent["usage"]["inputTokens"],
            &spent["usage"]["cacheReadTokens"],
            &spent["cost"],
        ];
        assert_eq!(json!(figures), json!([2000, 48_000, 0.268]));
    });
}

#[test]
fn f4_a_broken_stream_is_retried_and_no_half_call_runs() {
    on_each_wire(|desk, model| {
        let count = || Reply::bash(format!("echo ran >> count # {}", "padding ".repeat(100)));
        let overloaded =
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}});
        let replies = [
            count().delivered(Delivery::Cut),
            Reply::raw(": keep-alive\n\n"),
            Reply::events(&[overloaded]),
            Reply::text(""),
            Reply::error(503, "later"),
            count(),
        ];
        ask(desk, model, replies).ok().warns("retry 5 of 5");
        assert_eq!(
            retried(desk),
            [
                "TRANSPORT",
                "STREAM_CLOSED",
                "SERVER",
                "EMPTY_RESPONSE",
                "SERVER"
            ]
        );
        assert_eq!(desk.read("count"), "ran\n");
        let spent = desk.logged("llm/spend");
        assert_eq!(spent.len(), 7);
        assert!(
            spent[0]["estimated"] == true && spent[0]["usage"]["outputTokens"].as_u64() > Some(50),
            "{}",
            spent[0]
        );
        assert_eq!(
            spent[4]["usage"]["inputTokens"], 0,
            "a refusal costs nothing"
        );
    });
}

#[test]
fn f4_a_stream_that_stays_silent_fails_after_bounded_retries() {
    on_each_wire(|desk, model| {
        let row = model.split('/').next().unwrap();
        desk.config(&format!("- id: llm-retry\n  config: {{ initialDelayMs: 1, maxRetries: 1 }}\n- id: llm-{row}\n  config: {{ streamIdleTimeoutMs: 100 }}"));
        desk.model
            .script(|_| Reply::done().delivered(Delivery::PauseMidway(Gate::default())));
        desk.run(&["--model", model, "-p", "Go."])
            .exits(1)
            .warns("has sent nothing");
        assert_eq!(retried(desk), ["TIMEOUT"]);
    });
}

#[test]
fn a_request_that_is_interrupted_is_still_paid_for() {
    let desk = super::desk();
    let cached = Reply {
        prompt_tokens: 50_000,
        cached_tokens: 40_000,
        ..Reply::bash("true")
    };
    desk.model.reply([
        cached,
        Reply::done().delivered(Delivery::After(Gate::default())),
    ]);
    let running = desk.start(&["-p", "Go."]);
    desk.model.wait_for(2);
    running.signal(dsh_support::Signal::SIGINT);
    running.wait().exits(130);
    let spent = &desk.logged("llm/spend")[1];
    assert_eq!(
        json!([spent["estimated"], spent["usage"]["cacheReadTokens"]]),
        json!([true, 50_000])
    );
    assert!(
        spent["cost"].as_f64() > Some(0.0) && spent["usage"]["inputTokens"].as_u64() < Some(200),
        "{spent}"
    );
}

#[test]
fn f5_arguments_that_were_cut_never_return_to_the_server() {
    on_each_wire(|desk, model| {
        ask(
            desk,
            model,
            [Reply::call(
                "write",
                r#"{"file_path": "a.txt", "content": "half-7"#,
            )],
        )
        .ok();
        assert!(desk.model.last().results()[0].contains("smaller pieces"));
        assert!(!sent(desk).contains("half-7") && !desk.work.join("a.txt").exists());
    });
}

fn cut_call(command: &str) -> Reply {
    Reply {
        truncated: true,
        ..Reply::bash(command)
    }
}

#[test]
fn f5_a_call_cut_at_the_output_limit_is_asked_for_in_pieces_but_not_for_ever() {
    on_each_wire(|desk, model| {
        let cut = || cut_call("touch whole");
        ask(
            desk,
            model,
            [cut(), cut(), Reply::bash("touch piece"), cut()],
        )
        .ok();
        assert_eq!(sent(desk).matches("smaller pieces").count(), 3);
        ask(desk, model, [cut(), cut(), cut()])
            .exits(1)
            .warns("MAX_TOKENS");
        assert_eq!(desk.sh("ls"), "piece\n");
    });
}

#[test]
fn a_cut_call_stops_neither_a_goal_nor_its_replay() {
    let desk = super::desk();
    desk.model
        .reply([cut_call("true"), Reply::bash("echo ran-$((6 * 7))")]);
    desk.run(&["--max-rounds", "1", "-p", "/goal Write it"])
        .exits(3)
        .warns("round-limit");
    let log = desk.log_path();
    let replayed = desk.run(&[
        "--max-rounds",
        "1",
        "--json",
        "replay",
        &log.to_string_lossy(),
    ]);
    assert!(replayed.out.contains("ran-42"), "{}", replayed.err);
}

#[test]
fn f3_leaked_markup_runs_if_whole_and_is_asked_for_again_if_not() {
    on_each_wire(|desk, model| {
        let parameter = |name, value| {
            format!(
                "<｜DSML｜parameter name=\"{name}\" string=\"true\">{value}</｜DSML｜parameter>\n"
            )
        };
        let open = format!(
            "<think>plan</think>Running it.\n<｜DSML｜invoke name=\"bash\">\n{}{}",
            parameter("command", "echo hi"),
            parameter("description", "d")
        );
        let whole = Reply {
            piece: 3,
            ..Reply::text(format!("{open}</｜DSML｜invoke>"))
        };
        ask(desk, model, [Reply::text(open), whole]).ok();
        assert_eq!(
            (retried(desk), desk.model.last().results()),
            (vec!["MALFORMED_TOOL_CALL".into()], vec!["hi\n".into()])
        );
        let content = &desk.logged("assistant/message")[0]["message"]["content"];
        assert_eq!(
            [&content[0], &content[1]],
            [
                &json!({"type": "reasoning", "text": "plan"}),
                &json!({"type": "text", "text": "Running it.\n"})
            ]
        );
        assert!(!desk.read(desk.log_path()).contains("DSML"));
    });
}

#[test]
fn f6_endless_reasoning_is_cut_and_never_sent_back() {
    on_each_wire(|desk, model| {
        let stuck = Reply::text("late")
            .thinking("Wait, let me reconsider whether the cache is the cause.\n".repeat(500));
        assert_eq!(
            ask(desk, model, [stuck]).ok().warns("kept repeating").out,
            "DONE\n"
        );
        assert!(!sent(desk).contains("reconsider"));
    });
}

#[test]
fn f26_the_output_cap_shrinks_to_fit_the_window() {
    on_each_wire(|desk, model| {
        let cap = |body: &Value| {
            body["max_tokens"]
                .as_u64()
                .or(body["max_output_tokens"].as_u64())
                .unwrap()
        };
        let refusal = "This model's maximum context length is 32768 tokens. However, you requested more (9000 in the messages, 64000 in the completion).";
        ask(
            desk,
            model,
            [Reply::error(400, refusal), Reply::bash("true")],
        )
        .ok();
        let caps = Vec::from_iter(
            desk.model
                .requests()
                .iter()
                .map(|request| cap(request.body())),
        );
        assert!(
            caps[0] > 32_768 && caps[1] == 23_768 && (24_000..32_768).contains(&caps[2]),
            "{caps:?}"
        );
    });
}

#[test]
fn what_is_not_a_stream_fails_at_once_and_briefly() {
    on_each_wire(|desk, model| {
        let page = format!(
            "<html><head><title>Sign in</title></head>{}",
            "<p>filler</p>".repeat(10_000)
        );
        let cases = [
            (
                Reply::raw(page.clone()),
                "not an event stream; check the base URL (the server sent a web page: Sign in)",
            ),
            (
                Reply {
                    status: 404,
                    ..Reply::raw(page)
                },
                "HTTP_404: the server sent a web page: Sign in",
            ),
            (Reply::raw("data: {\"choices\": [\n\n"), "unreadable event"),
            (Reply::error(402, "Insufficient Balance"), "QUOTA"),
            (
                Reply::error(429, "slow down").header("retry-after", "3600"),
                "a wait of 3600 s",
            ),
        ];
        let count = cases.len();
        for (reply, expected) in cases {
            assert!(ask(desk, model, [reply]).exits(1).warns(expected).err.len() < 400);
        }
        assert_eq!(desk.model.requests().len(), count);
    });
}

#[test]
fn a_key_that_is_echoed_is_neither_shown_nor_logged() {
    on_each_wire(|desk, model| {
        let echo = format!("the key {KEY} is odd");
        let replies = [
            Reply::events(&[json!({"error": {"message": echo}})]),
            Reply {
                text: echo.clone(),
                piece: 5,
                ..Reply::bash(format!("echo {KEY}")).thinking(&echo)
            },
            Reply::error(401, &echo),
        ];
        let outcome = ask(desk, model, replies)
            .exits(1)
            .warns("AUTH: the key [redacted] is odd")
            .warns("dsh login");
        assert!(!(outcome.out + &outcome.err + &desk.read(desk.log_path())).contains(&KEY[..7]));
    });
}

#[test]
fn a_key_that_the_model_was_given_reaches_a_file_unspoilt() {
    let desk = super::desk();
    desk.model
        .reply([Reply::bash(format!("printf {KEY} > copy"))]);
    desk.run(&["-p", &format!("Save {KEY}.")]).ok();
    assert_eq!(desk.read("copy"), KEY);
}

#[test]
fn a_redirect_is_not_followed() {
    on_each_wire(|desk, model| {
        let other = Model::start();
        ask(
            desk,
            model,
            [Reply::error(307, "").header("location", &other.url())],
        )
        .exits(1)
        .warns("follows no redirect");
        assert!(other.requests().is_empty());
    });
}
