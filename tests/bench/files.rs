//! Search beside ripgrep, and very large files. Each time is a whole step, from the page cache.

use std::{fs::File, io::Write, process::Command};

use dsh_support::{Desk, Reply, json};

use crate::{
    LINE, desk,
    table::{across, median, peer},
    user::User,
};

pub fn search() {
    for count in [10_000, 100_000] {
        let desk = desk();
        desk.git_init();
        desk.put(".gitignore", "*.o\ntarget/\n");
        for n in 0..count {
            let (extension, mark) = match n % 1000 {
                0 => ("toml", "needle_42\n"),
                _ => ("rs", ""),
            };
            let path = format!(
                "crate{}/module{}/file{n}.{extension}",
                n / 1000,
                n / 50 % 20
            );
            desk.put(path, LINE.repeat(40) + mark);
        }
        // A first snapshot would run beside all the searches, and a later one runs beside a few.
        desk.run(&["-p", "/diff"]).ok();
        for (tool, pattern, flags) in [
            ("grep", r"needle_\d+", ["--line-number", "-e"]),
            ("glob", "*.toml", ["--files", "--glob"]),
        ] {
            let mut ripgrep = Command::new("rg");
            ripgrep.arg("--no-config").args(flags).args([pattern, "."]);
            let beside = peer("ripgrep", ripgrep.current_dir(&desk.work));
            // The spellings of the path keep the run from being stopped as a loop.
            let call = |n| Reply::call(tool, json!({"pattern": pattern, "path": "./".repeat(n)}));
            across(&format!("`{tool}` in {count} files"), &beside, |via| {
                [User::new(&desk, via)
                    .play((1..=21).map(call))
                    .gave("crate9/")
                    .step()]
            });
        }
    }
}

pub fn big_files() {
    let read = |offset| {
        Reply::call(
            "read",
            json!({"file_path": "big.log", "offset": offset, "limit": 10}),
        )
    };
    for megabytes in [100, 1000] {
        let desk = desk();
        let lines = fill(&desk, megabytes);
        let floor = peer(
            "`wc -l`",
            Command::new("wc").arg("-l").arg(desk.work.join("big.log")),
        );
        across(
            &format!("`read` the end of {megabytes} MB"),
            &floor,
            |via| {
                let reads = (0..5).map(|back| read(lines - back));
                let trace = User::new(&desk, via).play(reads).gave("version 0");
                [trace.step(), trace.memory]
            },
        );
    }
    let edit = |n: usize| {
        let [old, new] = [n, n + 1].map(|n| format!("version {n}\n"));
        Reply::call(
            "edit",
            json!({"file_path": "big.log", "old_string": old, "new_string": new}),
        )
    };
    for megabytes in [10, 100] {
        let desk = desk();
        fill(&desk, megabytes);
        let mut copy = Command::new("sh");
        copy.args(["-c", "cp work/big.log copy && sync copy"]);
        let floor = peer("`cp` and `sync`", copy.current_dir(&desk.root));
        across(
            &format!("`edit` the end of {megabytes} MB"),
            &floor,
            |via| {
                fill(&desk, megabytes);
                let calls = [read(1)].into_iter().chain((0..5).map(edit));
                let trace = User::new(&desk, via).play(calls).gave("Edited");
                [median(trace.steps[1..].iter().copied()), trace.memory]
            },
        );
    }
}

/// Writes a `big.log` that ends with `version 0`, and returns its line count.
fn fill(desk: &Desk, megabytes: usize) -> usize {
    let mut file = File::create(desk.work.join("big.log")).expect("the desk is writable");
    let megabyte = format!("{:<79}\n", "GET /index.html 200").repeat(12_500);
    for part in (0..megabytes).map(|_| &*megabyte).chain(["version 0\n"]) {
        file.write_all(part.as_bytes()).expect("the disk has room");
    }
    file.sync_all().expect("the disk has room");
    megabytes * 12_500 + 1
}
