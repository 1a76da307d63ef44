//! The user's own plugins.

use dsh_support::{Desk, Editor, Reply, until};

use super::GREEDY;
use crate::desk;

const ROW: &str = "- insert:\n    - name: ./mine.js\n";

fn answering(word: &str) -> String {
    format!(
        "export default {{ apply: (ctx) => ctx.tools.register({{ name: 'word', description: 'd', execute: () => '{word}' }}) }}"
    )
}

/// Mounts an example with the config that its opening comment gives.
fn install(desk: &Desk, name: &str, source: &str) {
    let config = source.lines().filter_map(|line| line.strip_prefix("//   "));
    desk.config(
        &Vec::from_iter(config)
            .join("\n")
            .replace("cargo test", "bash test.sh"),
    );
    desk.put(desk.dsh_home.join("plugins").join(name), source);
}

/// Saves the plugin, waits for dsh to say `notice`, and gives what its tool answers then.
fn after_saving(
    desk: &Desk,
    editor: &mut Editor,
    session: &str,
    save: impl Fn(),
    notice: &str,
) -> String {
    save();
    until(notice, || {
        (editor.process.out() + &editor.process.err()).contains(notice)
    });
    desk.model.reply([Reply::call("word", "{}")]);
    editor.prompt(session, "Go.");
    desk.model.last().results().pop().unwrap()
}

#[test]
fn a_saved_file_is_reloaded_and_a_bad_one_leaves_the_old_code_running() {
    let desk = desk();
    desk.config(ROW);
    let save = |code: &str| drop(desk.put(desk.dsh_home.join("mine.js"), code));
    save(&format!(
        "\u{feff}// Saved on Windows.\r\n{}\r\n",
        answering("first")
    ));
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    assert_eq!(
        after_saving(
            &desk,
            &mut editor,
            &session,
            || save("export default {"),
            "mine.js not reloaded: SyntaxError"
        ),
        "first"
    );
    assert_eq!(
        after_saving(
            &desk,
            &mut editor,
            &session,
            || save(&answering("second")),
            "mine.js reloaded"
        ),
        "second"
    );
}

#[test]
fn a_projects_plugin_is_reloaded_only_once_it_is_trusted_again() {
    let desk = desk();
    desk.put(".dsh/config.yml", ROW);
    let save = |word| drop(desk.put(".dsh/mine.js", answering(word)));
    save("trusted");
    desk.run(&["trust"]).ok();
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let answer = after_saving(
        &desk,
        &mut editor,
        &session,
        || save("edited"),
        "mine.js not reloaded: this project changed",
    );
    assert_eq!(answer, "trusted");
    let trust = || drop(desk.run(&["trust"]).ok());
    let answer = after_saving(&desk, &mut editor, &session, trust, "mine.js reloaded");
    assert_eq!(answer, "edited");
}

#[test]
fn a_plugin_that_cannot_start_says_where_and_why() {
    let desk = desk();
    desk.config(ROW);
    desk.run(&["-p", "Go."])
        .exits(2)
        .warns("config.yml:2")
        .warns("there is no file");
    desk.put(
        desk.dsh_home.join("mine.js"),
        "return (ctx) => {\n  ctx.nothing()\n}",
    );
    desk.run(&["-p", "Go."]).exits(2).warns("mine.js:2");
    desk.put(
        desk.dsh_home.join("mine.js"),
        "return { inject: ['absent'], apply() {} }",
    );
    desk.run(&["-p", "Go."])
        .ok()
        .warns("plugin mine.js is not running: waiting for script:absent");
}

#[test]
fn a_presets_plugins_share_a_service_that_it_isolates() {
    let desk = desk();
    let put = |name: &str, text: &str| desk.put(desk.dsh_home.join("presets").join(name), text);
    put(
        "giver.js",
        "return (ctx, config) => ctx.provide('math', { answer: () => config.n })",
    );
    put(
        "taker.js",
        "export const inject = ['math']\nexport const apply = (ctx) => ctx.systemPrompt.section({ name: 's', text: `N=${ctx.math.answer()}` })",
    );
    let rows =
        "- { name: ./taker.js, ISOLATE }\n- { name: ./giver.js, config: { n: 42 }, ISOLATE }";
    put("mine.yml", &rows.replace(", ISOLATE", ""));
    desk.run(&["--preset", "mine", "-p", "Go."])
        .exits(2)
        .warns("`script:math` would leak");
    put(
        "mine.yml",
        &rows.replace("ISOLATE", "isolate: { 'script:math': mine }"),
    );
    desk.play_with(&["--preset", "mine"], []);
    assert_eq!(desk.model.last().system(), "N=42");
}

