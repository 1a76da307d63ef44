use dsh_llm::{Failure, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::THINKING_PART;
use crate::failure;
use crate::reply::{Reply, Stop};
use crate::wire::{Decoder, is_object, parse};

#[derive(Default)]
pub struct Stream {
    calls: Vec<OpenCall>,
    /// OpenRouter's `reasoning_details`, with the fragments of each joined.
    details: Vec<Value>,
    /// Whether reasoning came inside `content`, as Mistral sends it.
    thought_in_parts: bool,
}

/// A call under the index and id that the server gave it.
struct OpenCall {
    index: Option<i64>,
    id: String,
    at: usize,
}

#[derive(Deserialize)]
struct Event {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<Counts>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    /// A string, or a list of parts.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_cache_hit_tokens: Option<u64>,
    #[serde(default)]
    prompt_tokens_details: Value,
    #[serde(default)]
    completion_tokens_details: Value,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, reply: &mut Reply) -> Result<(), Failure> {
        if data == "[DONE]" {
            reply.ended = true;
            return Ok(());
        }
        let event: Event = parse(data)?;
        if let Some(counts) = event.usage {
            reply.usage = Some(counts.usage());
        }
        if let Some(error) = event.error {
            return Err(failure::from_event(&error));
        }
        let Some(choice) = event.choices.into_iter().flatten().next() else {
            return Ok(());
        };
        if let Some(delta) = choice.delta {
            self.delta(delta, reply);
        }
        reply.stop = Some(match choice.finish_reason.as_deref() {
            None | Some("") => return Ok(()),
            Some("stop" | "tool_calls" | "function_call" | "eos" | "end_turn") => Stop::Finished,
            Some("length" | "model_length") => Stop::OutOfTokens,
            Some(other) => Stop::Other(other.into()),
        });
        if std::mem::take(&mut self.thought_in_parts) {
            reply.seal(json!(THINKING_PART));
        }
        // Plain details add nothing to the reasoning that is passed back anyway.
        if self
            .details
            .iter()
            .any(|detail| detail["signature"].is_string() || detail["data"].is_string())
        {
            self.details.drain(..).for_each(|detail| reply.seal(detail));
        }
        Ok(())
    }
}

impl Stream {
    fn delta(&mut self, delta: Delta, reply: &mut Reply) {
        // Some servers send the same thought in two of these fields.
        let plain = [delta.reasoning_content, delta.reasoning]
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty());
        if let Some(text) = &plain {
            reply.reasoning(text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            if plain.is_none() {
                reply.reasoning(
                    detail["text"]
                        .as_str()
                        .or(detail["summary"].as_str())
                        .unwrap_or_default(),
                );
            }
            self.keep(detail, reply);
        }
        if let Some(content) = delta.content.or(delta.refusal.map(Value::from)) {
            self.content(&content, Reply::text, reply);
        }
        for call in delta.tool_calls.into_iter().flatten() {
            self.call(call, reply);
        }
    }

    /// Gives each piece of text to `add`. Parts of other kinds, such as references, are skipped.
    fn content(&mut self, content: &Value, add: fn(&mut Reply, &str), reply: &mut Reply) {
        match content {
            Value::String(text) => add(reply, text),
            Value::Array(parts) => parts.iter().for_each(|it| self.content(it, add, reply)),
            Value::Object(part) => {
                if let Some(thought) = part.get(THINKING_PART) {
                    self.thought_in_parts = true;
                    self.content(thought, Reply::reasoning, reply);
                } else if let Some(text) = part.get("text").or(part.get("refusal")) {
                    self.content(text, add, reply);
                }
            }
            _ => {}
        }
    }

    fn keep(&mut self, detail: Value, reply: &mut Reply) {
        let continues = |last: &&mut Value| {
            last.is_object()
                && last["data"].is_null()
                && ["type", "index"].iter().all(|key| last[key] == detail[key])
        };
        let (Some(last), Value::Object(fields)) =
            (self.details.last_mut().filter(continues), &detail)
        else {
            reply.hold(dsh_json::size(&detail));
            return self.details.push(detail);
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match (key.as_str(), &mut last[key], value) {
                ("text" | "summary" | "signature", Value::String(text), Value::String(more)) => {
                    reply.hold(more.len());
                    *text += more
                }
                (_, old, new) if old != new => {
                    reply.hold(key.len() + dsh_json::size(new));
                    *old = new.clone()
                }
                _ => {}
            }
        }
    }

    /// Adds a fragment to its call. Servers omit, repeat and vary both indexes and ids, so neither
    /// decides alone: a name starts a new call unless it repeats that of an unfinished one.
    fn call(&mut self, delta: CallDelta, reply: &mut Reply) {
        let (index, id) = (delta.index, delta.id.unwrap_or_default());
        let Function { name, arguments } = delta.function.unwrap_or_default();
        let name = name.unwrap_or_default();
        let fragment = match arguments {
            Some(Value::String(text)) => text,
            object => object.map(|object| object.to_string()).unwrap_or_default(),
        };
        let latest = |fits: &dyn Fn(&OpenCall) -> bool| self.calls.iter().rfind(|call| fits(call));
        let same_id = |call: &OpenCall| !id.is_empty() && call.id == id;
        let same_index = |call: &OpenCall| index.is_some() && call.index == index;
        let is_unplaced = index.is_none() || name.is_empty();
        let known = latest(&|call| same_id(call) && same_index(call))
            .or_else(|| latest(&|call| same_id(call) && is_unplaced))
            .or_else(|| latest(&same_index))
            .or_else(|| latest(&|_| index.is_none() || (name.is_empty() && id.is_empty())));
        let continued = known.filter(|known| {
            let call = reply.call(known.at);
            let has_new_id = !id.is_empty() && known.id != id;
            let starts_again = has_new_id || fragment.trim_start().starts_with('{');
            let is_whole =
                || is_object(&call.arguments) || (has_new_id && call.arguments.is_empty());
            let is_echo = same_id(known) && fragment == call.arguments;
            name.is_empty()
                || call.name.is_empty()
                || (name == call.name && (is_echo || !(starts_again && is_whole())))
        });
        let at = continued.map(|known| known.at).unwrap_or_else(|| {
            let at = reply.open_call(&id, &name);
            self.calls.push(OpenCall { index, id, at });
            at
        });
        if reply.call(at).name.is_empty() {
            reply.hold(name.len());
            reply.call(at).name = name;
        }
        if !(fragment == reply.call(at).arguments && is_object(&fragment)) {
            reply.arguments(at, &fragment);
        }
    }
}

impl Counts {
    fn usage(&self) -> Usage {
        let nested = |key| self.prompt_tokens_details[key].as_u64();
        let cache_read_tokens = nested("cached_tokens")
            .max(self.prompt_cache_hit_tokens)
            .unwrap_or(0);
        let cache_write_tokens = nested("cache_write_tokens").unwrap_or(0);
        Usage {
            input_tokens: self
                .prompt_tokens
                .unwrap_or(0)
                .saturating_sub(cache_read_tokens)
                .saturating_sub(cache_write_tokens),
            output_tokens: self.completion_tokens.unwrap_or(0),
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens: self.completion_tokens_details["reasoning_tokens"]
                .as_u64()
                .unwrap_or(0),
        }
    }
}
