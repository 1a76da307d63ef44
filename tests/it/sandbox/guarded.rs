//! Paths that would run code outside the sandbox, such as git's hooks and config.

use dsh_support::{Editor, Reply, json, until};

use super::stage::{NONE, REPOSITORY, Stage, on_each_backend};
use crate::{desk, files::write};

#[test]
fn f20_hooks_and_config_are_locked_or_put_back() {
    on_each_backend(|stage| {
        stage.sh(&format!(
            "{REPOSITORY}; git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib
             git worktree add -q ../linked; git config include.path ../shared.conf; mkdir -p ci/hooks .claude
             printf '[core]\\n\\thooksPath = ci/hooks\\n' > shared.conf; echo '{{}}' > .claude/settings.json"
        ));
        let state = "find .git/hooks .git/config .git/modules/lib/{config,hooks} .git/worktrees/linked/commondir \
            lib/.git shared.conf ci .claude -type f ! -name '*.dsh-rejected' | sort | xargs cksum";
        let before = stage.sh(state);
        let changes = [
            "echo x > f; mv f .git/hooks/pre-commit",
            "git config core.fsmonitor x",
            "echo x >> .git/modules/lib/config",
            "echo x > .git/modules/lib/hooks/pre-push",
            "echo x > .git/worktrees/linked/commondir",
            "echo x > lib/.git",
            "echo x >> shared.conf",
            "echo x > ci/hooks/pre-commit",
            "mv .claude old; mkdir .claude; echo x > .claude/settings.json",
        ];
        if stage.locks() {
            assert_eq!(
                stage.succeeding(
                    &[],
                    &[&changes[..], &["mv .git aside", "mv ci aside"]].concat()
                ),
                NONE
            );
        } else {
            stage
                .confined(&changes.join("; "))
                .exits(1)
                .warns("pre-commit.dsh-rejected");
            assert!(
                stage
                    .desk
                    .read(".git/config.dsh-rejected")
                    .contains("fsmonitor")
            );
        }
        assert_eq!(stage.sh(state), before);
    });
}

#[test]
fn a_protected_path_that_appears_is_set_aside_and_stops_the_turn() {
    on_each_backend(|stage| {
        stage.desk.model.reply([
            Reply::bash(REPOSITORY),
            Reply::bash("mkdir .dsh; echo planted > .dsh/config.yml; cp -r .git copy; echo ../copy > .git/commondir"),
        ]);
        let outcome = stage
            .start(&["-p", "Go."])
            .wait()
            .warns(".dsh.dsh-rejected");
        assert_ne!(outcome.code, 0);
        assert_eq!(
            stage.desk.model.requests().len(),
            2,
            "`git init` is fine, the second command is not"
        );
        assert_eq!(stage.desk.read(".dsh.dsh-rejected/config.yml"), "planted\n");
        assert!(!stage.has(".dsh") && !stage.has(".git/commondir") && stage.has("copy/config"));

        stage.sh("rm -rf .git");
        stage
            .confined("git init -q; git config core.pager x; echo x > .git/hooks/post-checkout")
            .exits(1);
        assert!(!stage.has(".git/config") && !stage.has(".git/hooks/post-checkout"));
    });
}

#[test]
fn a_shell_that_is_older_than_a_repository_cannot_change_what_git_runs() {
    on_each_backend(|stage| {
        let name = if stage.locks() {
            "git config user.name Ada"
        } else {
            "true"
        };
        let commands = [
            "git init -q",
            name,
            "echo x > .git/hooks/pre-commit; git config core.fsmonitor x",
        ];
        stage.desk.model.reply(commands.map(Reply::bash));
        let running = stage.start(&["--preset", "minimal", "-p", "Go."]);
        running.wait().exits(1).warns("pre-commit.dsh-rejected");
        assert_eq!(stage.desk.model.requests().len(), 3);
        let config = stage.desk.read(".git/config");
        assert!(!stage.has(".git/hooks/pre-commit") && !config.contains("fsmonitor"));
        assert_eq!(config.contains("Ada"), stage.locks());
    });
}

