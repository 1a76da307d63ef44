//! End-to-end tests: the real binary against a scripted model server.

mod acp;
mod cli;
mod config;
mod context;
mod doctor;
mod files;
mod goals;
mod headless;
mod hooks;
mod layers;
mod lsp;
mod mcp;
mod models;
mod planning;
mod prompt;
mod reference;
mod reload;
mod remote;
mod sandbox;
mod saved;
mod scripts;
mod sessions;
mod shell;
mod subagents;
mod terminal;

/// A fresh home, workspace and model for the binary under test.
fn desk() -> dsh_support::Desk {
    dsh_support::Desk::new(env!("CARGO_BIN_EXE_dsh"))
}
