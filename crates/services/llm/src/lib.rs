//! The model seam: what is said to a model and what streams back, in no provider's terms.
//!
//! Adapters register with [`Llm`]; consumers call [`Llm::stream`] and see every failure as a
//! `finish` chunk. It knows nothing of sessions beyond their id.

mod chunk;
mod id;
mod message;
mod request;
mod service;

pub use chunk::{BlockType, Chunk, Failure, Finish, Reply, Usage, code};
pub use id::{CallId, MessageId, SessionId};
pub use message::{Attachment, Block, Message, Role, Source, SourceKind, ToolCall, text_of};
pub use request::{CallConfig, Header, Purpose, Request, ToolSpec};
pub use service::{Adapter, ChunkStream, DefaultModel, Guard, Llm, ModelInfo, Streaming, register};
