//! OpenAI Responses, with no state kept on the server.

mod decode;

use dsh_llm::{Block, Header, Role};
use serde_json::{Value, json};

use super::json::{Json, object};
use super::{Body, Call, Decoder, Entry, Part, Wire, portable_id, text_or_list, valid_arguments};

pub struct Responses;

impl Wire for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    fn preamble<'a>(&self, header: &'a Header) -> (Json<'a>, Option<Json<'a>>) {
        // Strict schemas would make every optional argument required.
        let tools = Json::from_iter(header.tools.iter().map(|tool| {
            object! {
                "type": "function",
                "name": &*tool.name,
                "description": &*tool.description,
                "parameters": Json::Borrowed(&tool.parameters),
                "strict": Value::Bool(false),
            }
        }));
        let instructions = Some(&*header.system).filter(|system| !system.is_empty());
        let model = &*header.config.model;
        (
            object! {"model": model, "tools": tools, "instructions": instructions},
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
        Box::<decode::Stream>::default()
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
