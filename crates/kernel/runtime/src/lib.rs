//! The plugin runtime. It knows nothing of agents.
//!
//! A [`Plugin`] is mounted as a [`Fiber`] and acts through its [`Ctx`]. All that it registers
//! there (services, listeners, tasks, children, [`Registry`] entries) is an [`Effect`], undone last
//! to first when the fiber unloads. A fiber runs only while the services that it injects exist, so
//! load order comes from dependencies and never from the order of mounting.

mod ctx;
mod effect;
mod error;
mod event;
mod fiber;
mod host;
mod plugin;
mod registry;
mod scope;
mod service;
#[cfg(test)]
mod tests;

pub use ctx::{Ctx, Root};
pub use effect::Effect;
pub use error::{Fault, Result, RuntimeError, contain, describe};
pub use event::{Emit, Event, Next, Parallel, Serial, Waterfall};
pub use fiber::{Fiber, State};
pub use host::Host;
pub use plugin::{Catalog, ConfigError, Definition, NoConfig, Plugin};
pub use registry::{Filter, Registry};
pub use scope::Scope;
pub use service::{Name, Realm, Service};
