//! Times the real binary against a model that answers at once, so what is left is the harness.
//!
//! `cargo bench` runs everything; `cargo bench -- NAME...` runs the groups whose names contain a
//! NAME. Each feature is timed through every interface, at a small size and at ten times that.

mod delegation;
mod extensions;
mod files;
mod sessions;
mod steps;
mod table;
mod terminal;
mod user;

use dsh_support::Desk;

const GROUPS: &[(&str, fn())] = &[
    ("start", steps::start),
    ("steps", steps::long_run),
    ("wires", steps::wires),
    ("worlds", steps::worlds),
    ("search", files::search),
    ("big-files", files::big_files),
    ("resume", sessions::resume),
    ("undo", sessions::undo),
    ("goals", delegation::goals),
    ("subagents", delegation::subagents),
    ("mcp", extensions::mcp),
    ("scripts", extensions::scripts),
    ("hooks", extensions::hooks),
    ("web", extensions::web),
    ("lsp", extensions::lsp),
    ("session-list", sessions::list),
    ("terminal", terminal::run),
];

/// A line of output with the quotes and the accents that JSON has to handle.
const LINE: &str =
    "    let total = rows.iter().map(|row| row.width).sum::<usize>(); // 合计 \"é\"\n";

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    table::head();
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            table::group(name);
            run();
        }
    }
}

/// A fresh home, workspace and model.
fn desk() -> Desk {
    Desk::new(env!("CARGO_BIN_EXE_dsh"))
}
