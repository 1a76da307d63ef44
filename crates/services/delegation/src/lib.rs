//! The subagent seam: hand a [`Task`] to a named [`Provider`] and get an [`Outcome`] back.
//!
//! A provider may build an agent in this process or run another product. Callers see the same
//! result either way, and front ends follow [`SubagentStarted`] and [`SubagentEnded`].

mod service;
mod task;

pub use service::{Child, Kind, Provider, SubagentEnded, SubagentStarted, Subagents};
pub use task::{Descriptor, Outcome, Route, Stop, SubagentId, Task};

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Subagents>();
}

/// Lists this crate's record.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    vocabulary.record::<Descriptor>();
}
