//! The model seam: what is said to a model and what streams back, in no provider's terms.
//!
//! Adapters register with [`Llm`]; consumers call [`Llm::stream`] and see every failure as a
//! `finish` chunk. It knows nothing of sessions beyond their id.

mod block;
mod chunk;
mod id;
mod message;
mod model;
mod request;
mod service;
pub mod tokens;

pub use chunk::{BlockType, Chunk, Failure, Finish, Reply, Usage, code};
pub use id::{CallId, MessageId, SessionId};
pub use message::{Attachment, Block, Message, Role, Source, SourceKind, ToolCall, text_of};
pub use model::{ModelInfo, Peak, Price};
pub use request::{CallConfig, Header, Purpose, Request, ToolSpec, full_name, short_name};
pub use service::{
    Account, Adapter, ChunkStream, DefaultModel, Guard, Listed, Llm, Streaming, register,
};
