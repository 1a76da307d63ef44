use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;

/// Prunes and summarises a conversation that fills the window, and adds `/compact`.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Whether it acts unasked, under pressure and after an overflow.
    pub auto: bool,
    /// The share of the window at which it acts.
    pub threshold_ratio: f64,
    /// The share of the window that the newest messages may keep, unsummarised.
    pub retain_ratio: f64,
    /// The same in tokens, in place of `retainRatio`.
    pub retain_tokens: Option<u64>,
    /// The most output for a summary.
    pub max_tokens: NonZeroU64,
    /// The provider that writes summaries, if not the session's. It cannot use the session's cache.
    pub summarization_provider: Option<String>,
    /// The model that writes summaries, if not the session's.
    pub summarization_model: Option<String>,
    /// A tool result is pruned if it has more characters than this.
    pub threshold_chars: usize,
    /// The characters that it keeps from its start.
    pub head_chars: usize,
    /// The characters that it keeps from its end.
    pub tail_chars: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            auto: true,
            threshold_ratio: 0.8,
            retain_ratio: 0.16,
            retain_tokens: None,
            max_tokens: NonZeroU64::new(8192).expect("it is not zero"),
            summarization_provider: None,
            summarization_model: None,
            threshold_chars: 8192,
            head_chars: 4096,
            tail_chars: 1024,
        }
    }
}

/// What a pruned result needs for its marker and the path of its full text.
const MARKER_ROOM: usize = 512;

impl Config {
    /// The rules that span several keys.
    pub fn check(&self) -> Result<(), String> {
        let kept = self
            .head_chars
            .saturating_add(self.tail_chars)
            .saturating_add(MARKER_ROOM);
        if !(self.threshold_ratio > 0.0 && self.threshold_ratio <= 1.0) {
            Err("thresholdRatio must be above 0 and at most 1".into())
        } else if !(0.0..=1.0).contains(&self.retain_ratio) {
            Err("retainRatio must be between 0 and 1".into())
        } else if kept > self.threshold_chars {
            Err(format!(
                "thresholdChars must be at least headChars + tailChars + {MARKER_ROOM}"
            ))
        } else if self.summarization_provider.is_some() && self.summarization_model.is_none() {
            Err("summarizationProvider needs a summarizationModel".into())
        } else {
            Ok(())
        }
    }

    pub fn threshold(&self, window: u64) -> u64 {
        (window as f64 * self.threshold_ratio) as u64
    }

    pub fn retained(&self, window: u64) -> u64 {
        self.retain_tokens
            .unwrap_or((window as f64 * self.retain_ratio) as u64)
    }
}