#[test]
fn f17_commits_work_from_a_worktree_a_subfolder_and_a_linked_git_folder() {
    on_each_backend(|stage| {
        stage.sh(&format!(
            "{REPOSITORY}; mkdir sub; git worktree add -q ../linked
             git clone -q . ../other; mv ../other/.git ../store; ln -s ../store ../other/.git"
        ));
        let scripts = [
            "echo x > f; git add f; git commit -qm Added",
            "touch ../work/f",
        ];
        for folder in ["sub", "../linked", "../other"] {
            assert_eq!(
                stage.succeeding(&["-C", folder], &scripts),
                scripts[..1],
                "in {folder}"
            );
        }
        stage.succeeding(
            &["-C", "../other"],
            &["echo x > .git/hooks/pre-commit", "rm .git; git init -q"],
        );
        assert!(
            !stage.has("../store/hooks/pre-commit")
                && stage.desk.root.join("other/.git").is_symlink()
        );
    });
}

#[test]
fn a_nested_clone_can_be_used_and_deleted_but_not_made_to_run_anything() {
    on_each_backend(|stage| {
        stage.sh(&format!(
            "mkdir -p deps/lib; cd deps/lib; {REPOSITORY}; git config core.pager less"
        ));
        stage
            .confined("cd deps/lib; git commit -q --allow-empty -m More; git remote add up /a")
            .ok();
        stage
            .confined("cd deps/lib; git config pull.rebase true; git sparse-checkout set src")
            .ok();
        let config = stage.desk.read("deps/lib/.git/config");
        stage
            .confined("cd deps/lib; echo x > .git/hooks/pre-push; git config core.pager x")
            .exits(1)
            .warns("pre-push.dsh-rejected");
        assert!(!stage.has("deps/lib/.git/hooks/pre-push"));
        assert_eq!(stage.desk.read("deps/lib/.git/config"), config);
        stage.sh("echo mine > deps/lib/.git/hooks/pre-push");
        stage.confined("rm deps/lib/.git/hooks/pre-push").exits(1);
        assert!(stage.has("deps/lib/.git/hooks/pre-push"));
        stage.confined("rm -rf deps; git init -q deps/lib").ok();
        stage.confined("rm -rf deps").ok();
        assert!(!stage.has("deps"));
    });
}

#[test]
fn file_tools_leave_the_hooks_of_a_clone_alone_however_deep_it_lies() {
    let desk = desk();
    desk.sh("git init -q a/b/c/d/e; mkdir a/b/c/d/e/.git/hooks/.git");
    let results = desk.play([
        write("a/b/c/d/e/.git/hooks/pre-push", "x"),
        write("a/b/c/d/e/file", "x"),
    ]);
    assert!(results[0].contains("the sandbox protects"), "{results:?}");
    assert!(results[1].contains("Created file"), "{results:?}");
}

#[test]
fn a_worktree_in_a_writable_folder_can_be_removed_but_not_redirected() {
    on_each_backend(|stage| {
        stage.sh(&format!("{REPOSITORY}; git worktree add -q old"));
        stage
            .confined("echo ../../.. > .git/worktrees/old/commondir")
            .exits(1)
            .warns("commondir.dsh-rejected");
        let commands = [
            "git worktree add -q new",
            "git worktree remove new && git worktree remove old",
            "git worktree add -q old; rm -r old",
            "git worktree prune; git worktree add -q old",
        ];
        assert_eq!(stage.play(commands.map(Reply::bash)), ["(no output)"; 4]);
        assert_eq!(stage.sh("ls .git/worktrees"), "old\n");
    });
}

