//! Times the real binary against a model that answers at once, so what is left is the harness.
//!
//! `cargo bench` runs everything; `cargo bench -- NAME...` runs the groups
//! whose names contain a NAME.

mod files;
mod goals;
mod long_run;
mod one_shot;
mod sandbox;
mod scripts;
mod sessions;
mod subagents;
mod terminal;
mod wires;

use std::time::Duration;

use dsh_support::Desk;

/// Each group prints its own rows with [`row`].
const GROUPS: &[(&str, fn())] = &[
    ("one-shot", one_shot::run),
    ("long run", long_run::one_shot),
    ("acp", long_run::acp),
    ("terminal", terminal::run),
    ("resume", sessions::resume),
    ("session-list", sessions::list),
    ("snapshots", sessions::snapshots),
    ("wires", wires::run),
    ("search", files::search),
    ("big-files", files::big_files),
    ("sandbox", sandbox::steps),
    ("remote", sandbox::remote),
    ("goals", goals::run),
    ("subagents", subagents::run),
    ("mcp", scripts::mcp),
    ("scripts", scripts::engine),
];

fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            println!(
                "\n| {name:<56} | {:>12} |\n|{}|{}:|",
                "",
                "-".repeat(58),
                "-".repeat(13)
            );
            run();
        }
    }
}

/// A fresh home, workspace and model.
fn desk() -> Desk {
    Desk::new(env!("CARGO_BIN_EXE_dsh"))
}

/// Prints one figure.
fn row(what: &str, value: f64, unit: &str) {
    println!("| {what:<56} | {:>12} |", format!("{value:.1} {unit}"));
}

/// The middle sample, in milliseconds.
fn median_ms(samples: impl IntoIterator<Item = Duration>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() * 1e3
}
