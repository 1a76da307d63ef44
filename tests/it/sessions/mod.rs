//! Long sessions: recovery, compaction, undo and audit.

mod audit;
mod compaction;
mod recovery;
mod undo;

use dsh_support::{Desk, Outcome, Request};

/// Sends a message or a slash command to the folder's latest session.
fn say(desk: &Desk, line: &str) -> Outcome {
    desk.run(&["-c", "-p", line])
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
        waiting.extend(
            message["tool_calls"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|call| &call["id"]),
        );
        assert!(
            !waiting.is_empty() || message["content"] != "" && !message["content"].is_null(),
            "an empty message: {message}"
        );
    }
    assert!(waiting.is_empty(), "calls with no result: {waiting:?}");
}
