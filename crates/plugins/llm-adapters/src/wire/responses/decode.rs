use dsh_llm::{Failure, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::failure;
use crate::reply::{Reply, Stop};
use crate::wire::{Decoder, parse};

#[derive(Default)]
pub struct Stream {
    calls: Vec<OpenCall>,
    /// Whether an open item's words came as deltas, so that its final copy adds nothing.
    streamed_text: bool,
    streamed_reasoning: bool,
}

/// A call, under whichever of these the server identifies it by.
struct OpenCall {
    output_index: Option<u64>,
    ids: [Option<String>; 2],
    at: usize,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: String,
    output_index: Option<u64>,
    item_id: Option<String>,
    #[serde(default)]
    delta: Value,
    #[serde(default)]
    item: Value,
    #[serde(default)]
    response: Value,
    error: Option<Value>,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, reply: &mut Reply) -> Result<(), Failure> {
        if data == "[DONE]" {
            return Ok(());
        }
        let Event {
            kind,
            output_index,
            item_id,
            delta,
            item,
            response,
            error,
        } = parse(data)?;
        if let Some(error) = error {
            return Err(failure::from_event(&error));
        } else if kind == "error" {
            return Err(failure::from_event(&parse(data)?));
        }
        let delta = delta.as_str().unwrap_or_default();
        match kind.trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                reply.text(delta);
                self.streamed_text = true;
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                reply.reasoning(delta);
                self.streamed_reasoning = true;
            }
            "reasoning_summary_part.added" if self.streamed_reasoning => reply.reasoning("\n\n"),
            "function_call_arguments.delta" => {
                if let Some(call) = self
                    .find(output_index, item_id.as_deref())
                    .or(self.calls.last())
                {
                    reply.arguments(call.at, delta);
                }
            }
            "output_item.added" if item["type"] == "function_call" => {
                _ = self.open(output_index, &item, reply)
            }
            "output_item.done" => self.done(output_index, item, reply),
            "completed" | "incomplete" | "failed" => {
                return end(&response, kind == "response.failed", reply);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Stream {
    fn find(&self, output_index: Option<u64>, id: Option<&str>) -> Option<&OpenCall> {
        let by_id = self
            .calls
            .iter()
            .rfind(|call| id.is_some() && call.ids.iter().any(|known| known.as_deref() == id));
        by_id.or_else(|| {
            self.calls
                .iter()
                .rfind(|call| output_index.is_some() && call.output_index == output_index)
        })
    }

    fn open(&mut self, output_index: Option<u64>, item: &Value, reply: &mut Reply) -> usize {
        let at = reply.open_call(
            item["call_id"].as_str().unwrap_or_default(),
            item["name"].as_str().unwrap_or_default(),
        );
        reply.hold(item["id"].as_str().map_or(0, str::len));
        self.calls.push(OpenCall {
            output_index,
            ids: ["id", "call_id"].map(|key| item[key].as_str().map(String::from)),
            at,
        });
        at
    }

    fn done(&mut self, output_index: Option<u64>, mut item: Value, reply: &mut Reply) {
        let words = |key: &str| {
            String::from_iter(
                item[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|part| part["text"].as_str()),
            )
        };
        match item["type"].as_str() {
            Some("function_call") => {
                let known = self
                    .find(
                        output_index,
                        item["id"].as_str().or(item["call_id"].as_str()),
                    )
                    .map(|call| call.at);
                let at = known.unwrap_or_else(|| self.open(output_index, &item, reply));
                self.calls.retain(|call| call.at != at);
                if let Some(whole) = item["arguments"].as_str().filter(|whole| !whole.is_empty()) {
                    let streamed = std::mem::replace(&mut reply.call(at).arguments, whole.into());
                    reply.hold(whole.len().saturating_sub(streamed.len()));
                }
            }
            Some("message") if !std::mem::take(&mut self.streamed_text) => {
                reply.text(&words("content"))
            }
            Some("reasoning") => {
                if !std::mem::take(&mut self.streamed_reasoning) {
                    reply.reasoning(&(words("summary") + &words("content")));
                }
                let is_readable = item["encrypted_content"]
                    .as_str()
                    .is_some_and(|data| !data.is_empty())
                    || item["content"][0].is_object();
                if let Some(fields) = item.as_object_mut().filter(|_| is_readable) {
                    // An id would refer to an item that the server has not stored.
                    fields.retain(|key, _| key != "id" && key != "status");
                    reply.seal(item);
                }
            }
            _ => {}
        }
    }
}

fn end(response: &Value, failed: bool, reply: &mut Reply) -> Result<(), Failure> {
    let count = |pointer| {
        response["usage"]
            .pointer(pointer)
            .and_then(Value::as_u64)
            .unwrap_or(0)
    };
    let cache_read_tokens = count("/input_tokens_details/cached_tokens");
    let cache_write_tokens = count("/input_tokens_details/cache_write_tokens");
    reply.usage = response["usage"].is_object().then(|| Usage {
        input_tokens: count("/input_tokens")
            .saturating_sub(cache_read_tokens)
            .saturating_sub(cache_write_tokens),
        output_tokens: count("/output_tokens"),
        cache_read_tokens,
        cache_write_tokens,
        reasoning_tokens: count("/output_tokens_details/reasoning_tokens"),
    });
    if failed || response["error"].is_object() {
        return Err(failure::from_event(&response["error"]));
    }
    reply.ended = true;
    reply.stop = Some(match response["incomplete_details"]["reason"].as_str() {
        None if response["status"] != "incomplete" => Stop::Finished,
        None | Some("max_output_tokens" | "max_tokens") => Stop::OutOfTokens,
        Some(other) => Stop::Other(other.into()),
    });
    Ok(())
}
