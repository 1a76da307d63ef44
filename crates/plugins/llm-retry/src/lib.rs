//! Retries a step's request when it failed for a passing reason, with a growing wait.
//!
//! Each retry is logged before its wait, and counted from the log. The model sees none of it.

use std::sync::Arc;
use std::time::Duration;

use dsh_agent::event::{Recovery, RequestFailed};
use dsh_llm::{Failure, code};
use dsh_runtime::{Catalog, Ctx, Next, Plugin, Result};
use dsh_session::record::{Retry, RetryStarted, StepStart};
use dsh_session::{Entry, Fold, Vocabulary};
use schemars::JsonSchema;
use serde::Deserialize;

const JITTER: f64 = 0.1;

/// When and how often to retry.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    /// Retries in one step.
    max_retries: u32,
    /// The first wait, which doubles each time.
    initial_delay_ms: u64,
    /// The longest wait, unless the provider names one.
    max_delay_ms: u64,
    /// A provider that asks for a longer wait than this is given up on.
    max_retry_after_ms: u64,
    /// The failures that are retried.
    retryable_codes: Vec<String>,
}

impl Default for Policy {
    fn default() -> Self {
        let codes = [
            code::EMPTY_RESPONSE,
            code::INSUFFICIENT_SYSTEM_RESOURCE,
            code::MALFORMED_TOOL_CALL,
            code::RATE_LIMIT,
            code::REPETITION,
            code::SERVER,
            code::STREAM_CLOSED,
            code::TIMEOUT,
            code::TRANSPORT,
        ];
        Self {
            max_retries: 5,
            initial_delay_ms: 500,
            max_delay_ms: 10_000,
            max_retry_after_ms: 300_000,
            retryable_codes: codes.map(String::from).into(),
        }
    }
}

impl Policy {
    /// The wait before retry number `retry`, if there is to be one. `jitter` is from -1 to 1.
    fn delay_ms(&self, failure: &Failure, retry: u32, jitter: f64) -> Option<u64> {
        if retry > self.max_retries
            || !self
                .retryable_codes
                .iter()
                .any(|code| *code == failure.code)
        {
            return None;
        }
        if let Some(asked) = failure.provider_retry_after_ms {
            return (asked <= self.max_retry_after_ms).then_some(asked);
        }
        let doubled = self
            .initial_delay_ms
            .saturating_mul(2_u64.saturating_pow(retry - 1))
            .min(self.max_delay_ms);
        Some(((doubled as f64 * (1.0 + JITTER * jitter)) as u64).min(self.max_delay_ms))
    }

    async fn recover(
        self: Arc<Self>,
        mut event: RequestFailed,
        next: Next<RequestFailed>,
    ) -> Result<Recovery> {
        let retry = event.agent.session.read(|retries: &Retries| retries.0) + 1;
        let Some(delay_ms) = self.delay_ms(&event.failure, retry, fastrand::f64() * 2.0 - 1.0)
        else {
            if let Some(asked) = event.failure.provider_retry_after_ms {
                event.failure.message +=
                    &format!("; the provider asks for a wait of {} s", asked / 1000);
            }
            return next.run(event).await;
        };
        let RequestFailed {
            agent,
            at,
            provider,
            failure,
            cancel,
        } = event;
        agent.session.append(Retry {
            at,
            provider,
            retry,
            max_retries: self.max_retries,
            delay_ms,
            failure: failure.clone(),
        })?;
        if cancel
            .run_until_cancelled(tokio::time::sleep(Duration::from_millis(delay_ms)))
            .await
            .is_none()
        {
            return Ok(Recovery::Fail(failure));
        }
        agent.session.append(RetryStarted { at, retry })?;
        Ok(Recovery::Retry)
    }
}

impl Plugin for Policy {
    const NAME: &'static str = "llm-retry";
    type Config = Self;

    async fn apply(ctx: Ctx, policy: Self) -> Result {
        let policy = Arc::new(policy);
        ctx.around(move |event, next| policy.clone().recover(event, next))?;
        Ok(())
    }
}

/// The retries of the latest step.
#[derive(Default)]
struct Retries(u32);

impl Fold for Retries {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        match entry.get::<Retry>() {
            Some(Retry { retry, .. }) if *retry != self.0 + 1 => {
                Err(format!("retry {} should come here", self.0 + 1))
            }
            _ => Ok(()),
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if entry.is::<Retry>() {
            self.0 += 1;
        } else if entry.is::<StepStart>() {
            self.0 = 0;
        }
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Policy>();
}

/// Lists this crate's fold.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary.fold::<Retries>();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_cap_unless_the_provider_names_one() {
        let policy = Policy {
            max_retries: 6,
            ..Policy::default()
        };
        let busy = |asked| Failure {
            provider_retry_after_ms: asked,
            ..Failure::new(code::SERVER, "")
        };
        let waits = [1, 2, 5, 6, 7].map(|retry| policy.delay_ms(&busy(None), retry, 1.0));
        assert_eq!(
            waits,
            [Some(550), Some(1100), Some(8800), Some(10_000), None]
        );
        assert_eq!(
            [300_000, 300_001].map(|asked| policy.delay_ms(&busy(Some(asked)), 1, 1.0)),
            [Some(300_000), None]
        );
        assert_eq!(
            policy.delay_ms(&Failure::new(code::QUOTA, ""), 1, 0.0),
            None
        );
    }
}
