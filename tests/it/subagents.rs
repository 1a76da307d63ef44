//! Delegation: subagents in this process, Ralph, and other products.

use dsh_support::{Delivery, Desk, Gate, Reply, Signal, Value, json, until};
use insta::assert_snapshot;

use crate::desk;

fn task(prompt: &str) -> Value {
    json!({ "description": "A label", "prompt": prompt })
}

fn delegate(prompt: &str) -> Reply {
    Reply::call("subagent", task(prompt))
}

#[test]
fn a_subagent_starts_empty_and_a_fork_has_the_finished_turns() {
    let desk = desk();
    desk.run(&["-p", "earlier words"]).ok();
    let replies = [
        delegate("fresh task"),
        Reply::text("one"),
        Reply::call("subagent_fork", task("forked task")),
        Reply::text("two"),
    ];
    assert_eq!(desk.play_with(&["-c"], replies), ["one", "two"]);
    let requests = desk.model.requests();
    let knows = |at: usize| {
        ["earlier words", "Go.", "You are a subagent"]
            .map(|text| requests[at].said().contains(text))
    };
    assert_eq!(
        [knows(2), knows(4)],
        [[false, false, true], [true, false, true]]
    );
    let prefix = |at: usize| (requests[at].system(), requests[at].body()["tools"].clone());
    assert!(
        prefix(1) == prefix(2) && prefix(1) == prefix(4),
        "children share their parent's cached prefix"
    );
}

#[test]
fn a_fork_in_the_first_turn_starts_empty() {
    let desk = desk();
    assert_eq!(
        desk.play([
            Reply::call("subagent_fork", task("forked task")),
            Reply::text("ok")
        ]),
        ["ok"]
    );
    assert!(!desk.model.requests()[1].said().contains("Go."));
}

#[test]
fn calls_in_one_reply_run_at_once_and_answer_in_order() {
    let (desk, gate) = (desk(), Gate::default());
    let held = gate.clone();
    desk.model.script(
        move |request| match (request.said(), request.results().len()) {
            (said, _) if said.contains("first task") => {
                Reply::text("first").delivered(Delivery::After(held.clone()))
            }
            (said, _) if said.contains("second task") => Reply::text("second"),
            (_, 0) => delegate("first task").and_call("subagent", task("second task")),
            _ => Reply::done(),
        },
    );
    let running = desk.start(&["-p", "Go."]);
    desk.model.wait_for(3);
    gate.open();
    running.wait().ok();
    assert_eq!(desk.model.last().results(), ["first", "second"]);
}

#[test]
fn a_background_subagent_is_a_job_that_a_one_shot_run_waits_for() {
    let (desk, gate) = (desk(), Gate::default());
    let held = gate.clone();
    let mut parent = [
        Reply::call(
            "subagent",
            json!({ "description": "A label", "prompt": "child task", "run_in_background": true }),
        ),
        Reply::text("Waiting."),
        Reply::call("job_output", json!({ "job_id": "subagent-1" })),
    ]
    .into_iter();
    desk.model
        .script(move |request| match request.said().contains("child task") {
            true => Reply::text("the answer").delivered(Delivery::After(held.clone())),
            false => parent.next().unwrap_or_else(Reply::done),
        });
    let running = desk.start(&["--json", "-p", "Go."]);
    until("the first turn's end", || {
        running.out().contains("turn_end")
    });
    gate.open();
    running.wait().ok();
    let results = desk.model.last().results();
    assert_eq!(results[0], "started background subagent job subagent-1");
    assert!(
        results[1].starts_with("the answer") && results[1].contains("completed"),
        "{results:?}"
    );
}

#[test]
fn a_subagent_cannot_nest_too_deep_set_a_goal_or_leave_its_parents_policy() {
    let desk = desk();
    let escalation = json!({ "command": "touch b", "description": "d", "sandbox_permissions": "workspace-write", "justification": "j" });
    let deepest = delegate("level 4")
        .and_call("create_goal", json!({ "objective": "x" }))
        .and_call("write", json!({ "file_path": "a", "content": "" }))
        .and_call("bash", escalation);
    desk.play_with(
        &["--permission", "read-only"],
        [
            delegate("level 1"),
            delegate("level 2"),
            delegate("level 3"),
            deepest,
        ],
    );
    let results = desk.model.requests()[4].results();
    assert!(
        results[0].contains("at most 3 deep") && results[1].contains("needs a human"),
        "{results:?}"
    );
    assert!(
        results.iter().all(|result| result.starts_with("Error")),
        "{results:?}"
    );
    assert_eq!(desk.sh("ls"), "");
}

