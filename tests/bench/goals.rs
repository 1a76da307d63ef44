//! What a round costs the harness, early and late in a goal.

use dsh_support::Reply;

use crate::{desk, median_ms, row};

const ROUNDS: usize = 256;

pub fn run() {
    let runs = [(); 5].map(|()| {
        let desk = desk();
        let round = |n| {
            [
                Reply::bash(format!("echo {n} >> work.txt")),
                Reply::text("More to do."),
            ]
        };
        desk.model.reply((0..=ROUNDS).flat_map(round));
        // One more, so that the last measured round has an end.
        desk.run(&[
            "--max-rounds",
            &(ROUNDS + 1).to_string(),
            "-p",
            "/goal Keep going.",
        ])
        .exits(3);
        desk.model.requests()
    });
    let cost = |round: usize| {
        median_ms(
            runs.iter()
                .map(|requests| requests[2 * round].arrived - requests[2 * round - 2].arrived),
        )
    };
    row(
        "round 2: a command, a reply, a snapshot, a summary",
        cost(2),
        "ms",
    );
    row(&format!("round {ROUNDS}"), cost(ROUNDS), "ms");
}
