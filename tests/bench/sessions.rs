//! Resuming, listing and snapshots, at size.

use std::{fs, thread, time::Duration, time::Instant};

use dsh_support::{Delivery, Desk, Gate, Reply};

use crate::{desk, median_ms, row};

const LINE: &str =
    "    let total = rows.iter().map(|row| row.width).sum::<usize>(); // 合计 \"é\"\n";

pub fn resume() {
    for steps in [400, 4000] {
        let desk = desk();
        desk.config("- id: llm-deepseek\n  config: { defaults: { contextWindow: 100000000 } }\n- id: budget\n  config: { unattended: false }");
        desk.put("log.txt", LINE.repeat(75));
        // Forty calls to a reply, so that the scripted server need not keep every long request.
        let reply = |first: usize| {
            let call = |n| dsh_support::json!({ "command": format!("cat log.txt; echo {n}"), "description": "Read" });
            (first..first + 40).fold(Reply::text("Reading."), |reply, n| {
                reply.and_call("bash", call(n))
            })
        };
        desk.play((0..steps).step_by(40).map(reply));
        let size = desk.log_path().metadata().expect("the log exists").len() as f64 / 1e6;
        measure_resume(&desk, &format!("{steps} calls, a {size:.0} MB log"));
        desk.model.reply([Reply::text("Read the log many times.")]);
        desk.run(&["-c", "-p", "/compact"]).ok();
        measure_resume(&desk, "the same after /compact");
    }
}

fn measure_resume(desk: &Desk, what: &str) {
    let mut peak = 0.0;
    let once = |_| {
        let (gate, seen) = (Gate::default(), desk.model.requests().len());
        desk.model
            .reply([Reply::done().delivered(Delivery::After(gate.clone()))]);
        let running = desk.start(&["-c", "-p", "Again."]);
        let elapsed = desk.model.wait_for(seen + 1).arrived - running.started;
        peak = running.peak_mb();
        gate.open();
        running.wait().ok();
        elapsed
    };
    row(
        &format!("{what}: to the first request"),
        median_ms((0..5).map(once)),
        "ms",
    );
    row(&format!("{what}: peak memory"), peak, "MB");
}

pub fn list() {
    let desk = desk();
    desk.play([]);
    let original = desk
        .log_path()
        .parent()
        .expect("a log has a folder")
        .to_owned();
    for number in 1..10_000 {
        let copy = original.with_file_name(format!("{number:036}"));
        fs::create_dir(&copy).expect("the desk is writable");
        for name in ["session.jsonl", "summary.json"] {
            fs::copy(original.join(name), copy.join(name)).expect("the desk is writable");
        }
    }
    let time = median_ms((0..7).map(|_| desk.run(&["sessions", "list"]).ok().elapsed));
    row("`dsh sessions list`, 10,000 sessions", time, "ms");
}

pub fn snapshots() {
    let desk = desk();
    // `/diff` takes a snapshot, and `/context` is the same run without one.
    let time = |command| median_ms((0..9).map(|_| desk.run(&["-p", command]).ok().elapsed));
    for number in 0..50_000 {
        desk.put(
            format!("{}/{}/{number}.rs", number % 50, number % 5000),
            format!("{number}{}", LINE.repeat(10)),
        );
    }
    desk.git_init();
    desk.sh("git add -A; git -c gc.auto=0 commit -qm Files");
    // Both programs read again any file that is as new as their index.
    thread::sleep(Duration::from_secs(2));
    row(
        "first snapshot of 50,000 files",
        desk.run(&["-p", "/diff"]).ok().elapsed.as_secs_f64() * 1e3,
        "ms",
    );
    row(
        "a warm snapshot of them",
        time("/diff") - time("/context"),
        "ms",
    );
    let status = |_| {
        let began = Instant::now();
        desk.sh("exec git status --porcelain");
        began.elapsed()
    };
    row("`git status` on them", median_ms((0..9).map(status)), "ms");
}
