//! Commands, tool calls, cancels and crashes in a seeded random order.

use std::collections::HashMap;

use dsh_agent::{Queue, event::PreStep};
use dsh_goal::{GoalChange, GoalState, Operation, Phase, Round};
use dsh_llm::Message;
use dsh_session::{
    Entry,
    record::{Cause, EndSeed, UserMessage},
};

use super::{
    stage::{LATENCY, Stage, reread},
    ticks,
};

const COMMANDS: &[&str] = &[
    "/goal new",
    "/goal new",
    "/goal new",
    "/goal resume",
    "/goal edit other",
    "/goal pause",
    "/goal resume",
    "/goal resume",
    "/goal clear",
    "/budget rounds 2",
    "/budget rounds 9",
];
const REPLIES: &[&str] = &[
    "create", "edit", "pause", "resume", "complete", "blocked", "stale", "fail", "cut",
];

/// Gives every race room to happen, on both sides of the other listeners.
fn slow_down(stage: &Stage) {
    let listener = |event: PreStep, next: dsh_runtime::Next<PreStep>| async move {
        ticks(2).await;
        next.run(event).await
    };
    stage.ctx().around(listener).unwrap();
    stage.ctx().first().around(listener).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_live_goal_is_always_the_fold_of_the_log_and_no_round_is_lost_or_spent_twice() {
    let mut rounds = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stage = Stage::new(&[]).await;
        let mut typed = Vec::new();
        slow_down(&stage);
        stage.enter("/goal first").await;
        for _ in 0..40 {
            match random.u8(..40) {
                0..10 => _ = stage.enter(random.choice(COMMANDS).unwrap()).await,
                10..13 => stage
                    .model
                    .script
                    .lock()
                    .push_back(random.choice(REPLIES).unwrap()),
                13..16 => {
                    let (message, agent) = (Message::human("hi"), &stage.agent);
                    typed.push(message.id.clone());
                    if random.bool() {
                        agent.followup(message)
                    } else {
                        agent.steer(message)
                    }
                    .unwrap();
                }
                16 => stage.agent.cancel(Cause::User),
                17 => {
                    stage = stage.crash().await;
                    slow_down(&stage);
                    // What a dying process had claimed is lost with it.
                    typed.clear();
                    assert!(
                        stage.goal().is_none_or(|goal| !goal.is_armed()),
                        "seed {seed}"
                    );
                }
                18..30 => tokio::time::sleep(LATENCY).await,
                _ => ticks(random.usize(1..6)).await,
            }
            let (live, history) = (stage.goal(), reread(&stage.entries()));
            assert_eq!(
                live.as_deref(),
                history.fold::<GoalState>().current(),
                "seed {seed}"
            );
            assert!(
                live.is_none_or(|goal| !goal.is_armed() || goal.goal.phase == Phase::Active),
                "seed {seed}"
            );
        }
        let story = stage.story().await;
        assert!(
            stage.goals.armed(&stage.agent).is_none(),
            "seed {seed}: an armed goal was left idle: {story}"
        );

        let entries = stage.entries();
        let waiting = [Queue::NextStep, Queue::NextTurn]
            .map(|queue| stage.agent.waiting(queue))
            .concat();
        for id in typed {
            let copies = entries
                .iter()
                .filter_map(Entry::message)
                .chain(&waiting)
                .filter(|message| message.id == id);
            assert_eq!(
                copies.count(),
                1,
                "seed {seed}: what a human typed was lost or doubled: {story}"
            );
        }
        rounds +=
            count_rounds(&entries).unwrap_or_else(|fault| panic!("seed {seed}: {fault}: {story}"));
    }
    assert!(rounds > 150, "only {rounds} rounds ran");
}

/// Recounts the rounds without the fold's help.
fn count_rounds(entries: &[Entry]) -> Result<u64, String> {
    let (mut spent, mut may_run) = (HashMap::<_, u64>::new(), false);
    for entry in entries {
        if let Some(change) = entry.get::<GoalChange>() {
            may_run = matches!(change.operation(), Operation::Create | Operation::Resume)
                || may_run && change.operation() == Operation::Edit;
            if let GoalChange::Set(_, new) = change
                && new.rounds_started != *spent.entry(new.goal.id.clone()).or_default()
            {
                return Err(format!("event {} miscounts the rounds", entry.seq));
            }
        } else if entry.is::<EndSeed>() {
            may_run = false;
        } else if let Some(Ok(Round { goal_id, round, .. })) = entry
            .get()
            .and_then(|UserMessage(message)| message.source.parse())
        {
            let count = spent.entry(goal_id).or_default();
            *count += 1;
            if !may_run || round != *count {
                return Err(format!(
                    "round {round} ran out of turn, at event {}",
                    entry.seq
                ));
            }
        }
    }
    Ok(spent.values().sum())
}
