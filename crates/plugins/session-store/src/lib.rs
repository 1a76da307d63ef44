//! Keeps each session as a file of JSON lines under `$DSH_HOME/sessions`.
//!
//! It shows the model nothing, and knows records only through the vocabulary. `docs/sessions.md`
//! describes the format.

mod codec;
mod error;
mod journal;
mod reader;
mod recovery;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<store::Store>();
}
