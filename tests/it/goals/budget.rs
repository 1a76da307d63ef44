use super::*;

/// One endless round, whose every request has this many tokens.
fn spending(desk: &Desk, prompt_tokens: u64) {
    desk.config("- id: compaction-basic\n  disabled: true");
    let mut count = 0;
    desk.model.script(move |_| {
        count += 1;
        Reply {
            prompt_tokens,
            ..Reply::bash(format!("echo {count}"))
        }
    });
}

#[test]
fn a_limit_holds_inside_a_round_and_across_restarts_until_it_is_raised() {
    let desk = desk();
    spending(&desk, 100_000);
    let advice = "(budget-limit): The limit on tokens is reached: 300.1k of 250k. Raise it, as in /budget tokens 500k";
    desk.run(&["--max-tokens", "250k", "-p", "/goal spend"])
        .exits(3)
        .warns(advice);
    desk.run(&["-c", "-p", "/goal resume"])
        .exits(3)
        .warns(advice)
        .warns("1 round |");
    assert_eq!(desk.model.requests().len(), 3);

    assert!(command(&desk, "/budget tokens 450000").contains("tokens  300.1k used, limit 450k"));
    desk.run(&["-c", "-p", "/goal resume"])
        .exits(3)
        .warns("500.1k of 450k");
    desk.play_with(&["-c"], []);
}

#[test]
fn unattended_work_stops_at_the_default_cap_with_or_without_a_goal() {
    let desk = desk();
    spending(&desk, 20_000_000);
    desk.run(&["-p", "Go."])
        .exits(3)
        .warns("of $5.00. Raise it")
        .warns("--max-cost");
    desk.run(&["--model", "unknown", "-p", "/goal x"])
        .exits(3)
        .warns("60M of 50M");
    desk.run(&["--max-cost", "off", "--max-tokens", "90m", "-p", "Go."])
        .exits(3)
        .warns("100M of 90M");
}

#[test]
fn a_limit_that_cannot_be_read_or_kept_is_refused() {
    let desk = desk();
    desk.run(&["--model", "unknown", "--max-cost", "1", "-p", "Go."])
        .exits(2)
        .warns("has no known price");
    desk.run(&["--model", "unknown", "-p", "/budget cost 1"])
        .exits(2)
        .warns("has no known price");
    desk.run(&["--max-time", "soon", "-p", "Go."])
        .exits(2)
        .warns("\"soon\" is not a time limit");
    desk.run(&["--max-rounds", "0", "-p", "Go."])
        .exits(2)
        .warns("above 0");
    desk.run(&["-p", "/budget money 1"])
        .exits(2)
        .warns("Usage: /budget");
    desk.run(&["-p", "/budget cost 1"]).ok();
    desk.run(&["-c", "--model", "unknown", "-p", "Go."])
        .exits(3)
        .warns("has no known price");
    assert!(desk.model.requests().is_empty());
}

#[test]
fn time_runs_out_in_the_middle_of_a_command() {
    for task in ["Go.", "/goal x"] {
        let desk = desk();
        desk.model.reply([Reply::bash("sleep 100")]);
        desk.run(&["--max-time", "1s", "-p", task])
            .exits(3)
            .warns("The limit on time is reached");
    }
}

#[test]
fn a_time_limit_that_is_set_during_a_command_ends_it() {
    let desk = desk();
    desk.model
        .reply([Reply::bash("echo $((6 * 7))-began; sleep 100")]);
    let window = desk.window((100, 30), &["Go."]);
    window.shows("42-began").submit("/budget time 1s");
    window.shows("The limit on time is reached");
}

#[test]
fn parallel_subagents_share_the_budget() {
    let desk = desk();
    let (task, mut count) = (json!({ "description": "d", "prompt": "child work" }), 0);
    desk.model.script(move |request| {
        count += 1;
        match request.said().contains("child work") {
            true => Reply {
                prompt_tokens: 100_000,
                ..Reply::bash(format!("echo {count}"))
            },
            false => Reply::call("subagent", &task)
                .and_call("subagent", &task)
                .and_call("subagent", &task),
        }
    });
    desk.run(&["--max-tokens", "500k", "-p", "/goal x"])
        .exits(3)
        .warns("budget-limit");
    // The parent's request, five to reach the limit, and two that may have left before then.
    assert!(desk.model.requests().len() <= 8);
}

#[test]
fn neither_cut_streams_nor_new_goals_get_round_a_limit() {
    let desk = desk();
    desk.config("- id: llm-retry\n  config: { initialDelayMs: 1 }");
    desk.model
        .script(|_| Reply::text("word ".repeat(200)).delivered(Delivery::Cut));
    desk.run(&["--max-tokens", "100", "-p", "Go."])
        .exits(3)
        .warns("budget-limit");
    assert_eq!(desk.model.requests().len(), 1);

    let create = || Step::Say(Reply::call("create_goal", json!({ "objective": "again" })));
    script(&desk, (0..9).flat_map(|_| [create(), complete()]));
    desk.run(&["--max-tokens", "4000", "-p", "Go."])
        .exits(3)
        .warns("budget-limit");
    assert_eq!(desk.model.requests().len(), 1 + 4);
}

/// The model starts a subagent that never ends, with this tool, and waits for it.
fn waiting_for(desk: &Desk, tool: &'static str) {
    let child = json!({ "description": "d", "prompt": "child work", "run_in_background": true });
    desk.model.script(move |request| {
        if request.said().contains("child work") {
            Reply::bash("sleep 100")
        } else if request.results().is_empty() {
            Reply::call(tool, &child)
        } else {
            Reply::text("Waiting.")
        }
    });
}

#[test]
fn time_runs_out_for_a_subagent_in_the_background() {
    for (task, tool) in [
        ("Go.", "subagent"),
        ("/goal x", "subagent"),
        ("Go.", "subagent_codex"),
    ] {
        let desk = desk();
        crate::subagents::stand_in(&desk, "codex", "sleep 100");
        waiting_for(&desk, tool);
        desk.run(&["--max-time", "2s", "-p", task])
            .exits(3)
            .warns("The limit on time is reached");
    }
}

#[test]
fn time_runs_out_for_a_subagent_while_the_terminal_is_idle() {
    let desk = desk();
    waiting_for(&desk, "subagent");
    let window = desk.window((100, 30), &["--max-time", "3s", "Go."]);
    window.shows("The limit on time is reached");
}

#[test]
fn what_other_products_say_they_spent_counts() {
    let codex = r#"echo '{"type":"turn.completed","usage":{"input_tokens":900000,"cached_input_tokens":800000,"output_tokens":99000}}'"#;
    let claude = r#"echo '{"type":"result","subtype":"error_max_turns","is_error":true,"total_cost_usd":6.5,"usage":{"input_tokens":9,"cache_read_input_tokens":null}}'"#;
    for (product, script, reached) in [
        ("codex", codex, "1M of 500k"),
        ("claude-code", claude, "$6.50 of $5.00"),
    ] {
        let (desk, tool) = (desk(), format!("subagent_{}", product.replace('-', "_")));
        crate::subagents::stand_in(&desk, product, script);
        desk.model.reply([Reply::call(
            &tool,
            json!({ "description": "d", "prompt": "p" }),
        )]);
        desk.run(&["--max-tokens", "500k", "-p", "Go."])
            .exits(3)
            .warns(reached);
        desk.run(&["sessions", "verify"]).ok();
    }
}
