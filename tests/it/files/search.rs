//! `glob` and `grep`.

use dsh_support::{Desk, Reply, json};
use insta::assert_snapshot;

use super::{saved, shown};
use crate::desk;

fn project(desk: &Desk) {
    desk.put(".gitignore", "build/\n*.log\n");
    desk.put("src/old.rs", "fn needle() {}\r\nneedle\r\n");
    desk.put("src/deep/new.rs", "// Needle\nneedle();\n");
    desk.put("build/out.rs", "needle\n");
    desk.put(".hidden/x.rs", "needle\n");
    desk.put("run.log", "needle\n");
    desk.put("image.bin", "\0needle\n");
    desk.sh("mkdir .hg; touch .hg/x.rs; touch -t 200001010000 src/old.rs; touch -t 201001010000 .hidden/x.rs; mkfifo pipe.rs");
}

#[test]
fn glob_lists_newest_first_and_obeys_ignore_files() {
    let desk = desk();
    project(&desk);
    let absolute = format!("{}/src/**/n*", desk.work.display());
    let patterns = [
        "*.rs",
        "src/*.rs",
        "./src/**/*.rs",
        &absolute,
        "build/*",
        "*.log",
        "nowhere/*",
        "a[",
        "",
    ];
    let calls = patterns.map(|pattern| Reply::call("glob", json!({"pattern": pattern})));
    let results = desk.play(calls.into_iter().chain([Reply::call(
        "glob",
        json!({"pattern": "*", "path": "nowhere"}),
    )]));
    assert_snapshot!(shown(&desk, &results), @r#"
    src/deep/new.rs
    .hidden/x.rs
    src/old.rs
    ---
    src/old.rs
    ---
    src/deep/new.rs
    src/old.rs
    ---
    src/deep/new.rs
    ---
    build/out.rs
    ---
    No files found
    ---
    No files found
    ---
    Error: invalid pattern: error parsing glob 'a[': unclosed character class; missing ']'
    ---
    Error: invalid arguments: pattern is empty
    ---
    Error: "nowhere" does not exist
    "#);
}

#[test]
fn an_ignore_file_with_no_end_does_not_stop_a_search() {
    let desk = desk();
    desk.sh("mkdir -p odd clone/.git/info; echo needle | tee found odd/lost clone/lost");
    desk.sh("mkfifo .ignore odd/.gitignore clone/.git/info/exclude");
    let result = &desk.play([Reply::call("grep", json!({"pattern": "needle"}))])[0];
    assert!(
        result.contains("found\nLine 1") && result.contains("could not be read"),
        "{result}"
    );
}

#[test]
fn grep_groups_by_file_and_skips_hidden_ignored_and_binary_files() {
    let desk = desk();
    project(&desk);
    let calls = [
        json!({"pattern": "needle"}),
        json!({"pattern": "(?i)needle$", "path": "./src", "include": "*.{rs,c}"}),
        json!({"pattern": "needle", "path": "src", "include": "src/deep/*"}),
        json!({"pattern": "needle", "path": "run.log"}),
        json!({"pattern": "needle", "path": ".hidden"}),
        json!({"pattern": "needle", "path": "pipe.rs"}),
        json!({"pattern": "needle", "include": "*.rs,*.c"}),
        json!({"pattern": "needle("}),
    ];
    let results = desk.play(calls.map(|arguments| Reply::call("grep", arguments)));
    assert_snapshot!(shown(&desk, &results), @r#"
    Found 3 matches

    src/deep/new.rs
    Line 2: needle();

    src/old.rs
    Line 1: fn needle() {}
    Line 2: needle
    ---
    Found 2 matches

    src/deep/new.rs
    Line 1: // Needle

    src/old.rs
    Line 2: needle
    ---
    Found 1 match

    src/deep/new.rs
    Line 2: needle();
    ---
    Found 1 match

    run.log
    Line 1: needle
    ---
    Found 1 match

    .hidden/x.rs
    Line 1: needle
    ---
    No matches found
    ---
    Error: invalid arguments: include takes one glob, not a negation or a list; write several as {*.c,*.h}
    ---
    Error: invalid pattern: regex parse error:
        (?:needle()
        ^
    error: unclosed group
    "#);
}

#[test]
fn what_a_search_names_is_found_although_it_is_hidden_binary_or_in_brackets() {
    let desk = desk();
    for name in [
        ".env.example",
        ".github/ci.yml",
        "app/[id]/page",
        "app/d/page",
    ] {
        desk.put(name, "needle");
    }
    desk.put("crash.log", "\0\nneedle");
    let results = desk.play([
        Reply::call("grep", json!({"pattern": "needle", "include": ".env*"})),
        Reply::call(
            "grep",
            json!({"pattern": "needle", "include": ".github/**"}),
        ),
        Reply::call("grep", json!({"pattern": "needle", "path": "crash.log"})),
        Reply::call("glob", json!({"pattern": "app/[id]/*"})),
        Reply::call("glob", json!({"pattern": "app/[de]/*"})),
    ]);
    let expected = [
        "Found 1 match\n\n.env.example\nLine 1: needle",
        "Found 1 match\n\n.github/ci.yml\nLine 1: needle",
        "Found 1 match\n\ncrash.log\nLine 2: needle",
        "app/[id]/page",
        "app/d/page",
    ];
    assert_eq!(results, expected);
}

#[test]
fn a_capped_search_is_saved_whole() {
    let desk = desk();
    for n in 0..150 {
        desk.put(format!("f{n:03}"), "hit\nhit\n");
    }
    desk.put("a-wide", format!("hit{}\n", "语".repeat(1000)));
    let results = desk.play([
        Reply::call("glob", json!({"pattern": "f*"})),
        Reply::call("grep", json!({"pattern": "hit"})),
    ]);
    assert!(
        results[0].contains("\n\n(Showing 100 of 150 paths."),
        "{}",
        results[0]
    );
    assert_eq!(saved(&results[0], "them all in ").lines().count(), 150);
    let start = format!(
        "Found 250 of 301 matches\n\na-wide\nLine 1: hit{} (line truncated)\n",
        "语".repeat(665)
    );
    assert!(results[1].starts_with(&start), "{}", results[1]);
    assert_eq!(
        saved(&results[1], "them all in ").matches("Line ").count(),
        301
    );
}
