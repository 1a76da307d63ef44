use std::collections::HashMap;

use dsh_llm::{Failure, Usage, code};
use serde::Deserialize;
use serde_json::Value;

use super::thinking;
use crate::failure;
use crate::reply::{Reply, Stop};
use crate::wire::{Decoder, parse};

#[derive(Default)]
pub struct Stream {
    /// The position of each call by the server's index, and the input that its start carried.
    calls: HashMap<u64, (usize, Option<String>)>,
    /// The signature so far, while a thinking block is open.
    signature: Option<String>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    index: u64,
    #[serde(default)]
    delta: Delta,
    #[serde(default)]
    content_block: Value,
    #[serde(default)]
    message: Value,
    #[serde(default)]
    usage: Value,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, reply: &mut Reply) -> Result<(), Failure> {
        if data == "[DONE]" {
            return Ok(());
        }
        let Event {
            kind,
            index,
            delta,
            content_block,
            message,
            usage,
            error,
        } = parse(data)?;
        if let Some(error) = error {
            return Err(failure::from_event(&error));
        }
        match kind.as_str() {
            "message_start" => count(&message["usage"], reply),
            "content_block_start" => self.start(index, content_block, reply),
            "content_block_delta" => self.extend(index, delta, reply),
            "content_block_stop" => {
                self.seal(reply);
                if let Some((at, Some(input))) = self.calls.remove(&index)
                    && reply.call(at).arguments.is_empty()
                {
                    reply.arguments(at, &input);
                }
            }
            "message_delta" => {
                count(&usage, reply);
                reply.stop = Some(match delta.stop_reason.as_deref() {
                    None => return Ok(()),
                    Some("end_turn" | "tool_use" | "stop_sequence" | "pause_turn") => {
                        Stop::Finished
                    }
                    Some("max_tokens") => Stop::OutOfTokens,
                    Some("model_context_window_exceeded") => {
                        return Err(Failure::new(
                            code::CONTEXT_WINDOW_EXCEEDED,
                            "the reply filled the context window",
                        ));
                    }
                    Some(other) => Stop::Other(other.into()),
                });
            }
            "message_stop" => reply.ended = true,
            _ => {}
        }
        Ok(())
    }
}

impl Stream {
    fn start(&mut self, index: u64, block: Value, reply: &mut Reply) {
        // llama.cpp stops all blocks together at the end.
        self.seal(reply);
        let field = |name: &str| block[name].as_str().unwrap_or_default();
        match field("type") {
            "text" => reply.text(field("text")),
            "thinking" => {
                reply.reasoning(field("thinking"));
                self.signature = Some(field("signature").into());
            }
            "redacted_thinking" => reply.seal(block),
            "tool_use" => {
                let at = reply.open_call(field("id"), field("name"));
                let input = block.get("input").map(Value::to_string);
                reply.hold(input.as_ref().map_or(0, String::len));
                self.calls.insert(index, (at, input));
            }
            _ => {}
        }
    }

    fn extend(&mut self, index: u64, delta: Delta, reply: &mut Reply) {
        if let Some(text) = delta.text {
            reply.text(&text);
        } else if let Some(text) = delta.thinking {
            reply.reasoning(&text);
        } else if let Some(piece) = delta.signature {
            reply.hold(piece.len());
            self.signature.get_or_insert_default().push_str(&piece);
        } else if let (Some(piece), Some(&(at, _))) = (delta.partial_json, self.calls.get(&index)) {
            reply.arguments(at, &piece);
        }
    }

    fn seal(&mut self, reply: &mut Reply) {
        if let Some(signature) = self.signature.take() {
            reply.seal(thinking("", &signature));
        }
    }
}

/// Counts are running totals, and each event may give any of them.
fn count(counts: &Value, reply: &mut Reply) {
    if counts.is_object() {
        let Usage {
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            ..
        } = reply.usage.get_or_insert_default();
        let fields = [
            (input_tokens, "input_tokens"),
            (output_tokens, "output_tokens"),
            (cache_read_tokens, "cache_read_input_tokens"),
            (cache_write_tokens, "cache_creation_input_tokens"),
        ];
        for (total, name) in fields {
            *total = counts[name]
                .as_u64()
                .filter(|&tokens| tokens > 0)
                .unwrap_or(*total);
        }
    }
}
