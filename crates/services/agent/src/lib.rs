//! The agent as other plugins see it: a session with a scope, an inbox and a status.
//!
//! [`Agents`] builds them, the [`event`]s are their extension points, and [`Prompt`] holds what
//! they are told. The steps of a turn are left to whichever plugin provides [`AgentLoop`].

mod agent;
mod agents;
pub mod event;
mod inbox;
mod per_agent;
mod preset;
mod prompt;

pub use agent::{Agent, AgentLoop, Busy, Maintenance, Status};
pub use agents::{Agents, Blueprint, Seed};
pub use inbox::{Inbox, Queue, Spliced};
pub use per_agent::PerAgent;
pub use preset::{Composition, Preset, PresetSelected, Presets};
pub use prompt::{Assembly, Prompt, Section, SectionText};
pub use tokio_util::sync::CancellationToken;

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Agents>();
}

/// Lists this crate's records and folds.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    vocabulary
        .record::<Spliced>()
        .fold::<Inbox>()
        .record::<PresetSelected>()
        .fold::<Preset>();
}
