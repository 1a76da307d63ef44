//! Keeps a key that a server echoes out of everything downstream.

use std::sync::Arc;

use dsh_credentials::{ExposeSecret, MIN_KEY_IN_TEXT, SecretString};
use dsh_llm::{Block, CallId, Chunk, Failure, Finish, Message, text_of};

const MASK: &str = "[redacted]";
const MIN_KEY_IN_ERRORS: usize = 4;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Filters the chunks of one stream.
pub struct Redactor {
    key: SecretString,
    history: Vec<Arc<Message>>,
    /// A delta that may be the start of the key.
    held: Option<Chunk>,
}

impl Redactor {
    /// For the reply to `history`.
    pub fn new(key: Option<SecretString>, history: Vec<Arc<Message>>) -> Self {
        Self {
            key: key.unwrap_or_default(),
            history,
            held: None,
        }
    }

    /// What can be shown of the next chunks.
    pub fn filter(&mut self, chunks: Vec<Chunk>) -> Vec<Chunk> {
        let mut out = Vec::with_capacity(chunks.len());
        for mut chunk in chunks {
            if let Some(mut held) = self.held.take() {
                match (delta(&mut held), delta(&mut chunk)) {
                    (Some((was, start)), Some((index, text))) if was == index => {
                        text.insert_str(0, start)
                    }
                    _ => out.push(held),
                }
            }
            if let Chunk::Finish {
                reason: Finish::Error { failure },
                ..
            } = &mut chunk
            {
                self.failure(failure);
            } else if self.key.expose_secret().len() >= MIN_KEY_IN_TEXT {
                self.hide(&mut chunk);
            }
            let opens_call = matches!(chunk, Chunk::ToolCallDelta { name: Some(_), .. });
            if opens_call || delta(&mut chunk).is_none_or(|(_, text)| !text.is_empty()) {
                out.push(chunk);
            }
        }
        out
    }

    fn hide(&mut self, chunk: &mut Chunk) {
        let key = self.key.expose_secret();
        let kept_back = delta(chunk).and_then(|(_, text)| hold(text, key));
        match chunk {
            Chunk::TextDelta { index, .. } => {
                self.held = kept_back.map(|text| Chunk::TextDelta {
                    index: *index,
                    text,
                });
            }
            Chunk::ReasoningDelta { index, .. } => {
                self.held = kept_back.map(|text| Chunk::ReasoningDelta {
                    index: *index,
                    text,
                });
            }
            Chunk::ToolCallDelta {
                index, id, name, ..
            } => {
                mask_id(id, key);
                name.iter_mut().for_each(|name| mask(name, key));
                self.held = kept_back.map(|arguments_delta| Chunk::ToolCallDelta {
                    index: *index,
                    id: id.clone(),
                    name: None,
                    arguments_delta,
                });
            }
            Chunk::BlockEnd {
                block: Block::Text { text } | Block::Reasoning { text },
                ..
            } => mask(text, key),
            Chunk::BlockEnd {
                block: Block::ToolCall(call),
                ..
            } => {
                mask_id(&mut call.id, key);
                mask(&mut call.name, key);
                // A key that the model was given is no echo, and a mask would spoil the file it goes to.
                if call.arguments.contains(key) && !self.was_given() {
                    mask(&mut call.arguments, key);
                }
            }
            Chunk::Finish { replay_state, .. } => {
                replay_state.take_if(|state| state.to_string().contains(key));
            }
            Chunk::BlockStart { .. } | Chunk::BlockEnd { .. } | Chunk::Usage { .. } => {}
        }
    }

    /// Whether the user or a tool put the key in the conversation.
    fn was_given(&self) -> bool {
        let key = self.key.expose_secret();
        let mut blocks = self.history.iter().flat_map(|message| &message.content);
        blocks.any(|block| match block {
            Block::Text { text } => text.contains(key),
            Block::ToolResult { content, .. } => text_of(content).contains(key),
            _ => false,
        })
    }

    /// Masks a failure, and only then shortens it, so that no part of a key is left at the cut.
    pub fn failure(&self, failure: &mut Failure) {
        let key = self.key.expose_secret();
        for text in [&mut failure.message]
            .into_iter()
            .chain(&mut failure.request_id)
        {
            if key.len() >= MIN_KEY_IN_ERRORS {
                mask(text, key);
            }
            if text.len() > MAX_MESSAGE_BYTES {
                text.replace_range(text.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
            }
        }
    }
}

fn delta(chunk: &mut Chunk) -> Option<(u32, &mut String)> {
    match chunk {
        Chunk::TextDelta { index, text }
        | Chunk::ReasoningDelta { index, text }
        | Chunk::ToolCallDelta {
            index,
            arguments_delta: text,
            ..
        } => Some((*index, text)),
        _ => None,
    }
}

fn mask(text: &mut String, key: &str) {
    if text.contains(key) {
        *text = text.replace(key, MASK);
    }
}

fn mask_id(id: &mut CallId, key: &str) {
    if id.contains(key) {
        *id = id.replace(key, MASK).into();
    }
}

/// Masks `text`, and takes off any end of it that the key starts with.
fn hold(text: &mut String, key: &str) -> Option<String> {
    mask(text, key);
    let length = (1..key.len()).rfind(|&length| text.ends_with(&key[..length]))?;
    Some(text.split_off(text.len() - length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_the_deltas_cut_it() {
        let key = "sk-0123456789abcdef";
        let sent = format!("It is {key}, not sk-01 or others");
        for size in 1..sent.len() {
            let deltas = sent.as_bytes().chunks(size).map(|piece| Chunk::TextDelta {
                index: 0,
                text: String::from_utf8_lossy(piece).into(),
            });
            let end = Chunk::BlockEnd {
                index: 0,
                block: Block::text(&sent),
            };
            let mut out =
                Redactor::new(Some(key.into()), Vec::new()).filter(deltas.chain([end]).collect());
            let shown = "It is [redacted], not sk-01 or others";
            assert_eq!(
                out.pop(),
                Some(Chunk::BlockEnd {
                    index: 0,
                    block: Block::text(shown)
                })
            );
            assert_eq!(
                String::from_iter(out.iter_mut().map(|chunk| delta(chunk).unwrap().1.as_str())),
                shown
            );
        }
    }
}
