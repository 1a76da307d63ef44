//! The figures, as a Markdown table with a column for each interface.

use std::{
    fmt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use crate::user::Interface;

/// A measurement and its unit.
#[derive(Clone, Copy)]
pub struct Figure(pub f64, pub &'static str);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(value, unit) = *self;
        let decimals = if value < 20.0 { 1 } else { 0 };
        write!(f, "{value:.decimals$} {unit}")
    }
}

/// The middle sample.
pub fn median(samples: impl IntoIterator<Item = Duration>) -> Figure {
    let mut samples = Vec::from_iter(samples);
    samples.sort();
    Figure(samples[samples.len() / 2].as_secs_f64() * 1e3, "ms")
}

pub fn head() {
    println!("| What | One-shot | Terminal | ACP | Beside it |\n|---|--:|--:|--:|---|");
}

pub fn group(name: &str) {
    row(&format!("**{name}**"), ["", "", ""], "");
}

/// Prints a row with a cell for each interface.
pub fn row(what: &str, [one_shot, terminal, acp]: [impl fmt::Display; 3], beside: &str) {
    println!("| {what} | {one_shot} | {terminal} | {acp} | {beside} |");
}

/// Measures through each interface, and prints a row of what `measure` found.
pub fn across<const N: usize>(
    what: &str,
    beside: &str,
    mut measure: impl FnMut(Interface) -> [Figure; N],
) {
    let cell = |interface| measure(interface).map(|it| it.to_string()).join(", ");
    row(what, Interface::ALL.map(cell), beside);
}

/// Times another program, to stand beside a row.
pub fn peer(name: &str, command: &mut Command) -> String {
    let once = |_| {
        let began = Instant::now();
        let status = command.stdout(Stdio::null()).status().ok()?;
        status.success().then(|| began.elapsed())
    };
    match (0..9).map(once).collect::<Option<Vec<_>>>() {
        Some(times) => format!("{name}: {}", median(times)),
        None => format!("{name} did not run"),
    }
}
