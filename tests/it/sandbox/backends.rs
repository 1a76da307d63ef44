//! Choosing a backend, and what happens when one fails.

use std::path::Path;

use dsh_support::{Reply, json};

use super::stage::Stage;
use crate::desk;

#[test]
fn f19_with_no_backend_nothing_runs_until_the_user_opts_in() {
    let desk = desk();
    desk.config(
        "- id: world-local\n  config: { maxLandlockAbi: 0, runnerCommand: [/no/such/bwrap] }\n",
    );
    desk.model.reply([Reply::bash("touch ran")]);
    let outcome = desk
        .run(&["-p", "Go."])
        .ok()
        .warns("--permission danger-full-access");
    assert_eq!(
        outcome.err.matches("no backend works").count(),
        1,
        "{}",
        outcome.err
    );
    assert!(desk.model.last().results()[0].contains("sandbox is unavailable"));
    desk.run(&["sandbox", "--", "touch", "ran"])
        .exits(1)
        .warns("SANDBOX_UNAVAILABLE");
    assert!(!desk.work.join("ran").exists());

    desk.play_with(
        &["--permission", "danger-full-access"],
        [Reply::bash("touch ran")],
    );
    assert!(desk.work.join("ran").exists());
}

#[test]
fn without_landlock_bubblewrap_takes_over() {
    let desk = desk();
    desk.config("- id: world-local\n  config: { maxLandlockAbi: 0 }\n");
    let results = desk.play([Reply::bash("touch inside ../outside")]);
    assert!(
        results[0].contains("[sandbox: file access denied under workspace-write mode]"),
        "{results:?}"
    );
    assert!(desk.work.join("inside").exists() && !desk.root.join("outside").exists());
}

#[test]
fn a_runner_that_fails_is_quoted_and_the_next_is_tried() {
    let desk = desk();
    let failing = r#"runnerCommand: [sh, -c, "echo 'bwrap: no namespaces' >&2; exit 1"]"#;
    desk.config(&format!(
        "- id: world-local\n  config: {{ backends: [bubblewrap], {failing} }}\n"
    ));
    desk.run(&["sandbox", "true"])
        .exits(1)
        .warns("bubblewrap: bwrap: no namespaces");

    desk.config(&format!(
        "- id: world-local\n  config: {{ backends: [bubblewrap, landlock], {failing} }}\n"
    ));
    desk.model.reply([Reply::bash("true"), Reply::bash("true")]);
    assert_eq!(
        desk.run(&["-p", "Go."])
            .ok()
            .err
            .matches("The sandbox is partial")
            .count(),
        1
    );
}

#[test]
fn under_landlock_alone_commands_have_a_temporary_folder_although_tmp_holds_a_secret() {
    let stage = Stage::new("landlock", None);
    let secret = tempfile::tempdir_in("/tmp").unwrap();
    let hide = format!(
        "- id: sandbox-policy\n  config: {{ extraHidden: [{:?}] }}\n",
        secret.path()
    );
    stage.desk.put("../hide.yml", hide);
    let scripts = ["rm \"$(mktemp)\""];
    assert_eq!(
        stage.succeeding(&["--patch", "../hide.yml"], &scripts),
        scripts
    );
}

#[test]
fn no_output_or_status_of_a_command_passes_for_a_runner_failure() {
    let stage = Stage::new("landlock", None);
    stage.configure("maxLandlockAbi: 3");
    let results = stage.play([
        Reply::bash("exit 1"),
        Reply::bash("echo 'landlock-run: exec failed: x' >&2; exit 125"),
        Reply::bash("touch ../outside; true"),
        Reply::call("bash", json!({"command": "true", "workdir": "missing"})),
    ]);
    assert_eq!(results[0], "(no output)\n[exit code: 1]");
    assert_eq!(
        results[1],
        "[stderr]\nlandlock-run: exec failed: x\n[exit code: 125]"
    );
    assert!(!results[2].contains("[sandbox"), "{}", results[2]);
    assert!(
        results[3].ends_with("missing does not exist"),
        "{}",
        results[3]
    );
}

#[test]
fn a_supervisor_that_is_killed_takes_its_tree_along_and_is_replaced() {
    let stage = Stage::new("landlock", None);
    let results = stage.play([
        Reply::bash("setsid flock held sleep 60 & while flock -n held true; do :; done; kill -9 $PPID; sleep 60"),
        Reply::bash("flock -n held echo free"),
    ]);
    assert!(
        results[0].contains("outcome is unknown") && results[1] == "free\n",
        "{results:?}"
    );
}

#[test]
fn f13_a_timeout_ends_its_own_tree_and_no_other() {
    let stubborn = "(setsid flock mine sh -c 'trap \"\" TERM; touch up; sleep 60' &) | cat";
    let results = desk().play([
        Reply::bash("flock other sleep 60 > /dev/null 2>&1 &"),
        Reply::call(
            "bash",
            json!({"command": format!("echo partial; {stubborn}"), "timeoutMs": 1000}),
        ),
        Reply::bash("ls up; flock -n mine echo freed; flock -n other true || echo kept"),
    ]);
    assert!(
        results[1].starts_with("partial\n[timed out after 1000ms]"),
        "{results:?}"
    );
    assert_eq!(results[2], "up\nfreed\nkept\n");
}

#[test]
fn a_lock_holds_again_after_its_file_is_replaced_from_outside() {
    let desk = desk();
    desk.git_init();
    let config = desk.work.join(".git/config");
    desk.model
        .script(move |request| match request.results().len() {
            0 => Reply::bash("true"),
            1 => {
                std::fs::copy(&config, config.with_extension("new")).unwrap();
                std::fs::rename(config.with_extension("new"), &config).unwrap();
                Reply::bash("echo x >> .git/config")
            }
            _ => Reply::done(),
        });
    desk.run(&["-p", "Go."]).ok();
    assert!(desk.model.last().results()[1].contains("Read-only file system"));
}

#[test]
fn f16_cargo_fetches_into_a_private_cache_by_the_users_settings() {
    let mut desk = desk();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    desk.set_env(
        "PATH",
        format!("{}:{}", toolchain.display(), desk.env["PATH"]),
    );
    let package = |name: &str| {
        format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n[workspace]\n")
    };
    desk.put("../mirror/Cargo.toml", package("dep"));
    desk.put("../mirror/src/lib.rs", "");
    desk.sh("cd ../mirror; git init -q; git add .; git -c user.name=T -c user.email=t@example.invalid commit -qm Start");
    let mirror = desk.root.join("mirror");
    desk.put("../home/.cargo/config.toml", "alias.get = 'fetch'\n");
    desk.put(
        "Cargo.toml",
        package("app")
            + &format!(
                "[dependencies]\ndep = {{ git = 'file://{}' }}\n",
                mirror.display()
            ),
    );
    desk.put("src/lib.rs", "");
    desk.run(&["sandbox", "--", "cargo", "get"]).ok();
    assert_eq!(
        desk.sh("ls -A ~/.cargo; ls ~/.cache/dsh/*/cargo/git"),
        "config.toml\nCACHEDIR.TAG\ncheckouts\ndb\n"
    );
}
