//! Goals through the real binary. The driver's races are tested in its own crate.

mod budget;
mod guards;
mod verify;

use dsh_support::{Delivery, Desk, Gate, Reply, Request, Signal, Value, json};
use insta::assert_snapshot;

use crate::desk;

/// One reply. Unlike a fixed list, it can name the goal that only the run creates.
enum Step {
    Say(Reply),
    /// Reads the goal, and then updates it with these arguments.
    Update(Value),
}

fn say(text: &str) -> Step {
    Step::Say(Reply::text(text))
}

fn bash(command: &str) -> Step {
    Step::Say(Reply::bash(command))
}

fn complete() -> Step {
    Step::Update(json!({ "action": "complete" }))
}

fn script(desk: &Desk, steps: impl IntoIterator<Item = Step>) {
    let (mut steps, mut update) = (Vec::from_iter(steps).into_iter(), None::<Value>);
    desk.model.script(move |request| {
        if let Some(mut arguments) = update.take() {
            let read: Value = serde_json::from_str(&last_result(request)).unwrap();
            (arguments["goal_id"], arguments["revision"]) =
                (read["goal"]["id"].clone(), read["goal"]["revision"].clone());
            return Reply::call("update_goal", arguments);
        }
        match steps.next() {
            Some(Step::Say(reply)) => reply,
            Some(Step::Update(arguments)) => {
                update = Some(arguments);
                Reply::call("get_goal", "{}")
            }
            None => Reply::done(),
        }
    });
}

/// A round that writes a new line, again and again.
fn working(desk: &Desk) {
    let mut count = 0;
    desk.model.script(move |_| {
        count += 1;
        if count % 2 == 1 {
            Reply::bash(format!("echo {count} >> work.txt"))
        } else {
            Reply::text("More to do.")
        }
    });
}

fn last_result(request: &Request) -> String {
    request.results().pop().unwrap()
}

/// The last `<tag>` block that the model was sent.
fn block(request: &Request, tag: &str) -> String {
    let said = request.said();
    let (start, end) = (
        said.rfind(&format!("<{tag}>")).unwrap(),
        said.rfind(&format!("</{tag}>")).unwrap(),
    );
    said[start..end + tag.len() + 3].into()
}

fn command(desk: &Desk, line: &str) -> String {
    desk.run(&["-c", "-p", line]).ok().out
}

