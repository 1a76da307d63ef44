//! Code mode.

use dsh_support::{Desk, Reply, json};
use insta::assert_snapshot;

use super::interrupt;
use crate::desk;

fn program(code: &str) -> Reply {
    Reply::call(
        "run_code",
        json!({ "code": code, "description": "Run a program" }),
    )
}

fn run(desk: &Desk, programs: &[&str]) -> String {
    desk.play_with(
        &["--preset", "code"],
        programs.iter().map(|code| program(code)),
    )
    .join("\n---\n")
}

#[test]
fn the_mode_decides_what_is_offered_and_a_direct_call_gets_a_hint() {
    let mut desk = desk();
    desk.play([]);
    assert!(
        !desk.model.last().tools().contains(&"run_code")
            && !desk.model.last().system().contains("ToolArgsMap")
    );
    assert_eq!(
        desk.play_with(&["--preset", "code"], [Reply::bash("touch ran")]),
        [r#"Error: unknown tool "bash"; call it from `run_code`, as `await tools["bash"](args)`"#]
    );
    let request = desk.model.last();
    assert_eq!(request.tools(), ["run_code"]);
    assert!(
        request
            .system()
            .contains("glob: {root: string, paths: string[]")
            && !desk.work.join("ran").exists()
    );
    desk.set_env("DSH_TOOLS_MODE", "both");
    assert_eq!(
        desk.play([Reply::bash("printf 1"), program("return 2")]),
        ["1", "2"]
    );
    desk.set_env("DSH_TOOLS_MODE", "cod");
    desk.run(&["-p", "Go."])
        .exits(2)
        .warns("did you mean `code`?");
}

#[test]
fn a_program_gets_values_and_reports_its_log_and_its_result() {
    let desk = desk();
    desk.put("a.txt", "one\ntwo\n");
    let programs = [
        "const { lines } = await tools.read({ file_path: 'a.txt' })\nconsole.log('got', lines.length, new Set([1]))\nreturn lines[1]",
        "try { await tools.nothing({}) } catch (e) { return `${e instanceof ToolCallError} ${e.toolName} ${e.code}` }",
        "return '😀'.slice(0, 1) + new TextDecoder().decode(new TextEncoder().encode('é')) + btoa('a')",
        "globalThis.kept = 1",
        "return [typeof kept, typeof process, typeof Buffer, typeof std, typeof os].join()",
    ];
    assert_snapshot!(run(&desk, &programs), @r#"
    got 2 [1]
    {
      "number": 2,
      "text": "two"
    }
    ---
    true nothing UNKNOWN_TOOL
    ---
    �éYQ==
    ---
    (run_code completed with no output)
    ---
    undefined,undefined,undefined,undefined,undefined
    "#);
    let (started, ended) = (
        &desk.logged("tool/code-dispatch-start")[0],
        &desk.logged("tool/code-dispatch")[0],
    );
    assert_eq!(
        started["subCallId"],
        format!("{}:code:1", started["parentCallId"].as_str().unwrap())
    );
    assert_eq!(
        (&ended["subCallId"], &ended["isError"]),
        (&started["subCallId"], &json!(false))
    );
}

#[test]
fn every_bad_program_is_a_clear_error_and_its_log_survives() {
    let desk = desk();
    desk.config("- id: tool-presentation\n  config: { maxMemoryMb: 64 }");
    let programs = [
        "const a = 1\nconst n: number = 2",
        "console.log('before')\nawait tools.read({})",
        "const a = []; for (;;) a.push('x'.repeat(1e6) + a.length)",
        "return 'x'.repeat(17 << 20)",
        "return { total: 1n }",
        "await fetch('x')",
        "await import('fs')",
        "await tools.run_code({ code: '', description: 'd' })",
    ];
    assert_snapshot!(run(&desk, &programs), @r#"
    Error: code run failed (exception): SyntaxError: missing initializer for variable
        at code:2
    Write plain JavaScript, with no types, import or export.
    ---
    Error: code run failed (exception): ToolCallError: invalid arguments: missing field `file_path`
        at code:2
    Captured output:
    before
    ---
    Error: code run failed (exception): InternalError: out of memory
    ---
    Error: code run failed (output-limit): the value is larger than 16 MiB
    ---
    Error: code run failed (invalid-output): not JSON: `total` holds a bigint
    ---
    Error: code run failed (exception): ReferenceError: fetch is not available; reach files and the network through `tools`
        at code:1
    ---
    Error: code run failed (exception): ReferenceError: could not load module 'fs'
    ---
    Error: code run failed (exception): ToolCallError: unknown tool "run_code"
        at code:1
    "#);
    desk.config("- id: tool-presentation\n  config: { maxBusyMs: 500 }");
    assert_snapshot!(run(&desk, &["console.log('before'); for (;;);"]), @r"
    Error: code run failed (timeout): it computed for more than 500 ms without finishing
    Captured output:
    before
    ");
    desk.config("- id: tool-presentation\n  config: { maxWallMs: 200 }");
    assert_eq!(
        run(
            &desk,
            &["await tools.bash({ command: 'sleep 300', description: 'd' })"]
        ),
        "Error: code run failed (timeout): it took more than 200 ms in all"
    );
}

#[test]
fn changes_run_in_order_and_what_is_not_awaited_is_cancelled() {
    let desk = desk();
    let sh = "const sh = (command) => tools.bash({ command, description: 'd' });";
    let ordered = format!(
        "{sh} await Promise.all([sh('sleep 0.1; echo 1 >>f'), sh('echo 2 >>f'), sh('echo 3 >>f')])"
    );
    let hasty = format!("{sh} sh('sleep 300'); sh('touch late'); return 'bye'");
    assert_eq!(
        run(&desk, &[&ordered, &hasty]),
        "(run_code completed with no output)\n---\nbye\n[2 unfinished tool call(s) cancelled; await every call]"
    );
    assert_eq!(
        (desk.read("f"), desk.work.join("late").exists()),
        ("1\n2\n3\n".into(), false)
    );
    assert_eq!(
        desk.logged("tool/code-dispatch-start").len(),
        desk.logged("tool/code-dispatch").len()
    );
}

#[test]
fn sub_calls_meet_the_sandbox_and_approvals() {
    let desk = desk();
    let outside = desk.root.join("outside");
    let write = |more| {
        format!(
            "await tools.write({{ file_path: {outside:?}, content: 'x', {more} }}).catch((e) => console.log(e.name))"
        )
    };
    let results = run(
        &desk,
        &[
            &write(""),
            &write("sandbox_permissions: 'danger-full-access', justification: 'j'"),
        ],
    );
    assert_eq!(
        (&*results, outside.exists()),
        ("ToolCallError\n---\nToolCallError", false)
    );
    assert_eq!(desk.logged("approval/decided")[0]["outcome"], "unavailable");
}

#[test]
fn an_endless_loop_can_be_interrupted() {
    let desk = desk();
    let endless = program("await tools.write({ file_path: 'up', content: '' }); for (;;);");
    assert_eq!(
        interrupt(&desk, "code", vec![endless], || desk
            .work
            .join("up")
            .exists()),
        "Error: code run failed (abort): interrupted"
    );
}

#[test]
fn the_terminal_shows_sub_calls_and_esc_ends_a_loop() {
    let desk = desk();
    desk.model.reply([program("await tools.bash({ command: 'echo $((6 * 7))-shown', description: 'd' }); console.log('spinning'); for (;;);")]);
    let window = desk.window((100, 30), &["--preset", "code", "Go."]);
    window.shows("42-shown").shows("spinning").press("\x1b");
    window.shows("code run failed (abort)");
}

#[test]
fn a_subagent_with_an_allow_list_keeps_run_code() {
    let desk = desk();
    desk.config("- id: tool-subagent\n  config: { toolFilter: { allow: [read] } }");
    run(
        &desk,
        &[
            "return tools.subagent({ description: 'd', prompt: 'p' })",
            "return Object.keys(tools).join()",
        ],
    );
    assert_eq!(desk.model.requests()[2].results(), ["read"]);
}
