//! Turns a reply into the event stream of the wire that was asked.

use serde_json::{Value, json};

use crate::{Reply, Request};

pub(crate) fn stream(_request: &Request, reply: &Reply) -> String {
    chat(reply)
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect::<String>()
        + "data: [DONE]\n\n"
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

fn pieces(text: &str, size: usize) -> impl Iterator<Item = String> {
    let mut chars = text.chars();
    std::iter::from_fn(move || {
        Some(chars.by_ref().take(size).collect::<String>()).filter(|piece| !piece.is_empty())
    })
}
