//! OpenAI Responses, with no state kept on the server.

use dsh_llm::{Block, Failure, Header, Role, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, object};
use super::{
    Body, Call, Decoder, Entry, Part, Wire, parse, portable_id, text_or_list, valid_arguments,
};
use crate::failure;
use crate::reply::{Reply, Stop};

pub struct Responses;

impl Wire for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    fn preamble(&self, header: &Header) -> (Value, Option<Value>) {
        // Strict schemas would make every optional argument required.
        let tools = Vec::from_iter(header.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": false,
            })
        }));
        let instructions = Some(&header.system).filter(|system| !system.is_empty());
        (
            json!({"model": header.config.model, "tools": tools, "instructions": instructions}),
            None,
        )
    }

    fn settings(&self, call: &Call) -> Value {
        let reasoning = call.effort.map(|effort| match effort {
            "off" => json!({"effort": "none"}),
            _ => json!({"effort": effort, "summary": "auto"}),
        });
        json!({
            "stream": true,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "reasoning": reasoning,
            "temperature": call.request.header.config.temperature,
            "max_output_tokens": call.max_tokens,
        })
    }

    fn list(&self) -> &'static str {
        "input"
    }

    fn messages(&self, call: &Call, body: &mut Body) {
        for entry in call.entries() {
            body.items(entry.encoded(false, || match entry.message.role {
                Role::Assistant => assistant(&entry),
                Role::User => user(&entry),
            }));
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Stream>::default()
    }
}

fn assistant<'a>(entry: &Entry<'a>) -> Vec<Json<'a>> {
    let mut sealed = entry.sealed().into_iter().peekable();
    let mut items = Vec::new();
    for (at, block) in entry.message.content.iter().enumerate() {
        let item = match block {
            Block::Text { text } => {
                let part = object! {"type": "output_text", "text": &**text};
                object! {"type": "message", "role": "assistant", "content": Json::List(vec![part])}
            }
            Block::ToolCall(call) => object! {
                "type": "function_call",
                "call_id": portable_id(&call.id),
                "name": &*call.name,
                "arguments": valid_arguments(call),
            },
            _ => continue,
        };
        // Reasoning is accepted only in front of what it led to.
        items.extend(
            std::iter::from_fn(|| sealed.next_if(|sealed| sealed.at <= at))
                .map(|sealed| Json::from(sealed.item)),
        );
        items.push(item);
    }
    items
}

fn user<'a>(entry: &Entry<'a>) -> Vec<Json<'a>> {
    let results = entry.message.content.iter().filter_map(|block| {
        let Block::ToolResult {
            tool_call_id,
            content,
            ..
        } = block
        else {
            return None;
        };
        Some(object! {
            "type": "function_call_output",
            "call_id": portable_id(tool_call_id),
            "output": text_or_list(entry.result(content), part),
        })
    });
    let parts = entry.parts(&entry.message.content);
    let message = (!parts.is_empty()).then(|| {
        let content = Json::from_iter(parts.into_iter().map(part));
        object! {"type": "message", "role": "user", "content": content}
    });
    results.chain(message).collect()
}

fn part(part: Part) -> Json {
    match part {
        Part::Text(text) => object! {"type": "input_text", "text": text},
        Part::Image { media_type, base64 } => {
            let url = format!("data:{media_type};base64,{base64}");
            object! {"type": "input_image", "image_url": url}
        }
    }
}

#[derive(Default)]
struct Stream {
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
        if kind == "error" || error.is_some() {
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
                    reply.call(at).arguments = whole.into();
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