#[test]
fn f37_a_subagents_request_for_approval_is_denied_at_once_and_reported() {
    let desk = desk();
    let wider = json!({ "command": "touch ../outside", "description": "d", "sandbox_permissions": "danger-full-access", "justification": "reason-17" });
    desk.model
        .reply([delegate("a"), Reply::call("bash", wider)]);
    desk.run(&["-p", "Go."]).ok().warns("reason-17");
    assert!(desk.model.requests()[2].results()[0].starts_with("Error"));
    assert!(!desk.root.join("outside").exists());
}

#[test]
fn a_child_that_fails_is_an_error_with_its_cause_and_last_words() {
    let desk = desk();
    let partial = Reply {
        text: "Half done.".into(),
        ..Reply::bash("true")
    };
    let results = desk.play([
        delegate("a"),
        partial,
        Reply::error(400, "no such thing"),
        delegate("b"),
        Reply {
            truncated: true,
            ..Reply::text("Cut o")
        },
        delegate(" "),
    ]);
    assert_snapshot!(results.join("\n"), @r#"
    Error: the subagent did not finish (error)
    Diagnostic: INVALID_REQUEST: no such thing (HTTP 400)
    Its last words:
    Half done.
    Error: the subagent did not finish (max-tokens)
    Diagnostic: a reply was cut at the output limit
    Its last words:
    Cut o
    Error: the subagent's prompt is blank
    "#);
}

#[test]
fn an_interrupt_stops_the_children_too() {
    let desk = desk();
    desk.model.reply([
        delegate("a"),
        delegate("b"),
        Reply::bash("touch began; sleep 100"),
    ]);
    let running = desk.start(&["-p", "Go."]);
    until("the grandchild's command", || {
        desk.work.join("began").exists()
    });
    running.signal(Signal::SIGINT);
    running.wait().exits(130);
    let aborted = |log| desk.read(log).contains(r#"{"kind":"aborted""#);
    assert_eq!(
        Vec::from_iter(desk.log_paths().into_iter().map(aborted)),
        [true; 3]
    );
}

#[test]
fn config_picks_a_subagents_model_persona_and_tools() {
    let desk = desk();
    desk.config("- id: tool-subagent\n  config: { agentOptions: { model: deepseek-v4-pro }, persona: You review., toolFilter: { allow: [read] } }");
    desk.play([delegate("a")]);
    let child = desk.model.requests().remove(1);
    assert_eq!(
        (child.tools(), &child.body()["model"]),
        (vec!["read"], &json!("deepseek-v4-pro"))
    );
    assert!(child.system().starts_with("You review."));

    desk.config("- id: tool-subagent\n  config: { description: Ask locally., agentOptions: { provider: ollama, model: small } }");
    desk.model.take_requests();
    desk.play_with(&["--effort", "high"], [delegate("a")]);
    let requests = desk.model.requests();
    assert!(
        requests[0].body()["tools"]
            .to_string()
            .contains("Ask locally.")
    );
    let child = requests
        .iter()
        .find(|it| it.said().contains("You are a subagent"))
        .unwrap();
    assert_eq!(child.body()["model"], "small");
    assert!(child.body().get("reasoning_effort").is_none());
}

fn report(status: &str, more: Value) -> Value {
    let mut report =
        json!({ "status": status, "summary": "s", "evidence": [], "nextSteps": [], "blocker": "" });
    report
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    report
}

fn ralph(desk: &Desk, arguments: Value, reports: &[Value]) -> String {
    let rounds = reports.iter().map(|report| {
        Reply::call("structured_output", report).and_call(
            "bash",
            json!({ "command": "touch late", "description": "d" }),
        )
    });
    desk.play([Reply::call("ralph", arguments)].into_iter().chain(rounds))
        .remove(0)
}

#[test]
fn ralph_hands_only_a_report_from_round_to_round() {
    let desk = desk();
    let going = report("continue", json!({ "nextSteps": ["n"] }));
    let result = ralph(
        &desk,
        json!({ "objective": " tidy ", "maxRounds": 2 }),
        &[report("nonsense", json!({})), going.clone(), going],
    );
    let second = desk.model.requests().remove(3);
    assert!(second.results().is_empty() && !second.said().contains("Go."));
    let prompt = second
        .messages()
        .iter()
        .filter_map(|message| message["content"].as_str())
        .find(|text| text.contains("Ralph loop"));
    assert_snapshot!(format!("{}\n{result}", prompt.unwrap()), @r#"
    You are the worker for round 2 of 2 of a Ralph loop. Do not call ralph.

    Objective, the same in every round:
    tidy

    The last round's report: {"status":"continue","summary":"s","evidence":[],"nextSteps":["n"],"blocker":""}

    The workspace is the truth. Inspect it first and check the report against it. Keep the work that is there, make real progress, and verify it.

    Then call structured_output, in at most 16384 characters, with every text trimmed and only `blocker` ever empty:
    - "continue": work remains. Give at least one next step, and an empty blocker.
    - "complete": the whole objective is met. Give evidence, no next steps, and an empty blocker.
    - "blocked": only a human or an outside change can help. Say what in `blocker`.

    The rounds ran out with work still to do.
    Rounds: 2/2
    Report:
    {
      "status": "continue",
      "summary": "s",
      "evidence": [],
      "nextSteps": [
        "n"
      ],
      "blocker": ""
    }
    "#);

    std::fs::remove_file(desk.work.join("late")).unwrap();
    let blocked = ralph(
        &desk,
        json!({ "objective": "x" }),
        &[report("blocked", json!({ "blocker": "b" }))],
    );
    assert!(
        blocked.starts_with("The worker reports that it is blocked.\nRounds: 1/256"),
        "{blocked}"
    );
    assert_eq!(desk.sh("ls"), "", "no tool runs after a valid report");
}

#[test]
fn ralph_refuses_bad_calls_and_ends_on_a_bad_report_or_a_failed_child() {
    let desk = desk();
    let sized = |size: usize| {
        let base = report("complete", json!({ "evidence": ["e"] }))
            .to_string()
            .len();
        report(
            "complete",
            json!({ "evidence": ["e"], "summary": "好".repeat(size + 1 - base) }),
        )
    };
    let run = |reports: &[Value]| ralph(&desk, json!({ "objective": "x" }), reports);
    let longest = run(&[sized(16384)]);
    assert!(longest.ends_with("\n… [truncated]") && longest.chars().count() == 16384);
    assert!(run(&[sized(16385)]).contains("it has 16385 characters"));
    assert!(run(&[report("complete", json!({}))]).contains("`complete` needs evidence"));
    assert!(
        ralph(&desk, json!({ "objective": "x", "maxRounds": 257 }), &[]).contains("from 1 to 256")
    );
    assert!(ralph(&desk, json!({ "objective": " " }), &[]).contains("blank"));
    let failed = run(&[]);
    assert!(
        failed.contains("in round 1")
            && failed.contains("without calling structured_output")
            && failed.ends_with("report: none"),
        "{failed}"
    );
}

/// Turns a product on, with a script in place of its program.
pub fn stand_in(desk: &Desk, product: &str, script: &str) {
    let program = desk.put(
        desk.root.join("product"),
        format!("#!/bin/bash\necho \"$* $(cat) $DEEPSEEK_API_KEY\" > ../called\n{script}"),
    );
    desk.sh("chmod +x ../product");
    desk.config(&format!("- id: subagent-{product}\n  disabled: false\n  config: {{ command: {}, env: {{ ITS_KEY: sk-its-own-key }} }}", program.display()));
}

#[test]
fn other_products_get_the_prompt_and_the_mode_and_no_secret() {
    let desk = desk();
    let codex = r#"echo '{"type":"item.completed","item":{"type":"agent_message","text":"from codex"}}'; echo noise; echo '{"type":"turn.completed","usage":{}}'"#;
    stand_in(&desk, "codex", codex);
    assert_eq!(
        desk.play_with(
            &["--permission", "read-only"],
            [Reply::call("subagent_codex", task("--help"))]
        ),
        ["from codex"]
    );
    assert_eq!(
        desk.read("../called"),
        "exec --json --ephemeral --skip-git-repo-check --sandbox read-only --help \n"
    );

    stand_in(
        &desk,
        "claude-code",
        r#"echo '{"type":"result","subtype":"success","is_error":false,"result":"from claude"}'"#,
    );
    assert_eq!(
        desk.play([Reply::call("subagent_claude_code", task("review"))]),
        ["from claude"]
    );
    assert!(
        desk.read("../called")
            .ends_with("--permission-mode acceptEdits review \n")
    );
    assert!(!desk.model.last().tools().contains(&"subagent_codex"));
}

#[test]
fn a_product_that_fails_or_is_missing_is_a_clear_error() {
    let desk = desk();
    let call = || {
        desk.play([Reply::call("subagent_codex", task("x"))])
            .remove(0)
    };
    stand_in(
        &desk,
        "codex",
        r#"echo "{\"type\":\"turn.failed\",\"error\":{\"message\":\"bad key $ITS_KEY\"}}""#,
    );
    assert!(call().ends_with("Diagnostic: bad key [redacted]"));
    stand_in(&desk, "codex", "echo crashed >&2; exit 9");
    assert!(call().ends_with("it gave no answer (exit code: 9)\ncrashed"));
    std::fs::remove_file(desk.root.join("product")).unwrap();
    assert!(call().contains("was not found"));
}

#[test]
fn a_subagent_starts_with_its_parents_instructions_and_then_looks_for_itself() {
    let desk = desk();
    desk.put("AGENTS.md", "old rule");
    desk.play([
        delegate("child task"),
        Reply::bash("echo new rule > CLAUDE.md"),
        Reply::text("Written."),
    ]);
    let requests = desk.model.requests();
    assert!(requests[1].said().contains("old rule"));
    assert!(requests[2].said().contains("CLAUDE.md:\n\nnew rule"));
}
