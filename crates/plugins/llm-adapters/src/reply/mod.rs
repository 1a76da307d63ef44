//! Builds the chunks of one reply from what any wire decodes, so all wires mend the same faults.

mod blocks;
mod markup;
mod repetition;

use std::collections::HashSet;
use std::sync::Arc;

use dsh_llm::{
    Block, BlockType, CallId, Chunk, Failure, Finish, Message, MessageId, ToolCall, Usage, code,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::blocks::Blocks;
use self::markup::{Kind, Splitter};

const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_BLOCKS: usize = 1024;

/// Reasoning that only its own model can read back: a signature, or an encrypted item.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    /// The position of the block that it seals or precedes.
    pub at: usize,
    pub item: Value,
}

/// Why the server says it stopped.
pub enum Stop {
    Finished,
    OutOfTokens,
    Other(String),
}

/// A reply in the making.
#[derive(Default)]
pub struct Reply {
    pub usage: Option<Usage>,
    pub stop: Option<Stop>,
    /// The server has said that nothing follows.
    pub ended: bool,
    /// All that is kept, by the splitter and the decoder too.
    bytes: usize,
    splitter: Splitter,
    blocks: Blocks,
    sealed: Vec<Sealed>,
    watch: repetition::Watch,
    call_ids: HashSet<CallId>,
    history: Vec<Arc<Message>>,
}

impl Reply {
    /// An empty reply to these messages.
    pub fn after(history: Vec<Arc<Message>>) -> Self {
        Self {
            history,
            ..Self::default()
        }
    }

    pub fn text(&mut self, piece: &str) {
        self.bytes += piece.len();
        self.splitter
            .push(piece, |kind, piece| self.blocks.extend(kind, piece));
    }

    pub fn reasoning(&mut self, piece: &str) {
        self.bytes += piece.len();
        self.blocks.extend(Kind::Reasoning, piece);
    }

