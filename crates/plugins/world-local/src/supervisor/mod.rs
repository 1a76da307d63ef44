//! The supervisor: one small process for each policy, which starts that policy's commands.
//!
//! It is confined once, so a command costs only its own start. Its commands share namespaces, so a
//! server that one leaves behind is there for the next. It holds no secret, and kills its whole
//! tree when its socket to dsh closes, however dsh ended.

mod link;
mod protocol;
mod server;
mod stop;

pub use link::{Lifetime, Process, Supervisor};
pub use protocol::{Attach, Start};
pub use server::main;
