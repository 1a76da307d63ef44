//! All that runs JavaScript.

mod code;
mod cordis;
mod files;
mod workflow;

use dsh_support::{Desk, Reply, Signal, until};

/// Registers a tool that uses up its plugin's memory.
const GREEDY: &str = "ctx.tools.register({ name: 'greedy', description: 'd', execute() { for (const a = [];;) a.push(new ArrayBuffer(1e7)) } })";

/// Interrupts a run once `is_stuck` says so, and gives the last result as the model then sees it.
fn interrupt(
    desk: &Desk,
    preset: &str,
    replies: Vec<Reply>,
    is_stuck: impl Fn() -> bool,
) -> String {
    desk.model.reply(replies);
    let running = desk.start(&["--preset", preset, "-p", "Go."]);
    until("the script to be stuck", is_stuck);
    running.signal(Signal::SIGINT);
    running.wait().exits(130);
    desk.model.reply([]);
    desk.run(&["--resume", &desk.session_id(), "-p", "Again."])
        .ok();
    desk.model.last().results().pop().unwrap()
}
