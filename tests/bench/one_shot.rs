//! Start-up, memory and prompt size of a run with one request.

use dsh_support::{Delivery, Gate, Reply};

use crate::{desk, median_ms, row};

pub fn run() {
    let desk = desk();
    let time = |args: &[&str]| median_ms((0..21).map(|_| desk.run(args).ok().elapsed));
    row("floor: `dsh --version`", time(&["--version"]), "ms");
    row(
        "compose and check the config",
        time(&["-p", "--dump-config"]),
        "ms",
    );
    row("start to exit", time(&["-p", "Go."]), "ms");
    row(
        "first request",
        desk.model.last().bytes.len() as f64 / 1e3,
        "KB",
    );

    let (gate, seen) = (Gate::default(), desk.model.requests().len());
    desk.model
        .reply([Reply::done().delivered(Delivery::After(gate.clone()))]);
    let running = desk.start(&["-p", "Go."]);
    desk.model.wait_for(seen + 1);
    row("peak memory at the first request", running.peak_mb(), "MB");
    gate.open();
    running.wait().ok();
}
