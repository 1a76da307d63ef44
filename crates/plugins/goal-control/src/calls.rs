//! What the guards read from a tool call.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use dsh_jobs::{Job, JobId, Jobs};
use dsh_llm::Block;
use dsh_tools::{Call, Output};
use serde_json::Value;

/// Arguments that only explain a call.
const REMARKS: [&str; 2] = ["description", "justification"];
const TIME_UNITS: &[&str] = &[
    "ns", "us", "µs", "μs", "ms", "s", "sec", "secs", "second", "seconds", "m", "min", "minutes",
    "h",
];

/// A finished call, as far as the guards care.
pub struct Digest {
    /// Equal for calls that ask the same and get the same, but for a job's number and, unless the
    /// call polls, for times and durations.
    pub fingerprint: u64,
    /// Whether it waits for something: it sleeps, or it is about a job that still runs.
    pub is_polling: bool,
    /// The jobs that it is about and that still run.
    pub jobs: Vec<JobId>,
}

impl Digest {
    pub fn of(call: &Call, output: &Output) -> Self {
        let all = call
            .agent
            .ctx
            .get::<Jobs>()
            .map(|jobs| jobs.list(&call.agent));
        let (all, text) = (all.unwrap_or_default(), output.to_text());
        let arguments = call.arguments.as_object().into_iter().flatten();
        let arguments =
            BTreeMap::from_iter(arguments.filter(|(name, _)| !REMARKS.contains(&&name[..])));

        let asked = || {
            arguments
                .values()
                .filter_map(|value| value.as_str())
                .flat_map(names)
        };
        let is_named = |job: &&Arc<Job>| {
            job.is_live() && asked().chain(names(&text)).any(|name| name == &*job.id)
        };
        let jobs = Vec::from_iter(all.iter().filter(is_named).map(|job| job.id.clone()));
        let sleeps = call.conduct.has_effects() && asked().any(|name| name == "sleep");
        let is_polling = output.error.is_none() && (sleeps || !jobs.is_empty());

        let mut hasher = DefaultHasher::new();
        call.name.hash(&mut hasher);
        for (name, value) in &arguments {
            name.hash(&mut hasher);
            match value {
                Value::String(text) => without_ids(text, &all).hash(&mut hasher),
                other => other.hash(&mut hasher),
            }
        }
        // To one who waits, the time that has passed is news.
        match without_ids(&text, &all) {
            text if is_polling => text.hash(&mut hasher),
            text => without_times(&text).for_each(|part| hasher.write(part.as_bytes())),
        }
        for block in &output.content {
            if let Block::Image { attachment } = block {
                attachment.id.hash(&mut hasher);
            }
        }
        Self {
            fingerprint: hasher.finish(),
            is_polling,
            jobs,
        }
    }
}

/// What could be a program or a job.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
}

/// Newest first, because `bash-1` is a part of `bash-10`.
fn without_ids<'a>(text: &'a str, jobs: &[Arc<Job>]) -> Cow<'a, str> {
    let erase = |text: Cow<'a, str>, job: &Arc<Job>| text.replace(&*job.id, "").into();
    jobs.iter().rev().fold(text.into(), erase)
}

/// The words of a text that tell no time. Any other number may show real work.
fn without_times(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c| {
        let is_bracket = matches!(c, '(' | ')' | '[' | ']' | '{' | '}' | '<' | '>');
        is_bracket || matches!(c, '\0'..=' ' | '"' | '\'' | ',' | ';' | '=' | '|')
    });
    let mut words = words.filter(|word| !word.is_empty()).peekable();
    std::iter::from_fn(move || {
        loop {
            let word = words.next()?;
            if !tells_time(word, words.peek().unwrap_or(&"")) {
                return Some(word);
            }
        }
    })
}

fn tells_time(word: &str, next: &str) -> bool {
    let word = word.strip_prefix(':').unwrap_or(word);
    if !word.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let [word, next] = [word, next].map(|word| word.trim_end_matches(['.', ':']));
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut marks = word
        .split(is_numeric)
        .filter(|mark| !mark.is_empty())
        .peekable();
    if marks.peek().is_none() {
        // Seconds since the epoch, or a finer unit.
        let digits = word.find('.').unwrap_or(word.len());
        TIME_UNITS.contains(&next)
            || word.starts_with(['1', '2']) && [10, 13, 16, 19].contains(&digits)
    } else if word.contains(':') {
        marks.all(|mark| matches!(mark, ":" | "-" | "+" | "/" | "T" | "Z"))
    } else {
        marks.all(|mark| TIME_UNITS.contains(&mark))
    }
}

#[cfg(test)]
mod tests {
    use super::without_times;

    #[test]
    fn times_and_durations_are_told_from_other_numbers() {
        let cases = [
            (
                "ok. 3 passed; finished in 0.52s.",
                "ok. 3 passed finished in",
            ),
            ("real\t0m1.004s (12 ms) took=3.5µs", "real ms took"),
            ("Sun Jan  3 04:19:43 UTC 2027", "Sun Jan 3 UTC 2027"),
            ("[2027-01-03T04:19:43.120+08:00] up", "up"),
            (r#"{"at":1798949983120,"left":17}"#, "at left :17"),
            (
                "a.rs:12:30: 45% of 120MB v1.2 item-7",
                "a.rs:12:30: 45% of 120MB v1.2 item-7",
            ),
        ];
        for (text, kept) in cases {
            assert_eq!(Vec::from_iter(without_times(text)).join(" "), kept);
        }
    }
}
