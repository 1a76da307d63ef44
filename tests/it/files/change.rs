//! `write` and `edit`.

use std::fs;

use dsh_support::{Reply, json};
use insta::assert_snapshot;

use super::{edit, read, shown, write};
use crate::desk;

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
fn f9_utf16_is_read_and_changed_as_text_and_stays_utf16() {
    let desk = desk();
    let encoded = |text: &str, pair: fn(u16) -> [u8; 2]| -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        marked.encode_utf16().flat_map(pair).collect()
    };
    let (little, big) = (u16::to_le_bytes, u16::to_be_bytes);
    let edited = desk.put("edited", encoded("中😀\r\nold\r\n", little));
    let rewritten = desk.put("rewritten", encoded("语文", big));
    desk.put("torn", b"\xff\xfe\x2d\x4e\x3d\xd8");
    let results = desk.play([
        read("edited"),
        edit("edited", " old", "x"),
        edit("edited", "old", "new\né"),
        read("torn"),
        read("rewritten"),
        write("rewritten", "a\n"),
    ]);
    assert_snapshot!(shown(&desk, &results[..4]), @r#"
    <path>$WORK/edited</path>
    <type>file</type>
    <content>
    1: 中😀
    2: old

    (The file is UTF-16. edit and write keep it so; shell tools need iconv.)
    (End of file - total 2 lines)
    </content>
    ---
    Error: the text to replace is not in "$WORK/edited". These lines are closest; copy from them exactly, minding tabs and spaces:
    2: old
    ---
    Edited $WORK/edited
    ---
    Error: "$WORK/torn" starts like UTF-16 text, but is damaged or over 16 MiB; inspect or convert it with a shell command
    "#);
    let expected = encoded("中😀\r\nnew\r\né\r\n", little);
    assert_eq!(fs::read(edited).unwrap(), expected);
    assert_eq!(fs::read(rewritten).unwrap(), encoded("a\n", big));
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
fn a_change_to_what_is_not_a_file_or_that_would_flood_the_disk_is_refused() {
    let desk = desk();
    desk.sh("mkdir folder; mkfifo pipe; seq -f a%g 3000 > a");
    let mut flood = json!({"file_path": "a", "old_string": "a", "replace_all": true});
    flood["new_string"] = "b".repeat(100_000).into();
    let results = desk.play([
        read("a"),
        write("new/", "x"),
        edit("folder", "a", "b"),
        edit("pipe", "a", "b"),
        Reply::call("edit", flood),
    ]);
    assert_snapshot!(shown(&desk, &results[1..]), @r#"
    Error: invalid arguments: file_path names a folder; give the file's name too
    ---
    Error: "$WORK/folder" is a folder, not a file
    ---
    Error: "$WORK/pipe" is a pipe, socket or device, not a regular file
    ---
    Error: "$WORK/a": the edit would add more than 256 MiB
    "#);
    assert_eq!(
        desk.sh("seq -f a%g 3000 | cmp - a; ls -A"),
        "a\nfolder\npipe\n"
    );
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
