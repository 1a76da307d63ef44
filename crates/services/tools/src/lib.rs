//! The tool registry, and the pipeline that every call goes through.
//!
//! A plugin implements [`Tool`] and registers it with [`Tools`]. The model sees its name,
//! description, argument schema and guidance, and nothing at all of a tool that is filtered out.
//! A failed call is a result that the model can read; it never ends the turn.

mod call;
pub mod event;
mod mcp;
mod nested;
mod pipeline;
mod registry;
mod schema;
mod shape;
mod tool;

pub use call::{Call, Output, ToolError};
pub use dsh_session::{FileDiff, Hunk, View};
pub use mcp::McpServers;
pub use nested::{SubCalled, SubResult, substitute_id};
pub use pipeline::Admitted;
pub use registry::{RUN_CODE, Tools};
pub use schema::parameters;
pub use shape::Shape;
pub use tool::{Action, AnyTool, Conduct, Preview, Tool};

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Tools>();
}

/// Lists this crate's records.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    vocabulary.record::<SubCalled>().record::<SubResult>();
}

/// Compiles the example on the architecture page.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/architecture.md")]
struct Architecture;
