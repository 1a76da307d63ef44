//! In a story, `r2` is a round, `>text` a human's message, and `!CODE` a failed call.

mod interleave;
mod stage;

use std::sync::Arc;

use dsh_agent::{
    CancellationToken, Queue,
    event::{Admission, Change, InboxChanged, PreStep},
};
use dsh_goal::{Activation, RoundDue};
use dsh_jobs::{Backlog, Finish, Jobs, Lifespan, Spec};
use dsh_llm::Message;
use dsh_session::record::{Cause, Rejection, Rewound};
use tokio::{sync::Notify, time::sleep};

use self::stage::{LATENCY, Stage};
use crate::driver::is_round;

async fn ticks(count: usize) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

/// A goal of two rounds that has just been set.
async fn started(script: &[&'static str]) -> Stage {
    let stage = Stage::new(script).await;
    assert!(stage.enter("/budget rounds 2").await && stage.enter("/goal ship it").await);
    stage
}

/// The same, half way through the first round's request.
async fn mid_round(script: &[&'static str]) -> Stage {
    let stage = started(script).await;
    sleep(LATENCY / 2).await;
    stage
}

/// Acts once, at the instant that a round's message is queued.
fn when_queued(stage: &Stage, act: impl FnOnce(&Arc<dsh_agent::Agent>) + Send + 'static) {
    let act = parking_lot::Mutex::new(Some(act));
    let listener = move |event: &InboxChanged| {
        let act = act
            .lock()
            .take_if(|_| event.change == Change::Inserted && is_round(&event.message));
        act.into_iter().for_each(|act| act(&event.agent));
    };
    stage.ctx().on(listener).unwrap();
}

/// Holds every step for a second, inside the driver's two checks.
fn hold_steps(stage: &Stage) {
    let listener = |event: PreStep, next: dsh_runtime::Next<PreStep>| async move {
        sleep(LATENCY).await;
        next.run(event).await
    };
    stage.ctx().around(listener).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_last_round_can_complete_and_a_spent_cap_must_be_raised() {
    assert_eq!(
        started(&["text", "complete"]).await.story().await,
        "create r1 r2 complete"
    );

    let stage = started(&[]).await;
    assert_eq!(stage.story().await, "create r1 r2 block:round-limit");
    assert!(!stage.enter("/goal resume").await);
    assert!(stage.enter("/budget rounds 3").await && stage.enter("/goal resume").await);
    assert_eq!(
        stage.story().await,
        "create r1 r2 block:round-limit edit resume r3 block:round-limit"
    );
}

#[tokio::test(start_paused = true)]
async fn human_input_goes_before_a_queued_round_and_after_a_claimed_one() {
    let stage = started(&[]).await;
    when_queued(&stage, |agent| {
        agent.followup(Message::human("first")).unwrap()
    });
    assert_eq!(stage.story().await, "create >first r1 r2 block:round-limit");

    let stage = mid_round(&[]).await;
    stage.enter("next").await;
    assert_eq!(stage.story().await, "create r1 >next r2 block:round-limit");
}

#[tokio::test(start_paused = true)]
async fn a_change_before_admission_spends_nothing_and_loses_nothing() {
    let cases = [
        (
            "/goal edit more",
            "create edit >note r1 r2 block:round-limit",
        ),
        ("/goal pause", "create pause >note"),
        ("/goal clear", "create clear >note"),
    ];
    for (command, story) in cases {
        let stage = started(&[]).await;
        hold_steps(&stage);
        when_queued(&stage, |agent| {
            agent.inject(Message::human("note")).unwrap()
        });
        sleep(LATENCY / 2).await;
        stage.enter(command).await;
        assert_eq!(stage.story().await, story);
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_has_its_own_authority_until_a_human_edits_or_steers() {
    let refused = "!GOAL_TOOL_AUTHORITY_REQUIRED";
    let stage = started(&["edit", "pause", "create", "complete"]).await;
    assert_eq!(
        stage.story().await,
        format!("create r1 {refused} {refused} {refused} complete")
    );

    let stage = mid_round(&["complete", "text", "stale", "complete"]).await;
    stage.enter("/goal edit more").await;
    assert_eq!(
        stage.story().await,
        format!("create r1 edit {refused} r2 !GOAL_STALE_REVISION complete")
    );

    let stage = mid_round(&["text", "edit", "blocked"]).await;
    stage.agent.steer(Message::human("easier")).unwrap();
    assert_eq!(
        stage.story().await,
        "create r1 >easier edit block:model-reported"
    );
}

#[tokio::test(start_paused = true)]
async fn the_model_may_give_up_only_from_the_third_round() {
    let stage = Stage::new(&["text", "blocked", "text", "blocked"]).await;
    stage.enter("/goal ship it").await;
    assert_eq!(
        stage.story().await,
        "create r1 r2 !GOAL_TOOL_BLOCK_THRESHOLD r3 block:model-reported"
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancel_pauses_in_and_between_rounds_and_only_disarms_in_a_humans_turn() {
    let stage = mid_round(&[]).await;
    stage.agent.cancel(Cause::User);
    assert_eq!(stage.story().await, "create r1 pause");

    let stage = mid_round(&[]).await;
    stage
        .ctx()
        .on_serial(|_: Arc<RoundDue>| std::future::pending())
        .unwrap();
    assert_eq!(stage.story().await, "create r1");
    stage.agent.cancel(Cause::User);
    assert_eq!(stage.story().await, "create r1 pause");

    let stage = started(&[]).await;
    when_queued(&stage, |agent| drop(agent.discard(is_round)));
    assert_eq!(stage.story().await, "create pause");

    let stage = mid_round(&[]).await;
    stage.enter("wait").await;
    sleep(LATENCY).await;
    stage.agent.cancel(Cause::User);
    assert_eq!(stage.story().await, "create r1 >wait");
    assert_eq!(stage.goal().unwrap().activation, Activation::Disarmed);
}

#[tokio::test(start_paused = true)]
async fn a_failed_turn_never_loops_and_the_guard_says_why() {
    for reply in ["fail", "cut"] {
        assert_eq!(
            started(&[reply]).await.story().await,
            "create r1 block:provider-error"
        );

        let bare = Stage::new(&[reply]).await;
        bare.row("goal-guard").dispose().await;
        bare.enter("/goal ship it").await;
        assert_eq!(bare.story().await, "create r1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_rejects_or_drops_the_round_blocks_the_goal() {
    let rejection = Rejection {
        by: "censor".into(),
        message: "no".into(),
        limit: None,
    };
    for rejection in [Some(rejection), None] {
        let stage = started(&[]).await;
        let answer = move |_: PreStep, _| {
            std::future::ready(Ok(rejection
                .clone()
                .map_or(Admission::Enter(Vec::new()), Admission::Reject)))
        };
        stage.ctx().around(answer).unwrap();
        assert_eq!(stage.story().await, "create block:prompt-rejected");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_cannot_be_queued_blocks_the_goal() {
    let stage = Stage::new(&[]).await;
    stage.row("goal-round-driver").dispose().await;
    stage.enter("/goal ship it").await;
    let driver = Arc::new(crate::Driver {
        ctx: stage.ctx().clone(),
        goals: stage.goals.clone(),
        seats: Default::default(),
    });
    // The log refuses a message that is already waiting.
    let twin = Message::human("twin");
    stage.agent.inject(twin.clone()).unwrap();
    driver
        .queue(&stage.agent, stage.goal().unwrap().next_round(), twin)
        .unwrap();
    assert_eq!(stage.story().await, "create block:queue-failed");
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_not_even_a_queued_round_runs_until_a_human_resumes() {
    let stage = started(&[]).await;
    when_queued(&stage, |agent| std::mem::forget(agent.maintain().unwrap()));
    stage.story().await;
    assert_eq!(stage.agent.waiting(Queue::NextTurn).len(), 1);

    let stage = stage.crash().await;
    stage.enter("hello").await;
    assert_eq!(stage.story().await, "create restart >hello");
    stage.model.script.lock().push_back("resume");
    stage.enter("continue").await;
    assert_eq!(
        stage.story().await,
        "create restart >hello >continue resume r1 r2 block:round-limit"
    );
}

#[tokio::test(start_paused = true)]
async fn unloading_the_driver_ends_its_round_and_disarms() {
    let stage = mid_round(&["complete"]).await;
    stage.row("goal-round-driver").dispose().await;
    assert_eq!(stage.story().await, "create r1");
    assert_eq!(stage.goal().unwrap().activation, Activation::Disarmed);
}

fn start_job(stage: &Stage, lifespan: Lifespan) -> Arc<Notify> {
    let (finish, jobs) = (Arc::new(Notify::new()), stage.ctx().get::<Jobs>().unwrap());
    let spec = Spec {
        kind: "test",
        label: "build".into(),
        lifespan,
        output: Backlog::default(),
        cancel: CancellationToken::new(),
    };
    let finished = finish.clone();
    let work = async move {
        finished.notified().await;
        Finish::default()
    };
    jobs.start(&stage.agent, spec, work).unwrap();
    finish
}

#[tokio::test(start_paused = true)]
async fn f31_a_goal_waits_for_its_job_for_free_and_wakes_once() {
    let stage = mid_round(&[]).await;
    let finish = start_job(&stage, Lifespan::Finite);
    assert_eq!(stage.story().await, "create r1");
    finish.notify_one();
    assert_eq!(stage.story().await, "create r1 r2 block:round-limit");
    let requests = stage.model.requests.lock();
    assert_eq!(requests.len(), 2);
    assert!(
        requests[1]
            .messages
            .iter()
            .any(|message| message.text().contains("Job test-1 ended"))
    );
}

#[tokio::test(start_paused = true)]
async fn f31_a_server_holds_nothing_up_and_a_finished_job_restarts_nothing() {
    let stage = mid_round(&[]).await;
    start_job(&stage, Lifespan::Endless);
    assert_eq!(stage.story().await, "create r1 r2 block:round-limit");

    let stage = mid_round(&[]).await;
    let finish = start_job(&stage, Lifespan::Finite);
    stage.enter("/goal pause").await;
    stage.story().await;
    finish.notify_one();
    assert_eq!(stage.story().await, "create r1 pause");
    assert_eq!(stage.model.requests.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn f31_a_command_that_names_its_address_and_falls_silent_is_taken_for_a_server_once() {
    for (output, requests) in [("Ready at http://localhost:5173/\n", 2), ("Compiling\n", 1)] {
        let stage = Stage::new(&[]).await;
        stage.enter("/goal ship it").await;
        sleep(LATENCY / 2).await;
        start_job(&stage, Lifespan::Unknown);
        let jobs = stage.ctx().get::<Jobs>().unwrap().list(&stage.agent);
        jobs[0].spec.output.push(output.as_bytes());
        sleep(LATENCY * 30).await;
        assert_eq!(stage.model.requests.lock().len(), requests, "{output}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewind_disarms() {
    let stage = mid_round(&[]).await;
    let finish = start_job(&stage, Lifespan::Finite);
    stage.story().await;
    stage
        .agent
        .session
        .append(Rewound {
            hidden: vec![1],
            shown: Vec::new(),
            keep: 0,
            restored: Vec::new(),
        })
        .unwrap();
    finish.notify_one();
    assert_eq!(stage.story().await, "create r1");
    assert_eq!(stage.goal().unwrap().activation, Activation::Disarmed);
}
