use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Block, CallId};

/// A piece of a streamed reply. `usage` comes at most once, and `finish` is last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum Chunk {
    BlockStart {
        index: u32,
        block_type: BlockType,
    },
    TextDelta {
        index: u32,
        text: String,
    },
    ReasoningDelta {
        index: u32,
        text: String,
    },
    ToolCallDelta {
        index: u32,
        id: CallId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        arguments_delta: String,
    },
    /// The whole block. This, not the sum of its deltas, is what the message keeps.
    BlockEnd {
        index: u32,
        block: Block,
    },
    Usage {
        usage: Usage,
    },
    Finish {
        reason: Finish,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replay_state: Option<Value>,
    },
}

/// The kinds of block that a model streams.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockType {
    Text,
    Reasoning,
    ToolCall,
}

/// Why a stream ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Finish {
    Stop,
    ToolCalls,
    MaxTokens,
    Error { failure: Failure },
    Aborted { failure: Failure },
}

/// The tokens of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Input that was not read from the cache.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// A part of the output.
    pub reasoning_tokens: u64,
}

impl Usage {
    /// All input, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        let cached = self
            .cache_read_tokens
            .saturating_add(self.cache_write_tokens);
        self.input_tokens.saturating_add(cached)
    }

    /// Input and output together.
    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.output_tokens)
    }

    /// The share of the input that came from the cache, from 0 to 1.
    pub fn cache_hit_rate(&self) -> Option<f64> {
        (self.prompt_tokens() > 0)
            .then(|| self.cache_read_tokens as f64 / self.prompt_tokens() as f64)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        let add = |total: &mut u64, more| *total = total.saturating_add(more);
        add(&mut self.input_tokens, more.input_tokens);
        add(&mut self.output_tokens, more.output_tokens);
        add(&mut self.cache_read_tokens, more.cache_read_tokens);
        add(&mut self.cache_write_tokens, more.cache_write_tokens);
        add(&mut self.reasoning_tokens, more.reasoning_tokens);
    }
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{code}: {message}")]
pub struct Failure {
    pub message: String,
    /// Stable; see [`code`].
    pub code: Cow<'static, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

/// The codes of [`Failure`] that more than one crate acts on.
pub mod code {
    pub const ABORTED: &str = "ABORTED";
    pub const AUTH: &str = "AUTH";
    pub const CONTEXT_WINDOW_EXCEEDED: &str = "CONTEXT_WINDOW_EXCEEDED";
    pub const EMPTY_RESPONSE: &str = "EMPTY_RESPONSE";
    pub const INSUFFICIENT_SYSTEM_RESOURCE: &str = "INSUFFICIENT_SYSTEM_RESOURCE";
    pub const INVALID_CREDENTIAL: &str = "INVALID_CREDENTIAL";
    pub const INVALID_REQUEST: &str = "INVALID_REQUEST";
    pub const INVARIANT: &str = "INVARIANT";
    pub const MALFORMED_RESPONSE: &str = "MALFORMED_RESPONSE";
    pub const MALFORMED_TOOL_CALL: &str = "MALFORMED_TOOL_CALL";
    pub const MISSING_CREDENTIAL: &str = "MISSING_CREDENTIAL";
    pub const NO_ADAPTER: &str = "NO_ADAPTER";
    pub const QUOTA: &str = "QUOTA";
    pub const RATE_LIMIT: &str = "RATE_LIMIT";
    pub const REPETITION: &str = "REPETITION";
    pub const SERVER: &str = "SERVER";
    pub const STREAM_CLOSED: &str = "STREAM_CLOSED";
    pub const TIMEOUT: &str = "TIMEOUT";
    pub const TRANSPORT: &str = "TRANSPORT";
    pub const UNKNOWN: &str = "UNKNOWN";
}

impl Failure {
    /// A failure that has no HTTP details.
    pub fn new(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            code: code.into(),
            status: None,
            provider_retry_after_ms: None,
            request_id: None,
        }
    }
}

impl From<dsh_runtime::Fault> for Failure {
    fn from(fault: dsh_runtime::Fault) -> Self {
        match fault.downcast() {
            Ok(failure) => *failure,
            Err(other) => Self::new(code::UNKNOWN, dsh_runtime::describe(&*other)),
        }
    }
}

impl From<Failure> for Chunk {
    fn from(failure: Failure) -> Self {
        Self::Finish {
            reason: Finish::Error { failure },
            replay_state: None,
        }
    }
}

/// A reply put together from its chunks, which also holds an adapter to the stream's grammar.
#[derive(Debug, Default)]
pub struct Reply {
    /// Each block with its type while it is open.
    blocks: BTreeMap<u32, (Option<BlockType>, Option<Block>)>,
    pub usage: Option<Usage>,
    pub finish: Option<Finish>,
    pub replay_state: Option<Value>,
}

impl Reply {
    /// Takes in the next chunk, unless it cannot come here.
    pub fn push(&mut self, chunk: &Chunk) -> Result<(), Failure> {
        let broken = |rule| Failure::new(code::INVARIANT, format!("llm: {rule}"));
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(broken(rule)) };
        require(self.finish.is_none(), "a chunk came after the finish")?;
        let mut extend = |index, kind, more: &str| match self.blocks.get_mut(index) {
            Some((open, block)) if *open == Some(kind) => {
                if let Some(Block::Text { text } | Block::Reasoning { text }) = block {
                    text.push_str(more);
                }
                Ok(())
            }
            _ => Err(broken("a delta has no open block of its type")),
        };
        match chunk {
            Chunk::TextDelta { index, text } => extend(index, BlockType::Text, text),
            Chunk::ReasoningDelta { index, text } => extend(index, BlockType::Reasoning, text),
            Chunk::ToolCallDelta { index, .. } => extend(index, BlockType::ToolCall, ""),
            Chunk::BlockStart { index, block_type } => {
                let empty = match block_type {
                    BlockType::Text => Some(Block::text("")),
                    BlockType::Reasoning => Some(Block::Reasoning {
                        text: String::new(),
                    }),
                    BlockType::ToolCall => None,
                };
                require(
                    self.blocks
                        .insert(*index, (Some(*block_type), empty))
                        .is_none(),
                    "a block began twice",
                )
            }
            Chunk::BlockEnd { index, block } => {
                let ended = self.blocks.insert(*index, (None, Some(block.clone())));
                require(
                    matches!(ended, Some((Some(_), _))),
                    "a block ended that was not open",
                )
            }
            Chunk::Usage { usage } => {
                require(self.usage.replace(*usage).is_none(), "usage came twice")
            }
            Chunk::Finish {
                reason,
                replay_state,
            } => {
                let failed = matches!(reason, Finish::Error { .. } | Finish::Aborted { .. });
                require(
                    failed || self.blocks.values().all(|(open, _)| open.is_none()),
                    "a block was left open",
                )?;
                (self.finish, self.replay_state) = (Some(reason.clone()), replay_state.clone());
                Ok(())
            }
        }
    }

    /// The blocks so far, in order: finished ones, and the text of open ones.
    pub fn take_blocks(&mut self) -> Vec<Block> {
        let is_empty = |block: &Block| match block {
            Block::Text { text } | Block::Reasoning { text } => text.is_empty(),
            _ => false,
        };
        std::mem::take(&mut self.blocks)
            .into_values()
            .filter_map(|(_, block)| block)
            .filter(|block| !is_empty(block))
            .collect()
    }
}
