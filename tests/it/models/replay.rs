use std::path::PathBuf;

use dsh_support::{Desk, Outcome, Reply, json};

/// Runs a scripted session with no key, and returns its scratch folder too.
fn scripted(desk: &mut Desk, args: &[&str]) -> (Outcome, PathBuf) {
    let scratch = desk.root.join("scratch");
    std::fs::create_dir_all(&scratch).unwrap();
    desk.set_env("TMPDIR", scratch.to_string_lossy());
    desk.env.remove("DEEPSEEK_API_KEY");
    let before = desk.model.requests().len();
    let outcome = desk.run(args).warns("The model is scripted");
    assert_eq!(desk.model.requests().len(), before);
    let mut folders = scratch
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let folder = folders
        .find(|folder| outcome.err.contains(&*folder.to_string_lossy()))
        .unwrap();
    (outcome, folder)
}

#[test]
fn the_demo_is_refused_once_and_then_passes_its_check() {
    let mut desk = crate::desk();
    let (outcome, folder) = scripted(&mut desk, &["demo"]);
    assert!(outcome.ok().out.starts_with("All four tests pass."));
    desk.sh(&format!("cd {}; sh test.sh", folder.display()));
    let results = desk.logged("tool/result");
    assert_eq!(
        results
            .iter()
            .filter(|result| result.to_string().contains("FAIL  2000"))
            .count(),
        1
    );
    assert_eq!(desk.work.read_dir().unwrap().count(), 0);

    // A replay of it meets a goal with another id.
    let log = desk.log_path();
    let (again, _) = scripted(
        &mut desk,
        &[
            "-C",
            folder.to_str().unwrap(),
            "replay",
            log.to_str().unwrap(),
        ],
    );
    again.ok();
}

#[test]
fn a_replay_runs_every_turn_in_a_copy_under_the_default_policy() {
    let mut desk = crate::desk();
    let (inside, outside) = (desk.work.join("count"), desk.root.join("outside"));
    desk.play([Reply::bash(format!("echo one >> {}", inside.display()))]);
    desk.run(&["-c", "-p", "/permission danger-full-access"])
        .ok();
    let delegate = Reply::call(
        "subagent",
        json!({"description": "d", "prompt": "Add two."}),
    );
    desk.play_with(
        &["-c"],
        [
            Reply::bash(format!("touch {}", outside.display())),
            delegate,
            Reply::bash("echo two >> count"),
            Reply::done(),
            Reply::text("Last."),
        ],
    );
    std::fs::remove_file(&outside).unwrap();
    assert_eq!(
        desk.logged("llm/spend")
            .iter()
            .filter(|spent| spent["subagent"].is_string())
            .count(),
        2
    );

    desk.sh("mkdir sub; ln -s ../count sub/link");
    let session = desk.log_path().with_file_name("");
    let (outcome, folder) = scripted(&mut desk, &["replay", session.to_str().unwrap()]);
    assert!(folder.join("sub/link").is_symlink());
    assert_eq!(outcome.ok().out, "Last.\n");
    assert_eq!(
        (desk.read("count"), desk.read(folder.join("count"))),
        ("one\ntwo\n".into(), "one\ntwo\none\ntwo\n".into())
    );
    assert!(!outside.exists());
}

#[test]
fn what_cannot_be_replayed_is_refused() {
    let desk = crate::desk();
    desk.put("notes.txt", "not a log\n");
    desk.run(&["replay", "notes.txt"])
        .exits(2)
        .warns("line 1 is not a session event");
    desk.run(&["replay", "absent"])
        .exits(2)
        .warns("cannot replay");
    desk.play([]);
    desk.run(&[
        "-C",
        desk.home.to_str().unwrap(),
        "replay",
        desk.log_path().to_str().unwrap(),
    ])
    .exits(2)
    .warns("your home folder");
}

#[test]
fn a_log_with_no_task_is_not_replayed() {
    let desk = crate::desk();
    desk.play([]);
    let log = desk.read(desk.log_path());
    desk.put("header.jsonl", log.lines().next().unwrap());
    desk.run(&["replay", "header.jsonl"])
        .exits(2)
        .warns("header.jsonl");
}
