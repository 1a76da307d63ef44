//! What `dsh doctor` says of a machine that lacks something.

use dsh_support::{Reply, json};

use crate::desk;

#[track_caller]
fn check(report: &str, lines: &[&str]) {
    for line in lines {
        assert!(report.contains(line), "no {line:?} in\n{report}");
    }
}

#[test]
fn a_refused_key_and_a_silent_local_server_fail_with_their_fixes() {
    let desk = desk();
    for (status, fix) in [(401, "with a valid key"), (402, "add credit")] {
        desk.model.reply([Reply::error(status, "no")]);
        check(&desk.run(&["doctor"]).exits(1).out, &["FAIL endpoint", fix]);
    }
    let local = || desk.run(&["--model", "llama-cpp/m", "doctor"]);
    check(&local().exits(1).out, &["lists no models"]);
    for path in ["/models", "/v1/models"] {
        let models = Reply::json(&json!({ "data": [{ "id": "m" }] }));
        desk.model.page(path, models);
    }
    check(&local().ok().out, &["ok   key", ", 1 model\n"]);
}

#[test]
fn a_partial_sandbox_warns_and_none_fails() {
    let desk = desk();
    desk.config("- { id: world-local, config: { backends: [landlock] } }");
    let report = desk.run(&["doctor"]).ok().out;
    check(&report, &["warn sandbox", "it cannot stop:", "config.yml"]);
    desk.config("- { id: world-local, config: { backends: [landlock], maxLandlockAbi: 0 } }");
    let report = desk.run(&["doctor"]).exits(1).out;
    check(&report, &["FAIL sandbox", "fix: landlock: "]);
}

#[test]
fn a_misnamed_config_lapsed_trust_and_the_terminal_are_reported() {
    let mut desk = desk();
    desk.put(desk.dsh_home.join("config.yaml"), "[]");
    desk.put(".mcp.json", "{}");
    desk.run(&["trust"]).ok();
    desk.window((200, 30), &["doctor"])
        .shows("config.yaml is not read")
        .shows(" is trusted")
        .shows("xterm-256color, C.UTF-8");
    desk.put(".mcp.json", "{ }");
    desk.set_env("LANG", "C");
    desk.window((200, 30), &["doctor"])
        .shows(".mcp.json changed since you trusted")
        .shows("fix: export LC_ALL=C.UTF-8");
}

#[test]
fn an_unknown_preset_is_a_fault() {
    let report = desk().run(&["doctor", "--preset", "nope"]).exits(1).out;
    assert!(report.contains("FAIL preset"), "{report}");
}
