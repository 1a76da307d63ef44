//! What MCP servers, scripts, hooks, the web and language servers add.

use std::process::Command;

use dsh_support::{Model, Reply, json};

use crate::{
    desk,
    steps::shell_steps,
    table::{Figure, across},
    user::{User, starts},
};

pub fn mcp() {
    let desk = desk();
    for count in [20, 200] {
        let tools = Vec::from_iter((0..count).map(|n| format!("get_record_{n}")));
        desk.mcp_config(json!({ "many": desk.mcp_server(&tools) }));
        let what = format!("To the first request, and its size, with {count} tools");
        across(&what, "", |via| {
            let [time, _] = starts(|| User::new(&desk, via));
            [
                time,
                Figure(desk.model.last().bytes.len() as f64 / 1e3, "KB"),
            ]
        });
    }
    let name = "mcp__many__get_record_7";
    let call = |n: u8| {
        Reply::call(
            "mcp_call",
            json!({ "name": name, "arguments": { "city": n.to_string() } }),
        )
    };
    across("A call to one of them", "", |via| {
        [User::new(&desk, via)
            .play((0..21).map(call))
            .gave("ran")
            .step()]
    });
}

pub fn scripts() {
    let desk = desk();
    desk.config("- id: agent-presets\n  config: { default: code }");
    desk.put("a.txt", "a\n");
    for reads in [0, 10, 100] {
        let program = |n| {
            let code = format!(
                "for (let i = 0; i < {reads}; i++) await tools.read({{file_path: 'a.txt'}}); return 'run {n}'"
            );
            Reply::call("run_code", json!({ "code": code, "description": "Read" }))
        };
        across(
            &format!("A `run_code` step with {reads} reads"),
            "",
            |via| {
                [User::new(&desk, via)
                    .play((0..9).map(program))
                    .gave("run 8")
                    .step()]
            },
        );
    }
}

pub fn hooks() {
    let desk = desk();
    for count in [1, 10] {
        let hook = |n| json!({ "type": "command", "command": format!("cat >/dev/null # {n}") });
        let hooks = Vec::from_iter((0..count).map(hook));
        let file = json!({ "hooks": { "PreToolUse": [{ "hooks": hooks }] } });
        desk.put(desk.dsh_home.join("hooks.json"), file.to_string());
        across(&format!("A shell step, with hooks: {count}"), "", |via| {
            [User::new(&desk, via)
                .play(shell_steps("echo", 21))
                .gave("20")
                .step()]
        });
    }
}

pub fn web() {
    let (desk, site) = (desk(), Model::start());
    let host = site.url().replace("http://", "");
    desk.config(&format!(
        "- id: tool-web\n  config: {{ allowHosts: ['{host}'] }}"
    ));
    let section = format!(
        "{:<100}",
        "<h2>Rows</h2><p>The <a href='/sum'>total</a> of <code>rows</code>, in 合计.</p>"
    );
    for kilobytes in [100, 1000] {
        let fetch = |n| {
            let page = Reply::raw(section.repeat(kilobytes * 10));
            site.page(&format!("/{n}"), page.header("content-type", "text/html"));
            Reply::call("web_fetch", json!({ "url": format!("{}/{n}", site.url()) }))
        };
        across(
            &format!("`web_fetch` a page of {kilobytes} KB"),
            "",
            |via| {
                let trace = User::new(&desk, via)
                    .play((0..5).map(fetch))
                    .gave("## Rows");
                [trace.step(), trace.memory]
            },
        );
    }
}

pub fn lsp() {
    if Command::new("clangd").arg("--version").output().is_err() {
        return;
    }
    let desk = desk();
    let clangd = json!({ "command": "clangd", "extensionToLanguage": { ".c": "c" } });
    desk.config(&format!(
        "- id: lsp\n  config: {{ servers: {{ c: {clangd} }} }}"
    ));
    for count in [1000, 10_000] {
        let functions = (0..count).map(|n| format!("int get{n}(void) {{ return {n}; }}\n"));
        desk.put("a.c", String::from_iter(functions));
        let hover = |line| {
            let at =
                json!({ "operation": "hover", "file_path": "a.c", "line": line, "character": 5 });
            Reply::call("lsp", at)
        };
        across(
            &format!("A hover in {count} lines of C, with clangd"),
            "",
            |via| {
                [User::new(&desk, via)
                    .play((1..=21).map(hover))
                    .gave("get20")
                    .step()]
            },
        );
    }
}
