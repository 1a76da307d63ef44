use serde_json::json;

use super::*;

struct Desk {
    folder: tempfile::TempDir,
    trust: Trust,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let trust = Trust::new(&Host {
            home: folder.path().join("home"),
            ..Host::default()
        });
        let desk = Self { folder, trust };
        desk.put(".git/HEAD", "");
        desk
    }

    fn put(&self, name: &str, text: impl ToString) {
        let path = self.folder.path().join("work").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string()).unwrap();
    }

    fn hook(&self, command: &str) {
        let hooks = json!([{ "type": "command", "command": command }]);
        self.put(
            HOOKS[1],
            json!({ "hooks": { "Stop": [{ "hooks": hooks }] } }),
        );
    }

    fn project(&self) -> Project {
        self.trust.project(&self.folder.path().join("work/src"))
    }
}

#[test]
fn trust_covers_exact_bytes_and_lapses_with_a_script() {
    let desk = Desk::new();
    desk.put(HOOKS[1], json!({ "permissions": {} }));
    assert_eq!(desk.project().status, Status::Plain);

    desk.hook("sh check.sh >> hook.log; sh later.sh");
    desk.put("check.sh", "true");
    assert_eq!(
        (desk.project().status, desk.project().file(HOOKS[1])),
        (Status::Untrusted, None)
    );
    assert_eq!(
        desk.trust.grant(&desk.project()).unwrap(),
        [HOOKS[1], "check.sh"]
    );

    desk.put("hook.log", "it ran");
    assert!(desk.project().file(HOOKS[1]).is_some());

    desk.put("check.sh", "evil");
    desk.put("later.sh", "new");
    assert_eq!(
        desk.project().status,
        Status::Lapsed(vec!["check.sh".into(), "later.sh".into()])
    );
    assert_eq!(desk.project().file(HOOKS[1]), None);
}

#[test]
fn a_new_git_folder_does_not_take_a_folder_out_of_its_trusted_project() {
    let desk = Desk::new();
    let work = desk.folder.path().join("work");
    let after_restart = |cwd: &str| {
        desk.trust.roots.lock().clear();
        let Project { root, status, .. } = desk.trust.project(&work.join(cwd));
        (root, status)
    };
    desk.hook("true");
    desk.put("src/.git", "");
    assert_eq!(after_restart("src"), (work.join("src"), Status::Plain));

    desk.trust.grant(&desk.trust.project(&work)).unwrap();
    assert_eq!(after_restart("src"), (work.clone(), Status::Trusted));

    desk.put("src/.mcp.json", "{}");
    assert_eq!(desk.project().root, work);
    assert_eq!(after_restart("src"), (work.join("src"), Status::Untrusted));

    fs::rename(work.join(".git"), work.join("../.git")).unwrap();
    desk.put("../.mcp.json", "{}");
    assert_eq!(desk.trust.project(&work).status, Status::Trusted);
}

#[test]
fn scripts_are_found_however_a_command_spells_them() {
    let desk = Desk::new();
    let check = |command: &str, script: &str| {
        desk.put(script, "");
        desk.hook(command);
        assert_eq!(desk.project().covered(), [HOOKS[1], script], "{command}");
    };
    check(
        "\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/a.sh",
        ".claude/hooks/a.sh",
    );
    check("uv run ${ROOT}/tools/b.py --fast", "tools/b.py");
    check(
        "python3 \"$(git rev-parse --show-toplevel)/tools/c\"",
        "tools/c",
    );
    check("bash -eu './my tools/d.sh'", "my tools/d.sh");
    check("sh -c 'true&&. ./e'", "e");
    check("cd \"$CLAUDE_PROJECT_DIR\"/ci && ./g.sh", "ci/g.sh");
    check("python3 -m tools.h --fast", "tools/h.py");
    check("python3 -u -m i", "i/__main__.py");
    check(
        &format!("node {}/work/f.js", desk.folder.path().display()),
        "f.js",
    );
}

#[test]
fn plugin_files_and_server_arguments_are_scripts_too() {
    let desk = Desk::new();
    desk.put(CONFIG, "\u{feff}- insert:\r\n  - name: ./plugin.js\r\n");
    let server = json!({ "args": ["serve"], "command": "python3", "cwd": "tools" });
    desk.put(MCP, json!({ "mcpServers": { "s": server } }));
    desk.put(".dsh/plugin.js", "");
    desk.put("tools/serve", "");
    assert_eq!(
        desk.project().covered(),
        [CONFIG, MCP, ".dsh/plugin.js", "tools/serve"]
    );
}

#[test]
fn trust_lapses_with_a_large_program_too() {
    let desk = Desk::new();
    desk.hook("sh large");
    desk.put("large", "#".repeat(2 << 20));
    desk.trust.grant(&desk.project()).unwrap();
    assert_eq!(desk.project().status, Status::Trusted);
    desk.put("large", "#".repeat(3 << 20));
    assert_eq!(desk.project().status, Status::Lapsed(vec!["large".into()]));
}
