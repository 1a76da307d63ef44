//! Token counts estimated without a tokenizer.

use crate::{Block, Header};

/// What a role or a block's framing costs.
pub(crate) const FRAME: u64 = 4;
const PIXELS_PER_TOKEN: u64 = 750;

/// A quarter of a token for each byte of UTF-8. That is four ASCII characters a token, and
/// three quarters of a token for a Chinese character, close to what real tokenizers give.
pub fn of_length(bytes: u64) -> u64 {
    bytes.div_ceil(4)
}

/// The tokens of a text.
pub fn text(text: &str) -> u64 {
    of_length(text.len() as u64)
}

/// The tokens of some blocks.
pub fn blocks(content: &[Block]) -> u64 {
    let inner = |block: &Block| match block {
        Block::Text { text: words } | Block::Reasoning { text: words } => text(words),
        Block::Image { attachment: image } => {
            u64::from(image.width) * u64::from(image.height) / PIXELS_PER_TOKEN
        }
        Block::ToolCall(call) => text(&call.name) + text(&call.arguments),
        Block::ToolResult { content, .. } => blocks(content),
    };
    content.iter().map(|block| inner(block) + FRAME).sum()
}

/// The tokens of a header's system prompt.
pub fn system(header: &Header) -> u64 {
    if header.system.is_empty() {
        0
    } else {
        text(&header.system) + FRAME
    }
}

/// The tokens of a header's tool schemas. It encodes them, so keep the result.
pub fn tools(header: &Header) -> u64 {
    if header.tools.is_empty() {
        return 0;
    }
    text(&serde_json::to_string(&header.tools).expect("schemas are JSON")) + FRAME
}
