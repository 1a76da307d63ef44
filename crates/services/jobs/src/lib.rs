//! Work that goes on in the background while an agent does something else.
//!
//! A job is any future. It belongs to one agent, lives in memory and ends with that agent. When it
//! finishes unobserved, its owner gets a notice, which may start a turn. Whoever drives an agent
//! unattended asks [`Jobs::settled`] whether the agent is only waiting for a job.

mod backlog;
mod job;
mod patience;
mod service;

pub use backlog::Backlog;
pub use job::{Finish, Job, JobId, Lifespan, Spec, Status};
pub use service::{Changed, Jobs, Waking};

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Jobs>();
}
