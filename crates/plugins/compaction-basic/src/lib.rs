//! Keeps a conversation inside the model's window: long tool results are pruned first, which needs
//! no model, and only then is the oldest part summarised.
//!
//! The model sees a marker in each pruned result, the instruction to summarise, and the summary.
//! Goals, instructions and to-dos are not this crate's care: their plugins send them again, word
//! for word, when they leave the surface.

mod config;
mod policy;
mod prune;
mod range;
mod report;
mod summarizer;
mod summary;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<policy::Compactor>()
        .add::<report::ContextCommand>();
}
