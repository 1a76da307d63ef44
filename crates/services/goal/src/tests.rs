use std::sync::{Arc, Mutex};

use dsh_agent::{Agent, Agents, Seed};
use dsh_runtime::{Definition, Root};
use dsh_session::{Entry, History, SurfaceOp, Vocabulary};
use serde_json::{Value, json};

use crate::*;

fn known() -> Arc<Vocabulary> {
    let mut known = Vocabulary::default();
    dsh_agent::vocabulary(&mut known);
    vocabulary(&mut known);
    Arc::new(known)
}

struct Stage {
    root: Root,
    goals: Arc<Goals>,
    agent: Arc<Agent>,
}

impl Stage {
    async fn new() -> Self {
        let root = Root::default();
        let ctx = root.ctx();
        ctx.provide(known()).unwrap();
        for plugin in [Definition::of::<Agents>(), Definition::of::<Goals>()] {
            ctx.mount(plugin.name.clone(), plugin, Value::Null).unwrap();
        }
        ctx.settled().await;
        Self {
            goals: ctx.get().unwrap(),
            agent: Self::agent(&root).await,
            root,
        }
    }

    async fn agent(root: &Root) -> Arc<Agent> {
        root.ctx()
            .get::<Agents>()
            .unwrap()
            .create(Seed::New("/".into()).into())
            .await
            .unwrap()
    }

    fn seen(&self) -> GoalRef {
        let view = self.goals.get(&self.agent).unwrap();
        view.map_or(
            GoalRef {
                id: "goal-none".into(),
                revision: 1,
            },
            |view| view.goal.reference(),
        )
    }

    /// The state after an operation, or the code of its error.
    fn apply(&self, operation: &str, seen: &GoalRef) -> String {
        let Self { goals, agent, .. } = self;
        let outcome = match operation {
            "create" => goals.create(agent, " ship it ", None).map(drop),
            "edit" => goals.edit(agent, seen, Some("ship more"), None).map(drop),
            "pause" => goals.pause(agent, seen).map(drop),
            "resume" => goals.resume(agent, seen).map(drop),
            "complete" => goals.complete(agent, seen).map(drop),
            "block" => goals
                .block(agent, seen, BlockReason::new("stuck-2", " why "))
                .map(drop),
            "clear" => goals.clear(agent, seen).map(drop),
            _ => goals.disarm(agent).map(drop),
        };
        match outcome.and_then(|()| goals.get(agent)) {
            Err(error) => error.code().into(),
            Ok(None) => "none".into(),
            Ok(Some(view)) => format!(
                "{}{}",
                view.goal.phase,
                if view.is_armed() { "+" } else { "" }
            ),
        }
    }

    fn entries(&self) -> u64 {
        self.agent.session.history(History::next_seq)
    }
}

#[tokio::test]
async fn every_cell_of_the_transition_table() {
    const NF: &str = "GOAL_NOT_FOUND";
    const AE: &str = "GOAL_ALREADY_EXISTS";
    const IT: &str = "GOAL_INVALID_TRANSITION";
    let origins = [
        "",
        "create",
        "create disarm",
        "create pause",
        "create block",
        "create complete",
    ];
    // A plus means armed.
    let table = [
        ("create", ["active+", AE, AE, AE, AE, "active+"]),
        (
            "edit",
            [NF, "active+", "active", "paused", "blocked", "complete"],
        ),
        ("pause", [NF, "paused", "paused", IT, IT, IT]),
        ("resume", [NF, IT, "active+", "active+", "active+", IT]),
        (
            "complete",
            [NF, "complete", "complete", "complete", "complete", IT],
        ),
        ("block", [NF, "blocked", "blocked", IT, IT, IT]),
        ("clear", [NF, "none", "none", "none", "none", "none"]),
        (
            "disarm",
            ["none", "active", "active", "paused", "blocked", "complete"],
        ),
    ];
    for (operation, row) in table {
        for (origin, expected) in origins.into_iter().zip(row) {
            let stage = Stage::new().await;
            origin
                .split_whitespace()
                .for_each(|step| drop(stage.apply(step, &stage.seen())));
            let (before, entries) = (stage.seen(), stage.entries());
            assert_eq!(
                stage.apply(operation, &before),
                expected,
                "{operation} after `{origin}`"
            );

            let is_change = operation != "disarm" && !expected.starts_with("GOAL_");
            assert_eq!(stage.entries() - entries, u64::from(is_change));
            match operation {
                "create" if is_change => {
                    assert!(stage.seen().id != before.id && stage.seen().revision == 1)
                }
                "clear" if is_change => {}
                _ => assert_eq!(
                    stage.seen(),
                    GoalRef {
                        revision: before.revision + u64::from(is_change),
                        ..before
                    }
                ),
            }
        }
    }
}