    /// Counts what a decoder keeps beside the blocks.
    pub fn hold(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Ends the current reasoning with the item that lets it be sent back.
    pub fn seal(&mut self, item: Value) {
        let at = self
            .blocks
            .reasoning
            .take()
            .unwrap_or(self.blocks.list.len());
        self.bytes += dsh_json::size(&item);
        self.sealed.push(Sealed { at, item });
        (self.blocks.text, self.watch) = Default::default();
    }

    /// Starts a tool call and returns its position. A missing or reused id is replaced.
    pub fn open_call(&mut self, id: &str, name: &str) -> usize {
        self.bytes += id.len() + name.len();
        let mut earlier = self.history.iter().flat_map(|message| message.calls());
        let mut id = CallId::from(id);
        if id.trim().is_empty()
            || !self.call_ids.insert(id.clone())
            || earlier.any(|call| call.id == id)
        {
            id = format!("call_{}", &MessageId::fresh().replace('-', "")[..24]).into();
        }
        let call = ToolCall {
            id: id.clone(),
            name: name.into(),
            arguments: String::new(),
        };
        let at = self.blocks.open(BlockType::ToolCall, Block::ToolCall(call));
        let name = (!name.is_empty()).then(|| name.into());
        self.blocks.out.push(Chunk::ToolCallDelta {
            index: at as u32,
            id,
            name,
            arguments_delta: String::new(),
        });
        at
    }

    /// The call that [`Reply::open_call`] put at this position.
    pub fn call(&mut self, at: usize) -> &mut ToolCall {
        match &mut self.blocks.list[at] {
            Block::ToolCall(call) => call,
            _ => unreachable!("positions of calls come from open_call"),
        }
    }

    pub fn arguments(&mut self, at: usize, piece: &str) {
        self.bytes += piece.len();
        self.call(at).arguments.push_str(piece);
        match self.blocks.out.last_mut() {
            Some(Chunk::ToolCallDelta {
                index,
                arguments_delta,
                ..
            }) if *index as usize == at => arguments_delta.push_str(piece),
            _ => {
                let id = self.call(at).id.clone();
                self.blocks.out.push(Chunk::ToolCallDelta {
                    index: at as u32,
                    id,
                    name: None,
                    arguments_delta: piece.into(),
                });
            }
        }
    }

    /// Fails if the reply has run away.
    pub fn check(&mut self) -> Result<(), Failure> {
        if self.bytes > MAX_REPLY_BYTES || self.blocks.list.len() + self.sealed.len() > MAX_BLOCKS {
            let message = format!(
                "the reply passed {} MiB or {MAX_BLOCKS} blocks",
                MAX_REPLY_BYTES >> 20
            );
            return Err(Failure::new(code::MALFORMED_RESPONSE, message));
        }
        match self.blocks.reasoning.map(|at| &self.blocks.list[at]) {
            Some(Block::Reasoning { text }) if self.watch.is_looping(text) => Err(Failure::new(
                code::REPETITION,
                "the model kept repeating one passage of its reasoning, so it was cut off",
            )),
            _ => Ok(()),
        }
    }

    /// The chunks made since the last call. Deltas that arrived together are joined.
    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.blocks.out)
    }

    /// Ends every block and returns the `finish` chunk, unless the reply is not a whole one.
    pub fn finish(&mut self) -> Result<Chunk, Failure> {
        let stop = self.stop.take();
        let stop = stop.ok_or_else(|| {
            Failure::new(
                code::STREAM_CLOSED,
                "the stream ended before the reply was complete",
            )
        })?;
        let markup = std::mem::take(&mut self.splitter)
            .finish(|kind, piece| self.blocks.extend(kind, piece));
        let reason = match stop {
            Stop::Finished => self.settle(markup)?,
            Stop::OutOfTokens => {
                // Markup that was cut is a call that was cut.
                if markup.is_some() {
                    self.open_call("", "");
                }
                Finish::MaxTokens
            }
            Stop::Other(reason) => return Err(stopped(&reason)),
        };
        let ends = (0..)
            .zip(self.blocks.list.drain(..))
            .map(|(index, block)| Chunk::BlockEnd { index, block });
        self.blocks.out.extend(ends);
        let replay_state = (!self.sealed.is_empty()).then(|| serde_json::json!(self.sealed));
        Ok(Chunk::Finish {
            reason,
            replay_state,
        })
    }

    /// Judges a reply that the server calls finished by what it holds.
    fn settle(&mut self, markup: Option<String>) -> Result<Finish, Failure> {
        let broken = |what| {
            Failure::new(
                code::MALFORMED_TOOL_CALL,
                format!("the model sent a tool call {what}"),
            )
        };
        let has_calls = |blocks: &[Block]| {
            blocks
                .iter()
                .any(|block| matches!(block, Block::ToolCall(_)))
        };
        if let Some(markup) = markup.filter(|_| !has_calls(&self.blocks.list)) {
            for (name, arguments) in
                markup::calls(&markup).ok_or_else(|| broken("as broken markup"))?
            {
                let at = self.open_call("", &name);
                self.arguments(at, &arguments);
                self.check()?;
            }
        }
        let blocks = &self.blocks.list;
        if blocks
            .iter()
            .any(|block| matches!(block, Block::ToolCall(call) if call.name.is_empty()))
        {
            return Err(broken("with no name"));
        }
        if blocks
            .iter()
            .all(|block| matches!(block, Block::Text { text } if text.trim().is_empty()))
        {
            return Err(Failure::new(
                code::EMPTY_RESPONSE,
                "the model replied with nothing",
            ));
        }
        Ok(if has_calls(blocks) {
            Finish::ToolCalls
        } else {
            Finish::Stop
        })
    }
}

/// A reason that the wire does not know becomes the failure's code.
fn stopped(reason: &str) -> Failure {
    let code = match reason {
        "error" => code::SERVER.into(),
        _ => format!("{reason:.40}")
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            .to_ascii_uppercase(),
    };
    Failure::new(code, format!("the server stopped the reply: {reason}"))
}
