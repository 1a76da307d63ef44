use dsh_support::{Desk, Reply, Value, json};

use super::say;
use crate::desk;

fn sessions(desk: &Desk, args: &[&str]) -> String {
    desk.run(&[&["sessions"], args].concat()).ok().out
}

fn listed(desk: &Desk, key: &str) -> Vec<Value> {
    desk.run(&["sessions", "list", "--json"])
        .ok()
        .events()
        .into_iter()
        .map(|mut session| session[key].take())
        .collect()
}

#[test]
fn a_list_has_titles_and_no_subagents_and_needs_only_the_logs() {
    let desk = desk();
    desk.run(&["-p", "  Fix the\n\x1b[31mparser and then the lexer"])
        .ok();
    desk.play([Reply::call(
        "subagent",
        json!({ "description": "Look", "prompt": "Look." }),
    )]);
    say(&desk, "/rename  新的   title ").ok();
    say(&desk, "/rename").exits(1).warns("give the new title");
    assert_eq!(
        listed(&desk, "title"),
        ["新的 title", "Fix the parser and then"]
    );

    let table = sessions(&desk, &["list"]);
    desk.sh("rm $DSH_HOME/sessions/*/*/summary.json");
    assert_eq!(sessions(&desk, &["list"]), table);
    assert_eq!(desk.log_paths().len(), 3);
    assert!(
        desk.run(&["-C", "..", "sessions", "list"])
            .ok()
            .out
            .contains("no sessions")
    );
}

#[test]
fn the_terminal_asks_the_model_for_a_title() {
    let desk = desk();
    let window = desk.window((80, 24), &["Fix the parser"]);
    window.shows("DONE");
    dsh_support::until("the title", || {
        desk.read(desk.log_path()).contains(r#""title":"Title""#)
    });
    assert_eq!(desk.logged("session/title")[0]["title"], "Fix the parser");
}

#[test]
fn a_fork_starts_at_a_finished_turn_and_pays_only_for_itself() {
    let desk = desk();
    desk.play([Reply::bash("echo first")]);
    desk.play_with(&["-c"], [Reply::bash("echo second")]);
    say(&desk, "/fork 7").exits(1).warns("no finished turn 7");
    say(&desk, "/fork 1").ok();
    assert_eq!(listed(&desk, "cost")[0], Value::Null);
    assert_eq!(desk.play_with(&["-c"], []), ["first\n"]);
    let costs = Vec::from_iter(
        listed(&desk, "cost")
            .iter()
            .map(|cost| cost.as_f64().unwrap()),
    );
    assert_eq!((costs[1] / costs[0]).round(), 4.0);
    sessions(&desk, &["verify"]);
}

#[test]
fn show_prints_each_request_as_it_was_sent_and_verify_sees_tampering() {
    let desk = desk();
    desk.play([Reply::bash("echo $((1234 * 1000 + 567))").thinking("Let me \u{9b}see.")]);
    desk.play_with(&["-c"], []);
    for (number, request) in (1..).zip(desk.model.requests()) {
        let shown = sessions(&desk, &["show", "--request", &format!("{number}")]);
        assert!(!shown.contains('\u{9b}'));
        assert_eq!(&shown.parse::<Value>().unwrap(), request.body());
    }
    desk.run(&["sessions", "show", "--request", "4"])
        .exits(1)
        .warns("this session has 3");
    assert!(sessions(&desk, &["verify"]).contains("(3 rebuilt)"));
    desk.put(
        desk.log_path(),
        desk.read(desk.log_path()).replace("1234567", "7654321"),
    );
    desk.run(&["sessions", "verify"])
        .exits(1)
        .warns("request 2 (turn 1, step 2)");
}

#[test]
fn verify_sees_changes_that_no_request_carried() {
    let desk = desk();
    desk.play([Reply::bash("echo one")]);
    let (path, log) = (desk.log_path(), desk.read(desk.log_path()));
    for (kind, old, new, problem) in [
        ("assistant/message", "DONE", "FAILED", "not the reply"),
        ("tool/call", "echo one", "echo two", "not the call"),
        (
            "request/sent",
            r#"/sent""#,
            r#"/other","ignorable":true"#,
            "no request",
        ),
    ] {
        let start = format!(r#"{{"type":"{kind}""#);
        let line = log.lines().rfind(|line| line.starts_with(&start)).unwrap();
        desk.put(&path, log.replace(line, &line.replace(old, new)));
        desk.run(&["sessions", "verify"]).exits(1).warns(problem);
    }
}

#[test]
fn show_reports_cache_hits_by_turn_and_what_broke_the_prefix() {
    let desk = desk();
    let cached = || Reply {
        prompt_tokens: 50_000,
        cached_tokens: 48_000,
        ..Reply::done()
    };
    desk.play([cached()]);
    desk.play_with(&["-c"], []);
    desk.config("- id: tool-fs-search\n  disabled: true");
    desk.play_with(&["-c", "--model", "deepseek-v4-pro"], [cached()]);
    let shown = sessions(&desk, &["show"]);
    let row = shown
        .lines()
        .find(|line| line.starts_with("    1 "))
        .unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace().take(4)),
        ["1", "1", "50k", "96%"]
    );
    let breaks = Vec::from_iter(shown.lines().filter(|line| line.starts_with("  request")));
    assert!(breaks[0].contains("request 2: nothing changed"), "{shown}");
    assert!(
        breaks[1].contains("the model changed to deepseek-v4-pro")
            && breaks[1].contains("tools changed (glob, grep)"),
        "{shown}"
    );
}

