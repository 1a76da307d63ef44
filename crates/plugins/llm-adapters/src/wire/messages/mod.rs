//! Anthropic Messages.

mod decode;

use dsh_llm::{Block, Header, Role};
use serde_json::{Value, json};

use super::json::{Json, object};
use super::{Body, Call, Decoder, Entry, Part, Wire, portable_id, valid_arguments};
use crate::config::Dialect;

/// Takes the place of a block's closing brace.
const BREAKPOINT: &str = r#","cache_control":{"type":"ephemeral"}}"#;

pub struct Messages;

impl Wire for Messages {
    fn path(&self, base: &str) -> &'static str {
        if base.ends_with("/v1") {
            "/messages"
        } else {
            "/v1/messages"
        }
    }

    fn preamble<'a>(&self, header: &'a Header) -> (Json<'a>, Option<Json<'a>>) {
        let tools = Json::from_iter(header.tools.iter().map(|tool| {
            object! {
                "name": &*tool.name,
                "description": &*tool.description,
                "input_schema": Json::Borrowed(&tool.parameters),
            }
        }));
        let system = (!header.system.is_empty()).then(|| {
            json!([{"type": "text", "text": header.system, "cache_control": {"type": "ephemeral"}}])
        });
        let model = &*header.config.model;
        (
            object! {"model": model, "tools": tools, "system": system},
            None,
        )
    }

    fn settings(&self, call: &Call) -> Value {
        let config = &call.request.header.config;
        let thinking = call
            .effort
            .map(|effort| match (call.config.dialect, effort) {
                (_, "off") => json!({"type": "disabled"}),
                (Dialect::Deepseek, _) => json!({"type": "enabled"}),
                (Dialect::Standard, _) => json!({"type": "adaptive", "display": "summarized"}),
            });
        let effort = call.effort.filter(|&effort| effort != "off");
        json!({
            "stream": true,
            "thinking": thinking,
            "output_config": effort.map(|effort| json!({"effort": effort})),
            "temperature": config.temperature,
            "max_tokens": call.max_tokens,
            "stop_sequences": config.stop,
        })
    }

    fn list(&self) -> &'static str {
        "messages"
    }

    fn messages(&self, call: &Call, body: &mut Body) {
        let encoded = call
            .entries()
            .map(|entry| (entry.message.role, entry.encoded(false, || blocks(&entry))));
        let encoded = Vec::from_iter(encoded.filter(|(_, blocks)| !blocks.is_empty()));
        // Roles must alternate, so neighbours with the same one share a message.
        let turns = Vec::from_iter(encoded.chunk_by(|a, b| a.0 == b.0));
        for (position, turn) in turns.iter().enumerate() {
            let ((role, last), earlier) = turn.split_last().expect("chunks are not empty");
            body.open(match role {
                Role::User => r#",{"role":"user","content":["#,
                Role::Assistant => r#",{"role":"assistant","content":["#,
            });
            earlier
                .iter()
                .for_each(|(_, blocks)| body.items(blocks.clone()));
            // One breakpoint reads what the last request cached, and one caches this request.
            if *role == Role::User && turns.len() - position <= 3 {
                body.items(last.slice(..last.len() - 1));
                body.push(BREAKPOINT);
            } else {
                body.items(last.clone());
            }
            body.close("]}");
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::Stream>::default()
    }
}

fn blocks<'a>(entry: &Entry<'a>) -> Vec<Json<'a>> {
    if entry.message.role == Role::Assistant {
        return assistant(entry).into_iter().map(Json::from).collect();
    }
    let results = entry.message.content.iter().filter_map(|block| {
        let Block::ToolResult {
            tool_call_id,
            content,
            is_error,
        } = block
        else {
            return None;
        };
        Some(object! {
            "type": "tool_result",
            "tool_use_id": portable_id(tool_call_id),
            "content": Json::from_iter(entry.result(content).into_iter().map(part)),
            "is_error": is_error.then_some(Value::Bool(true)),
        })
    });
    results
        .chain(entry.parts(&entry.message.content).into_iter().map(part))
        .collect()
}

fn assistant(entry: &Entry) -> Vec<Value> {
    let mut sealed = entry.sealed().into_iter().peekable();
    let mut blocks = Vec::new();
    for (at, block) in entry.message.content.iter().enumerate() {
        let before = blocks.len();
        blocks.extend(
            std::iter::from_fn(|| sealed.next_if(|sealed| sealed.at <= at))
                .map(|sealed| sealed.item),
        );
        match block {
            Block::Reasoning { text } => match blocks[before..]
                .last_mut()
                .and_then(|sealed| sealed.get_mut("thinking"))
            {
                Some(thinking) => *thinking = text.as_str().into(),
                // Anthropic refuses reasoning that it did not sign; DeepSeek wants all of it back.
                None if entry.call.config.dialect == Dialect::Deepseek => {
                    blocks.push(thinking(text, ""))
                }
                None => {}
            },
            Block::Text { text } if !text.trim().is_empty() => {
                blocks.push(json!({"type": "text", "text": text}))
            }
            Block::ToolCall(call) => {
                let input: Value = dsh_json::parse(valid_arguments(call)).unwrap_or(json!({}));
                let id = portable_id(&call.id);
                blocks
                    .push(json!({"type": "tool_use", "id": id, "name": call.name, "input": input}));
            }
            _ => {}
        }
    }
    if entry.call.config.dialect == Dialect::Deepseek
        && blocks
            .first()
            .is_some_and(|first| first["type"] != "thinking")
    {
        blocks.insert(0, thinking("", ""));
    }
    // A message may not end in thinking.
    while blocks
        .pop_if(|last| last["type"] != "text" && last["type"] != "tool_use")
        .is_some()
    {}
    blocks
}

fn thinking(text: &str, signature: &str) -> Value {
    json!({"type": "thinking", "thinking": text, "signature": signature})
}

fn part(part: Part) -> Json {
    match part {
        Part::Text(text) => object! {"type": "text", "text": text},
        Part::Image { media_type, base64 } => {
            let source = object! {"type": "base64", "media_type": media_type, "data": base64};
            object! {"type": "image", "source": source}
        }
    }
}
