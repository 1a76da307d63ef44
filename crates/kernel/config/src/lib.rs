//! Decides which plugins run, and with what settings.
//!
//! A [`Tree`] of rows starts as a [`Bundle`] from a [`Shelf`]. A [`Stack`] of [`Layer`]s patches
//! it, and every value remembers the file and line that set it, for errors and for
//! [`Tree::dump`]. [`Tree::plan`] checks the rows against the catalog, [`Plan::mount`] starts them,
//! and [`Mounted::update`] restarts the ones that changed. [`Layers`] does that for a whole process.
//!
//! [`read_text`] reads a layer's file, and any other small text file of the user's.
//!
//! This crate knows no plugin by name, and nothing of agents.

mod bundle;
mod dump;
mod error;
mod layer;
mod live;
mod mount;
mod node;
mod plan;
mod row;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod watch;
mod yaml;

pub use bundle::{Bundle, Shelf, is_id};
pub use error::{ConfigError, Origin, unknown};
pub use layer::{Layer, Stack};
pub use live::{Layers, Restacked, Source};
pub use mount::{MountError, Mounted};
pub use node::expand;
pub use plan::Plan;
pub use schema::schema;
pub use text::{
    MAX_TEXT_BYTES, TextError, TextFault, decode_lossily, decode_text, read_bytes, read_text,
    replace_text,
};
pub use tree::Tree;
pub use watch::Watch;
