//! Turns a reply into the event stream of the wire that was asked.

use serde_json::{Value, json};

use crate::{Reply, Request};

pub(crate) fn stream(request: &Request, reply: &Reply) -> String {
    match request.path.rsplit('/').next() {
        Some("messages") => frames(&messages(reply)),
        Some("responses") => frames(&responses(reply)),
        _ => frames(&chat(reply)) + "data: [DONE]\n\n",
    }
}

pub(crate) fn frames(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect()
}

/// Chat Completions, as DeepSeek speaks it.
fn chat(reply: &Reply) -> Vec<Value> {
    let chunk = |delta: Value| json!({ "object": "chat.completion.chunk", "choices": [{ "index": 0, "delta": delta }] });
    let mut events = vec![chunk(json!({ "role": "assistant", "content": null }))];
    events.extend(
        pieces(&reply.reasoning, reply.piece)
            .map(|text| chunk(json!({ "reasoning_content": text }))),
    );
    events.extend(pieces(&reply.text, reply.piece).map(|text| chunk(json!({ "content": text }))));
    for (index, call) in reply.calls.iter().enumerate() {
        let function = json!({ "name": call.name, "arguments": "" });
        let head =
            json!({ "index": index, "id": call.id, "type": "function", "function": function });
        let rest = pieces(&call.arguments, reply.piece)
            .map(|text| json!({ "index": index, "function": { "arguments": text } }));
        events.extend(
            [head]
                .into_iter()
                .chain(rest)
                .map(|part| chunk(json!({ "tool_calls": [part] }))),
        );
    }
    let mut last = chunk(json!({}));
    last["choices"][0]["finish_reason"] = json!(match reply {
        Reply {
            truncated: true, ..
        } => "length",
        Reply { calls, .. } if calls.is_empty() => "stop",
        Reply { .. } => "tool_calls",
    });
    last["usage"] = json!({
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.output_tokens,
        "prompt_cache_hit_tokens": reply.cached_tokens,
        "prompt_cache_miss_tokens": reply.prompt_tokens - reply.cached_tokens,
    });
    events.push(last);
    events
}

/// Anthropic Messages. Thinking is signed with `signed-` and its length.
fn messages(reply: &Reply) -> Vec<Value> {
    let usage = json!({ "input_tokens": reply.prompt_tokens - reply.cached_tokens, "cache_read_input_tokens": reply.cached_tokens });
    let mut events = vec![
        json!({ "type": "message_start", "message": { "role": "assistant", "usage": usage } }),
    ];
    let deltas = |kind, key: &str, text| {
        Vec::from_iter(pieces(text, reply.piece).map(|text| json!({ "type": kind, key: text })))
    };
    let mut blocks = Vec::new();
    if !reply.reasoning.is_empty() {
        let mut deltas = deltas("thinking_delta", "thinking", &reply.reasoning);
        deltas.push(json!({ "type": "signature_delta", "signature": format!("signed-{}", reply.reasoning.len()) }));
        blocks.push((json!({ "type": "thinking", "thinking": "" }), deltas));
    }
    if !reply.text.is_empty() {
        blocks.push((
            json!({ "type": "text", "text": "" }),
            deltas("text_delta", "text", &reply.text),
        ));
    }
    for call in &reply.calls {
        let start = json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} });
        blocks.push((
            start,
            deltas("input_json_delta", "partial_json", &call.arguments),
        ));
    }
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.extend(
            deltas.into_iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let reason = match reply {
        Reply {
            truncated: true, ..
        } => "max_tokens",
        Reply { calls, .. } if calls.is_empty() => "end_turn",
        Reply { .. } => "tool_use",
    };
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": reply.output_tokens } }));
    events.push(json!({ "type": "message_stop" }));
    events
}

/// OpenAI Responses. Reasoning is encrypted as `sealed-` and its length.
fn responses(reply: &Reply) -> Vec<Value> {
    let mut items = Vec::new();
    if !reply.reasoning.is_empty() {
        let summary = json!([{ "type": "summary_text", "text": reply.reasoning }]);
        let item = json!({ "type": "reasoning", "summary": summary, "encrypted_content": format!("sealed-{}", reply.reasoning.len()) });
        items.push((item, "reasoning_summary_text", &reply.reasoning));
    }
    if !reply.text.is_empty() {
        items.push((json!({ "type": "message", "content": [{ "type": "output_text", "text": reply.text }] }), "output_text", &reply.text));
    }
    for call in &reply.calls {
        let item = json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments });
        items.push((item, "function_call_arguments", &call.arguments));
    }
    let mut events = vec![
        json!({ "type": "response.created", "response": { "status": "in_progress", "error": null } }),
    ];
    for (index, (mut item, kind, text)) in items.into_iter().enumerate() {
        let (id, kind) = (format!("item_{index}"), format!("response.{kind}.delta"));
        item["id"] = json!(id);
        let start = json!({ "type": item["type"], "id": id, "call_id": item["call_id"], "name": item["name"] });
        events.push(
            json!({ "type": "response.output_item.added", "output_index": index, "item": start }),
        );
        events.extend(pieces(text, reply.piece).map(
            |text| json!({ "type": kind, "output_index": index, "item_id": id, "delta": text }),
        ));
        events.push(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
    }
    let details = json!({ "cached_tokens": reply.cached_tokens });
    let usage = json!({ "input_tokens": reply.prompt_tokens, "input_tokens_details": details, "output_tokens": reply.output_tokens });
    let status = if reply.truncated {
        "incomplete"
    } else {
        "completed"
    };
    events.push(json!({ "type": format!("response.{status}"), "response": { "status": status, "usage": usage } }));
    events
}

fn pieces(text: &str, size: usize) -> impl Iterator<Item = String> {
    let mut chars = text.chars();
    std::iter::from_fn(move || {
        Some(chars.by_ref().take(size).collect::<String>()).filter(|piece| !piece.is_empty())
    })
}
