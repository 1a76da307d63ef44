//! Resuming, compacting, undoing and listing, at size.

use std::{fs, process::Command, thread, time::Duration};

use dsh_support::{Reply, json};

use crate::{
    LINE, desk,
    table::{across, median, peer, row},
    user::{User, starts},
};

pub fn resume() {
    for calls in [400, 4000] {
        let desk = desk();
        desk.config("- id: llm-deepseek\n  config: { defaults: { contextWindow: 100000000 } }");
        desk.put("log.txt", LINE.repeat(75));
        // Forty calls to a reply, which makes the log in few requests.
        let reply = |first: usize| {
            (first..first + 40).fold(Reply::text("Reading."), |reply, n| {
                let command = format!("cat log.txt; echo {n}");
                reply.and_call("bash", json!({ "command": command, "description": "Read" }))
            })
        };
        desk.play((0..calls).step_by(40).map(reply));
        let log = desk.log_path();
        // Each run starts from the same log.
        let resumer = |bytes: Vec<u8>| {
            let (desk, log) = (&desk, &log);
            move |via| {
                fs::write(log, &bytes).expect("the desk is writable");
                User::new(desk, via).resuming()
            }
        };
        let read = || fs::read(&log).expect("the log exists");
        let (size, user) = (read().len() / 1_000_000, resumer(read()));
        let what = format!("Resume a {size} MB log, to the first request");
        across(&what, "", |via| starts(|| user(via)));
        across("Resume it and `/compact`", "", |via| {
            let once = |_| {
                desk.model.take_requests();
                desk.model.reply([Reply::text("Read the log many times.")]);
                user(via).ask("/compact", "Summarised")
            };
            [median((0..3).map(once))]
        });
        let user = resumer(read());
        across("Resume it after that", "", |via| starts(|| user(via)));
    }
}

pub fn undo() {
    for count in [5000, 50_000] {
        let desk = desk();
        for n in 0..count {
            let path = format!("{}/{}/{n}.rs", n % 50, n % (count / 10));
            desk.put(path, format!("{n}{}", LINE.repeat(10)));
        }
        desk.git_init();
        desk.sh("git add -A; git -c gc.auto=0 commit -qm Files");
        // Both programs read again any file that is as new as their index.
        thread::sleep(Duration::from_secs(2));
        across(&format!("The first snapshot of {count} files"), "", |via| {
            _ = fs::remove_dir_all(desk.dsh_home.join("snapshots"));
            [median([User::new(&desk, via).ask("/diff", "No file")])]
        });
        let mut status = Command::new("git");
        status
            .args(["status", "--porcelain"])
            .current_dir(&desk.work);
        let git = peer("`git status`", &mut status);
        across("Start, and take a later one", &git, |via| {
            [median(
                (0..7).map(|_| User::new(&desk, via).ask("/diff", "No file")),
            )]
        });
        across(
            &format!("`/undo` a change to {} of them", count / 50),
            "",
            |via| {
                let once = |_| {
                    _ = fs::remove_dir_all(desk.dsh_home.join("sessions"));
                    let mut user = User::new(&desk, via);
                    user.follow("Go.", [Reply::bash("sed -i s/total/sum/ 7/*/*")]);
                    user.wait_for("DONE");
                    let time = user.ask("/undo", "/redo");
                    desk.sh("git diff --quiet");
                    time
                };
                [median((0..3).map(once))]
            },
        );
    }
}

pub fn list() {
    let desk = desk();
    desk.play([]);
    let original = desk.log_path().with_file_name("");
    for copies in [1..1000, 1000..10_000] {
        let what = format!("`dsh sessions list` of {} sessions", copies.end);
        for number in copies {
            let copy = original.with_file_name(format!("{number:036}"));
            fs::create_dir(&copy).expect("the desk is writable");
            for name in ["session.jsonl", "summary.json"] {
                fs::copy(original.join(name), copy.join(name)).expect("the desk is writable");
            }
        }
        let time = median((0..7).map(|_| desk.run(&["sessions", "list"]).ok().elapsed));
        row(&what, [&*time.to_string(), "", ""], "");
    }
}
