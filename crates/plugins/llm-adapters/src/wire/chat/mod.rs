//! OpenAI Chat Completions, as DeepSeek and most other servers speak it.

mod decode;

use std::borrow::Cow;

use bytes::Bytes;
use dsh_llm::{Block, Header, Role, Source};
use serde_json::{Value, json};

use super::json::{Json, object};
use super::{Body, Call, Decoder, Entry, Part, Wire, text_or_list, valid_arguments};
use crate::config::{Dialect, Passback};

/// Starts every user message. Its content follows, as a string or as a list of parts.
const USER_START: &str = r#",{"role":"user","content":"#;

/// The type of a part that holds reasoning, and the seal on a reply that had such parts.
const THINKING_PART: &str = "thinking";

pub struct Chat;

impl Wire for Chat {
    fn path(&self, _: &str) -> &'static str {
        "/chat/completions"
    }

    fn preamble<'a>(&self, header: &'a Header) -> (Json<'a>, Option<Json<'a>>) {
        let tools = Json::from_iter(header.tools.iter().map(|tool| {
            let function = object! {
                "name": &*tool.name,
                "description": &*tool.description,
                "parameters": Json::Borrowed(&tool.parameters),
            };
            object! {"type": "function", "function": function}
        }));
        let system = (!header.system.is_empty())
            .then(|| object! {"role": "system", "content": &*header.system});
        (
            object! {"model": &*header.config.model, "tools": tools},
            system,
        )
    }

    fn settings(&self, call: &Call) -> Value {
        let config = &call.request.header.config;
        let (thinking, effort) = match (call.config.dialect, call.effort) {
            (Dialect::Deepseek, Some("off")) => (Some("disabled"), None),
            (Dialect::Deepseek, Some(effort)) => (Some("enabled"), Some(effort)),
            (_, Some("off")) => (None, Some("none")),
            (_, effort) => (None, effort),
        };
        json!({
            "stream": true,
            "stream_options": {"include_usage": true},
            "thinking": thinking.map(|kind| json!({"type": kind})),
            "reasoning_effort": effort,
            "temperature": config.temperature,
            "max_tokens": call.max_tokens,
            "stop": config.stop,
        })
    }

    fn list(&self) -> &'static str {
        "messages"
    }

    fn messages(&self, call: &Call, body: &mut Body) {
        let route = &call.request.header.config;
        let policy = call.config.reasoning_passback;
        let is_deepseek = call.config.dialect == Dialect::Deepseek
            || route.model.to_lowercase().contains("deepseek");
        let mut pass_back = policy == Passback::Always || (policy == Passback::Auto && is_deepseek);
        // What is to become one user message. A tool message holds only text, so its images go here.
        let mut said = Vec::new();
        for entry in call.entries() {
            let message = entry.message;
            let is_result = matches!(message.content.first(), Some(Block::ToolResult { .. }));
            // Many chat templates demand that roles alternate. DeepSeek does not, and its cache
            // needs every earlier message to stay as it was.
            if message.role == Role::Assistant || (is_deepseek && !is_result) {
                add_joined(&mut said, body);
            }
            if message.role == Role::Assistant {
                let has_reasoned = || {
                    message
                        .content
                        .iter()
                        .any(|block| matches!(block, Block::Reasoning { .. }))
                };
                pass_back |= policy == Passback::Auto
                    && entry.is_own()
                    && has_reasoned()
                    && !thought_in_parts(&entry);
                body.items(entry.encoded(pass_back, || vec![assistant(&entry, pass_back)]));
                continue;
            }
            let mut items = entry.encoded(false, || user(&entry));
            if (!is_result || message.images().next().is_some())
                && let Some(at) = memchr::memmem::find(&items, USER_START.as_bytes())
            {
                said.push(items.split_off(at));
            }
            body.items(items);
        }
        add_joined(&mut said, body);
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::Stream>::default()
    }
}

/// Adds encoded user messages as one, whose content is a string unless there are images.
fn add_joined(messages: &mut Vec<Bytes>, body: &mut Body) {
    if messages.len() < 2 {
        return messages.drain(..).for_each(|only| body.items(only));
    }
    let is_list = |message: &Bytes| message[USER_START.len()] == b'[';
    let has_list = messages.iter().any(is_list);
    let (start, between, end) = if has_list {
        ("[", ",", "]}")
    } else {
        ("\"", r"\n\n", "\"}")
    };
    body.items(USER_START.into());
    for (position, message) in messages.drain(..).enumerate() {
        body.push(if position == 0 { start } else { between });
        let inside = message.slice(USER_START.len() + 1..message.len() - end.len());
        if has_list && !is_list(&message) {
            body.push(r#"{"type":"text","text":""#);
            body.push(inside);
            body.push("\"}");
        } else {
            body.push(inside);
        }
    }
    body.push(end);
}

/// Such a server wants its reasoning back in parts, and refuses `reasoning_content`.
fn thought_in_parts(entry: &Entry) -> bool {
    matches!(
        &entry.message.source,
        Source::Model { replay_state: Some(seals), .. } if seals[0]["item"] == THINKING_PART
    )
}

fn assistant<'a>(entry: &Entry<'a>, pass_back: bool) -> Json<'a> {
    let reasoning = entry
        .message
        .content
        .iter()
        .filter_map(|block| match block {
            Block::Reasoning { text } => Some(text.as_str()),
            _ => None,
        });
    let calls = entry.message.calls().map(|call| {
        let function = object! {"name": &*call.name, "arguments": valid_arguments(call)};
        object! {"id": &*call.id, "type": "function", "function": function}
    });
    if entry.is_own() && thought_in_parts(entry) {
        let thought = Json::List(vec![part(Part::Text(reasoning.collect()))]);
        let thought = object! {"type": THINKING_PART, "thinking": thought};
        let said = entry.parts(&entry.message.content).into_iter().map(part);
        return object! {
            "role": "assistant",
            "content": Json::from_iter([thought].into_iter().chain(said)),
            "tool_calls": Json::from_iter(calls),
        };
    }
    object! {
        "role": "assistant",
        "content": entry.message.text(),
        "reasoning_content": pass_back.then(|| String::from_iter(reasoning)),
        "reasoning_details": Json::from_iter(entry.sealed().into_iter().map(|sealed| sealed.item)),
        "tool_calls": Json::from_iter(calls),
    }
}

fn user<'a>(entry: &Entry<'a>) -> Vec<Json<'a>> {
    let (mut items, mut parts) = (Vec::new(), Vec::new());
    for block in &entry.message.content {
        let Block::ToolResult {
            tool_call_id,
            content,
            ..
        } = block
        else {
            continue;
        };
        let mut text = Cow::from("");
        for part in entry.result(content) {
            match part {
                Part::Text(more) => text += more,
                image => parts.extend([
                    Part::Text(format!("Image from tool call {tool_call_id}:").into()),
                    image,
                ]),
            }
        }
        let text = if text.is_empty() {
            "(an image follows)".into()
        } else {
            text
        };
        items.push(object! {"role": "tool", "tool_call_id": &**tool_call_id, "content": text});
    }
    parts.extend(entry.parts(&entry.message.content));
    if !parts.is_empty() {
        items.push(object! {"role": "user", "content": text_or_list(parts, part)});
    }
    items
}

fn part(part: Part) -> Json {
    match part {
        Part::Text(text) => object! {"type": "text", "text": text},
        Part::Image { media_type, base64 } => {
            let url = format!("data:{media_type};base64,{base64}");
            object! {"type": "image_url", "image_url": object! {"url": url}}
        }
    }
}
