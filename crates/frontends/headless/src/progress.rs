//! What standard error says while the agent works.

use dsh_agent::Agent;
use dsh_frontend::Activity;
use dsh_interaction::ApprovalAsked;
use dsh_llm::text_of;
use dsh_session::{Entry, View, record::Retry};
use dsh_tools::Tools;

use crate::console::Console;

/// Any agent's retry, or its request for approval, which nobody here can grant.
pub fn report_warning(console: &Console, entry: &Entry) {
    if let Some(retry) = entry.get::<Retry>() {
        console.warn(&retry.to_string());
    }
    if let Some(ApprovalAsked {
        tool_name, reason, ..
    }) = entry.get()
    {
        let reason = dsh_text::one_line(reason);
        console.warn(&format!(
            "denied: {tool_name} needs approval, and a one-shot run cannot ask for it: {reason}"
        ));
    }
}

/// A line for each call, and one more if it went wrong.
pub fn report_tool(console: &Console, tools: &Tools, agent: &Agent, entry: &Entry) {
    let line = match Activity::of(entry) {
        Some(Activity::Called {
            name, arguments, ..
        }) => format!(
            "• {name} {}",
            tools.preview(agent, name, &arguments).subject
        ),
        Some(Activity::Finished {
            view:
                Some(View::Command {
                    trouble: Some(trouble),
                    ..
                }),
            ..
        }) => format!("✗ {trouble}"),
        Some(Activity::Finished {
            view:
                Some(View::Command {
                    exit_code: Some(code @ 1..),
                    ..
                }),
            ..
        }) => format!("✗ exit code {code}"),
        Some(Activity::Finished {
            failed: true,
            content,
            ..
        }) => format!("✗ {}", text_of(content)),
        Some(Activity::Finished { .. }) | None => return,
    };
    console.progress(&line);
}
