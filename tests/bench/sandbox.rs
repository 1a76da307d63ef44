//! What confinement and a remote world add to a step.

use std::process::Command;
use std::time::{Duration, Instant};

use dsh_support::{Desk, Reply, json};

use crate::{desk, median_ms, row};

const STEPS: usize = 101;
const SCRIPT: &str = "cat /dev/null; echo";

pub fn steps() {
    let desk = desk();
    desk.git_init();
    let bare = (0..STEPS).map(|_| {
        let start = Instant::now();
        let ran = Command::new("bash")
            .args(["-c", SCRIPT])
            .env_clear()
            .envs(&desk.env)
            .output();
        ran.expect("bash runs");
        start.elapsed()
    });
    row("floor: the bare command", median_ms(bare), "ms");
    let unconfined = gaps(&desk, &["--permission", "danger-full-access"], shell);
    row("shell step, unconfined", median_ms(unconfined), "ms");
    for backend in ["namespaces", "bubblewrap", "landlock"] {
        desk.config(&format!(
            "- id: world-local\n  config: {{ backends: [{backend}] }}\n"
        ));
        let gaps = gaps(&desk, &[], shell);
        row(
            &format!("first shell step, {backend}"),
            median_ms([gaps[0]]),
            "ms",
        );
        row(&format!("shell step, {backend}"), median_ms(gaps), "ms");
    }
}

/// The far end is on this machine behind a plain pipe, so the network's own delay is left out.
pub fn remote() {
    let desk = desk();
    desk.put("file.txt", "line\n".repeat(1000));
    desk.config(&format!(
        "- id: world-remote\n  config: {{ program: {} }}\n",
        desk.program.display()
    ));
    for (world, flags) in [("local", &[][..]), ("remote", &["--remote", "env"])] {
        let read = |step| {
            Reply::call(
                "read",
                json!({"file_path": "file.txt", "offset": step, "limit": 50}),
            )
        };
        row(
            &format!("read step, {world}"),
            median_ms(gaps(&desk, flags, read)),
            "ms",
        );
        row(
            &format!("shell step, {world}"),
            median_ms(gaps(&desk, flags, shell)),
            "ms",
        );
    }
}

/// No two are alike, or the run would be stopped for repeating itself.
fn shell(step: usize) -> Reply {
    Reply::bash(format!("{SCRIPT} {step}"))
}

/// The time from each request to the next, in a run whose model keeps making `call`.
fn gaps(desk: &Desk, flags: &[&str], call: fn(usize) -> Reply) -> Vec<Duration> {
    let earlier = desk.model.requests().len();
    desk.model.reply((1..=STEPS).map(call));
    desk.run(&[flags, &["-p", "Go."]].concat()).ok();
    let requests = desk.model.requests();
    requests[earlier..]
        .windows(2)
        .map(|pair| pair[1].arrived - pair[0].arrived)
        .collect()
}
