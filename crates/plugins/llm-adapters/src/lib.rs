//! Model providers over HTTP: Chat Completions, Anthropic Messages and OpenAI Responses.
//!
//! Each `llm-provider` row registers one adapter; [`Config`] lists its settings. The wires differ
//! only in how they encode a request and read an event. Sending, timeouts, error codes and the
//! mending of odd replies are shared. It does not retry, and knows nothing of sessions or agents.

mod assembler;
mod config;
mod discover;
mod exchange;
mod failure;
mod provider;
mod reader;
mod redact;
mod reply;
mod sse;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
pub use config::Config;
use dsh_credentials::SecretString;
use dsh_llm::{Account, Adapter, ChunkStream, Failure, Llm, ModelInfo, Request};
use dsh_runtime::{Catalog, Ctx, Plugin, Result};

use crate::provider::Provider;

struct HttpAdapter(Arc<Provider>);

#[async_trait]
impl Adapter for HttpAdapter {
    async fn model(&self, id: &str) -> ModelInfo {
        self.0.model(id).await
    }

    fn stream(&self, request: Request) -> ChunkStream {
        exchange::stream(self.0.clone(), request)
    }

    async fn encode(&self, request: Request) -> Result<Option<Vec<u8>>, Failure> {
        exchange::encode(self.0.clone(), request).await.map(Some)
    }

    async fn models(&self) -> Vec<(String, ModelInfo)> {
        self.0.models().await
    }

    fn account(&self) -> Option<Account> {
        Some(self.0.account())
    }

    async fn check_key(&self, key: SecretString) -> Result<(), Failure> {
        exchange::check_key(self.0.clone(), key).await
    }
}

impl Plugin for HttpAdapter {
    const NAME: &'static str = "llm-provider";
    const INJECT: &'static [&'static str] = &["llm", "credentials"];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        if config.base_url.is_empty() {
            return Ok(());
        }
        let provider = Arc::new(Provider::new(ctx.clone(), config, ctx.require()?));
        ctx.require::<Llm>()?.adapters.insert(
            &ctx,
            &provider.config.provider,
            Arc::new(Self(provider.clone())),
        )?;
        Ok(())
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<HttpAdapter>();
}
