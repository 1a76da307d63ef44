//! Providers, keys, meters, pictures, the web and the scripted model.

mod chat;
mod images;
mod keys;
mod local;
mod replay;
mod streams;
mod switching;
mod tls;
mod web;

use dsh_support::{Desk, KEY, Outcome, Reply};

/// A model on each wire.
const CHAT: &str = "deepseek/deepseek-flash";
const MESSAGES: &str = "anthropic/claude-sonnet-5";
const RESPONSES: &str = "openai/some-model";

const QUICK_RETRIES: &str = "- id: llm-retry\n  config: { initialDelayMs: 1 }\n";

/// A desk with a key for every wire, and no waits between retries.
fn desk() -> Desk {
    let mut desk = crate::desk();
    desk.set_env("ANTHROPIC_API_KEY", KEY);
    desk.set_env("OPENAI_API_KEY", KEY);
    desk.config(QUICK_RETRIES);
    desk
}

/// Runs a case on a fresh desk for each wire.
fn on_each_wire(case: impl Fn(&Desk, &str)) {
    for model in [CHAT, MESSAGES, RESPONSES] {
        eprintln!("on {model}");
        case(&desk(), model);
    }
}

fn ask(desk: &Desk, model: &str, replies: impl IntoIterator<Item = Reply>) -> Outcome {
    desk.model.reply(replies);
    desk.run(&["--model", model, "-p", "Go."])
}

/// The code of each failure that was retried.
fn retried(desk: &Desk) -> Vec<String> {
    let retries = desk.logged("llm/retry");
    retries
        .iter()
        .map(|retry| retry["failure"]["code"].as_str().unwrap().into())
        .collect()
}

/// The last request's body as text.
fn sent(desk: &Desk) -> String {
    desk.model.last().body().to_string()
}
