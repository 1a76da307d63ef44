use std::{any::Any, error::Error, iter, panic::AssertUnwindSafe};

use futures::FutureExt;

use crate::Name;

/// Why a plugin or a listener failed. The runtime only carries it.
pub type Fault = Box<dyn Error + Send + Sync>;

/// What plugins and listeners return.
pub type Result<T = (), E = Fault> = std::result::Result<T, E>;

/// A refusal by the runtime itself.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RuntimeError {
    #[error("INACTIVE_EFFECT: this context has been disposed")]
    Inactive,
    #[error("service `{service}` is already provided by `{by}`")]
    AlreadyProvided { service: Name, by: Name },
    #[error("service `{0}` would leak into the root realm; list it under `isolate`")]
    Leaked(Name),
    #[error("`{plugin}` uses service `{service}` without injecting it")]
    Undeclared { plugin: Name, service: Name },
    #[error("`{0}` is already registered in this scope")]
    Duplicate(String),
    #[error("cannot restrict `{0}`: nothing has that name")]
    UnknownName(String),
    #[error("a restriction needs a scope, and an allow or a deny list")]
    BadRestriction,
    #[error("a scope cannot be its own ancestor")]
    ScopeCycle,
}

/// An error and its causes, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// Runs another plugin's code, turning its panic into a fault.
pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(panicked)
}

pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Fault {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(payload.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}
