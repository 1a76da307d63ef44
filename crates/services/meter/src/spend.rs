use dsh_llm::{Purpose, SessionId, Usage};
use dsh_session::{Entry, Fold, Gist, record::Forked, records};
use serde::{Deserialize, Serialize};

/// One model request has ended, or the run of another product.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub provider: String,
    pub model: String,
    pub purpose: Purpose,
    /// All zero if the provider refused the request.
    pub usage: Usage,
    /// In dollars; absent if the model has no known price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Whether the usage is our estimate, because the stream was cut or reported none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// What we estimated the prompt to be, which shows how far such estimates are off.
    pub prompt_estimate: u64,
    /// The descendant that made the request, if this session did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<SessionId>,
}

records!(Spent = "llm/spend");

impl Spent {
    /// Whether this is the provider's own count for one of this session's steps.
    pub(crate) fn measures_a_step(&self) -> bool {
        self.purpose == Purpose::Step
            && self.subagent.is_none()
            && !self.estimated
            && self.usage.prompt_tokens() > 0
    }
}

/// Totals over a session and its subagents.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spend {
    pub requests: u64,
    pub usage: Usage,
    /// Dollars for the requests that had a price; absent if none had.
    pub cost: Option<f64>,
    /// The tokens of requests that had no price.
    pub unpriced_tokens: u64,
    /// The session's own last step that the provider counted.
    pub last: Option<Usage>,
}

impl Fold for Spend {
    fn summarize(&self, gist: &mut Gist) {
        gist.cost = self.cost;
    }

    fn apply(&mut self, entry: &Entry) {
        if entry.is::<Forked>() {
            *self = Self {
                last: self.last,
                ..Self::default()
            };
        }
        let Some(spent) = entry.get::<Spent>() else {
            return;
        };
        self.requests += 1;
        self.usage += spent.usage;
        match spent.cost {
            Some(cost) => *self.cost.get_or_insert(0.0) += cost,
            None => {
                self.unpriced_tokens = self
                    .unpriced_tokens
                    .saturating_add(spent.usage.total_tokens())
            }
        }
        if spent.measures_a_step() {
            self.last = Some(spent.usage);
        }
    }
}

/// A number of tokens as users see it: `950`, `12.5k`, `1M`.
pub fn token_count(tokens: u64) -> String {
    let scaled =
        |unit: f64, suffix| format!("{}{suffix}", (tokens as f64 / unit * 10.0).round() / 10.0);
    match tokens {
        ..1000 => tokens.to_string(),
        1000..1_000_000 => scaled(1e3, "k"),
        _ => scaled(1e6, "M"),
    }
}

/// A cost as users see it, with a third decimal below ten cents.
pub fn dollars(cost: f64) -> String {
    format!("${cost:.*}", if cost < 0.1 { 3 } else { 2 })
}
