//! A session is an append-only log of [`Record`]s; all other state is a [`Fold`] of it.
//!
//! There is no second history: what the model sees is the [`Surface`] under the last header. The
//! vocabulary is open, and each crate defines its own records and folds. A live session keeps only
//! its folds in memory; the entries themselves go to a [`Journal`].

mod diff;
mod digest;
mod entry;
mod history;
pub mod record;
mod requests;
mod session;
mod store;
mod surface;
mod title;
mod turns;
mod view;
mod vocabulary;

pub use digest::Digest;
pub use entry::{Entry, Foreign, Payload, Record, Seq, Sources, SurfaceOp};
pub use history::{FORMAT_VERSION, Fold, History, Origin, SessionHeader, Violation};
pub use requests::Requests;
pub use session::{Appended, LogError, Session, now};
pub use store::{Durability, Gist, Journal, Opened, SessionStore, Summary};
pub use surface::{Node, Surface};
pub use title::Title;
pub use turns::Turns;
pub use view::{FileDiff, Hunk, View};
pub use vocabulary::Vocabulary;
