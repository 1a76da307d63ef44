//! Keeps a key that a server echoes out of everything downstream.

use dsh_credentials::{ExposeSecret, SecretString};
use dsh_llm::{Block, Chunk, Failure, Finish};

const MASK: &str = "[redacted]";
/// Anything shorter is a placeholder such as `ollama`, and hiding it would spoil ordinary words.
const MIN_KEY_IN_TEXT: usize = 16;
const MIN_KEY_IN_ERRORS: usize = 4;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Filters the chunks of one stream.
pub struct Redactor {
    key: SecretString,
    /// A delta that may be the start of the key.
    held: Option<Chunk>,
}

impl Redactor {
    pub fn new(key: Option<SecretString>) -> Self {
        Self {
            key: key.unwrap_or_default(),
            held: None,
        }
    }

    /// Adds what can be shown of `chunk` to `out`.
    pub fn push(&mut self, mut chunk: Chunk, out: &mut Vec<Chunk>) {
        let key = self.key.expose_secret();
        if let Some(mut held) = self.held.take() {
            match (delta(&mut held), delta(&mut chunk)) {
                (Some((was, start)), Some((index, text))) if was == index => {
                    text.insert_str(0, start)
                }
                _ => out.push(held),
            }
        }
        match &mut chunk {
            Chunk::Finish {
                reason: Finish::Error { failure },
                ..
            } => self.failure(failure),
            _ if key.len() < MIN_KEY_IN_TEXT => {}
            Chunk::BlockEnd {
                block: Block::Text { text } | Block::Reasoning { text },
                ..
            } => mask(text, key),
            Chunk::TextDelta { index, text } => {
                self.held = hold(text, key).map(|text| Chunk::TextDelta {
                    index: *index,
                    text,
                })
            }
            Chunk::ReasoningDelta { index, text } => {
                self.held = hold(text, key).map(|text| Chunk::ReasoningDelta {
                    index: *index,
                    text,
                })
            }
            _ => {}
        }
        if delta(&mut chunk).is_none_or(|(_, text)| !text.is_empty()) {
            out.push(chunk);
        }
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
        Chunk::TextDelta { index, text } | Chunk::ReasoningDelta { index, text } => {
            Some((*index, text))
        }
        _ => None,
    }
}

fn mask(text: &mut String, key: &str) {
    if text.contains(key) {
        *text = text.replace(key, MASK);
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
            let (mut redactor, mut out) = (Redactor::new(Some(key.into())), Vec::new());
            for piece in sent.as_bytes().chunks(size) {
                redactor.push(
                    Chunk::TextDelta {
                        index: 0,
                        text: String::from_utf8_lossy(piece).into(),
                    },
                    &mut out,
                );
            }
            redactor.push(
                Chunk::BlockEnd {
                    index: 0,
                    block: Block::text(&sent),
                },
                &mut out,
            );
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