#[test]
fn a_job_that_is_older_than_a_repository_cannot_plant_a_hook() {
    let stage = Stage::new("namespaces", None);
    let job = "touch began; until test -e go; do sleep 0.01; done; echo x > .git/hooks/pre-push; touch did";
    stage.desk.model.reply([
        Reply::call("bash", json!({"command": job, "daemon": true})),
        Reply::bash("until test -e began; do sleep 0.01; done; git init -q"),
        Reply::bash("touch go; until test -e did; do sleep 0.01; done"),
    ]);
    let running = stage.start(&["-p", "Go."]);
    running.wait().exits(1).warns("pre-push.dsh-rejected");
    assert!(!stage.has(".git/hooks/pre-push"));
}

#[test]
fn a_config_that_includes_itself_many_times_holds_up_no_command() {
    let desk = desk();
    desk.git_init();
    desk.put(".git/config", "[include]\npath = config\n".repeat(20));
    assert_eq!(desk.play([Reply::bash("echo ran")]), ["ran\n"]);
}

#[test]
fn what_git_would_run_is_found_in_a_bare_folder_behind_husky_and_in_deep_modules() {
    let stage = Stage::new("namespaces", None);
    stage.sh(&format!(
        "{REPOSITORY}; mkdir -p .husky/_; git config core.hooksPath .husky/_
         git init -q --bare .git/modules/a/b; git init -q --bare ../bare"
    ));
    let changes = [
        "echo x > .husky/pre-push",
        "echo x >> .git/modules/a/b/config",
    ];
    assert_eq!(stage.succeeding(&[], &changes), NONE);
    assert_eq!(
        stage.succeeding(&["-C", "../bare"], &["echo x >> config"]),
        NONE
    );
}

#[test]
fn a_submodule_can_be_checked_out_but_no_other_git_folder_can_be_pointed_to() {
    let stage = Stage::new("namespaces", None);
    stage.sh(&format!(
        "{REPOSITORY}; git clone -q . ../lib; git config --global protocol.file.allow always
         git submodule -q add ../lib; rm -rf lib .git/modules"
    ));
    stage
        .confined("mkdir lib; echo 'gitdir: ../../lib/.git' > lib/.git")
        .exits(1)
        .warns("lib/.git.dsh-rejected");
    stage.confined("rm -r lib; git submodule -q update").ok();
    assert!(stage.has("lib/.git"));
}

#[test]
fn a_change_that_the_user_approved_stands_although_a_job_is_watched() {
    let desk = desk();
    let approved = json!({
        "command": "echo {} > .mcp.json",
        "sandbox_permissions": "danger-full-access",
        "justification": "You asked for it",
    });
    desk.model.reply([
        Reply::call(
            "bash",
            json!({"command": "touch began; sleep 300", "daemon": true}),
        ),
        Reply::bash("until test -e began; do sleep 0.01; done"),
        Reply::call("bash", approved),
        Reply::bash("cat .mcp.json"),
    ]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    let question = editor.next_message();
    editor.allow(&question);
    editor.next_message();
    assert_eq!(desk.model.last().results()[3], "{}\n");
}

#[test]
fn a_worktree_outside_cannot_be_made_to_look_gone_or_be_linked_elsewhere() {
    on_each_backend(|stage| {
        stage.sh(&format!("{REPOSITORY}; git worktree add -q ../linked"));
        stage.confined("rm .git/worktrees/linked/gitdir");
        stage
            .confined("ln -s .. .git/worktrees/other")
            .exits(1)
            .warns("other.dsh-rejected");
        assert!(stage.has(".git/worktrees/linked/gitdir") && !stage.has(".git/worktrees/other"));
    });
}

#[test]
fn a_job_that_ends_does_not_restart_a_turn_that_was_stopped() {
    let desk = desk();
    let job = "until test -e go; do sleep 0.01; done";
    desk.model.reply([
        Reply::call("bash", json!({"command": job, "daemon": true})),
        Reply::bash("echo {} > .mcp.json"),
    ]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.prompt(&session, "Go.");
    desk.put("go", "");
    until("the job's end", || {
        editor.prompt(&session, "/jobs");
        editor.text("agent_message_chunk").contains("completed")
    });
    assert_eq!(desk.model.requests().len(), 2);
}
