//! The time to start a subagent, and the memory of many at once.

use dsh_support::{Delivery, Gate, Reply, json};

use crate::{desk, median_ms, row};

const COUNT: usize = 100;

pub fn run() {
    let (desk, task) = (
        desk(),
        json!({ "description": "A label", "prompt": "A task." }),
    );
    desk.model.reply(
        (0..COUNT).flat_map(|n| [Reply::call("subagent", &task), Reply::text(n.to_string())]),
    );
    desk.run(&["-p", "Go."]).ok();
    let requests = desk.model.requests();
    let starts = requests
        .chunks_exact(2)
        .map(|pair| pair[1].arrived - *pair[0].answered.get().expect("it was answered"));
    row(
        "one at a time: parent's reply to child's request",
        median_ms(starts),
        "ms",
    );

    let (desk, gate) = (crate::desk(), Gate::default());
    desk.config(&format!(
        "- id: agent-loop\n  config: {{ maxParallelToolCalls: {COUNT} }}"
    ));
    let fan_out = (0..COUNT).fold(Reply::text(""), |reply, _| {
        reply.and_call("subagent", &task)
    });
    let held = Reply::done().delivered(Delivery::After(gate.clone()));
    desk.model
        .reply([fan_out].into_iter().chain(vec![held; COUNT]));
    let running = desk.start(&["-p", "Go."]);
    let all_started = desk.model.wait_for(COUNT + 1).arrived - desk.model.wait_for(1).arrived;
    row(
        &format!("{COUNT} at once: time for each"),
        all_started.as_secs_f64() * 1e3 / COUNT as f64,
        "ms",
    );
    row(
        &format!("{COUNT} at once: peak memory"),
        running.peak_mb(),
        "MB",
    );
    gate.open();
    running.wait().ok();
}