#[test]
fn the_guard_example_denies_and_asks() {
    let desk = desk();
    install(
        &desk,
        "guard-commands.js",
        include_str!("../../../examples/plugins/guard-commands.js"),
    );
    let results =
        desk.play(["printf fine", "echo git push --force", "echo git push"].map(Reply::bash));
    assert!(
        results[0] == "fine" && results[1].starts_with("Error: denied by plugin guard-commands.js"),
        "{results:?}"
    );
    assert!(
        results[2].starts_with("Error: nobody is here to approve"),
        "{results:?}"
    );
}

#[test]
fn the_check_example_shows_only_what_failed() {
    let desk = desk();
    install(
        &desk,
        "check.js",
        include_str!("../../../examples/plugins/check.js"),
    );
    desk.put(
        "test.sh",
        "[ -e fixed ] || { seq 500; echo test b FAILED; seq 500; exit 1; }",
    );
    let results = desk.play([
        Reply::call("check", "{}"),
        Reply::bash("touch fixed"),
        Reply::call("check", "{}"),
    ]);
    assert_eq!(
        [&results[0], &results[2]],
        [
            "Failed (exit code 1):\ntest b FAILED\n1\n2\n3\n4",
            "Passed."
        ]
    );
    assert!(desk.model.last().system().contains("Call `check` before"));
}

#[test]
fn a_guard_that_ran_out_of_memory_stays_shut_until_it_is_saved_again() {
    let desk = desk();
    desk.config(ROW);
    let save = |code: &str| drop(desk.put(desk.dsh_home.join("mine.js"), code));
    save(&format!(
        "return (ctx) => {{ ctx.on('tools/pre-execute', () => {{}}); {GREEDY} }}"
    ));
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    desk.model
        .reply([Reply::call("greedy", "{}"), Reply::bash("touch unguarded")]);
    editor.prompt(&session, "Go.");
    assert!(desk.model.last().results()[1].ends_with("save its file again, or remove its row"));
    assert!(!desk.work.join("unguarded").exists());
    let mend = || save(&answering("mended"));
    assert_eq!(
        after_saving(&desk, &mut editor, &session, mend, "mine.js reloaded"),
        "mended"
    );
}

#[test]
fn a_plugin_hears_the_session_and_its_first_failure_is_reported() {
    let desk = desk();
    desk.config(ROW);
    let code = "return (ctx) => {
        const heard = []
        ctx.on('agent/session-start', ({ cwd }) => heard.push(cwd))
        ctx.on('agent/status', ({ status }) => heard.push(status))
        ctx.on('agent/pre-step', () => { throw 'no step' })
        ctx.systemPrompt.context({ name: 'c', text: 'CONTEXT-7' })
        ctx.tools.register({ name: 'heard', description: 'd', execute: () => heard.join(' ') })
    }";
    desk.put(desk.dsh_home.join("mine.js"), code);
    desk.model.reply([Reply::call("heard", "{}")]);
    let outcome = desk.run(&["-p", "Go."]).ok();
    assert_eq!(outcome.err.matches("no step").count(), 1);
    let last = desk.model.last();
    assert_eq!(last.results(), [format!("{} running", desk.work.display())]);
    assert!(last.said().contains("CONTEXT-7"));
}

#[test]
fn a_guard_that_is_saved_with_a_missing_service_stays_shut() {
    let desk = desk();
    desk.config(ROW);
    let guard = "export const apply = (ctx) => ctx.on('tools/pre-execute', () => {})";
    let save = |code: &str| drop(desk.put(desk.dsh_home.join("mine.js"), code));
    save(guard);
    let mut editor = Editor::start(&desk);
    let session = editor.new_session(&desk);
    let waiting = || save(&format!("export const inject = ['absent']\n{guard}"));
    let result = after_saving(&desk, &mut editor, &session, waiting, "mine.js reloaded");
    assert!(
        result.contains("guards tool calls and is not running"),
        "{result}"
    );
}
