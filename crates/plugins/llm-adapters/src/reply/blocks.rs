//! The blocks of a reply, and the chunks that tell of their growth.

use dsh_llm::{Block, BlockType, Chunk};

use super::markup::Kind;

#[derive(Default)]
pub struct Blocks {
    pub list: Vec<Block>,
    /// Those that have not been taken yet.
    pub out: Vec<Chunk>,
    /// The blocks that further text and reasoning go to.
    pub text: Option<usize>,
    pub reasoning: Option<usize>,
}

impl Blocks {
    pub fn open(&mut self, block_type: BlockType, block: Block) -> usize {
        self.out.push(Chunk::BlockStart {
            index: self.list.len() as u32,
            block_type,
        });
        self.list.push(block);
        self.list.len() - 1
    }

    pub fn extend(&mut self, kind: Kind, piece: &str) {
        if piece.is_empty() {
            return;
        }
        let at = match (kind, self.text, self.reasoning) {
            (Kind::Text, Some(at), _) | (Kind::Reasoning, _, Some(at)) => at,
            (Kind::Text, ..) => {
                let at = self.open(BlockType::Text, Block::text(""));
                *self.text.insert(at)
            }
            (Kind::Reasoning, ..) => {
                let at = self.open(
                    BlockType::Reasoning,
                    Block::Reasoning {
                        text: String::new(),
                    },
                );
                *self.reasoning.insert(at)
            }
        };
        if let Block::Text { text } | Block::Reasoning { text } = &mut self.list[at] {
            text.push_str(piece);
        }
        let at = at as u32;
        match (self.out.last_mut(), kind) {
            (Some(Chunk::TextDelta { index, text } | Chunk::ReasoningDelta { index, text }), _)
                if *index == at =>
            {
                text.push_str(piece)
            }
            (_, Kind::Text) => self.out.push(Chunk::TextDelta {
                index: at,
                text: piece.into(),
            }),
            (_, Kind::Reasoning) => self.out.push(Chunk::ReasoningDelta {
                index: at,
                text: piece.into(),
            }),
        }
    }
}
