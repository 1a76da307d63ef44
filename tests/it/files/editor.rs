//! `str_replace_editor`.

use dsh_support::{Reply, Value, json};
use insta::assert_snapshot;

use super::shown;
use crate::desk;

fn editor(command: &str, path: &str, mut rest: Value) -> Reply {
    (rest["command"], rest["path"]) = (command.into(), path.into());
    Reply::call("str_replace_editor", rest)
}

#[test]
fn the_minimal_editor_views_creates_and_edits_inside_the_sandbox() {
    let desk = desk();
    desk.sh("mkdir -p src/deep/deeper node_modules .cache; touch src/deep/x");
    let calls = [
        editor("create", "a", json!({"file_text": "one\ntwo\n"})),
        editor("create", "a", json!({"file_text": "lost"})),
        editor("insert", "a", json!({"insert_line": 1, "new_str": "and"})),
        editor("str_replace", "a", json!({"old_str": "two\n"})),
        editor("insert", "a", json!({"insert_line": 9, "new_str": "x"})),
        editor("view", "a", json!({})),
        editor("view", "a", json!({"view_range": [2, -1]})),
        editor("view", "a", json!({"view_range": [1, 3]})),
        editor("view", ".", json!({})),
        editor("create", "../outside", json!({"file_text": "x"})),
    ];
    let results = desk.play_with(&["--preset", "minimal"], calls);
    assert_eq!(desk.model.last().tools(), ["bash", "str_replace_editor"]);
    assert_snapshot!(shown(&desk, &results), @r#"
    Created $WORK/a
    ---
    Error: "$WORK/a" already exists; view it, then edit it
    ---
    Edited $WORK/a
    ---
    Edited $WORK/a
    ---
    Error: "$WORK/a" has only 2 lines
    ---
    $WORK/a (2 lines):
         1  one
         2  and
    ---
    $WORK/a (2 lines):
         2  and
    ---
    Error: "$WORK/a" has only 2 lines
    ---
    d	$WORK
    f	$WORK/a
    d	$WORK/src
    d	$WORK/src/deep

    ---
    Error: $ROOT/outside is outside the folders that the sandbox lets you write
    [sandbox: file access denied under workspace-write mode]
    [sandbox: if the task needs this, say so. The user can grant one path or socket with /allow PATH or --add-dir]
    "#);
    assert!(!desk.root.join("outside").exists());
}

#[test]
fn a_long_view_is_clipped_and_says_how_to_go_on() {
    let desk = desk();
    desk.sh("seq -f %099g 1000 > long; mkdir many; cd many; touch $(seq -f %099g 200)");
    let calls = [
        editor("view", "long", json!({})),
        editor("view", "many", json!({})),
        editor("view", "long", json!({"view_range": [3, 2]})),
    ];
    let results = desk.play_with(&["--preset", "minimal"], calls);
    assert!(results[0].ends_with("160\n<response clipped> Go on with view_range [161, -1]."));
    assert!(results[1].ends_with("<response clipped>") && results[1].len() < 16_100);
    assert!(results[2].contains("view_range is [first, last]"));
}
