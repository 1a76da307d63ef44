use std::io::Write;
use std::process::Stdio;

use dsh_support::{Desk, Outcome, Reply, Running};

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
