//! The `lsp` tool and diagnostics, against a small server written in bash.

use dsh_support::{Desk, Reply, json};
use insta::assert_snapshot;

use crate::{
    desk,
    files::{shown, write},
};

/// Reports each word that starts with `bad`, and misbehaves as the open file tells it to.
const SERVER: &str = r#"
export LC_ALL=C
say() { printf 'noise\nContent-Length: %d\r\n\r\n%s' ${#1} "$1"; }
field() { [[ $body =~ \"$1\":\"?([^\",}]*) ]] && echo "${BASH_REMATCH[1]}"; }
at() { echo "{\"start\":{\"line\":$1,\"character\":$2}}"; }
answer() { say "{\"id\":$(field id),\"result\":$1}"; }
echo >> starts; touch ../escaped
while read -r _ length && read -r _; do
  body=$(dd bs=1 count=${length%$'\r'} 2>/dev/null)
  case $(field method) in
    initialize) answer '{"capabilities":{"definitionProvider":true,"referencesProvider":{},"hoverProvider":true,"diagnosticProvider":'${ASK_ME:-false}'}}'
      say '{"id":"s","method":"workspace/configuration","params":{"items":[{"section":"toy.style"}]}}' ;;
    '') echo "$body" > asked ;;
    */didOpen | */didChange)
      text=$(field text) found=
      [[ $text == *crash* ]] && { echo 'out of cheese' >&2; exit 9; }
      [[ $text == *hang* ]] && exec sleep 300
      for word in $text; do [[ $word == bad* ]] && found+=",{\"range\":$(at 0 4),\"message\":\"$word\"}"; done
      [[ $ASK_ME ]] || say "{\"method\":\"textDocument/publishDiagnostics\",\"params\":{\"uri\":\"$(field uri)\",\"diagnostics\":[${found#,}]}}" ;;
    */definition) answer "{\"uri\":\"$(field uri)\",\"range\":$(at $(field line) $(field character))}" ;;
    */diagnostic) answer "{\"kind\":\"full\",\"items\":[${found#,}]}" ;;
    */references) [[ $text == deep ]] && answer "$(printf '[%.0s' {1..500}; printf ']%.0s' {1..500})" || answer '"nonsense"' ;;
    */hover) answer '{"contents":["a word",{"language":"toy","value":"its type"}]}' ;;
  esac
done
"#;

fn configured(more: &str) -> Desk {
    let desk = desk();
    let server = desk.put(desk.root.join("server.sh"), SERVER);
    let toy = json!({"command": "bash", "args": [server], "extensionToLanguage": {".toy": "toy"}, "configuration": {"toy": {"style": "bold"}}});
    let absent = json!({"command": "no-such-server", "extensionToLanguage": {"none": "none"}});
    desk.config(&format!(
        "- id: lsp\n  config: {{ {more}, servers: {{ toy: {toy}, absent: {absent} }} }}\n"
    ));
    desk
}

fn ask(operation: &str, path: &str) -> Reply {
    Reply::call(
        "lsp",
        json!({"operation": operation, "file_path": path, "line": 1, "character": 3}),
    )
}

#[test]
fn the_tool_is_offered_only_with_a_server_which_starts_only_when_used() {
    let (plain, desk) = (desk(), configured("diagnosticsTimeoutMs: 0"));
    plain.play([]);
    desk.play([write("a.toy", "bad")]);
    assert!(
        !plain.model.last().tools().contains(&"lsp") && desk.model.last().tools().contains(&"lsp")
    );
    assert!(!desk.work.join("starts").exists());
}

