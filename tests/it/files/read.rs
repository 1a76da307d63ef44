//! `read`.

use dsh_support::{Reply, json};
use insta::assert_snapshot;

use super::{read, shown, write};
use crate::desk;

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
    Error: "$WORK/binary" holds NUL bytes: it is binary, or UTF-16 with no byte order mark; inspect or convert it with a shell command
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