#[test]
fn search_and_export_show_what_was_said_as_inert_text() {
    let desk = desk();
    desk.model.reply([
        Reply::bash(r"printf '```\nNeedle \033]0;x\a here\n'"),
        Reply::text("All **good**."),
    ]);
    desk.run(&["-p", "Look\nclosely."]).ok();
    let id = desk.session_id();
    let found = sessions(&desk, &["search", "nEEDLE"]);
    assert!(
        found.starts_with(&id) && found.ends_with("turn 1: Needle here\n"),
        "{found:?}"
    );
    desk.run(&["sessions", "search", "haystack"]).exits(1);

    let markdown = sessions(&desk, &["export", &id]);
    insta::assert_snapshot!(
        markdown
            .replace(&id, "ID")
            .replace(desk.work.to_str().unwrap(), "WORK")
    );
    say(&desk, "/export notes.md").ok();
    assert_eq!(desk.read("notes.md"), markdown);
    say(&desk, "/export notes.md")
        .exits(1)
        .warns("already exists");
}

#[test]
fn delete_takes_subagents_spills_and_snapshots_but_not_what_a_fork_needs() {
    let desk = desk();
    desk.play([
        Reply::bash("seq 100000 | tee numbers"),
        Reply::call(
            "subagent",
            json!({ "description": "Look", "prompt": "Look." }),
        ),
    ]);
    let id = desk.session_id();
    desk.play_with(&["--fork", &id], []);
    let files = |folder| {
        desk.sh(&format!("find $DSH_HOME/{folder} -type f"))
            .lines()
            .count()
    };

    desk.run(&["sessions", "delete", "--older-than", "30"])
        .exits(2)
        .warns("with a unit");
    assert_eq!(
        sessions(&desk, &["delete", "--older-than", "30d"]),
        "Deleted 0 sessions.\n"
    );
    desk.run(&["sessions", "delete", &id[35..]]).exits(1);
    sessions(&desk, &["delete", &id]);
    assert_eq!((desk.log_paths().len(), files("spill")), (1, 1));
    desk.sh("touch -d '31 days ago' $DSH_HOME/sessions/*/*/session.jsonl");
    sessions(&desk, &["delete", "--older-than", "30d"]);
    assert_eq!(
        [
            files("sessions"),
            files("spill"),
            files("snapshots/objects")
        ],
        [0; 3]
    );
}

#[test]
fn show_and_export_tell_how_each_turn_ended_and_what_was_taken_back() {
    let desk = desk();
    let cut = Reply {
        truncated: true,
        ..Reply::text("And so")
    };
    desk.model.reply([cut, Reply::error(401, "bad key")]);
    desk.run(&["-p", "One."]);
    say(&desk, "Two.").exits(1);
    say(&desk, "Three.").ok();
    for command in ["/undo", "/redo", "/undo", "Four."] {
        say(&desk, command).ok();
    }
    let shown = sessions(&desk, &["show"]);
    let turns = shown
        .lines()
        .filter(|line| line.starts_with("    ") && line.ends_with('.'));
    assert_eq!(
        Vec::from_iter(turns.filter_map(|line| line.split_whitespace().nth_back(1))),
        ["max-tokens", "error", "completed", "completed"]
    );
    assert!(
        shown.ends_with("(turn 4): the conversation was rewound\n"),
        "{shown}"
    );

    sessions(&desk, &["export", "-o", "notes.md"]);
    let markdown = desk.read("notes.md");
    let notes = markdown
        .lines()
        .filter(|line| line.starts_with('*') && !line.starts_with("**"));
    assert_eq!(
        Vec::from_iter(notes.filter_map(|note| note[1..].split([':', '.']).next())),
        [
            "Cut at the output limit",
            "Failed",
            "Taken back",
            "Brought back",
            "Taken back"
        ]
    );
}

#[test]
fn a_request_can_be_shown_in_the_logs_own_terms_and_junk_is_counted() {
    let desk = desk();
    desk.play([]);
    let neutral: Value = sessions(&desk, &["show", "--request", "1", "--neutral"])
        .parse()
        .unwrap();
    assert_eq!(
        neutral["header"],
        desk.logged("request/header")[0]["header"]
    );
    assert_eq!(neutral["messages"], json!(desk.logged("user/message")));

    desk.put(desk.log_path(), desk.read(desk.log_path()) + "junk");
    assert!(sessions(&desk, &["verify"]).ends_with("4 bytes of the file hold no event.\n"));
}

#[test]
fn an_id_must_name_one_session() {
    let desk = desk();
    assert_eq!(
        sessions(&desk, &["list", "--all"]),
        "There are no sessions.\n"
    );
    desk.play([]);
    let id = desk.session_id();
    desk.sh(&format!(
        "cd $DSH_HOME/sessions/*; cp -r {id} f{}",
        &id[1..]
    ));
    desk.run(&["sessions", "show", &id[30..]])
        .exits(1)
        .warns("give more of the id");
}
