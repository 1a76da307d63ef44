use super::*;

type CallOfRound = fn(usize) -> Reply;

/// Rounds of one call each, made from the round's number.
fn rounds_of(desk: &Desk, call: CallOfRound) {
    let mut count = 0;
    desk.model.script(move |_| {
        count += 1;
        if count % 2 == 1 {
            call(count / 2)
        } else {
            Reply::text("Continuing.")
        }
    });
}

#[test]
fn f30_rounds_that_only_go_through_the_motions_are_stopped() {
    let idle: [(CallOfRound, &str); 4] = [
        (|_| Reply::call("get_goal", "{}"), "3 rounds |"),
        (
            |n| {
                Reply::call(
                    "update_goal",
                    json!({ "goal_id": n.to_string(), "revision": 1, "action": "blocked", "blocked_reason": "r" }),
                )
            },
            "3 rounds |",
        ),
        (
            |n| {
                Reply::call(
                    "bash",
                    json!({ "command": "id", "description": "d", "sandbox_permissions": "danger-full-access", "justification": n.to_string() }),
                )
            },
            "3 rounds |",
        ),
        (
            |n| {
                Reply::call(
                    "bash",
                    json!({ "command": "echo same", "description": n.to_string() }),
                )
            },
            "4 rounds |",
        ),
    ];
    for (call, rounds) in idle {
        let desk = desk();
        rounds_of(&desk, call);
        desk.run(&["--max-rounds", "5", "-p", "/goal x"])
            .exits(3)
            .warns("no-progress")
            .warns(rounds);
    }
}

#[test]
fn f30_a_result_in_which_only_the_time_differs_is_nothing_new() {
    const NOISY: &str = "time date +'%T.%N %s%N'";
    let desk = desk();
    rounds_of(&desk, |_| Reply::bash(NOISY));
    desk.run(&["--max-rounds", "5", "-p", "/goal x"])
        .exits(3)
        .warns("4 rounds |")
        .warns("no-progress");
    desk.model
        .reply(std::iter::repeat_with(|| Reply::bash(NOISY)).take(20));
    desk.run(&["-p", "Go."])
        .exits(3)
        .warns("repeated the same calls");
}

#[test]
fn f30_the_same_job_in_each_round_is_nothing_new() {
    let desk = desk();
    rounds_of(&desk, |_| {
        let job = json!({ "command": "true", "description": "d", "run_in_background": true });
        Reply::call("bash", job)
    });
    desk.run(&["--max-rounds", "9", "-p", "/goal x"])
        .exits(3)
        .warns("no-progress");
}

#[test]
fn f30_a_script_is_judged_by_the_calls_that_it_makes() {
    let desk = desk();
    rounds_of(&desk, |_| {
        Reply::call(
            "run_code",
            json!({ "code": "return await tools.get_goal({})", "description": "d" }),
        )
    });
    desk.run(&["--preset", "code", "--max-rounds", "5", "-p", "/goal x"])
        .exits(3)
        .warns("no-progress");
}

#[test]
fn f30_real_changes_and_read_only_investigation_go_on() {
    let busy: [CallOfRound; 4] = [
        |_| Reply::bash("sleep 0.01; date +%s%N"),
        |n| Reply::bash(format!("grep -r clue{n} .")),
        |_| Reply::bash("echo same >> work.txt"),
        |n| Reply::call("grep", json!({ "pattern": format!("clue{n}") })),
    ];
    for call in busy {
        let desk = desk();
        rounds_of(&desk, call);
        desk.run(&["--max-rounds", "6", "-p", "/goal x"])
            .exits(3)
            .warns("round-limit");
    }
}

#[test]
fn exhausted_retries_block_with_the_providers_error() {
    let desk = desk();
    desk.config("- id: llm-retry\n  config: { maxRetries: 1, initialDelayMs: 1 }");
    desk.model.script(|_| Reply::error(503, "overloaded"));
    desk.run(&["-p", "/goal x"])
        .exits(3)
        .warns("blocked (provider-error): SERVER");
    assert_eq!(desk.model.requests().len(), 2);
}

#[test]
fn f6_a_turn_that_repeats_itself_is_ended() {
    for (task, cycle) in [("Go.", 1), ("/goal x", 2)] {
        let (desk, mut count) = (desk(), 0);
        desk.model.script(move |_| {
            count += 1;
            Reply::bash(format!("echo {}", count % cycle))
        });
        desk.run(&["-p", task])
            .exits(3)
            .warns("no-progress")
            .warns("repeated the same calls (bash)");
        assert_eq!(desk.model.requests().len(), cycle + 12);
    }
}

#[test]
fn f6_polling_and_repeated_work_are_spared() {
    let desk = desk();
    let server = Reply::call(
        "bash",
        json!({ "command": "sleep 100", "description": "d", "run_in_background": true }),
    );
    let repeated: [fn() -> Reply; 3] = [
        || Reply::call("job_output", json!({ "job_id": "bash-1" })),
        || Reply::bash("sleep 0.01; ls"),
        || Reply::bash("echo line >> work.txt"),
    ];
    let calls = repeated
        .into_iter()
        .flat_map(|call| std::iter::repeat_with(call).take(15));
    assert_eq!(desk.play([server].into_iter().chain(calls)).len(), 46);
}

#[test]
fn f31_a_round_that_waits_for_a_job_is_followed_by_one_round_with_its_notice() {
    let desk = desk();
    let job = json!({ "command": "until [ -e go ]; do sleep 0.02; done", "description": "d", "run_in_background": true });
    script(
        &desk,
        [
            Step::Say(Reply::call("bash", job)),
            say("Waiting."),
            complete(),
        ],
    );
    let running = desk.start(&["--json", "-p", "/goal x"]);
    dsh_support::until("the first round's end", || {
        running.out().contains("round_end")
    });
    desk.put("go", "");
    running.wait().ok().warns("2 rounds");
    let requests = desk.model.requests();
    assert!(requests.len() == 5 && requests[2].said().contains("Job bash-1 ended"));
}

#[test]
fn f31_a_server_left_running_holds_up_no_round() {
    let desk = desk();
    let start = |flag: &str| {
        Step::Say(Reply::call(
            "bash",
            json!({ "command": "sleep 100", "description": "d", flag: true }),
        ))
    };
    script(
        &desk,
        [
            start("daemon"),
            say("Up."),
            start("run_in_background"),
            bash("touch page"),
            say("More."),
            complete(),
        ],
    );
    // A wait for either job would last longer.
    desk.run(&["--max-time", "40s", "-p", "/goal x"])
        .ok()
        .warns("3 rounds");
}

#[test]
fn f31_a_result_is_not_held_up_by_a_server_that_nobody_declared() {
    let desk = desk();
    let start = |command: &str| {
        let job = json!({ "command": command, "description": "d", "run_in_background": true });
        Step::Say(Reply::call("bash", job))
    };
    let build = start("until [ -e go ]; do sleep 0.02; done; sleep 0.5");
    script(
        &desk,
        [start("sleep 100"), build, say("Waiting."), complete()],
    );
    // A wait for the server would last longer.
    let running = desk.start(&["--max-time", "40s", "--json", "-p", "/goal x"]);
    dsh_support::until("the first round's end", || {
        running.out().contains("round_end")
    });
    desk.put("go", "");
    running.wait().ok().warns("2 rounds");
}
