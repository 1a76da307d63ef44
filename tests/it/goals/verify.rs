use super::*;

#[test]
fn f32_a_failing_check_keeps_the_goal_open_and_shows_the_end_of_its_output() {
    let desk = desk();
    desk.put(
        "check.sh",
        "test -f fixed || { seq 100000; echo 'case 17 fails' >&2; exit 4; }",
    );
    script(&desk, [complete(), bash("touch fixed"), complete()]);
    desk.run(&["--verify", "bash check.sh", "-p", "/goal fix it"])
        .ok()
        .warns("Goal complete, verified by `bash check.sh`");
    let results = desk.model.last().results();
    let refusal = &results[1];
    assert!(
        refusal.starts_with(
            "Error: the goal is not complete: the check `bash check.sh` failed (exit code: 4)."
        ),
        "{refusal}"
    );
    assert!(
        refusal.ends_with("100000\ncase 17 fails") && refusal.len() < 8000,
        "{refusal}"
    );
    assert_eq!(
        results[0], results[3],
        "the goal is still active, at the same revision"
    );
}

#[test]
fn f32_the_check_survives_a_resume_runs_in_the_sandbox_and_can_time_out() {
    let desk = desk();
    let outside = desk.root.join("outside");
    desk.run(&[
        "--verify",
        &format!("touch {}", outside.display()),
        "-p",
        "/goal x",
    ])
    .exits(3);
    script(&desk, [complete()]);
    desk.run(&["-c", "-p", "/goal resume"]).exits(3);
    assert!(last_result(&desk.model.last()).contains("the sandbox") && !outside.exists());

    desk.config("- id: goal-verify\n  config: { timeoutMs: 200 }");
    command(&desk, "/verify echo began; sleep 60");
    script(&desk, [complete()]);
    desk.run(&["-c", "-p", "/goal resume"]).exits(3);
    let refusal = last_result(&desk.model.last());
    assert!(
        refusal.contains("timed out after 0.2s") && refusal.ends_with("began"),
        "{refusal}"
    );

    command(&desk, "/verify off");
    script(&desk, [complete()]);
    desk.run(&["-c", "-p", "/goal resume"])
        .ok()
        .warns("unverified");
}

#[test]
fn the_report_lists_what_could_have_weakened_the_check_even_across_a_restart() {
    let desk = desk();
    for file in ["tests/hard.py", "Makefile", "accept.sh", "main.py"] {
        desk.put(file, "false\n");
    }
    script(&desk, [bash("rm tests/hard.py; echo x >> main.py")]);
    desk.run(&[
        "--verify",
        "sh accept.sh",
        "--max-rounds",
        "1",
        "-p",
        "/goal pass",
    ])
    .exits(3);
    script(
        &desk,
        [bash("echo true | tee accept.sh Makefile"), complete()],
    );
    let report = desk
        .run(&["-c", "--max-rounds", "2", "-p", "/goal resume"])
        .ok()
        .err;
    let end = "4 files +3 -3\nTest and build files to review:\n  changed  Makefile\n  changed  accept.sh\n  deleted  tests/hard.py\n";
    assert!(report.ends_with(end), "{report}");
}

#[test]
fn a_check_that_would_do_nothing_is_pointed_out() {
    let desk = desk();
    desk.run(&["--verify", " ", "-p", "/goal x"])
        .exits(2)
        .warns("the check is blank");
    desk.run(&["--verify", "false", "-p", "Go."])
        .ok()
        .warns("the check was not run");
}
