//! What Claude Code and Codex print: JSON lines, of which only a few matter.

use dsh_llm::Usage;
use serde::Deserialize;

/// How one run went, by the product's own account.
#[derive(Default)]
pub struct Transcript {
    /// The last thing that it said.
    pub text: String,
    /// Absent if it never came to an end.
    pub verdict: Option<Result<(), String>>,
    pub usage: Usage,
    /// In dollars.
    pub cost: Option<f64>,
}

impl Transcript {
    pub fn read(output: &str) -> Self {
        let mut transcript = Self::default();
        let lines = output.lines().map(serde_json::from_str);
        lines.flatten().for_each(|line| transcript.hear(line));
        transcript
    }

    fn hear(&mut self, line: Line) {
        match line {
            Line::ClaudeResult(end) => {
                self.usage = end.usage.unwrap_or_default().into();
                self.cost = end.total_cost_usd.filter(|cost| *cost >= 0.0);
                self.verdict = Some(if !end.is_error && end.subtype == "success" {
                    self.text = end.result;
                    Ok(())
                } else if end.result.is_empty() {
                    Err(end.subtype)
                } else {
                    Err(end.result)
                });
            }
            Line::CodexItem {
                item: CodexItem::AgentMessage { text },
            } => self.text = text,
            Line::CodexCompleted { usage } => {
                self.usage = usage.unwrap_or_default().into();
                self.verdict = Some(Ok(()));
            }
            Line::CodexFailed { error } => self.verdict = Some(Err(error.message)),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Line {
    #[serde(rename = "result")]
    ClaudeResult(ClaudeResult),
    #[serde(rename = "item.completed")]
    CodexItem { item: CodexItem },
    #[serde(rename = "turn.completed")]
    CodexCompleted { usage: Option<Tokens> },
    #[serde(rename = "turn.failed")]
    CodexFailed { error: CodexError },
}

#[derive(Deserialize)]
struct ClaudeResult {
    subtype: String,
    is_error: bool,
    #[serde(default)]
    result: String,
    usage: Option<Tokens>,
    total_cost_usd: Option<f64>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum CodexItem {
    AgentMessage { text: String },
}

#[derive(Deserialize)]
struct CodexError {
    message: String,
}

/// The counts of either product.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    /// Codex's, and a part of `input_tokens`.
    cached_input_tokens: u64,
    /// Claude Code's, and beside `input_tokens`.
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl From<Tokens> for Usage {
    fn from(it: Tokens) -> Self {
        Self {
            input_tokens: it.input_tokens.saturating_sub(it.cached_input_tokens),
            output_tokens: it.output_tokens,
            cache_read_tokens: it.cache_read_input_tokens.unwrap_or(it.cached_input_tokens),
            cache_write_tokens: it.cache_creation_input_tokens.unwrap_or(0),
            reasoning_tokens: 0,
        }
    }
}
