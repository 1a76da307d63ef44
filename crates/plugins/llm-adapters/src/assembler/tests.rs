//! Seeded damage to a sound stream of each wire.

use std::collections::HashSet;

use dsh_llm::{Block, Finish};
use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::redact::Redactor;

const KEY: &str = "sk-0123456789abcdef";
const STREAMS: [(WireName, &str); 3] = [
    (WireName::Chat, include_str!("chat.jsonl")),
    (WireName::Messages, include_str!("messages.jsonl")),
    (WireName::Responses, include_str!("responses.jsonl")),
];

fn events(stream: &str) -> Vec<Value> {
    stream
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn frames(events: &[Value]) -> Vec<u8> {
    events
        .iter()
        .flat_map(|event| format!("data: {event}\n\n").into_bytes())
        .collect()
}

/// Reads `bytes` in pieces of one size, and holds the chunks to the grammar of a stream.
fn assemble(wire: WireName, bytes: &[u8], size: usize) -> dsh_llm::Reply {
    let mut assembler = Assembler::new(wire, Vec::new());
    let mut redactor = Redactor::new(Some(KEY.into()), Vec::new());
    let mut reply = dsh_llm::Reply::default();
    for read in bytes.chunks(size).map(Some).chain([None]) {
        for chunk in redactor.filter(assembler.feed(Ok(read))) {
            reply.push(&chunk).unwrap();
            assert!(!json!(chunk).to_string().contains(KEY), "{chunk:?}");
        }
        if reply.finish.is_some() {
            return reply;
        }
    }
    panic!("the stream has no finish");
}

/// Puts another value somewhere inside `value`.
fn mutate(value: &mut Value, rng: &mut Rng) {
    const WORDS: [&str; 12] = [
        "",
        "a",
        "{",
        "{}",
        "length",
        "max_tokens",
        "incomplete",
        "tool_use",
        "<think>",
        "</think>é",
        "<|DSML|invoke name=\"x\">",
        KEY,
    ];
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        return mutate(child, rng);
    }
    let odd = [
        json!(null),
        json!(-1),
        json!(u64::MAX),
        json!(0),
        json!([]),
        json!([1]),
        json!({}),
    ];
    *value = match value {
        Value::String(_) if rng.u8(..4) > 0 => json!(rng.choice(WORDS)),
        _ => json!(rng.choice(odd)),
    };
}

/// Changes, drops, swaps and repeats events, mixes in other wires', and now and then spoils bytes.
fn damage(mut events: Vec<Value>, strays: &[Value], rng: &mut Rng) -> Vec<u8> {
    for _ in 0..rng.usize(1..6) {
        let [at, other] = [(); 2].map(|()| rng.usize(..events.len()));
        match rng.u8(..8) {
            0 => _ = events.remove(at),
            1 => events.swap(at, other),
            2 => events.insert(at, events[other].clone()),
            3 => events.insert(at, strays[rng.usize(..strays.len())].clone()),
            _ => mutate(&mut events[at], rng),
        }
    }
    let mut bytes = frames(&events);
    let at = rng.usize(..bytes.len());
    match rng.u8(..16) {
        0 => bytes.truncate(at),
        1 => bytes[at] = rng.u8(..),
        2 => rng.fill(&mut bytes[at..]),
        _ => {}
    }
    bytes
}

#[test]
fn every_wire_gives_the_same_blocks() {
    let call = |id, arguments| json!({"type": "tool-call", "id": id, "name": "read", "arguments": arguments});
    let expected = json!([
        Block::Reasoning {
            text: "想more".into()
        },
        Block::text("Two calls."),
        call("a", r#"{"n":1}"#),
        call("b", r#"{"n":2}"#),
    ]);
    for (wire, stream) in STREAMS {
        let mut reply = assemble(wire, &frames(&events(stream)), 1);
        assert_eq!(json!(reply.take_blocks()), expected, "{wire:?}");
        assert_eq!(reply.usage.unwrap().total_tokens(), 13);
    }
}

#[test]
fn a_damaged_stream_ends_in_one_finish_and_holds_no_unusable_call() {
    let strays = Vec::from_iter(STREAMS.iter().flat_map(|(_, stream)| events(stream)));
    for (wire, stream) in STREAMS {
        let (sound, mut endings) = (events(stream), HashSet::new());
        for seed in 0..2000 {
            println!("{wire:?}, seed {seed}");
            let mut rng = Rng::with_seed(seed);
            let bytes = damage(sound.clone(), &strays, &mut rng);
            let mut reply = assemble(wire, &bytes, rng.usize(1..600));
            let finish = reply.finish.take().unwrap();
            endings.insert(std::mem::discriminant(&finish));
            let mut ids = HashSet::new();
            for block in reply.take_blocks() {
                if let (Block::ToolCall(call), Finish::Stop | Finish::ToolCalls) = (block, &finish)
                {
                    assert!(!call.name.is_empty() && !call.id.is_empty() && ids.insert(call.id));
                }
            }
        }
        assert!(endings.len() >= 3, "the damage is too even: {endings:?}");
    }
}

#[test]
fn whatever_a_stream_piles_up_counts_against_the_reply() {
    let big = "x".repeat(1 << 20);
    let chat = |delta| json!({"choices": [{"delta": delta}]});
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let start = |block| json!({"type": "content_block_start", "content_block": block});
    let endless = [
        (
            WireName::Chat,
            chat(json!({"reasoning_details": [{"data": big}]})),
        ),
        (
            WireName::Chat,
            chat(json!({"reasoning_details": [{"signature": big}]})),
        ),
        (
            WireName::Messages,
            json!({"type": "content_block_delta", "delta": {"signature": big}}),
        ),
        (
            WireName::Messages,
            start(json!({"type": "tool_use", "input": big})),
        ),
        (
            WireName::Messages,
            start(json!({"type": "tool_use", "name": big})),
        ),
        (
            WireName::Responses,
            done(json!({"type": "reasoning", "encrypted_content": big})),
        ),
        (
            WireName::Responses,
            done(json!({"type": "function_call", "arguments": big})),
        ),
    ];
    for (case, (wire, event)) in endless.into_iter().enumerate() {
        let (mut assembler, bytes) = (Assembler::new(wire, Vec::new()), frames(&[event]));
        let end = (0..33).find_map(|_| match assembler.feed(Ok(Some(&bytes))).pop()? {
            Chunk::Finish { reason, .. } => Some(json!(reason)["failure"]["message"].take()),
            _ => None,
        });
        assert_eq!(
            end,
            Some(json!("the reply passed 32 MiB or 1024 blocks")),
            "{case}"
        );
    }
}

#[test]
fn an_event_with_too_many_values_is_not_built() {
    let event = format!("data: {{\"error\":[{}0]}}\n\n", "0,".repeat(300_000));
    for (wire, _) in STREAMS {
        let finish = json!(assemble(wire, event.as_bytes(), 1 << 16).finish);
        assert_eq!(
            finish["failure"]["message"],
            "the server sent an unreadable event: it holds more than 250000 JSON values"
        );
    }
}
