//! The cost of a step as history grows, and of a long stream, in a one-shot run and over ACP.

use std::{sync::Arc, time::Instant};

use dsh_support::{Delivery, Desk, Editor, Gate, Reply, Request};

use crate::{desk, median_ms, row};

pub fn one_shot() {
    for steps in [400, 4000] {
        let (desk, gate) = (desk(), Gate::default());
        desk.model.reply(
            shell_steps(steps).chain([Reply::done().delivered(Delivery::After(gate.clone()))]),
        );
        let running = desk.start(&["-p", "Go."]);
        time_steps(&desk, steps);
        row(
            &format!("peak memory after {steps} shell steps"),
            running.peak_mb(),
            "MB",
        );
        gate.open();
        running.wait().ok();
    }
    for deltas in [50_000, 500_000] {
        let desk = desk();
        desk.model.reply([long_stream(deltas)]);
        row(
            &format!("a run that streams {deltas} deltas"),
            median_ms([desk.run(&["-p", "Go."]).ok().elapsed]),
            "ms",
        );
    }
}

pub fn acp() {
    let desk = desk();
    let started = Instant::now();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    row(
        "start to an open session (polled every 5 ms)",
        median_ms([started.elapsed()]),
        "ms",
    );
    row("its peak memory", editor.process.peak_mb(), "MB");
    desk.model.reply(shell_steps(400));
    editor.begin(&session, "Go.");
    time_steps(&desk, 400);
    editor.next_message();
    for deltas in [50_000, 500_000] {
        desk.model.reply([long_stream(deltas)]);
        let started = Instant::now();
        editor.prompt(&session, "Go.");
        row(
            &format!("a prompt that streams {deltas} deltas"),
            median_ms([started.elapsed()]),
            "ms",
        );
    }
}

fn shell_steps(count: usize) -> impl Iterator<Item = Reply> {
    (0..count).map(|step| Reply::bash(format!("echo {step}")))
}

/// Numbered, or it would be cut off as a loop.
fn long_stream(deltas: usize) -> Reply {
    Reply {
        piece: 4,
        ..Reply::text(
            (0..deltas / 2)
                .map(|word| format!("{word:07} "))
                .collect::<String>(),
        )
    }
}

/// Follows a run to its last request, and prints the time from a reply to the next request.
fn time_steps(desk: &Desk, steps: usize) {
    let (mut gaps, mut previous) = (Vec::new(), None::<Arc<Request>>);
    while gaps.len() < steps {
        desk.model.wait_for(1);
        for request in desk.model.take_requests() {
            let answered = previous
                .replace(request.clone())
                .and_then(|it| it.answered.get().copied());
            gaps.extend(answered.map(|answered| request.arrived - answered));
        }
    }
    row(
        "an early shell step",
        median_ms(gaps[2..22].iter().copied()),
        "ms",
    );
    row(
        &format!("shell step {steps}"),
        median_ms(gaps[steps - 20..].iter().copied()),
        "ms",
    );
}
