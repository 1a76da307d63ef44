//! Keeps each session as a file of JSON lines under `$DSH_HOME/sessions`, and lets people look into
//! those files with `dsh sessions` and `/export`.
//!
//! It shows the model nothing, and reads records only through the vocabulary. `docs/sessions.md`
//! describes the format.

pub mod audit;
mod batch;
mod codec;
mod error;
mod export;
mod journal;
mod reader;
mod recovery;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<store::Store>().add::<export::Export>();
}
