//! Settings as editors save them and people type them.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::desk;

const CONFIG: &str = "# Réglages\n- id: persona\n  config:\n    append: from-config-é\n";
const HOOKS: &str = r#"{"hooks": {"UserPromptSubmit": [
  {"hooks": [{"type": "command", "command": "echo from-hook-é"}]}
]}}
"#;
const MCP: &str = r#"{"mcpServers": {
  "from-mcp": {"command": "false", "args": ["café"]}
}}
"#;
const SKILL: &str = "---\nname: ship\ndescription: from-skill-é\n---\nFirst.\n";

fn check(save: fn(&str) -> String) {
    let mut desk = desk();
    desk.env.remove("DEEPSEEK_API_KEY");
    let files = [
        ("config.yml", CONFIG),
        ("hooks.json", HOOKS),
        ("skills/ship/SKILL.md", SKILL),
        ("AGENTS.md", "# Règles\nfrom-instructions-é\n"),
        (".env", "# Clé\nexport DEEPSEEK_API_KEY=\"sk-from-env\"\n"),
    ];
    for (name, text) in files {
        desk.put(desk.dsh_home.join(name), save(text));
    }
    assert_eq!(desk.run(&["-p", "Go."]).ok().err, "");
    let request = desk.model.last();
    let sent = request.system() + &request.said();
    for source in ["config", "hook", "skill", "instructions"] {
        assert!(
            sent.contains(&format!("from-{source}-é")),
            "{source}: {sent}"
        );
    }
    assert!(!sent.contains(['\r', '\u{feff}']));
    assert_eq!(request.headers["authorization"], "Bearer sk-from-env");

    let keys = save("# Clé\nversion: 1\nrefs:\n  DEEPSEEK_API_KEY: sk-stored\n");
    let store = desk.put(desk.dsh_home.join(".credentials.yaml"), keys);
    fs::set_permissions(store, fs::Permissions::from_mode(0o600)).unwrap();
    desk.play([]);
    assert_eq!(
        desk.model.last().headers["authorization"],
        "Bearer sk-stored"
    );

    desk.put(desk.dsh_home.join("mcp.json"), save(MCP));
    assert!(desk.run(&["mcp", "list"]).out.contains("from-mcp"));
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    check(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
}

#[test]
fn blank_lines_and_trailing_blanks_change_nothing() {
    check(|text| format!("\n{}", text.replace('\n', "  \t\n\n")));
}

#[test]
fn a_last_line_needs_no_newline() {
    check(|text| text.trim_end().into());
}

#[test]
fn ids_and_choices_may_be_in_any_case() {
    let desk = desk();
    desk.config("- { id: Sandbox-Policy, config: { mode: READ-ONLY } }");
    desk.put(
        desk.dsh_home.join("presets/mine.yml"),
        "description:\nextends: Minimal\nrows: [{ id: clock, name: Tool-Todo }]",
    );
    desk.play_with(&["--preset", "Mine"], []);
    assert!(desk.model.last().tools().contains(&"todo_write"));
    assert_eq!(desk.logged("sandbox/mode")[0]["mode"], "read-only");
}

fn utf16(text: &str) -> Vec<u8> {
    let units = [0xfeff].into_iter().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

#[test]
fn config_that_gives_no_text_is_refused_at_once_with_the_way_out() {
    let desk = desk();
    let path = desk.dsh_home.join("config.yml");
    let refused = |why| desk.run(&["-p", "Go."]).exits(2).warns(why);
    desk.put(&path, utf16(CONFIG));
    refused("config.yml: it is UTF-16 or binary; save it as UTF-8");
    desk.put(&path, b"[]\n# R\xe9glages\n");
    refused("config.yml: line 2 is not UTF-8; save the file as UTF-8");
    desk.put(&path, "#".repeat((1 << 20) + 1));
    refused("config.yml: it is over 1 MiB");
    desk.sh("cd \"$DSH_HOME\"; rm config.yml; mkfifo config.yml");
    refused("config.yml: it is a folder, pipe or device");
    desk.sh("ln -sf /dev/null \"$DSH_HOME/config.yml\"");
    desk.play([]);
}

#[test]
fn a_plugins_name_in_another_case_keeps_its_settings() {
    let desk = desk();
    desk.config(
        "- { id: sandbox-policy, config: { mode: read-only } }\n\
         - { id: sandbox-policy, name: Sandbox-Policy }",
    );
    desk.play([dsh_support::Reply::bash("touch written")]);
    assert_eq!(desk.sh("ls"), "");
}