#[test]
fn a_goal_runs_to_its_end_and_reports() {
    let desk = desk();
    let cached = Reply {
        cached_tokens: 1000,
        ..Reply::text("Shipped.")
    };
    script(
        &desk,
        [
            bash("echo a > a.txt"),
            say("More."),
            complete(),
            Step::Say(cached),
        ],
    );
    let run = desk.run(&["-p", "/goal 修好 \"all\"\ntests"]).ok();
    assert_eq!(run.out, "Shipped.\n");
    run.warns("Goal complete, unverified")
        .warns("2 rounds | ")
        .warns("| 5.1k tokens | cache 20% | $0.00")
        .warns("| 1 file +1 -0");

    let last = desk.model.last();
    assert_snapshot!(block(&last, "goal_round") + "\n" + &block(&last, "goal_complete"), @r#"
    <goal_round>
    Objective: "修好 \"all\"\ntests"
    Round: 2/256

    Keep working on the objective in this session. Trust the workspace, tool results and get_goal over anything said earlier. Make real progress and verify it.
    Once you have evidence for the whole objective, call get_goal, then update_goal with "complete". Otherwise leave the goal active: another round follows your reply, or the end of a background job that you wait for. Use "blocked" only as the goal policy allows.
    </goal_round>
    <goal_complete>
    Objective: "修好 \"all\"\ntests"
    No check was run.
    Write a closing message to the user: the outcome, how it was verified, what you produced and what to review. State only what this session shows, and call no more tools.
    </goal_complete>
    "#);
    let counts = Vec::from_iter(
        desk.logged("goal/round-end")
            .iter()
            .map(|round| round["changes"]["count"].clone()),
    );
    assert_eq!(counts, [1, 0]);
    desk.run(&["sessions", "verify", &desk.session_id()]).ok();
}

#[test]
fn a_picture_that_a_goal_names_reaches_the_model_before_the_first_round() {
    let desk = desk();
    let gif =
        b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    desk.put("design.gif", gif);
    desk.run(&["--max-rounds", "1", "-p", "/goal match @design.gif"])
        .exits(3);
    let seen = Vec::from_iter(desk.model.requests().iter().map(|request| {
        let body = request.body().to_string();
        ["data:image/", "<goal_round>"].map(|text| body.contains(text))
    }));
    assert_eq!(seen, [[true, false], [true, true]]);
}

#[test]
fn a_terminal_gets_a_line_for_each_round() {
    let desk = desk();
    working(&desk);
    let window = desk.window((100, 24), &["--max-rounds", "2", "-p", "/goal x"]);
    window
        .shows("-- round 1 | ")
        .shows("-- round 2 | ")
        .shows("Goal blocked (round-limit)");
}

#[test]
fn json_follows_the_goal() {
    let desk = desk();
    script(&desk, [complete()]);
    let events = desk
        .run(&["--json", "--verify", "true", "-p", "/goal x"])
        .ok()
        .events();
    let goal = Vec::from_iter(events.iter().filter(|event| event["type"] == "goal"));
    let kinds = Vec::from_iter(goal.iter().map(|event| event["event"].clone()));
    assert_eq!(
        kinds,
        [
            "change",
            "round_start",
            "check",
            "change",
            "round_end",
            "report"
        ]
    );
    assert_eq!(
        (&goal[5]["goal"]["phase"], &goal[5]["verifiedBy"]),
        (&json!("complete"), &json!("true"))
    );
    assert_eq!(events.last().unwrap()["type"], "final");
}

#[test]
fn the_command_shows_each_state_and_the_way_on() {
    let desk = desk();
    working(&desk);
    desk.run(&["--max-rounds", "2", "-p", "/goal pause the build"])
        .exits(3)
        .warns("round-limit");
    let refused = |line| desk.run(&["-c", "-p", line]).exits(1).err;
    let transcript = [
        command(&desk, "/goal"),
        refused("/goal another"),
        refused("/goal resume"),
        refused("/goal pause"),
        refused("/goal edit"),
        command(&desk, "/goal EDIT a better one"),
        command(&desk, "/goal clear"),
        command(&desk, "/goal clear"),
        command(&desk, "/goal"),
        refused("/goal resume"),
    ];
    assert_snapshot!(transcript.concat(), @r#"
    Goal
    Status: blocked
    Blocker: round-limit: The limit on rounds is reached: 2 of 2. Raise it, as in /budget rounds 4 or --max-rounds 4.
    Objective: pause the build
    Rounds: 2/2
    Activation: disarmed

    Commands: /goal edit <objective>, /goal resume, /goal clear
    dsh: there is already a goal, and it is blocked. Change it with /goal edit <objective>, or drop it with /goal clear.
    dsh: the goal has used all its rounds (2); raise the limit to resume it. Use /budget rounds N or --max-rounds N, and /goal to see where it stands.
    dsh: cannot pause a goal that is blocked. Run /goal to see where it stands.
    dsh: /goal edit needs the new objective.
    Usage: /goal [<objective>|clear|edit <objective>|pause|resume]
    Goal updated
    Status: blocked
    Blocker: round-limit: The limit on rounds is reached: 2 of 2. Raise it, as in /budget rounds 4 or --max-rounds 4.
    Objective: a better one
    Rounds: 2/2
    Activation: disarmed

    Commands: /goal edit <objective>, /goal resume, /goal clear
    Goal cleared.
    No goal to clear.
    No goal is set.
    Usage: /goal [<objective>|clear|edit <objective>|pause|resume]
    dsh: No goal is set.
    Usage: /goal [<objective>|clear|edit <objective>|pause|resume]
    "#);
    assert_eq!(desk.model.requests().len(), 4);
}

#[test]
fn a_kill_a_signal_or_a_fork_leaves_the_goal_waiting_for_a_human() {
    for (signal, status) in [(Signal::SIGKILL, "active"), (Signal::SIGINT, "paused")] {
        let desk = desk();
        desk.model.reply([
            Reply::text("More."),
            Reply::done().delivered(Delivery::After(Gate::default())),
        ]);
        let running = desk.start(&["-p", "/goal go on"]);
        desk.model.wait_for(2);
        running.signal(signal);
        running.wait();

        let forked = desk
            .run(&["--fork", &desk.session_id(), "-p", "/goal"])
            .ok()
            .out;
        let resumed = desk
            .run(&["--resume", &desk.session_id(), "-p", "/goal"])
            .ok()
            .out;
        assert!(forked.contains("Activation: disarmed"), "{forked}");
        assert!(
            resumed.contains(&format!(
                "Status: {status}\nObjective: go on\nRounds: 2/256\nActivation: disarmed"
            )),
            "{resumed}"
        );
        assert_eq!(desk.model.requests().len(), 2);

        script(&desk, [complete()]);
        desk.run(&["--resume", &desk.session_id(), "-p", "/goal resume"])
            .ok()
            .warns("3 rounds");
    }
}

#[test]
fn a_goal_that_the_model_sets_is_driven_too_and_its_arguments_are_checked() {
    let desk = desk();
    let create = |arguments| Step::Say(Reply::call("create_goal", arguments));
    let steps = [
        create(json!({ "objective": "x", "max_goal_rounds": 1.5 })),
        create(json!({ "objective": "x", "max_goal_rounds": 99 })),
        Step::Update(json!({ "action": "complete", "objective": "y" })),
        Step::Update(json!({ "action": "blocked", "blocked_reason": " " })),
        Step::Update(json!({ "action": "edit", "objective": "", "max_goal_rounds": 0 })),
        say("Starting."),
        Step::Update(
            json!({ "action": "complete", "objective": "", "max_goal_rounds": 0, "blocked_reason": "" }),
        ),
    ];
    script(&desk, steps);
    desk.run(&["--max-rounds", "7", "-p", "Keep at it."])
        .ok()
        .warns("Goal complete");
    let results = desk.logged("tool/result");
    let codes = Vec::from_iter(
        results
            .iter()
            .filter_map(|result| result["error"]["code"].as_str()),
    );
    assert_eq!(
        codes,
        [
            "GOAL_INVALID_MAX_ROUNDS",
            "GOAL_TOOL_INVALID_UPDATE",
            "GOAL_TOOL_INVALID_UPDATE",
            "GOAL_INVALID_EDIT"
        ]
    );
    assert!(desk.model.last().said().contains("Round: 1/7"));
}

#[test]
fn a_log_with_a_skipped_round_is_refused_by_its_event() {
    let desk = desk();
    desk.run(&["-p", "/goal x"]).exits(3);
    let is_second =
        |event: &&Value| event["type"] == "user/message" && event["data"]["source"]["round"] == 2;
    let seq = desk.log().iter().find(is_second).unwrap()["seq"].clone();
    desk.put(
        desk.log_path(),
        desk.read(desk.log_path())
            .replace(r#""round":2}"#, r#""round":3}"#),
    );
    desk.run(&["-c", "-p", "/goal resume"])
        .exits(1)
        .warns(&format!(
            "event {seq} (user/message): round 2 should come here"
        ));
}

#[test]
fn f27_the_goal_and_its_check_outlive_a_summary_word_for_word() {
    for overflows in [false, true] {
        let desk = desk();
        desk.config(
            "- id: llm-deepseek\n  config: { defaults: { contextWindow: 40000, maxTokens: 1000 } }",
        );
        let mut steps = 0;
        desk.model.script(move |request| {
            if request.said().contains("write a checkpoint") {
                return Reply::text("It was only a small step.");
            }
            steps += 1;
            match steps {
                ..4 => Reply::bash(format!("seq {steps}0000 {steps}1000")),
                4 if overflows => {
                    Reply::error(400, "This model's maximum context length is 40000 tokens")
                }
                4 => Reply {
                    prompt_tokens: 39_000,
                    ..Reply::bash("seq 50000 53000")
                },
                _ => Reply::text("More."),
            }
        });
        desk.run(&[
            "--max-rounds",
            "1",
            "--verify",
            "make  test",
            "-p",
            "/goal keep \"these\" words",
        ])
        .exits(3);
        let (first, last) = (desk.model.requests().remove(0), desk.model.last());
        assert!(
            last.said().contains("only a small step") && !last.said().contains("<goal_round>"),
            "{}",
            last.said()
        );
        let same_words = block(&first, "goal_round")
            .replace("Round: 1/1\n", "")
            .replace("goal_round", "goal_reminder");
        assert_eq!(block(&last, "goal_reminder"), same_words);
    }
}

#[test]
fn an_unfinished_goal_fails_the_run_even_with_no_report_or_no_driver() {
    for (row, code) in [
        ("goal-report", "no-progress"),
        ("goal-round-driver", "goal-stopped"),
    ] {
        let desk = desk();
        desk.config(&format!("- id: {row}\n  disabled: true"));
        desk.run(&["-p", "/goal x"]).exits(3).warns(code);
    }
}

#[test]
fn a_hook_that_stops_a_goal_is_given_as_the_cause() {
    let desk = desk();
    let stop = r#"echo '{"continue": false, "stopReason": "enough for today"}'"#;
    let hooks =
        json!({ "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": stop }] }] } });
    desk.put(desk.dsh_home.join("hooks.json"), hooks.to_string());
    desk.run(&["-p", "/goal x"])
        .exits(3)
        .warns("Goal paused")
        .warns("enough for today");
}

#[test]
fn a_stopped_goal_that_is_finished_in_a_humans_turn_is_checked_and_reported() {
    let desk = desk();
    desk.put("test.sh", "false");
    desk.run(&["--verify", "sh test.sh", "-p", "/goal x"])
        .exits(3);
    script(&desk, [complete()]);
    desk.run(&["-c", "-p", "Wrap it up."])
        .ok()
        .warns("goal is still unfinished");
    script(&desk, [bash("echo true > test.sh"), complete()]);
    desk.run(&["-c", "-p", "Wrap it up."])
        .ok()
        .warns("Goal complete, verified by `sh test.sh`")
        .warns("changed  test.sh");
}
