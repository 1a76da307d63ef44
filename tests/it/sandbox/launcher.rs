//! `landlock-run`, as dsh re-executes it.

use crate::desk;

#[test]
fn it_grants_what_it_is_told_and_passes_on_the_status() {
    let desk = desk();
    let script = "touch inside; touch ../outside; exit 7";
    desk.run(&[
        "landlock-run",
        "--ro",
        "/",
        "--rw",
        ".",
        "--",
        "sh",
        "-c",
        script,
    ])
    .exits(7)
    .warns("Permission denied");
    assert!(desk.work.join("inside").exists() && !desk.root.join("outside").exists());
    assert!(
        desk.run(&["landlock-run", "--probe"])
            .ok()
            .out
            .starts_with("landlock: ")
    );
}

#[test]
fn any_failure_is_one_line_and_125_and_runs_nothing() {
    let desk = desk();
    for (args, complaint) in [
        (
            "--rw / --what -- touch ran",
            "usage error: unknown argument",
        ),
        ("--rw -- touch ran", "usage error: --rw needs a path"),
        ("--rw / --", "usage error: no command"),
        ("--probe --rw / -- touch ran", "usage error: --probe"),
        (
            "--rw / --abi 0 -- touch ran",
            "landlock is not enforced by this kernel",
        ),
        (
            "--rw / --ro /no/such -- touch ran",
            "cannot open rule path: /no/such: No such file",
        ),
        ("--rw / -- /no/such", "exec failed: No such file"),
    ] {
        let args: Vec<_> = ["landlock-run"]
            .into_iter()
            .chain(args.split(' '))
            .collect();
        let said = desk.run(&args).exits(125).err;
        assert!(
            said.lines()
                .last()
                .unwrap()
                .starts_with(&format!("landlock-run: {complaint}")),
            "{said}"
        );
    }
    assert!(!desk.work.join("ran").exists());
}
