use std::io::Write;
use std::process::Stdio;

use dsh_support::{Desk, KEY, Outcome, Reply, Running, json};

fn keyless() -> Desk {
    let mut desk = crate::desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    desk
}

fn login(desk: &Desk, typed: &str, reply: Reply) -> Outcome {
    desk.model.script(move |_| reply.clone());
    let mut running = Running::spawn(desk.command(&["login"]).stdin(Stdio::piped()));
    running.take_stdin().write_all(typed.as_bytes()).unwrap();
    running.wait()
}

fn key_in_use(desk: &Desk) -> String {
    desk.play([]);
    desk.model.last().headers["authorization"].replace("Bearer ", "")
}

#[test]
fn each_source_gives_way_to_the_one_above() {
    let mut desk = keyless();
    let missing = desk
        .run(&["-p", "Go."])
        .exits(1)
        .warns("set DEEPSEEK_API_KEY or run `dsh login");
    assert_eq!(missing.err.lines().count(), 1);

    desk.put(desk.dsh_home.join(".env"), "DEEPSEEK_API_KEY=from-home");
    desk.put(".env", "DEEPSEEK_API_KEY=${HOME}");
    assert_eq!(key_in_use(&desk), "from-home");
    desk.put(".env", "\u{feff}export DEEPSEEK_API_KEY=\"from-project\"\r\nnot a line\r\nDEEPSEEK_BASE_URL=x\r\nPATH=\r\n");
    assert_eq!(key_in_use(&desk), "from-project");
    login(&desk, "\n stored \r\n", Reply::done())
        .ok()
        .warns("The key works");
    assert_eq!(key_in_use(&desk), "stored");
    desk.run(&["login", "--remove"]).ok();
    assert_eq!(key_in_use(&desk), "from-project");
    desk.set_env("DEEPSEEK_API_KEY", " from-env\n");
    assert_eq!(key_in_use(&desk), "from-env");
    desk.run(&["login"]).exits(1).warns("unset it first");
}

#[test]
fn login_stores_any_key_but_a_rejected_one() {
    let desk = keyless();
    let store = desk.dsh_home.join(".credentials.yaml");
    let rejected = login(&desk, "hush-1", Reply::error(401, "no such key: hush-1"))
        .exits(1)
        .warns("rejected");
    let spaced = login(&desk, "hush 2", Reply::done())
        .exits(1)
        .warns("no spaces");
    assert!(!store.exists() && !(rejected.err + &spaced.err).contains("hush"));
    login(&desk, "hush-3", Reply::error(402, "Insufficient Balance"))
        .ok()
        .warns("no balance");
    login(&desk, "hush-4", Reply::error(503, "down"))
        .ok()
        .warns("could not be checked");
    assert_eq!(
        desk.read(&store),
        "version: 1\nrefs:\n  DEEPSEEK_API_KEY: \"hush-4\"\n"
    );
    assert_eq!(key_in_use(&desk), "hush-4");

    desk.sh("chmod 640 $DSH_HOME/.credentials.yaml");
    desk.run(&["-p", "Go."]).exits(2).warns("chmod 600");
}

#[test]
fn a_key_in_config_is_refused_unquoted() {
    let desk = keyless();
    desk.config("- id: llm-deepseek\n  config: { apiKeyEnv: sk-hush }");
    assert!(
        !desk
            .run(&["-p", "Go."])
            .exits(2)
            .warns("not the key itself")
            .err
            .contains("hush")
    );
}

#[test]
fn a_key_in_a_file_is_masked_in_results_and_never_replaced_by_its_mask() {
    const LINE: &str = "DEEPSEEK_API_KEY=[key hidden by dsh]";
    let mut desk = keyless();
    desk.put(".env", format!("DEEPSEEK_API_KEY={KEY}\nPORT=1\n"));
    let edit = |old: &str, new: &str| {
        let arguments = json!({ "file_path": ".env", "old_string": old, "new_string": new });
        Reply::call("edit", arguments)
    };
    let results = desk.play([
        Reply::call("read", json!({ "file_path": ".env" })),
        Reply::call("grep", json!({ "pattern": "KEY", "path": ".env" })),
        Reply::bash("cat .env"),
        Reply::call("write", json!({ "file_path": ".env", "content": LINE })),
        edit("PORT=1", LINE),
        Reply::bash(format!("echo '{LINE}' > .env")),
        edit("PORT=1", "PORT=2"),
    ]);
    for shown in &results[..3] {
        assert!(shown.contains(LINE), "{shown}");
    }
    for refused in &results[3..6] {
        assert!(refused.contains("stands for a real key"), "{refused}");
    }
    assert_eq!(
        desk.read(".env"),
        format!("DEEPSEEK_API_KEY={KEY}\nPORT=2\n")
    );

    desk.set_env("DSH_TOOLS_MODE", "code");
    let code = "return JSON.stringify(await tools.read({ file_path: '.env' })).toUpperCase()";
    let script = Reply::call("run_code", json!({ "code": code, "description": "Read" }));
    let results = desk.play_with(&["-c"], [script]);
    assert!(results[7].contains(&LINE.to_uppercase()), "{results:?}");
    assert!(!desk.read(desk.log_path()).contains(KEY));
}

#[test]
fn a_key_file_that_cannot_be_read_is_named() {
    let desk = keyless();
    desk.put(".env", "PORT=1\rDEEPSEEK_API_KEY=old-mac\r");
    assert_eq!(key_in_use(&desk), "old-mac");
    desk.put(".env", b"\xff\xfeA\0=\0b\0");
    desk.run(&["-p", "Go."])
        .exits(1)
        .warns(".env: it is UTF-16");
    desk.sh("mkfifo -m 600 $DSH_HOME/.credentials.yaml");
    desk.run(&["-p", "Go."])
        .exits(2)
        .warns("it is a folder, pipe");
}

#[test]
fn a_stored_key_is_masked_although_it_is_not_in_use() {
    let desk = crate::desk();
    desk.sh("umask 77; echo 'OTHER: sk-other-0123456789' | tee copy > $DSH_HOME/.credentials.yaml");
    let results = desk.play([Reply::call("read", json!({ "file_path": "copy" }))]);
    assert!(results[0].contains("OTHER: [key hidden by dsh]"));
}

#[test]
fn login_on_a_terminal_hides_the_key_and_restores_the_echo() {
    let desk = keyless();
    desk.run(&["login", "sk-hush"])
        .exits(2)
        .warns("name one of these providers");
    desk.run(&["login"]).exits(2).warns("no key was given");
    let window = desk.shell_window((100, 20), "$0 login; read");
    window.shows("(not shown)").press("hush-5\r");
    window.shows("Stored as");
    assert!(window.is_cooked() && !window.received().contains("hush"));
    assert_eq!(key_in_use(&desk), "hush-5");
}