#[tokio::test]
async fn checks_come_in_order_live_ref_phase_arguments() {
    let stage = Stage::new().await;
    let Stage { goals, agent, .. } = &stage;
    let code = |outcome: Result<GoalView, GoalError>| outcome.unwrap_err().code();
    let first = goals.create(agent, "a", None).unwrap().goal.reference();
    assert_eq!(
        code(goals.create(agent, " \n", None)),
        "GOAL_INVALID_OBJECTIVE"
    );
    assert_eq!(
        code(goals.create(agent, "b", Some(0))),
        "GOAL_INVALID_MAX_ROUNDS"
    );
    assert_eq!(
        code(goals.edit(agent, &first, None, Some(1 << 53))),
        "GOAL_INVALID_MAX_ROUNDS"
    );
    assert_eq!(
        code(goals.edit(agent, &first, None, None)),
        "GOAL_INVALID_EDIT"
    );
    for (bad_code, message) in [
        ("", "m"),
        ("Up", "m"),
        ("1a", "m"),
        ("a-", "m"),
        ("a--b", "m"),
        ("a_b", "m"),
        ("a", " "),
    ] {
        assert_eq!(
            code(goals.block(agent, &first, BlockReason::new(bad_code, message))),
            "GOAL_INVALID_BLOCK_REASON"
        );
    }
    let second = goals.pause(agent, &first).unwrap().goal.reference();
    assert_eq!(
        code(goals.block(agent, &second, BlockReason::new("", ""))),
        "GOAL_INVALID_TRANSITION"
    );
    let changes = ["edit", "pause", "resume", "complete", "block", "clear"];
    for stale in [
        first,
        GoalRef {
            id: "goal-other".into(),
            ..second.clone()
        },
    ] {
        assert_eq!(
            changes.map(|operation| stage.apply(operation, &stale)),
            ["GOAL_STALE_REVISION"; 6]
        );
    }
    agent.dispose().await;
    for operation in changes.into_iter().chain(["create", "disarm"]) {
        assert_eq!(stage.apply(operation, &second), "GOAL_AGENT_NOT_LIVE");
    }
}

#[tokio::test]
async fn only_the_agents_own_scope_hears_and_a_failing_listener_changes_nothing() {
    let stage = Stage::new().await;
    let (other, heard) = (
        Stage::agent(&stage.root).await,
        Arc::new(Mutex::new(Vec::new())),
    );
    stage
        .root
        .ctx()
        .on(|_: &GoalChanged| panic!("a broken listener"))
        .unwrap();
    let log = heard.clone();
    let listener = move |it: &GoalChanged| {
        log.lock()
            .unwrap()
            .push((it.operation, it.reference.revision, it.goal.is_some()))
    };
    stage.agent.ctx.on(listener).unwrap();
    stage.goals.create(&other, "elsewhere", None).unwrap();
    for operation in ["create", "disarm", "clear"] {
        stage.apply(operation, &stage.seen());
    }
    assert_eq!(
        *heard.lock().unwrap(),
        [(Operation::Create, 1, true), (Operation::Clear, 2, false)]
    );
}

#[tokio::test]
async fn a_change_that_the_service_did_not_write_disarms() {
    let Stage {
        goals,
        agent,
        root: _root,
    } = Stage::new().await;
    let mut forged = goals.create(&agent, "a", None).unwrap().projection;
    forged.goal.revision += 1;
    agent
        .session
        .append(GoalChange::Set(Operation::Edit, forged))
        .unwrap();
    assert_eq!(
        goals.get(&agent).unwrap().unwrap().activation,
        Activation::Disarmed
    );
}

/// A `goal/change` as it is stored, with some values replaced by JSON pointer.
fn change(operation: &str, revision: u64, phase: &str, edits: &[(&str, Value)]) -> Value {
    let goal = json!({ "id": "g", "revision": revision, "objective": "o", "phase": phase, "maxGoalRounds": 2 });
    let mut data = json!({
        "kind": "goal/change", "version": 1, "operation": operation, "goal": goal, "roundsStarted": 0, "createdAt": 5, "updatedAt": 7,
    });
    for (pointer, value) in edits {
        *pointer
            .split('/')
            .fold(&mut data, |data, key| &mut data[key]) = value.clone();
    }
    data
}

fn tombstone(revision: u64, at: i64) -> Value {
    json!({ "kind": "goal/change", "version": 1, "operation": "clear", "cleared": { "id": "g", "revision": revision }, "clearedAt": at })
}

fn round(id: &str, revision: u64, round: i64) -> Value {
    json!({ "id": "m", "role": "user", "content": [], "source": { "kind": "goal", "goalId": id, "revision": revision, "round": round } })
}

