use std::sync::Arc;

use async_trait::async_trait;
use dsh_credentials::{Credentials, ExposeSecret, SecretString};
use dsh_llm::Llm;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_web::{Hit, WebSearch};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

const MAX_QUERY_CHARS: usize = 128;
const MAX_BYTES: usize = 4 << 20;

/// DeepSeek's search endpoint.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The model provider whose key and server are used.
    provider: String,
    /// Another server to send that key to.
    #[serde(default, rename = "baseURL")]
    base_url: String,
}

pub struct DeepSeek {
    config: Config,
    llm: Arc<Llm>,
    credentials: Arc<Credentials>,
}

impl DeepSeek {
    /// A gateway's key goes to that gateway, not to DeepSeek.
    fn access(&self) -> Option<(Url, SecretString)> {
        let account = self
            .llm
            .adapters
            .get(None, &self.config.provider)?
            .account()?;
        let key = self.credentials.resolve(&account.key_name?).ok()??.key;
        let base = if self.config.base_url.is_empty() {
            &account.endpoint
        } else {
            &self.config.base_url
        };
        let root = base
            .trim_end_matches('/')
            .trim_end_matches("/v1")
            .trim_end_matches("/anthropic");
        Some((format!("{root}/v1/tools/search").parse().ok()?, key))
    }
}

#[async_trait]
impl WebSearch for DeepSeek {
    fn is_ready(&self) -> bool {
        self.access().is_some()
    }

    async fn search(&self, query: &str, count: usize) -> Result<Vec<Hit>> {
        if query.chars().count() > MAX_QUERY_CHARS {
            return Err(format!(
                "a query may have {MAX_QUERY_CHARS} characters at most; shorten it"
            )
            .into());
        }
        let (url, key) = self.access().ok_or("the search provider has no key")?;
        let send = async {
            let request = dsh_http::client(&url)
                .await?
                .post(url.clone())
                .bearer_auth(key.expose_secret());
            let mut response = request
                .json(&json!({"query": query, "count": count}))
                .send()
                .await?;
            Ok((
                response.status(),
                dsh_http::read_past(&mut response, MAX_BYTES).await?,
            ))
        };
        let (status, body) = send
            .await
            .map_err(|error| format!("the search failed: {}", dsh_http::cause(&error)))?;
        let body: Value = dsh_json::parse(&String::from_utf8_lossy(&body)).unwrap_or_default();
        let text = |value: &Value| {
            value
                .as_str()
                .unwrap_or_default()
                .replace(key.expose_secret(), "[redacted]")
        };
        let Some(results) = body["results"].as_array().filter(|_| status.is_success()) else {
            let said = text(&body["error"]["message"]);
            return Err(
                format!("the search failed (HTTP {}) {said:.300}", status.as_u16())
                    .trim_end()
                    .into(),
            );
        };
        let hits = results.iter().map(|hit| Hit {
            title: text(&hit["title"]),
            url: text(&hit["url"]),
            snippet: text(&hit["summary"]),
        });
        Ok(hits.filter(|hit| !hit.url.is_empty()).collect())
    }
}

impl Plugin for DeepSeek {
    const NAME: &'static str = "web-search-deepseek";
    const INJECT: &'static [&'static str] = &["llm", "credentials"];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        ctx.provide::<dyn WebSearch>(Arc::new(Self {
            config,
            llm: ctx.require()?,
            credentials: ctx.require()?,
        }))?;
        Ok(())
    }
}
