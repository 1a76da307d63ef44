//! What MCP servers and the script engine add to a run.

use dsh_support::{Desk, Reply, json};

use crate::{desk, median_ms, row};

pub fn mcp() {
    let desk = desk();
    let measure = |what: &str, desk: &Desk| {
        let run = median_ms((0..11).map(|_| desk.run(&["-p", "Go."]).ok().elapsed));
        row(&format!("{what}: start to exit"), run, "ms");
        row(
            &format!("{what}: first request"),
            desk.model.last().bytes.len() as f64 / 1e3,
            "KB",
        );
    };
    measure("no server", &desk);
    let tools = Vec::from_iter((0..200).map(|n| format!("get_record_{n}")));
    desk.mcp_config(json!({ "many": desk.mcp_server(&tools) }));
    measure("200 tools on demand", &desk);
    let call = json!({ "name": "mcp__many__get_record_7" });
    row(
        "200 tools on demand: one call",
        step_ms(&desk, &[], || Reply::call("mcp_call", &call)),
        "ms",
    );
    desk.config("- id: tool-mcp\n  config: { maxListedTools: 200, maxListedBytes: 1000000 }");
    measure("200 tools all listed", &desk);
}

pub fn engine() {
    let desk = desk();
    desk.put("a.txt", "a\n");
    for (what, code) in [
        ("run_code step, with a fresh engine", "return 1"),
        (
            "the same with 100 reads",
            "for (let i = 0; i < 100; i++) await tools.read({file_path: 'a.txt'})",
        ),
    ] {
        let mut count = 0;
        let program = || {
            count += 1;
            Reply::call(
                "run_code",
                json!({ "code": code, "description": format!("Run {count}") }),
            )
        };
        row(what, step_ms(&desk, &["--preset", "code"], program), "ms");
    }
}

/// From a reply that calls a tool to the next request.
fn step_ms(desk: &Desk, flags: &[&str], reply: impl FnMut() -> Reply) -> f64 {
    let seen = desk.model.requests().len();
    desk.play_with(flags, std::iter::repeat_with(reply).take(5));
    let requests = desk.model.requests();
    median_ms(
        requests[seen..]
            .windows(2)
            .map(|pair| pair[1].arrived - *pair[0].answered.get().expect("it was answered")),
    )
}