/// Loads a log, checking that each event is written back as it was read.
fn load(log: &[Value]) -> Result<History, String> {
    let mut history = History::new(known());
    for (seq, event) in (0..).zip(log) {
        let surface_op = event.get("role").map(|_| SurfaceOp::Append);
        let kind = if surface_op.is_some() {
            "user/message"
        } else {
            "goal/change"
        };
        let data = known()
            .decode(kind, &event.to_string())
            .unwrap()
            .map_err(|error| format!("event {seq}: {error}"))?;
        let mut written = Vec::new();
        data.write_json(&mut written).unwrap();
        assert_eq!(written, event.to_string().as_bytes());
        let mut entry = Entry::new(seq, 0, data);
        entry.surface_op = surface_op;
        history.push(&entry).map_err(|error| error.to_string())?;
    }
    Ok(history)
}

#[test]
fn the_fold_refuses_each_kind_of_corruption_and_names_the_event() {
    let create = |edits: &[(&str, Value)]| change("create", 1, "active", edits);
    let pause = |edits: &[(&str, Value)]| change("pause", 2, "paused", edits);
    let reason = |code| {
        (
            "goal/blockedReason",
            json!({ "code": code, "message": "m" }),
        )
    };
    let (new, one, two) = (|| create(&[]), || round("g", 1, 1), || round("g", 1, 2));
    let cases = [
        ("count from 1", vec![new(), round("g", 1, 0)]),
        ("malformed", vec![new(), round("g", 1, -1)]),
        ("round 1 should come here, not 2", vec![new(), two()]),
        ("round 2 should come here, not 1", vec![new(), one(), one()]),
        ("another goal", vec![new(), round("h", 1, 1)]),
        (
            "stale revision",
            vec![new(), change("edit", 2, "active", &[]), one()],
        ),
        ("needs a goal", vec![one()]),
        (
            "needs an active goal",
            vec![new(), pause(&[]), round("g", 2, 1)],
        ),
        (
            "above the goal's cap",
            vec![new(), one(), two(), round("g", 1, 3)],
        ),
        ("kind or version", vec![create(&[("version", json!(2))])]),
        ("kind or version", vec![create(&[("kind", json!("goal"))])]),
        (
            "unknown field",
            vec![create(&[("goal/activation", json!("armed"))])],
        ),
        ("keys are not", vec![create(&[("clearedAt", json!(9))])]),
        ("keys are not", vec![create(&[("createdAt", Value::Null)])]),
        (
            "objective",
            vec![create(&[("goal/objective", json!(" o"))])],
        ),
        (
            "round limit",
            vec![create(&[("goal/maxGoalRounds", json!(0))])],
        ),
        ("block reason", vec![create(&[reason("a")])]),
        (
            "block reason",
            vec![new(), change("block", 2, "blocked", &[])],
        ),
        (
            "before it was created",
            vec![create(&[("updatedAt", json!(4))])],
        ),
        ("a new goal is", vec![change("create", 2, "active", &[])]),
        ("a new goal is", vec![change("create", 1, "paused", &[])]),
        (
            "a new goal is",
            vec![create(&[("roundsStarted", json!(1))])],
        ),
        (
            "unfinished",
            vec![new(), create(&[("goal/id", json!("h"))])],
        ),
        ("new id", vec![new(), tombstone(2, 7), new()]),
        ("no goal to change", vec![pause(&[])]),
        (
            "next revision",
            vec![new(), change("pause", 3, "paused", &[])],
        ),
        ("next revision", vec![new(), tombstone(1, 7)]),
        ("alters", vec![new(), pause(&[("createdAt", json!(6))])]),
        ("alters", vec![new(), one(), pause(&[])]),
        (
            "time goes back",
            vec![new(), pause(&[("updatedAt", json!(6))])],
        ),
        ("time goes back", vec![new(), tombstone(2, 6)]),
        (
            "does not lead",
            vec![new(), pause(&[]), change("pause", 3, "paused", &[])],
        ),
        (
            "does not lead",
            vec![new(), change("edit", 2, "complete", &[])],
        ),
        (
            "no rounds left",
            vec![
                new(),
                one(),
                two(),
                change("resume", 2, "active", &[("roundsStarted", json!(2))]),
            ],
        ),
        (
            "only an edit",
            vec![new(), pause(&[("goal/maxGoalRounds", json!(9))])],
        ),
        (
            "keeps the block reason",
            vec![
                new(),
                change("block", 2, "blocked", &[reason("a")]),
                change("edit", 3, "blocked", &[reason("b")]),
            ],
        ),
    ];
    for (rule, log) in cases {
        let error = load(&log)
            .err()
            .unwrap_or_else(|| panic!("accepted: {rule}"));
        assert!(
            error.contains(rule) && error.contains(&format!("event {}", log.len() - 1)),
            "{rule}: {error}"
        );
    }
    let lowered = change(
        "edit",
        2,
        "active",
        &[
            ("roundsStarted", json!(2)),
            ("goal/maxGoalRounds", json!(1)),
        ],
    );
    let history = load(&[new(), one(), two(), lowered]).unwrap();
    assert_eq!(
        history
            .fold::<GoalState>()
            .current()
            .map(|it| (it.rounds_started, it.goal.revision)),
        Some((2, 2))
    );
}
