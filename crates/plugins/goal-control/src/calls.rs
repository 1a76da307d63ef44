//! What the guards read from a tool call.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use dsh_jobs::{Job, Jobs};
use dsh_llm::Block;
use dsh_tools::{Call, Output};
use serde_json::Value;

/// Arguments that only explain a call.
const REMARKS: [&str; 2] = ["description", "justification"];

/// Equal for calls that ask the same and get the same, even if the job's number is another.
pub fn fingerprint(call: &Call, output: &Output) -> u64 {
    let (mut hasher, jobs) = (DefaultHasher::new(), jobs_of(call));
    call.name.hash(&mut hasher);
    for (name, value) in BTreeMap::from_iter(essentials(call)) {
        name.hash(&mut hasher);
        match value {
            Value::String(text) => without_ids(text, &jobs).hash(&mut hasher),
            other => other.hash(&mut hasher),
        }
    }
    for block in &output.content {
        match block {
            Block::Text { text } => without_ids(text, &jobs).hash(&mut hasher),
            Block::Image { attachment } => attachment.id.hash(&mut hasher),
            Block::Reasoning { .. } | Block::ToolCall(_) | Block::ToolResult { .. } => {}
        }
    }
    hasher.finish()
}

/// Newest first, because `bash-1` is a part of `bash-10`.
fn without_ids<'a>(text: &'a str, jobs: &[Arc<Job>]) -> Cow<'a, str> {
    let erase = |text: Cow<'a, str>, job: &Arc<Job>| text.replace(&*job.id, "").into();
    jobs.iter().rev().fold(text.into(), erase)
}

fn jobs_of(Call { agent, .. }: &Call) -> Vec<Arc<Job>> {
    let jobs = agent.ctx.get::<Jobs>();
    jobs.map(|jobs| jobs.list(agent)).unwrap_or_default()
}

fn essentials(call: &Call) -> impl Iterator<Item = (&String, &Value)> {
    let arguments = call.arguments.as_object().into_iter().flatten();
    arguments.filter(|(name, _)| !REMARKS.contains(&name.as_str()))
}

/// Whether a call waits for something: it sleeps, or it is about a job that still runs.
pub fn is_polling(call: &Call, output: &Output) -> bool {
    let jobs = jobs_of(call);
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
