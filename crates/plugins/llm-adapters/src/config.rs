use std::collections::BTreeMap;
use std::num::NonZeroU64;

use dsh_credentials::KeyName;
use dsh_llm::ModelInfo;
use schemars::JsonSchema;
use serde::Deserialize;

/// One provider: where it is, what it speaks, and what is known of its models.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The PROVIDER of `--model PROVIDER/NAME`.
    pub provider: String,
    /// Where requests go. If it is empty, the provider is left out.
    #[serde(rename = "baseURL", alias = "baseUrl")]
    pub base_url: String,
    /// The protocol that it speaks.
    #[serde(default)]
    pub wire: WireName,
    /// Whose additions to that protocol are sent.
    #[serde(default)]
    pub dialect: Dialect,
    /// The name of its key. Without one, no key is sent.
    pub api_key_env: Option<KeyName>,
    /// Whether to go on when that key is not set.
    #[serde(default)]
    pub key_optional: bool,
    /// Where a user gets a key.
    #[serde(rename = "keyURL")]
    pub key_url: Option<String>,
    /// How to ask the server about its models.
    pub discover: Option<Server>,
    /// The effort of requests that name none.
    pub reasoning_effort: Option<String>,
    /// The efforts that it takes. If empty, any word is passed on.
    #[serde(default)]
    pub efforts: Vec<String>,
    /// Whether earlier replies carry `reasoning_content` on the chat wire.
    #[serde(default)]
    pub reasoning_passback: Passback,
    /// How long the server may send nothing at all before the request fails.
    #[serde(default = "default_idle_timeout")]
    pub stream_idle_timeout_ms: NonZeroU64,
    /// What holds for a model unless `models` or the server says otherwise.
    #[serde(default)]
    pub defaults: ModelInfo,
    /// Known models by id. Any other id is sent as it is.
    #[serde(default)]
    pub models: BTreeMap<String, ModelInfo>,
    /// Other ids under which one of `models` is served.
    #[serde(default)]
    pub aliases: BTreeMap<String, String>,
}

/// The protocol that a provider speaks.
#[derive(Clone, Copy, Debug, Default, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WireName {
    /// OpenAI Chat Completions.
    #[default]
    Chat,
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
}

/// Whose additions to the wire are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    #[default]
    Standard,
    /// DeepSeek's switch for thinking.
    Deepseek,
}

/// Whether earlier replies carry `reasoning_content` on the chat wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Passback {
    /// Always for DeepSeek's models; for others, from the first reply in which they reasoned.
    #[default]
    Auto,
    Always,
    Never,
}

/// A kind of server that can be asked about its models.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    /// Any with a `/models` list, such as vLLM and OpenRouter.
    Models,
    LlamaCpp,
    Ollama,
    Lmstudio,
}

fn default_idle_timeout() -> NonZeroU64 {
    NonZeroU64::new(50_000).expect("not zero")
}
