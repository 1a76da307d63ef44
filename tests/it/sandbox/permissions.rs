//! Modes, grants and escalation, and what the log and the model are told of them.

use dsh_support::{Desk, Reply, json};

use crate::desk;

fn escalate(command: &str, mode: &str, justification: &str) -> Reply {
    Reply::call(
        "bash",
        json!({"command": command, "sandbox_permissions": mode, "justification": justification}),
    )
}

fn can_write(desk: &Desk, flags: &[&str], path: &str) -> bool {
    let results = desk.play_with(flags, [Reply::bash(format!("touch '{path}' && echo yes"))]);
    results.last().unwrap() == "yes\n"
}

#[test]
fn f18_only_a_request_for_more_goes_to_approval() {
    let desk = desk();
    let results = desk.play([
        escalate("echo ran", "workspace-write", ""),
        escalate("touch ../outside", "danger-full-access", " "),
        escalate("touch ../outside", "danger-full-access", "it is needed"),
    ]);
    assert_eq!(
        results[..2],
        [
            "ran\n",
            "Error: invalid arguments: sandbox_permissions needs a justification"
        ]
    );
    assert!(
        results[2].contains("nobody is here to approve"),
        "{}",
        results[2]
    );
    assert!(!desk.root.join("outside").exists());
    let asked = desk.logged("approval/asked");
    assert_eq!(
        (asked.len(), &asked[0]["reason"]),
        (
            1,
            &json!("escalate sandbox to danger-full-access: it is needed")
        )
    );
    assert_eq!(desk.logged("approval/decided")[0]["outcome"], "unavailable");
}

#[test]
fn the_model_is_told_its_policy_and_the_way_on_after_a_denial() {
    let desk = desk();
    let results = desk.play_with(
        &["--no-network"],
        [Reply::bash(
            "touch ../outside 2>&1 | grep -o 'Read-only.*'; false",
        )],
    );
    let sent = desk.model.requests()[0].said();
    let told: Vec<_> = sent
        .lines()
        .filter(|line| line.starts_with("Sandbox:") || line.starts_with("Approval:"))
        .collect();
    insta::assert_snapshot!(format!("{}\n\n{}", told.join("\n"), results[0]));
}

#[test]
fn a_resumed_session_keeps_its_mode_unless_the_flag_says_otherwise() {
    let mut desk = desk();
    desk.set_env("DSH_PERMISSION_MODE", "read-only");
    assert!(!can_write(&desk, &[], "f"));
    desk.set_env("DSH_PERMISSION_MODE", "danger-full-access");
    assert!(!can_write(&desk, &["-c"], "f"));
    assert!(can_write(
        &desk,
        &["-c", "--permission", "workspace-write"],
        "f"
    ));
    for _ in 0..2 {
        desk.run(&["-c", "-p", "/permission Danger-Full-Access"])
            .ok();
    }
    assert!(can_write(&desk, &["-c"], "../f"));

    let field = |kind, name| {
        Vec::from_iter(
            desk.logged(kind)
                .iter()
                .map(|data| data[name].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(
        field("permission/preset", "preset"),
        ["read-only", "workspace-write", "danger-full-access"]
    );
    assert_eq!(
        field("sandbox/mode", "mode"),
        field("permission/preset", "preset")
    );
    assert_eq!(field("approval/policy", "policy"), ["ask", "never"]);
    desk.run(&["-p", "/permission custom"])
        .exits(1)
        .warns("use read-only, workspace-write or danger-full-access");
    desk.set_env("DSH_PERMISSION_MODE", "all");
    desk.run(&["-p", "Go."])
        .exits(2)
        .warns("DSH_PERMISSION_MODE");
}

#[test]
fn a_grant_is_logged_and_lasts_for_its_session_only() {
    let desk = desk();
    desk.sh("mkdir ~/'my notes'; cd ~/'my notes'; git init -q");
    assert!(!can_write(&desk, &[], "../home/my notes/f"));
    desk.run(&["-c", "-p", "/allow '~/my notes'"]).ok();
    assert!(can_write(&desk, &["-c"], "../home/my notes/f"));
    let listed = desk.run(&["-c", "-p", "/allow"]).ok().out;
    assert!(listed.starts_with("Granted:") && listed.ends_with("/my notes\n"));
    assert!(!can_write(
        &desk,
        &["-c"],
        "../home/my notes/.git/hooks/pre-commit"
    ));
    assert_eq!(
        desk.logged("sandbox/grant"),
        [json!({"path": desk.home.join("my notes")})]
    );
    assert!(!can_write(&desk, &[], "../home/my notes/f"));
    desk.run(&["-p", "/allow missing"])
        .exits(1)
        .warns("cannot grant access to missing");
    desk.run(&["--add-dir", "missing", "-p", "Go."])
        .exits(1)
        .warns("cannot grant access to");
}

#[test]
fn a_session_in_the_home_folder_starts_read_only_and_says_so() {
    let desk = desk();
    desk.model.reply([Reply::call(
        "write",
        json!({"file_path": "f", "content": "x"}),
    )]);
    desk.run(&["-C", "../home", "-p", "Go."])
        .ok()
        .warns("--permission workspace-write");
    assert!(desk.model.last().results()[0].contains("denied under read-only mode"));
}

#[test]
fn f20_file_tools_obey_the_same_policy() {
    let desk = desk();
    desk.git_init();
    desk.sh("mkdir ../work2; ln -s ../outside dangling; ln -s loop loop; touch hook; ln -s ../../hook .git/hooks/pre-push");
    let paths = [
        "dangling",
        "missing/../dangling",
        "../work2/f",
        "loop",
        ".git/hooks/pre-commit",
        ".git/commondir",
        "hook",
        ".DSH/config.yml",
        ".mcp.json",
    ];
    let results = desk
        .play(paths.map(|path| Reply::call("write", json!({"file_path": path, "content": "x"}))));
    for (path, result) in paths.iter().zip(results) {
        assert!(
            result.contains("[sandbox: file access denied"),
            "{path}: {result}"
        );
    }
}
