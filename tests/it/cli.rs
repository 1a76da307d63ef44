//! The command line, apart from any front end.

use crate::desk;

#[test]
fn help_version_completions_and_the_man_page_need_no_config() {
    let desk = desk();
    desk.config("not: [valid");
    assert!(
        desk.run(&["--help"])
            .ok()
            .out
            .contains("dsh -p \"fix the failing test\"")
    );
    assert_eq!(
        desk.run(&["--version"]).ok().out,
        concat!("dsh ", env!("CARGO_PKG_VERSION"), "\n")
    );
    assert!(desk.run(&["man"]).ok().out.contains(".TH dsh 1"));
    desk.put("dsh.bash", desk.run(&["completions", "bash"]).ok().out);
    let offered = desk.sh("source dsh.bash; COMP_WORDS=(dsh --verif); COMP_CWORD=1; _dsh dsh --verif dsh; echo ${COMPREPLY[@]}");
    assert_eq!(offered, "--verify\n");
}

#[test]
fn a_wrong_command_line_exits_2_and_says_what_to_do() {
    let desk = desk();
    let check = |args: &[&str], advice: &str| drop(desk.run(args).exits(2).warns(advice));
    check(&["--modle", "x"], "--model");
    check(&["-c", "--fork", "x"], "cannot be used with");
    check(&["-C", "nowhere", "-p", "Go."], "cannot work in nowhere");
    check(&["--profile", "headles", "Go."], "did you mean `headless`?");
    check(&["--profile", "../config", "Go."], "unknown profile");
    check(
        &["--patch", "gone.yml", "-p", "Go."],
        "gone.yml: there is no such file",
    );
    check(
        &["--dump-default-config", "--patch", "x.yml"],
        "cannot be used with",
    );
    check(&["-p", "trust"], "put `--` before it");
    check(&["--dump-config", "trust"], "takes no task");
    check(&["doctr"], "did you mean `dsh doctor`?");
    check(&["--profile", "tui"], "needs a terminal");
    assert!(desk.model.requests().is_empty());
}

#[test]
fn doctor_reports_each_need_with_its_fix_and_never_the_key() {
    let mut desk = desk();
    let report = desk.run(&["doctor"]).ok().out;
    for line in [
        "key         DEEPSEEK_API_KEY from the environment",
        "accepts the key",
        " enforcement",
        "workspace-write in",
        "warn terminal",
    ] {
        assert!(report.contains(line), "no {line:?} in\n{report}");
    }
    assert!(!report.contains(dsh_support::KEY));

    desk.env.remove("DEEPSEEK_API_KEY");
    desk.put(".mcp.json", "{}");
    let report = desk.run(&["doctor"]).exits(1).out;
    assert!(
        report.contains("fix: run `dsh login`")
            && report.contains("fix: review .mcp.json, then run `dsh trust`"),
        "{report}"
    );
}

#[test]
fn the_debug_log_goes_to_stderr_and_holds_no_key() {
    let mut desk = desk();
    desk.set_env("DSH_LOG", "trace");
    let outcome = desk.run(&["-p", "Go."]).ok().warns("mounted");
    assert!(outcome.out == "DONE\n" && !outcome.err.contains(dsh_support::KEY));
}

#[test]
fn the_terminal_keeps_its_debug_log_in_a_private_file() {
    let mut desk = desk();
    desk.set_env("DSH_LOG", "debug");
    let window = desk.window((80, 24), &["Go."]);
    assert!(!window.shows("DONE").text().contains("mounted"));
    assert!(
        desk.read(desk.dsh_home.join("debug.log"))
            .contains("mounted")
    );
    assert_eq!(
        desk.sh("find $DSH_HOME/debug.log -perm 600 | wc -l").trim(),
        "1"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_whose_name_is_not_utf8_is_refused_at_once() {
    let desk = desk();
    desk.sh(r"mkdir $'caf\xe9'; ln -s caf* link");
    desk.run(&["-C", "link", "-p", "Go."])
        .exits(2)
        .warns("rename the folder");
}