#[test]
fn one_confined_server_answers_and_each_failure_is_explained() {
    let desk = configured("diagnosticsTimeoutMs: 0");
    for name in ["a b.toy", "a.txt", "a.none", "../outside.toy"] {
        desk.put(name, "fine");
    }
    let operations = [
        "goToDefinition",
        "hover",
        "findReferences",
        "goToImplementation",
    ]
    .map(|operation| ask(operation, "a b.toy"));
    let results = desk.play(
        operations
            .into_iter()
            .chain(["a.txt", "a.none", "../outside.toy"].map(|path| ask("hover", path))),
    );
    assert_snapshot!(shown(&desk, &results), @r#"
    a b.toy:1:3
    ---
    a word

    its type
    ---
    Error: the language server's answer makes no sense: it is not in a form that the protocol allows
    ---
    Error: the language server does not offer this operation; use grep
    ---
    Error: no language server takes a.txt; use grep
    ---
    Error: the language server did not start: no-such-server was not found; install it or put it on PATH
    ---
    Error: the file is outside the workspace, which is all that the language server knows
    "#);
    assert_eq!(desk.read("starts"), "\n");
    assert!(desk.read("asked").contains(r#""result":["bold"]"#));
    assert!(!desk.root.join("escaped").exists());
}

#[test]
fn a_change_is_followed_by_the_diagnostics_that_it_brought() {
    let desk = configured("diagnosticsTimeoutMs: 60000");
    desk.put("a.toy", "badOld one two");
    let edit = |old: &str, new: &str| {
        Reply::call(
            "edit",
            json!({"file_path": "a.toy", "old_string": old, "new_string": new}),
        )
    };
    let results = desk.play([
        Reply::call("read", json!({"file_path": "a.toy"})),
        edit("one", "badNew"),
        edit("two", "2"),
    ]);
    assert_snapshot!(shown(&desk, &results[1..]), @r#"
    Edited $WORK/a.toy

    New diagnostics from toy:
    1:5 error: badNew
    ---
    Edited $WORK/a.toy
    "#);
}

#[test]
fn a_server_that_waits_to_be_asked_for_diagnostics_is_asked() {
    let mut desk = configured("diagnosticsTimeoutMs: 60000");
    desk.set_env("ASK_ME", "true");
    let results = desk.play([write("a.toy", "badWord")]);
    assert!(
        results[0].ends_with("from toy:\n1:5 error: badWord"),
        "{results:?}"
    );
}

#[test]
fn a_question_that_no_server_could_answer_starts_none() {
    let desk = configured("diagnosticsTimeoutMs: 0");
    desk.put("empty.toy", "");
    desk.put("large.toy", "x".repeat(4_000_001));
    let results = desk.play(["empty.toy", "large.toy", "no.toy"].map(|path| ask("hover", path)));
    assert_snapshot!(shown(&desk, &results), @r#"
    Error: invalid arguments: the file has only 0 lines
    ---
    Error: the file is over 4 MB, too large for the language server
    ---
    Error: "$WORK/no.toy" does not exist
    "#);
    assert!(!desk.work.join("starts").exists());
}

#[test]
fn diagnostics_follow_the_file_in_use_and_are_capped() {
    let desk = configured("diagnosticsTimeoutMs: 60000");
    let results = desk.play([write("a.toy", "badA"), write("b.toy", &"badB ".repeat(23))]);
    assert!(results[1].ends_with("error: badB\n(3 more)"), "{results:?}");
    assert!(results[0].contains("badA") && !results[1].contains("badA"));
}

#[test]
fn an_answer_is_not_parsed_beyond_what_is_needed_of_it() {
    let desk = configured("diagnosticsTimeoutMs: 0");
    desk.put("a.toy", "deep");
    let results = desk.play([ask("findReferences", "a.toy")]);
    assert!(results[0].contains("makes no sense"), "{results:?}");
}

#[test]
fn a_server_that_crashes_is_tried_twice_and_then_serves_the_next_call() {
    let desk = configured("diagnosticsTimeoutMs: 0");
    desk.put("a.toy", "crash");
    desk.put("b.toy", "fine");
    let results = desk.play([ask("hover", "a.toy"), ask("goToDefinition", "b.toy")]);
    assert!(
        results[0].contains("stopped: exit code: 9") && results[0].ends_with("out of cheese"),
        "{results:?}"
    );
    assert_eq!([&results[1], &desk.read("starts")], ["b.toy:1:3", "\n\n\n"]);
}

#[test]
fn a_server_that_hangs_or_is_missing_does_not_hold_up_a_change() {
    let desk = configured("diagnosticsTimeoutMs: 500");
    desk.model
        .reply([write("a.none", "x"), write("a.toy", "hang")]);
    desk.run(&["-p", "Go."])
        .ok()
        .warns("No diagnostics from absent");
    assert!(
        desk.model
            .last()
            .results()
            .iter()
            .all(|text| text.ends_with("Created file\n</content>"))
    );
}

#[test]
fn clangd_navigates_and_reports_a_new_error() {
    let desk = desk();
    desk.config("- id: lsp\n  config:\n    diagnosticsTimeoutMs: 30000\n    servers:\n      clangd: { command: clangd, extensionToLanguage: { .c: c, .h: c } }\n");
    desk.put("area.h", "int area(int w, int h);\n");
    desk.put("main.c", "#include \"area.h\"\nint a = old_mistake;\nint main(void) { /* 😀 */ return area(2, 3) + area(4, 5); }\n");
    let ask = |operation| {
        Reply::call(
            "lsp",
            json!({"operation": operation, "file_path": "main.c", "line": 3, "character": 34}),
        )
    };
    let results = desk.play([
        Reply::call("read", json!({"file_path": "main.c"})),
        Reply::call(
            "edit",
            json!({"file_path": "main.c", "old_string": "area(4, 5)", "new_string": "area(4)"}),
        ),
        Reply::call(
            "edit",
            json!({"file_path": "main.c", "old_string": "area(4)", "new_string": "area(4, 4)"}),
        ),
        ask("goToDefinition"),
        ask("findReferences"),
        ask("hover"),
    ]);
    assert!(results[1].contains("error: Too few arguments") && !results[1].contains("old_mistake"));
    assert!(!results[2].contains("diagnostics"));
    assert_eq!(results[3], "area.h:1:5");
    assert!(
        results[4].contains("main.c:3:34\nmain.c:3:47")
            && results[5].contains("int area(int w, int h)")
    );
}
