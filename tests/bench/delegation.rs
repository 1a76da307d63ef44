//! Work that runs by itself: a goal's rounds, and subagents.

use dsh_support::{Delivery, Gate, Reply, json};

use crate::{
    desk,
    table::{Figure, across, median},
    user::User,
};

pub fn goals() {
    let round = |n| {
        [
            Reply::bash(format!("echo {n} >> work.txt")),
            Reply::text("More to do."),
        ]
    };
    for rounds in [26, 256] {
        let what = format!("Round {rounds}: a command, a reply and a snapshot");
        across(&what, "", |via| {
            let desk = desk();
            desk.config("- id: budget\n  config: { maxRounds: 1000 }");
            let trace =
                User::new(&desk, via).follow("/goal Keep going.", (0..rounds).flat_map(round));
            let late = trace.steps.rchunks(2).take(10);
            [median(late.map(|steps| steps.iter().sum())), trace.memory]
        });
    }
}

pub fn subagents() {
    let task = |n| json!({ "description": "A label", "prompt": format!("Task {n}.") });
    across("Start one", "", |via| {
        let pair = |n| {
            [
                Reply::call("subagent", task(n)),
                Reply::text(format!("Did {n}.")),
            ]
        };
        let trace = User::new(&desk(), via)
            .play((0..50).flat_map(pair))
            .gave("Did 49.");
        [median(trace.steps.into_iter().step_by(2))]
    });
    for count in [10, 100] {
        across(&format!("Start {count} at once"), "", |via| {
            let desk = desk();
            desk.config("- id: agent-loop\n  config: { maxParallelToolCalls: 100 }");
            let fan_out =
                (0..count).fold(Reply::text(""), |it, n| it.and_call("subagent", task(n)));
            let held = Reply::done().delivered(Delivery::After(Gate::default()));
            let trace =
                User::new(&desk, via).play([fan_out].into_iter().chain(vec![held; count - 1]));
            [total(&trace.steps), trace.memory]
        });
    }
    for count in [10, 100] {
        across(&format!("A workflow of {count} agents"), "", |via| {
            let script = format!(
                "for (let n = 0; n < {count}; n++) await agent(`Task ${{n}}.`); return 'All done'"
            );
            let meta = json!({ "name": "w", "description": "Many tasks" });
            let call = Reply::call("workflow", json!({ "script": script, "meta": meta }));
            let replies = [call].into_iter().chain(vec![Reply::done(); count]);
            let trace = User::new(&desk(), via).play(replies).gave("All done");
            [total(&trace.steps), trace.memory]
        });
    }
}

fn total(steps: &[std::time::Duration]) -> Figure {
    median([steps.iter().sum()])
}
