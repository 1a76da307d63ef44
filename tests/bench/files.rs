//! Search beside ripgrep, and the cost of a very large file. Times are for one whole tool step,
//! from the model's reply to its next request, with the files in the page cache.

use std::{
    fs::{self, File},
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use dsh_support::{Delivery, Desk, Gate, Reply, json};

use crate::{desk, median_ms, row};

const RUNS: usize = 7;

pub fn search() {
    let desk = desk();
    desk.git_init();
    desk.put(".gitignore", "*.o\ntarget/\n");
    let text = "fn handle(request: Request) -> Response { route(request).unwrap_or_default() }\n"
        .repeat(40);
    for n in 0..100_000 {
        let (extension, mark) = if n % 1000 == 0 {
            ("toml", "needle_42\n")
        } else {
            ("rs", "")
        };
        desk.put(
            format!(
                "crate{}/module{}/file{n}.{extension}",
                n / 1000,
                n / 50 % 20
            ),
            format!("{text}{mark}"),
        );
    }
    for (tool, pattern, ripgrep) in [
        ("grep", r"needle_\d+", ["--line-number", "-e"]),
        ("glob", "*.toml", ["--files", "--glob"]),
    ] {
        let calls = (0..RUNS).map(|_| Reply::call(tool, json!({"pattern": pattern})));
        let (times, _) = steps(&desk, calls, "crate99/");
        row(
            &format!("`{tool}` in 100,000 files"),
            median_ms(times),
            "ms",
        );
        let time = |_| {
            let (began, mut command) = (Instant::now(), Command::new("rg"));
            command
                .arg("--no-config")
                .args(ripgrep)
                .args([pattern, "."])
                .current_dir(&desk.work)
                .stdout(Stdio::null());
            command
                .status()
                .is_ok_and(|status| status.success())
                .then(|| began.elapsed())
        };
        match (0..RUNS).map(time).collect::<Option<Vec<_>>>() {
            Some(times) => row("  ripgrep, the same search", median_ms(times), "ms"),
            None => println!("(install ripgrep to compare)"),
        }
    }
}

pub fn big_files() {
    let desk = desk();
    let read = |path: &str, offset: usize| {
        Reply::call(
            "read",
            json!({"file_path": path, "offset": offset, "limit": 10}),
        )
    };

    let lines = fill(&desk, "huge.log", 1000);
    let (times, peak) = steps(
        &desk,
        (0..RUNS).map(|_| read("huge.log", lines)),
        "End of file",
    );
    row("`read` the last line of 1 GB", median_ms(times), "ms");
    row("  peak memory", peak, "MB");
    fs::remove_file(desk.work.join("huge.log")).expect("it was just written");

    fill(&desk, "big.log", 100);
    let edit = |n: usize| {
        let (old, new) = (format!("version {n}\n"), format!("version {}\n", n + 1));
        Reply::call(
            "edit",
            json!({"file_path": "big.log", "old_string": old, "new_string": new}),
        )
    };
    let (times, peak) = steps(
        &desk,
        [read("big.log", 1)].into_iter().chain((0..RUNS).map(edit)),
        "Edited",
    );
    row(
        "`edit` the last line of 100 MB, synced to disk",
        median_ms(times.into_iter().skip(1)),
        "ms",
    );
    row("  peak memory", peak, "MB");
}

/// Writes a file of this many megabytes that ends with `version 0`, and returns its line count.
fn fill(desk: &Desk, name: &str, megabytes: usize) -> usize {
    let mut file = File::create(desk.work.join(name)).expect("the desk is writable");
    let megabyte = format!("{:<79}\n", "GET /index.html 200").repeat(12_500);
    for part in (0..megabytes).map(|_| &*megabyte).chain(["version 0\n"]) {
        file.write_all(part.as_bytes()).expect("the disk has room");
    }
    megabytes * 12_500 + 1
}

/// Each call's time, and the peak memory of the run. The last result must hold `expected`.
fn steps(
    desk: &Desk,
    calls: impl IntoIterator<Item = Reply>,
    expected: &str,
) -> (Vec<Duration>, f64) {
    let (gate, seen) = (Gate::default(), desk.model.requests().len());
    let replies = Vec::from_iter(
        calls
            .into_iter()
            .chain([Reply::done().delivered(Delivery::After(gate.clone()))]),
    );
    let count = replies.len();
    desk.model.reply(replies);
    let running = desk.start(&["-p", "Go."]);
    let results = desk.model.wait_for(seen + count).results();
    assert!(
        results
            .last()
            .is_some_and(|result| result.contains(expected)),
        "{results:?}"
    );
    let peak = running.peak_mb();
    gate.open();
    running.wait().ok();
    let requests = desk.model.requests();
    let times = requests[seen..]
        .windows(2)
        .map(|pair| pair[1].arrived - *pair[0].answered.get().expect("it was answered"));
    (times.collect(), peak)
}
