//! Long sessions: recovery, compaction, undo and audit.

mod audit;
mod compaction;
mod interrupts;
mod recovery;
#[cfg(target_os = "linux")]
mod soak;
mod undo;

use dsh_support::{Desk, Outcome, Reply, Request, Value};

/// Sends a message or a slash command to the folder's latest session.
fn say(desk: &Desk, line: &str) -> Outcome {
    desk.run(&["-c", "-p", line])
}

fn asks_for_a_summary(request: &Request) -> bool {
    request
        .messages()
        .last()
        .unwrap()
        .to_string()
        .contains("## Primary Request")
}

fn overflow() -> Reply {
    Reply::error(400, "This request exceeds the maximum context length.")
}

/// Holds a request to what the strictest providers demand.
#[track_caller]
fn assert_strict(request: &Request) {
    let mut waiting = Vec::new();
    for message in request.messages() {
        if message["role"] == "tool" {
            assert_eq!(&message["tool_call_id"], waiting.remove(0));
            continue;
        }
        assert!(waiting.is_empty(), "calls with no result: {waiting:?}");
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let arguments = call["function"]["arguments"].as_str().unwrap();
            assert!(
                arguments.parse::<Value>().is_ok(),
                "broken arguments: {call}"
            );
            waiting.push(&call["id"]);
        }
        assert!(
            !waiting.is_empty() || message["content"] != "" && !message["content"].is_null(),
            "an empty message: {message}"
        );
    }
    assert!(waiting.is_empty(), "calls with no result: {waiting:?}");
}
