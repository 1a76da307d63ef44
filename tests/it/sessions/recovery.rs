use std::{env, fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use dsh_support::{Delivery, Gate, Reply, Signal, Value, json, until};

use super::{assert_strict, say};
use crate::desk;

#[test]
fn a_log_is_private_and_an_idle_session_leaves_none() {
    let desk = desk();
    desk.run(&["-p", "/context"]).ok();
    assert!(!desk.dsh_home.join("sessions").exists());

    desk.play([]);
    assert_eq!(
        desk.log_path().metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn f21_a_kill_between_calls_is_told_truthfully() {
    let desk = desk();
    let bash = |command| json!({ "command": command, "description": "Step" });
    desk.model.reply([Reply::bash("echo first")
        .and_call("bash", bash("touch begun; sleep 60"))
        .and_call("bash", bash("touch third"))]);
    let running = desk.start(&["-p", "Go."]);
    until("the second call", || desk.work.join("begun").exists());
    drop(running);

    let results = desk.play_with(&["-c"], []);
    assert_strict(&desk.model.last());
    assert_eq!(results[0], "first\n");
    assert!(
        results[1].contains("outcome is unknown") && results[2].contains("never ran"),
        "{results:?}"
    );
    assert!(!desk.work.join("third").exists());
    assert_eq!(desk.logged("turn/end")[0]["reason"]["kind"], "interrupted");
}

#[test]
fn f21_a_kill_during_reasoning_leaves_no_empty_message() {
    let desk = desk();
    desk.model.reply([Reply::done()
        .thinking("hm, ".repeat(500))
        .delivered(Delivery::PauseMidway(Gate::default()))]);
    let running = desk.start(&["-p", "Go."]);
    desk.model.wait_for(1);
    until("the reasoning to be logged unasked", || {
        desk.read(desk.log_path()).contains("hm, ")
    });
    drop(running);
    desk.play_with(&["-c"], []);
    assert_strict(&desk.model.last());
}

#[test]
fn f22_a_second_writer_is_offered_a_fork_and_a_kill_frees_the_session() {
    let desk = desk();
    desk.play([]);
    desk.model
        .reply([Reply::done().delivered(Delivery::After(Gate::default()))]);
    let first = desk.start(&["-c", "-p", "Wait."]);
    desk.model.wait_for(2);
    let id = desk.session_id();
    say(&desk, "Me too.")
        .exits(1)
        .warns(&format!("dsh --fork {id}"));
    desk.run(&["sessions", "delete", &id])
        .exits(1)
        .warns("is open");
    desk.run(&["--fork", &id, "-p", "In a copy."]).ok();
    assert!(!desk.model.last().said().contains("Wait."));
    drop(first);
    desk.run(&["--resume", &id[28..], "-p", "Now me."]).ok();
}

#[test]
fn f23_a_torn_tail_and_an_ignorable_event_cost_nothing() {
    let desk = desk();
    desk.play([Reply::bash("echo kept-1")]);
    let next = desk.log().last().unwrap()["seq"].as_u64().unwrap() + 1;
    let later =
        json!({ "type": "later/note", "seq": next, "time": 0, "data": {}, "ignorable": true });
    desk.put(
        desk.log_path(),
        format!(
            "{}{later}\n{{\"type\":\"turn/st",
            desk.read(desk.log_path())
        ),
    );

    desk.model.reply([Reply::bash("echo kept-2")]);
    let warning = say(&desk, "More.").ok().warns("torn record").err;
    assert_eq!(
        desk.read(warning.trim().rsplit(' ').next().unwrap()),
        r#"{"type":"turn/st"#
    );
    assert_eq!(say(&desk, "Again.").ok().err, "");
    assert_eq!(desk.model.last().results(), ["kept-1\n", "kept-2\n"]);
}

#[test]
fn f23_an_unknown_event_or_a_newer_version_is_refused_and_left_alone() {
    let desk = desk();
    desk.play([]);
    let (path, id) = (desk.log_path(), desk.session_id());
    let log = desk.read(&path);
    for (from, to, reason) in [
        ("step/end", "later/thing", r#""later/thing" is unknown"#),
        (r#""version":1"#, r#""version":2"#, "version 2"),
    ] {
        desk.put(&path, log.replacen(from, to, 1));
        desk.run(&["--resume", &id, "-p", "More."])
            .exits(1)
            .warns(reason);
        assert_eq!(desk.read(&path), log.replacen(from, to, 1));
    }
}

#[test]
fn a_log_that_lacks_events_is_read_only_and_forks_from_its_last_good_turn() {
    let desk = desk();
    desk.play([Reply::bash("echo first")]);
    desk.play_with(&["-c"], [Reply::bash("echo second")]);
    let (path, id) = (desk.log_path(), desk.session_id());
    let damaged = String::from_iter(
        desk.read(&path)
            .split_inclusive('\n')
            .filter(|line| !line.contains(r"second\n")),
    );
    desk.put(&path, &damaged);

    say(&desk, "More.")
        .exits(1)
        .warns("are missing")
        .warns(&format!("dsh --fork {id}"));
    say(&desk, "/undo").exits(1).warns("read-only");
    desk.run(&["sessions", "verify", &id])
        .exits(1)
        .warns("are missing");
    assert_eq!(desk.model.requests().len(), 4);
    assert_eq!(desk.play_with(&["--fork", &id], []), ["first\n"]);
    assert_eq!(desk.read(&path), damaged);
}

#[test]
fn when_the_log_cannot_grow_nothing_unlogged_runs() {
    let desk = desk();
    desk.play([]);
    let blocks = fs::metadata(desk.log_path()).unwrap().len() / 1024 * 2 + 8;
    desk.model
        .reply([Reply::bash(format!("touch ran # {}", "x".repeat(100_000)))]);
    let said = desk.sh(&format!(
        "trap '' XFSZ; ulimit -f {blocks}; ! {} -c -p More. 2>&1",
        desk.program.display()
    ));
    assert!(
        said.contains("could not write the session log") && said.contains("File too large"),
        "{said}"
    );
    assert!(!desk.work.join("ran").exists());
    assert_eq!(
        say(&desk, "Again.").ok().err,
        "",
        "the failed write left a torn tail"
    );
}

/// `DSH_SOAK_KILLS=500` makes it the full soak.
#[test]
fn kills_at_random_moments_lose_no_started_call() {
    let kills = env::var("DSH_SOAK_KILLS").map_or(6, |count| count.parse().unwrap());
    let (mut dice, mut started) = (fastrand::Rng::with_seed(7), 0);
    // A session for each fifty kills keeps a long soak linear.
    for batch in Vec::from_iter(0..kills).chunks(50) {
        let (desk, mut calls) = (desk(), 0);
        desk.put("effects", "");
        desk.play([]);
        desk.model.script(move |_| {
            calls += 1;
            Reply::bash(format!("echo call-{calls}- >> effects"))
        });
        for kill in batch {
            let (seen, running) = (
                desk.model.requests().len(),
                desk.start(&["-c", "-p", "More."]),
            );
            // Every third kill may land in start-up, and so in the repair of the last.
            if kill % 3 > 0 {
                desk.model.wait_for(seen + 2);
            }
            thread::sleep(Duration::from_micros(dice.u64(..60_000)));
            running.signal(Signal::SIGKILL);
            let outcome = running.wait();
            assert_eq!(outcome.code, -9, "{}", outcome.err);
        }
        desk.play_with(&["-c"], []);
        desk.model
            .requests()
            .iter()
            .for_each(|request| assert_strict(request));
        let (last, effects) = (desk.model.last(), desk.read("effects"));
        for effect in effects.lines() {
            let position = last
                .messages()
                .iter()
                .position(|message| message["tool_calls"].to_string().contains(effect));
            let result =
                &last.messages()[position.unwrap_or_else(|| panic!("{effect} was lost")) + 1];
            assert!(!result.to_string().contains("never ran"), "{effect} ran");
        }
        started += effects.lines().count();
        desk.run(&["sessions", "verify"]).ok();
    }
    assert!(started >= kills / 2, "only {started} calls started");
}

/// The fixtures were written by the first release. If this fails, fix the code, never them.
#[test]
fn a_version_1_log_opens_for_ever() {
    let desk = desk();
    for (log, requests) in [
        (include_str!("fixtures/v1-subagent.jsonl"), 1),
        (include_str!("fixtures/v1.jsonl"), 24),
    ] {
        let header: Value = log.lines().next().unwrap().parse().unwrap();
        let id = header["id"].as_str().unwrap();
        let here = log.replacen(
            header["cwd"].as_str().unwrap(),
            desk.work.to_str().unwrap(),
            1,
        );
        desk.put(
            desk.dsh_home
                .join(format!("sessions/old/{id}/session.jsonl")),
            here,
        );
        let verified = desk.run(&["sessions", "verify", id]).ok().out;
        assert_eq!(
            verified,
            format!("Every request matches what was sent ({requests} rebuilt).\n")
        );
    }
    let listed = &desk
        .run(&["sessions", "list", "--all", "--json"])
        .ok()
        .events()[0];
    assert_eq!(
        (&listed["title"], &listed["turns"]),
        (&json!("A tour of the log"), &json!(8))
    );
    let id = listed["id"].as_str().unwrap();
    assert!(
        desk.play_with(&["--resume", id], [])
            .last()
            .unwrap()
            .contains("outcome is unknown")
    );
    assert_strict(&desk.model.last());
    desk.run(&["sessions", "verify", id]).ok();
}
