//! `read`, `write`, `edit`, `glob`, `grep`, `str_replace_editor` and spill.

use std::fs;

use dsh_support::{Desk, Reply, Value, json};
use insta::assert_snapshot;

use crate::desk;

fn read(path: &str) -> Reply {
    Reply::call("read", json!({"file_path": path}))
}

fn write(path: &str, content: &str) -> Reply {
    Reply::call("write", json!({"file_path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::call(
        "edit",
        json!({"file_path": path, "old_string": old, "new_string": new}),
    )
}

/// The results, one under the other, with the workspace as `$WORK`.
pub fn shown(desk: &Desk, results: &[String]) -> String {
    results
        .join("\n---\n")
        .replace(&*desk.work.to_string_lossy(), "$WORK")
        .replace(&*desk.root.to_string_lossy(), "$ROOT")
}

/// The file that a result points to after `lead`.
pub fn saved(result: &str, lead: &str) -> String {
    let path = result
        .split_once(lead)
        .unwrap_or_else(|| panic!("no {lead:?} in {result}"))
        .1;
    fs::read_to_string(&path[..path.find(".txt").unwrap() + 4]).unwrap()
}

#[test]
fn read_numbers_lines_and_says_how_to_go_on() {
    let desk = desk();
    desk.put("empty", "");
    desk.put("open-ended", "\u{feff}one\r\n\r\nthree");
    desk.put("latin1", b"caf\xe9\n");
    let window = |offset: u64| {
        Reply::call(
            "read",
            json!({"file_path": "open-ended", "offset": offset, "limit": 1.0}),
        )
    };
    let results = desk.play([
        read("empty"),
        read("open-ended"),
        window(2),
        window(4),
        read("latin1"),
    ]);
    assert_snapshot!(shown(&desk, &results), @r#"
    <path>$WORK/empty</path>
    <type>file</type>
    <content>
    (End of file - total 0 lines)
    </content>
    ---
    <path>$WORK/open-ended</path>
    <type>file</type>
    <content>
    1: one
    2: 
    3: three

    (End of file - total 3 lines)
    </content>
    ---
    <path>$WORK/open-ended</path>
    <type>file</type>
    <content>
    2: 

    (Showing lines 2-2 of 3. Use offset=3 to continue.)
    </content>
    ---
    Error: "$WORK/open-ended" has only 3 lines
    ---
    <path>$WORK/latin1</path>
    <type>file</type>
    <content>
    1: caf�

    (Not UTF-8: � stands for other bytes. Edits keep them, but cannot match them.)
    (End of file - total 1 lines)
    </content>
    "#);
}

#[test]
fn read_refuses_what_is_not_a_text_file() {
    let desk = desk();
    desk.put("binary", b"\x7fELF\0\0");
    desk.sh("mkfifo pipe; ln -s loop loop");
    let results = desk.play(["missing", ".", "pipe", "/dev/zero", "binary", "loop"].map(read));
    assert_snapshot!(shown(&desk, &results), @r#"
    Error: "$WORK/missing" does not exist
    ---
    Error: "$WORK" is a folder, not a file
    ---
    Error: "$WORK/pipe" is a pipe, socket or device, not a regular file
    ---
    Error: "/dev/zero" is a pipe, socket or device, not a regular file
    ---
    Error: "$WORK/binary" holds NUL bytes: it is binary, or text in UTF-16; inspect or convert it with a shell command
    ---
    Error: loop passes through too many symbolic links
    "#);
}

#[test]
fn read_caps_lines_and_bytes_between_characters() {
    let desk = desk();
    desk.put("wide", format!("{}\n", "语".repeat(3000)).repeat(20));
    let text = &desk.play([read("wide")])[0];
    assert!(text.contains(&format!(
        "\n8: {}... (line truncated to 2000 chars)\n",
        "语".repeat(2000)
    )));
    assert!(text.ends_with(
        "\n\n(Output capped. Showing lines 1-8. Use offset=9 to continue.)\n</content>"
    ));
}

#[test]
fn a_file_is_changed_only_as_it_was_last_seen() {
    let desk = desk();
    desk.put("a", "one\n");
    let results = desk.play([
        edit("a", "one", "1"),
        write("a", "lost"),
        read("a"),
        Reply::bash("echo two >> a"),
        edit("a", "one", "1"),
        write("a", "lost"),
        read("a"),
        Reply::bash("chmod +x a; touch a"),
        edit("a", "one", "1"),
        edit("a", "two", "2"),
        write("b", "new"),
        Reply::bash("rm b"),
        write("b", "again"),
        write("b", "again"),
    ]);
    let first_lines: Vec<_> = results
        .iter()
        .map(|text| text.lines().next().unwrap().to_owned())
        .collect();
    assert_snapshot!(shown(&desk, &first_lines).replace("\n---", ""), @r#"
    Error: "$WORK/a" exists and you have not read it; read it first, then retry
    Error: "$WORK/a" exists and you have not read it; read it first, then retry
    <path>$WORK/a</path>
    (no output)
    Error: "$WORK/a" has changed since it was read; read it again, then retry
    Error: "$WORK/a" has changed since it was read; read it again, then retry
    <path>$WORK/a</path>
    (no output)
    Edited $WORK/a
    Edited $WORK/a
    <path>$WORK/b</path>
    (no output)
    Error: "$WORK/b" was deleted after you read it; write again if it should come back
    <path>$WORK/b</path>
    "#);
    assert_eq!([desk.read("a"), desk.read("b")], ["1\n2\n", "again"]);

    let resumed = desk.play_with(&["-c"], [edit("a", "1", "one")]);
    assert!(
        resumed.last().unwrap().contains("read it first"),
        "{resumed:?}"
    );
}

#[test]
fn f8_line_endings_and_the_bom_survive_an_edit_and_a_rewrite() {
    let desk = desk();
    desk.put("edited", "\u{feff}one\r\ntwo\r\nthree\n");
    desk.put("rewritten", "\u{feff}one\r\n");
    desk.play([
        read("edited"),
        edit("edited", "one\ntwo", "1\n1.5\n2"),
        read("rewritten"),
        write("rewritten", "a\nb\n"),
    ]);
    assert_eq!(desk.read("edited"), "\u{feff}1\r\n1.5\r\n2\r\nthree\n");
    assert_eq!(desk.read("rewritten"), "\u{feff}a\r\nb\r\n");
}

#[test]
fn f9_bytes_that_are_not_utf8_are_kept_and_never_replaced() {
    let desk = desk();
    let path = desk.put("a.c", b"// \xd6\xd0\xce\xc4\nint old;\n");
    let results = desk.play([
        read("a.c"),
        edit("a.c", "old", "new"),
        write("a.c", "// \u{fffd}\n"),
        edit("a.c", "new", "\u{fffd}"),
    ]);
    assert_eq!(fs::read(path).unwrap(), b"// \xd6\xd0\xce\xc4\nint new;\n");
    assert!(
        results[2..]
            .iter()
            .all(|text| text.starts_with("Error: the file is not UTF-8")),
        "{results:?}"
    );
}

#[test]
fn f10_modes_and_links_survive() {
    let desk = desk();
    desk.sh("for f in script private target first; do echo old > $f; done
             chmod 755 script; chmod 600 private; chmod 640 target first; ln -s target link; ln first second");
    let changes = [
        ("script", "new"),
        ("private", "new"),
        ("link", "new"),
        ("first", "a longer text"),
    ];
    desk.play(
        changes
            .into_iter()
            .flat_map(|(name, new)| [read(name), edit(name, "old", new)])
            .chain([edit("first", " longer", "")]),
    );
    assert_snapshot!(desk.sh("for f in $(ls -A); do echo $f $(ls -l $f | cut -c1-10 | sed 's/^l.*/link/') $(cat $f); done"), @r#"
    first -rw-r----- a text
    link link new
    private -rw------- new
    script -rwxr-xr-x new
    second -rw-r----- a text
    target -rw-r----- new
    "#);
}

#[test]
fn extended_attributes_survive() {
    let desk = desk();
    desk.put("a", "old");
    let path = desk.work.join("a");
    xattr::set(&path, "user.origin", b"kept").unwrap();
    desk.play([read("a"), edit("a", "old", "new"), write("a", "newer")]);
    assert_eq!(desk.read("a"), "newer");
    assert_eq!(xattr::get(&path, "user.origin").unwrap().unwrap(), b"kept");
}

#[test]
fn f11_an_edit_that_misses_says_where_to_look_and_changes_nothing() {
    let desk = desk();
    let text = "say(“hi”)  \nif x {\n\treturn 1\n}\nif y {\n\treturn 1\n}\n";
    desk.put("a", text);
    let results = desk.play([
        read("a"),
        edit("a", "if y {\n    return 1\n}", ""),
        edit("a", "nothing like it", ""),
        edit("a", "return 1", "return 2"),
        edit("a", "", "x"),
        edit("a", "if", "if"),
        Reply::call("edit", json!({"file_path": "a", "old_string": "return 1", "new_string": "return 2", "replace_all": true})),
    ]);
    assert_snapshot!(shown(&desk, &results[1..]), @r#"
    Error: the text to replace is not in "$WORK/a". These lines are closest; copy from them exactly, minding tabs and spaces:
    5: if y {
    6: 	return 1
    7: }
    ---
    Error: the text to replace is not in "$WORK/a"; read the file and copy the text exactly
    ---
    Error: the text to replace occurs 2 times in "$WORK/a" (lines 3, 6); include more of the surrounding text to pick one
    ---
    Error: invalid arguments: the text to replace is empty
    ---
    Error: invalid arguments: the old and the new text are the same
    ---
    Edited $WORK/a in 2 places
    "#);
    assert_eq!(desk.read("a"), text.replace("return 1", "return 2"));
    assert_eq!(desk.sh("ls -A"), "a\n");
}

#[test]
fn a_large_file_is_read_at_its_end_and_edited() {
    let desk = desk();
    let body = "some line\r\n".repeat(200_000);
    desk.put("big", format!("{body}last\r\nwords\r\n"));
    let end = Reply::call("read", json!({"file_path": "big", "offset": 200_001}));
    let results = desk.play([
        end,
        edit("big", "last\nwords", "the\nvery\nend"),
        Reply::bash("echo >> big"),
        edit("big", "very", ""),
    ]);
    assert!(
        results[0].contains("200001: last\n200002: words\n\n(End of file - total 200002 lines)"),
        "{results:?}"
    );
    assert!(results[3].contains("has changed"), "{results:?}");
    assert!(desk.read("big") == format!("{body}the\r\nvery\r\nend\r\n\n"));
}

#[test]
fn a_change_is_logged_with_its_diff() {
    let desk = desk();
    desk.put("src/a", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    desk.play([read("src/a"), edit("src/a", "5", "five\nV")]);
    let hunk = json!({"oldStart": 2, "newStart": 2, "old": "2\n3\n4\n5\n6\n7\n8\n", "new": "2\n3\n4\nfive\nV\n6\n7\n8\n"});
    let view = json!({"view": "diff", "path": "src/a", "added": 2, "removed": 1, "hunks": [hunk]});
    assert_eq!(desk.logged("tool/result")[1]["meta"], view);
}

#[test]
fn a_tilde_is_the_home_and_the_sandbox_still_decides() {
    let desk = desk();
    desk.put(desk.home.join("note"), "hello");
    desk.put(desk.home.join(".ssh/id_rsa"), "hello secret");
    let search = Reply::call("glob", json!({"pattern": "{note,id_rsa}", "path": "~"}));
    let results = desk.play([
        read("~/note"),
        write("~/new", "x"),
        read("~/.ssh/id_rsa"),
        search,
    ]);
    assert_snapshot!(shown(&desk, &results), @r#"
    <path>$ROOT/home/note</path>
    <type>file</type>
    <content>
    1: hello

    (End of file - total 1 lines)
    </content>
    ---
    Error: $ROOT/home/new is outside the folders that the sandbox lets you write
    [sandbox: file access denied under workspace-write mode]
    [sandbox: escalation available. If the task needs this, repeat the call once with a justification and the narrowest sandbox_permissions that will do; a refusal is final. The user can also grant one path or socket with /allow PATH or --add-dir]
    ---
    Error: the sandbox hides $ROOT/home/.ssh/id_rsa, which may hold secrets
    ---
    $ROOT/home/note
    "#);
    assert_eq!(desk.sh("ls -A"), "");
}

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
    desk.sh("mkdir odd; echo needle | tee found odd/lost; mkfifo .ignore odd/.gitignore");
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

#[test]
fn a_result_over_the_cap_is_spilled_and_can_be_read_back() {
    let desk = desk();
    desk.config("- id: spill-policy\n  config: { maxInlineBytes: 1000 }\n");
    let print = |bytes: usize| Reply::bash(format!("printf 'A%0{}dZ' 0", bytes - 2));
    let results = desk.play([print(1000), print(1001)]);
    assert!(results[0].len() == 1000 && results[0].ends_with('Z'));
    assert!(
        results[1].len() <= 1000
            && results[1].starts_with('A')
            && results[1].contains("Z\n\n(Omitted "),
        "{}",
        results[1]
    );
    let whole = saved(&results[1], "stored at: ");
    assert_eq!(whole.len(), 1001);
    let path = results[1]
        .split("stored at: ")
        .nth(1)
        .unwrap()
        .split(". Page")
        .next()
        .unwrap();
    assert!(desk.play([read(path)])[0].contains(&whole));

    desk.sh("rm -r $DSH_HOME/spill; touch $DSH_HOME/spill");
    assert_eq!(
        desk.play([print(1001)]),
        [whole],
        "what cannot be saved stays inline"
    );
}

#[test]
fn the_minimal_editor_views_creates_and_edits_inside_the_sandbox() {
    let desk = desk();
    desk.sh("mkdir -p src/deep/deeper node_modules .cache; touch src/deep/x");
    let editor = |command: &str, path: &str, mut rest: Value| {
        (rest["command"], rest["path"]) = (command.into(), desk.work.join(path).to_str().into());
        Reply::call("str_replace_editor", rest)
    };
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
