use std::{process::Command, thread, time::Duration};

use dsh_support::{Desk, Editor, Reply, json, until};

use super::{assert_strict, say};
use crate::desk;

/// dsh does not look into much shorter ones.
const LULL: Duration = Duration::from_millis(300);

/// Every path outside `.git`, with its mode, its target and a hash of its bytes.
fn tree(desk: &Desk) -> String {
    desk.sh("find . -name .git -prune -o -printf '%p %m %l\n' -type f -exec cksum {} + | sort")
}

/// One more turn, which runs a script.
fn work(desk: &Desk, task: &str, script: &str) {
    desk.model.reply([Reply::bash(script)]);
    let resume = if desk.log_paths().is_empty() {
        &[][..]
    } else {
        &["-c"]
    };
    desk.run(&[resume, &["-p", task]].concat()).ok();
}

/// What the model is told on the next turn.
fn heard(desk: &Desk) -> String {
    desk.play_with(&["-c"], []);
    assert_strict(&desk.model.last());
    desk.model.last().said()
}

#[test]
fn undo_and_redo_cover_what_the_shell_did_byte_for_byte_and_spare_git() {
    let desk = desk();
    desk.git_init();
    desk.sh(r"printf '.env\n' > .gitignore; printf '* text eol=lf\n' > .gitattributes; echo KEY=1 > .env; chmod 600 .env
        printf 'a\r\n\xff\0' > raw; printf x > $'odd\xff\nname'; ln -s raw link; mkdir empty nested; git -C nested init -q; echo inner > nested/file");
    let git = || desk.sh("find .git -type f -exec cksum {} + | sort");
    let (before, git_before) = (tree(&desk), git());
    work(
        &desk,
        "Wreck it.",
        "rm -r .env odd* link empty; echo > raw; chmod +x raw; echo changed > nested/file; mkdir -p new/deep; touch new/deep/file",
    );
    let after = tree(&desk);
    assert_ne!(after, before);

    say(&desk, "/undo").ok();
    assert_eq!((tree(&desk), git()), (before, git_before));
    say(&desk, "/redo").ok();
    assert_eq!(tree(&desk), after);
    say(&desk, "/redo").exits(1).warns("nothing to redo");
    assert!(heard(&desk).contains("Wreck it."));
    desk.run(&["sessions", "verify"]).ok();
}

#[test]
fn rewind_takes_back_only_the_paths_of_the_undone_turns() {
    let desk = desk();
    work(&desk, "First.", "echo 1 > a");
    work(&desk, "Second.", "echo 2 > a; echo 2 > b");
    desk.put("mine", "the user's own");
    work(&desk, "Third.", "rm a");
    let listed = say(&desk, "/rewind").ok().out;
    assert_eq!(
        Vec::from_iter(listed.lines().map(|line| &line[2..11])),
        ["3  Third.", "2  Second", "1  First."]
    );

    let told = say(&desk, "/rewind 2").ok().out;
    assert_eq!(
        told,
        "Went back to before turn 2. /redo returns.\nRestored: a\nRemoved: b\n"
    );
    assert_eq!(desk.sh("ls; cat a"), "a\nmine\n1\n");
    let said = heard(&desk);
    assert!(
        said.contains("First.") && !said.contains("Second.") && !said.contains("Third."),
        "{said}"
    );
    say(&desk, "/rewind 9").exits(1).warns("no turn 9");
    say(&desk, "/rewind 1 everything")
        .exits(1)
        .warns("did not expect `everything`");
}

#[test]
fn files_and_conversation_can_go_back_separately() {
    let desk = desk();
    work(&desk, "First.", "echo 1 > a");
    say(&desk, "/undo files").ok();
    let said = heard(&desk);
    assert!(
        said.contains("First.") && said.contains("The user undid your changes to these files: a."),
        "{said}"
    );
    assert_eq!(desk.sh("ls"), "");

    work(&desk, "Second.", "echo 2 > b");
    say(&desk, "/undo conversation").ok();
    assert!(!heard(&desk).contains("Second."));
    assert_eq!(desk.read("b"), "2\n");
}

#[test]
fn redo_brings_back_only_the_part_that_went() {
    let desk = desk();
    work(&desk, "First.", "touch {a..l}");
    let told = say(&desk, "/undo files").ok().out;
    assert!(told.ends_with("i, j and 2 more\n"), "{told}");
    say(&desk, "/redo").ok();
    say(&desk, "/undo conversation").ok();
    say(&desk, "/redo").ok();
    assert_eq!(desk.sh("ls | wc -l"), "12\n");
    let said = heard(&desk);
    assert!(
        said.contains("First.") && said.contains("brought back your changes"),
        "{said}"
    );
}

#[test]
fn a_command_that_has_nothing_to_do_says_so() {
    let desk = desk();
    desk.run(&["-p", "/fork"]).exits(1).warns("nothing to fork");
    work(&desk, "First.", "true");
    assert_eq!(say(&desk, "/diff").ok().out, "No file has changed.\n");
    say(&desk, "/undo").ok();
    for (line, refusal) in [
        ("/undo", "nothing to undo"),
        ("/undo 1", "/rewind goes to an earlier one"),
        ("/rewind", "nothing to rewind"),
        ("/rewind 1", "nothing left to take back"),
        ("/redo files", "takes only"),
    ] {
        say(&desk, line).exits(1).warns(refusal);
    }
}

#[test]
fn a_new_folder_stays_if_the_user_has_put_something_in_it() {
    let desk = desk();
    work(
        &desk,
        "Go.",
        "mkdir new; touch new/theirs; ln -s theirs new/link",
    );
    desk.put("new/mine", "");
    assert!(say(&desk, "/diff 1").ok().out.contains("\n+theirs\n"));
    say(&desk, "/undo").ok();
    assert_eq!(desk.sh("ls new"), "mine\n");
}

#[test]
fn taking_back_only_files_stops_a_goal_too() {
    let desk = desk();
    let job = json!({ "command": "sleep 100", "description": "d", "run_in_background": true });
    desk.model
        .reply([Reply::bash("touch a"), Reply::call("bash", job)]);
    let window = desk.window((100, 30), &["/goal x"]);
    window.shows("1 file +0 -0").submit("/undo files");
    window
        .shows("Removed: a")
        .shows("The goal waits for /goal resume.");
}

#[test]
fn a_file_that_was_edited_since_is_replaced_only_on_request_and_can_come_back() {
    let desk = desk();
    desk.put("a", "old");
    work(&desk, "Go.", "echo agent > a; echo agent > b");
    desk.put("a", "the user's");
    say(&desk, "/undo").exits(1).warns("Edited elsewhere: a.");
    assert_eq!(desk.sh("cat a b"), "the user'sagent\n");
    say(&desk, "/undo force").ok();
    assert_eq!(desk.sh("ls; cat a"), "a\nold");
    say(&desk, "/redo").ok();
    assert_eq!(desk.sh("cat a b"), "the user'sagent\n");

    let window = desk.window((100, 30), &["-c"]);
    window.shows("DONE").submit("/undo");
    window.shows("enter answers").press("\r");
    window
        .shows("Removed: b\nKept")
        .shows("Kept, because they were edited elsewhere: a");
    assert_eq!(desk.sh("ls; cat a"), "a\nthe user's");
}

/// Plays one turn. Before each reply, while the model thinks, the user runs a script.
fn edit_meanwhile<const N: usize>(desk: &Desk, steps: [(&'static str, Reply); N]) {
    let (work, mut steps) = (desk.work.clone(), steps.into_iter());
    desk.model.script(move |_| {
        let (script, reply) = steps.next().unwrap();
        thread::sleep(LULL);
        let mut user = Command::new("sh");
        user.args(["-ec", script]).current_dir(&work);
        assert!(user.output().unwrap().status.success());
        reply
    });
    desk.run(&["-p", "Go."]).ok();
}

#[test]
fn what_the_user_edits_while_the_model_thinks_is_not_the_turns_work() {
    let desk = desk();
    desk.sh("echo old | tee early shared mine theirs");
    edit_meanwhile(
        &desk,
        [
            (
                "echo user > early",
                Reply::bash("echo agent | tee early theirs"),
            ),
            (
                "echo user | tee shared mine",
                Reply::bash("echo agent >> shared"),
            ),
            ("echo user > new", Reply::done()),
        ],
    );
    say(&desk, "/undo")
        .exits(1)
        .warns("Edited elsewhere: mine, new, shared.");
    say(&desk, "/undo keep").ok();
    assert_eq!(
        desk.sh("grep '' *"),
        "early:user\nmine:user\nnew:user\nshared:user\nshared:agent\ntheirs:old\n"
    );
}

#[test]
fn what_the_user_moves_links_or_first_deletes_is_not_the_turns_work_either() {
    let desk = desk();
    desk.sh("mkdir ~/early ~/late; touch gone ~/early/a ~/late/b");
    edit_meanwhile(
        &desk,
        [
            ("rm gone; mv ../home/early .", Reply::bash("touch theirs")),
            ("mv ../home/late .; ln -s early link", Reply::done()),
        ],
    );
    say(&desk, "/undo keep").ok();
    assert_eq!(
        desk.sh("echo * early/* late/*"),
        "early late link early/a late/b\n"
    );
}

#[test]
fn what_the_user_edits_while_the_sandbox_asks_is_not_the_turns_work() {
    let desk = desk();
    let wider = json!({
        "command": "touch theirs",
        "sandbox_permissions": "danger-full-access",
        "justification": "To see",
    });
    desk.model.reply([Reply::call("bash", wider)]);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    editor.begin(&session, "Go.");
    let question = editor.next_message();
    thread::sleep(LULL);
    desk.put("mine", "");
    editor.allow(&question);
    editor.next_message();
    editor.close().ok();
    say(&desk, "/undo keep").ok();
    assert_eq!(desk.sh("ls"), "mine\n");
}

#[test]
fn a_recovered_turn_can_be_undone_again_and_a_failed_undo_is_not_listed() {
    let desk = desk();
    work(&desk, "Go.", "touch a");
    for (line, files) in [
        ("/undo files", ""),
        ("/recover 1", "a\n"),
        ("/undo files", ""),
    ] {
        say(&desk, line).ok();
        assert_eq!(desk.sh("ls"), files, "{line}");
    }
    work(&desk, "Go.", "touch b");
    desk.sh("rm -r $DSH_HOME/snapshots");
    say(&desk, "/undo").exits(1);
    assert!(!say(&desk, "/recover").ok().out.contains("cut off"));
}

#[test]
fn what_a_hook_does_to_a_calls_files_is_the_turns_work() {
    let desk = desk();
    let hook = json!({ "type": "command", "command": "sleep 0.3; echo tidy > a" });
    let hooks = json!({ "hooks": { "PostToolUse": [{ "hooks": [hook] }] } });
    desk.put(desk.dsh_home.join("hooks.json"), hooks.to_string());
    work(&desk, "Go.", "echo rough > a");
    assert_eq!(desk.read("a"), "tidy\n");
    say(&desk, "/undo").ok();
    assert_eq!(desk.sh("ls"), "");
}

#[test]
fn whatever_a_command_replaced_can_be_recovered_turns_later() {
    let desk = desk();
    work(&desk, "First.", "echo agent > a");
    say(&desk, "/recover").exits(1).warns("has replaced a file");
    desk.put("a", "first edit");
    say(&desk, "/undo force").ok();
    desk.put("a", "second edit");
    say(&desk, "/redo force").ok();
    say(&desk, "/undo force").ok();
    work(&desk, "Second.", "echo 2 > b");
    say(&desk, "/redo").exits(1).warns("/recover");
    let listed = say(&desk, "/recover").ok().out;
    assert!(listed.contains("2  /redo after turn 1"), "{listed}");
    say(&desk, "/recover 9").exits(1).warns("from the list");

    say(&desk, "/recover 1").ok();
    assert_eq!(desk.sh("cat a b"), "first edit2\n");
    say(&desk, "/recover 2").ok();
    assert_eq!(desk.sh("cat a b"), "second edit2\n");
    assert!(heard(&desk).contains("earlier versions of these files: a."));
}

#[test]
fn what_an_undo_replaced_before_it_was_killed_can_be_recovered() {
    let desk = desk();
    work(&desk, "Go.", "echo agent > a");
    desk.put("a", "the user's");
    say(&desk, "/undo force").ok();
    let log = desk.read(desk.log_path());
    let (before_the_kill, _) = log.rsplit_once(r#"{"type":"checkpoint/replaced""#).unwrap();
    desk.put(desk.log_path(), before_the_kill);

    desk.put("later", "");
    let window = desk.window((100, 30), &["-c"]);
    window.shows("DONE").submit("/recover");
    window.shows("cut off").press("\r");
    window
        .shows("Edited elsewhere: a, later.")
        .shows("enter answers")
        .press("\x1b[B\r");
    window.shows("Restored: a").shows("Removed: later");
    assert_eq!(desk.read("a"), "the user's");
}

#[test]
fn a_fork_keeps_the_snapshots_that_it_inherited_and_no_others() {
    let desk = desk();
    desk.put("src/a", "old");
    work(&desk, "First.", "echo new > src/a");
    let parent = desk.session_id();
    desk.play_with(&["--fork", &parent], []);
    for script in ["echo later > b", "rm b"] {
        desk.play_with(&["--resume", &parent], [Reply::bash(script)]);
    }
    desk.run(&["sessions", "delete", &parent]).ok();
    desk.sh("! grep -rx later $DSH_HOME/snapshots");

    // And so on down the line.
    let child = desk.session_id();
    desk.play_with(&["--fork", &child], []);
    desk.run(&["sessions", "delete", &child]).ok();
    say(&desk, "/rewind 1").ok();
    assert_eq!(desk.read("src/a"), "old");
}

#[test]
fn a_rewind_reaches_behind_a_compaction_and_takes_the_to_dos_along() {
    let desk = desk();
    work(&desk, "First.", "seq 500");
    let todos = json!({ "todos": [{ "content": "Port the lexer", "status": "pending" }] });
    desk.play_with(&["-c"], [Reply::call("todo_write", todos)]);
    desk.model.reply([Reply::text("The summary.")]);
    say(&desk, "/compact").ok();
    say(&desk, "/undo").ok();
    let said = heard(&desk);
    assert!(
        said.contains("First.")
            && !said.contains("The summary.")
            && !said.contains("Port the lexer"),
        "{said}"
    );
    desk.run(&["sessions", "verify"]).ok();
}

#[test]
fn a_goal_round_can_be_taken_back_and_its_spend_stays() {
    let desk = desk();
    desk.model.reply([
        Reply::bash("touch one"),
        Reply::done(),
        Reply::bash("touch two"),
    ]);
    desk.run(&["-p", "/goal make files", "--max-rounds", "2"])
        .exits(3);
    let spent = || {
        desk.run(&["sessions", "list", "--json"]).ok().events()[0]["cost"]
            .as_f64()
            .unwrap()
    };
    let before = spent();
    assert_eq!(
        desk.run(&["-c", "-p", "/rewind round 2"]).out,
        "Went back to before turn 2. /redo returns.\nRemoved: two\n"
    );
    assert_eq!(
        (desk.sh("ls"), spent(), desk.model.requests().len()),
        ("one\n".into(), before, 4)
    );
}

#[test]
fn the_work_of_a_subagent_or_of_a_killed_turn_is_undone_too() {
    let desk = desk();
    desk.play([
        Reply::call(
            "subagent",
            json!({ "description": "Touch", "prompt": "Touch it." }),
        ),
        Reply::bash("touch child"),
    ]);
    desk.model.reply([Reply::bash("touch begun; sleep 60")]);
    let running = desk.start(&["-c", "-p", "More."]);
    until("the call", || desk.work.join("begun").exists());
    drop(running);
    desk.sh("echo mine > later; touch -t 209901010000 later");
    say(&desk, "/undo").exits(1).warns("later. Add `force`");
    desk.sh("rm later");
    assert!(say(&desk, "/undo").ok().out.contains("cut off"));
    assert_eq!(desk.sh("ls"), "child\n");
    say(&desk, "/undo").ok();
    assert_eq!(desk.sh("ls"), "");
}

#[test]
fn read_only_folders_and_changes_of_kind_are_undone() {
    let desk = desk();
    desk.sh("mkdir locked open folder; echo a | tee locked/a folder/a file; chmod 555 locked");
    let before = tree(&desk);
    work(
        &desk,
        "Go.",
        "echo b | tee locked/a open/b; chmod 500 open; rm -r file folder; mkdir file; touch file/a; ln -s locked folder",
    );
    let after = tree(&desk);
    for (command, wanted) in [("/undo", &before), ("/redo", &after)] {
        say(&desk, command).ok();
        assert_eq!(&tree(&desk), wanted);
    }
    desk.sh("chmod -R u+w .");
}

#[test]
fn f24_a_huge_file_is_not_saved_and_undo_says_so() {
    let desk = desk();
    desk.sh("truncate -s 3G huge");
    work(&desk, "Go.", "truncate -s 1 huge; touch small");
    let told = say(&desk, "/undo").ok().out;
    assert!(
        told.contains("Removed: small") && told.ends_with("git history: huge\n"),
        "{told}"
    );
    assert_eq!(
        desk.sh("du -sm $DSH_HOME/snapshots | cut -f1; wc -c < huge"),
        "1\n1\n"
    );
}

#[test]
fn a_home_folder_gets_no_snapshots() {
    let desk = desk();
    desk.model.reply([Reply::bash("touch file")]);
    desk.run(&["-C", desk.home.to_str().unwrap(), "-p", "Go."])
        .ok()
        .warns("no snapshots are taken of a home folder");
    assert!(!desk.dsh_home.join("snapshots").exists() && !desk.home.join("file").exists());
}

#[test]
fn diff_shows_the_session_or_one_turn() {
    let desk = desk();
    desk.put("a", "1\n");
    work(&desk, "First.", "echo 2 >> a");
    work(&desk, "Second.", "echo 3 >> a");
    assert_eq!(
        say(&desk, "/diff").ok().out,
        "--- a/a\n+++ b/a\n@@ -1,1 +1,3 @@\n 1\n+2\n+3\n"
    );
    assert_eq!(
        say(&desk, "/diff 1").ok().out,
        "--- a/a\n+++ b/a\n@@ -1,1 +1,2 @@\n 1\n+2\n"
    );
}

#[test]
fn diff_shows_the_lines_of_a_utf16_file() {
    let desk = desk();
    desk.put("a", b"\xff\xfe1\0\n\0");
    work(&desk, "Go.", r"printf '2\0\n\0' >> a");
    assert!(say(&desk, "/diff").ok().out.ends_with("1\n+2\n"));
}

#[test]
fn a_worktree_run_commits_on_its_own_branch_and_leaves_the_checkout_alone() {
    let desk = desk();
    desk.run(&["--worktree", "-p", "Go."])
        .exits(2)
        .warns("needs a git repository");
    desk.git_init();
    let results = desk.play_with(
        &["--worktree"],
        [Reply::bash(
            "touch new && git add new && git commit -qm Added && ls",
        )],
    );
    assert_eq!(results, ["new\n"]);
    assert_eq!(
        desk.sh("ls; git log --branches='dsh/*' --format=%s -1"),
        "Added\n"
    );
    desk.run(&["--resume", &desk.session_id(), "-p", "/undo"])
        .ok();
    assert_eq!(desk.sh("ls $DSH_HOME/worktrees/*"), "");
}

#[test]
fn making_a_worktree_runs_nothing_that_the_repository_names() {
    let desk = desk();
    desk.git_init();
    desk.sh(r#"printf 'a filter=x=y\nb filter=mine\n' > .gitattributes; echo text | tee a b
        git add -A; git commit -qm Files
        printf '#!/bin/sh\necho $0 >> ~/ran\n' > ~/note; chmod +x ~/note
        for hook in post-checkout post-index-change reference-transaction; do cp ~/note .git/hooks/$hook; done
        git config core.fsmonitor ~/note; git config 'includeIf.onbranch:dsh/**.path' more
        git config -f .git/more filter.x=y.smudge ~/note; git config -f .git/more filter.x=y.required true
        git config --global filter.mine.smudge 'tr a-z A-Z'"#);
    let results = desk.play_with(&["--worktree"], [Reply::bash("cat a b")]);
    assert_eq!(results, ["text\nTEXT\n"]);
    assert!(!desk.home.join("ran").exists());
}
