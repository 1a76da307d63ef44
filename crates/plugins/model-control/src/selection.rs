use std::sync::Arc;

use dsh_agent::Agent;
use dsh_llm::{CallConfig, Llm, full_name};
use dsh_session::{Entry, Fold, now, records};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A change of model, of effort, or of both.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Choice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
}

impl Choice {
    /// Reads `NAME` or `PROVIDER/NAME`.
    pub fn named(name: &str) -> Self {
        let (provider, model) = name
            .split_once('/')
            .map_or((None, name), |(provider, model)| (Some(provider), model));
        Self {
            provider: provider.map(|provider| full_name(provider).into()),
            model: Some(model.into()),
            reasoning_effort: None,
        }
    }

    pub(crate) fn apply(&self, config: &mut CallConfig) {
        if let Some(provider) = self
            .provider
            .clone()
            .filter(|provider| *provider != config.provider)
        {
            // Efforts mean different things to different providers.
            (config.provider, config.reasoning_effort) = (provider, None);
        }
        if let Some(model) = &self.model {
            config.model.clone_from(model);
        }
        config.reasoning_effort = self
            .reasoning_effort
            .clone()
            .or(config.reasoning_effort.take());
    }
}

/// A human chose this for the rest of the session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Selected {
    pub provider: String,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
}

records!(Selected = "model/selected");

/// The last [`Selected`] and its time.
#[derive(Default)]
pub struct Latest(Option<(i64, Selected)>);

impl Fold for Latest {
    fn apply(&mut self, entry: &Entry) {
        if let Some(selected) = entry.get::<Selected>() {
            self.0 = Some((entry.time, selected.clone()));
        }
    }
}

/// Weighs a session's choice against this run's flags.
pub struct Selection {
    llm: Arc<Llm>,
    flags: Choice,
    since: i64,
}

impl Selection {
    pub fn new(llm: Arc<Llm>, flags: Choice) -> Self {
        Self {
            llm,
            flags,
            since: now(),
        }
    }

    pub fn apply(&self, agent: &Agent, config: &mut CallConfig) {
        let Some((time, selected)) = agent.session.read(|latest: &Latest| latest.0.clone()) else {
            return;
        };
        let is_older = time < self.since;
        let flags_name_a_model = self.flags.provider.is_some() || self.flags.model.is_some();
        // The provider of `--base-url` lasts for one run.
        if (is_older && flags_name_a_model)
            || self
                .llm
                .adapters
                .get(Some(agent.scope()), &selected.provider)
                .is_none()
        {
            return;
        }
        Selected {
            provider: config.provider,
            model: config.model,
            reasoning_effort: config.reasoning_effort,
        } = selected;
        if is_older {
            self.flags.apply(config);
        }
    }
}
