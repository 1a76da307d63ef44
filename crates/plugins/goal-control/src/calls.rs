//! What the guards read from a tool call.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use dsh_jobs::Jobs;
use dsh_llm::Block;
use dsh_tools::{Call, Output};
use serde_json::Value;

/// Arguments that only explain a call.
const REMARKS: [&str; 2] = ["description", "justification"];

/// Equal for calls that ask the same and get the same.
pub fn fingerprint(call: &Call, output: &Output) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&call.name, BTreeMap::from_iter(essentials(call))).hash(&mut hasher);
    for block in &output.content {
        match block {
            Block::Text { text } => text.hash(&mut hasher),
            Block::Image { attachment } => attachment.id.hash(&mut hasher),
            Block::Reasoning { .. } | Block::ToolCall(_) | Block::ToolResult { .. } => {}
        }
    }
    hasher.finish()
}

fn essentials(call: &Call) -> impl Iterator<Item = (&String, &Value)> {
    let arguments = call.arguments.as_object().into_iter().flatten();
    arguments.filter(|(name, _)| !REMARKS.contains(&name.as_str()))
}

/// Whether a call waits for something: it sleeps, or it is about a job that still runs.
pub fn is_polling(call: &Call, output: &Output) -> bool {
    let jobs = call
        .agent
        .ctx
        .get::<Jobs>()
        .map(|jobs| jobs.list(&call.agent))
        .unwrap_or_default();
    let is_live_job = |word: &str| jobs.iter().any(|job| job.is_live() && *job.id == *word);
    let mut asked = essentials(call)
        .filter_map(|(_, value)| value.as_str())
        .flat_map(words);
    output.error.is_none()
        && (asked.any(|word| is_live_job(word) || call.conduct.has_effects() && word == "sleep")
            || words(&output.to_text()).any(is_live_job))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
}
