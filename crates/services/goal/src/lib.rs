//! A session's goal: one objective that is worked on in rounds until it is complete.
//!
//! [`Goals`] holds the state and never schedules. What happened to a goal is its [`Phase`], which
//! [`GoalState`] folds strictly from the log; whether this process may start another round is its
//! [`Activation`], which is never stored. The rest is what plugins and front ends share about a
//! goal: its [`Check`], its [`Limits`], the [`Tally`] of what it used, and the [`Report`].

mod error;
mod fold;
mod goal;
mod limits;
mod report;
mod service;
mod tally;
#[cfg(test)]
mod tests;

pub use error::GoalError;
pub use fold::{GoalChange, GoalState, Projection};
pub use goal::{Activation, BlockReason, GoalId, GoalRef, Operation, Phase, Round, Snapshot, code};
pub use limits::{LimitSet, Limits, Measure};
pub use report::{Changes, Check, CheckRan, CheckSet, Report, RoundEnded, Standing};
pub use service::{Driving, GoalChanged, GoalView, Goals, RoundDue};
pub use tally::{Account, Tally, Used};

/// Lists this crate's plugin.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<Goals>();
}

/// Lists this crate's records and folds.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    vocabulary.record::<GoalChange>().fold::<GoalState>();
    vocabulary
        .record::<CheckSet>()
        .record::<CheckRan>()
        .fold::<Check>();
    vocabulary
        .record::<LimitSet>()
        .fold::<Limits>()
        .fold::<Tally>();
    vocabulary.record::<RoundEnded>().record::<Report>();
}
