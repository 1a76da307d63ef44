//! Cuts the middle out of long tool results.

use std::{ops::Range, path::Path, sync::Arc};

use dsh_agent::Agent;
use dsh_compaction::{Pruned, Shadowed};
use dsh_llm::{Block, Message, text_of};
use dsh_runtime::Result;
use dsh_session::{
    Surface, Turns,
    record::{Step, ToolResult},
};
use dsh_world::{Fs, Policy};

use crate::{config::Config, range, summary::conversation};

const MARKER: &str = "\n\n[... tool result middle pruned ...]\n\n";

/// Which results may be pruned.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Those that the model has seen whole.
    Read,
    All,
}

/// Prunes the long results on the surface.
pub async fn prune(agent: &Agent, config: &Config, reach: Reach) -> Result {
    let session = &agent.session;
    let mut nodes = session.read(|surface: &Surface| surface.nodes().to_vec());
    if let Reach::Read = reach {
        nodes.truncate(range::unread(&conversation(agent)));
    }
    for node in nodes {
        let [
            Block::ToolResult {
                tool_call_id,
                content,
                is_error,
            },
        ] = &node.message.content[..]
        else {
            continue;
        };
        let text = text_of(content);
        let Some(middle) = middle(&text, config) else {
            continue;
        };
        let marker = MARKER.to_owned() + &pointer(agent, text).await.unwrap_or_default();
        let shorter = Block::ToolResult {
            tool_call_id: tool_call_id.clone(),
            content: cut(content, middle, &marker),
            is_error: *is_error,
        };
        let shadowed = Shadowed {
            shadowed_range: (node.seq, node.seq),
            shadowed_token_count: node.message.tokens(),
        };
        session.append(Pruned(shadowed))?;
        let result = replacement(agent, node.message.with_content(vec![shorter]));
        session.replace(result, node.seq, node.seq, [node.seq].into_iter().collect())?;
    }
    Ok(())
}

/// It is dated to the step that pruned it, or between steps to step 0. The view and the error code
/// stay on the entry that it cites.
fn replacement(agent: &Agent, message: Arc<Message>) -> ToolResult {
    let at = agent.session.read(|turns: &Turns| {
        turns.step().unwrap_or(Step {
            turn: turns.count,
            step: 0,
        })
    });
    ToolResult {
        at,
        message,
        error: None,
        view: None,
    }
}

/// Saves the whole text where the model's tools can read it.
async fn pointer(agent: &Agent, text: String) -> Option<String> {
    let (fs, policy) = (agent.ctx.get::<dyn Fs>()?, Policy::trusted(agent.cwd()));
    let saved = fs.spill(&policy, Path::new("pruned"), text.into());
    let path = saved.await.ok()?;
    Some(format!("(The full result is in {})\n\n", path.display()))
}

/// The bytes to drop, if the text is long.
fn middle(text: &str, config: &Config) -> Option<Range<usize>> {
    text.chars().nth(config.threshold_chars)?;
    let start = text.char_indices().nth(config.head_chars)?.0;
    let (last, c) = text.char_indices().nth_back(config.tail_chars)?;
    Some(start..last + c.len_utf8())
}

/// Puts `marker` in place of some bytes of the joined text blocks. Other blocks stay.
fn cut(blocks: &[Block], middle: Range<usize>, marker: &str) -> Vec<Block> {
    let mut offset = 0;
    let shorten = |block: &Block| {
        let Block::Text { text } = block else {
            return Some(block.clone());
        };
        let span = offset..offset + text.len();
        offset = span.end;
        let [start, end] =
            [middle.start, middle.end].map(|at| at.clamp(span.start, span.end) - span.start);
        let marker = if span.contains(&middle.start) {
            marker
        } else {
            ""
        };
        let kept = [&text[..start], marker, &text[end..]].concat();
        (!kept.is_empty()).then(|| Block::text(kept))
    };
    blocks.iter().filter_map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pruned(blocks: &[Block]) -> Option<Vec<Block>> {
        middle(&text_of(blocks), &Config::default()).map(|middle| cut(blocks, middle, MARKER))
    }

    #[test]
    fn size_is_counted_in_characters() {
        assert_eq!(pruned(&[Block::text("🦀".repeat(8192))]), None);
        let shorter = pruned(&[Block::text("🦀".repeat(8193))]).unwrap();
        assert_eq!(
            text_of(&shorter),
            "🦀".repeat(4096) + MARKER + &"🦀".repeat(1024)
        );
        assert_eq!(pruned(&shorter), None);
    }

    #[test]
    fn head_and_tail_reach_across_blocks() {
        let text = |letter: &str, count| Block::text(letter.repeat(count));
        let other = Block::Reasoning {
            text: "stays".into(),
        };
        let blocks = [
            text("a", 4000),
            text("b", 3000),
            other.clone(),
            text("c", 3000),
            text("d", 1000),
            text("e", 1000),
        ];
        let marked = Block::text("b".repeat(96) + MARKER);
        assert_eq!(
            pruned(&blocks).unwrap(),
            [
                text("a", 4000),
                marked,
                other,
                text("d", 24),
                text("e", 1000)
            ]
        );
    }
}
