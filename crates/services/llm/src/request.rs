use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Message, SessionId};

/// One call to a model. Cloning it copies no text.
#[derive(Clone, Debug)]
pub struct Request {
    pub header: Arc<Header>,
    pub messages: Vec<Arc<Message>>,
    pub session: Option<SessionId>,
    pub purpose: Purpose,
}

/// All of a request but its messages. The loop reuses one `Arc` for as long as it is unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub config: CallConfig,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub system: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Arc<ToolSpec>>,
}

/// Which model to call, and how. An adapter fills in what is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallConfig {
    pub provider: String,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
}

/// DeepSeek's own service, as logs name it and as users do.
const DEEPSEEK: (&str, &str) = ("deepseek-official", "deepseek");

/// A provider's name as users type it.
pub fn short_name(provider: &str) -> &str {
    if provider == DEEPSEEK.0 {
        DEEPSEEK.1
    } else {
        provider
    }
}

/// The name under which a provider that a user typed is registered.
pub fn full_name(provider: &str) -> &str {
    if provider == DEEPSEEK.1 {
        DEEPSEEK.0
    } else {
        provider
    }
}

/// A tool, as the model sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: Value,
}

/// Why a request is made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Step,
    Compaction,
    SessionTitle,
    /// The work of another product as a subagent, which makes its own requests.
    Delegation,
}
