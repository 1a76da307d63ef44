//! The web: `web_search`, `web_fetch`, and DeepSeek as a search provider.
//!
//! A session is offered neither tool if its policy has no network, nor `web_search` if no provider
//! is ready. That is decided when the session opens, so that its tools never change under the cache.

mod address;
mod deepseek;
mod fetch;
mod html;
mod search;

use std::sync::Arc;

use dsh_agent::event::Created;
use dsh_runtime::{Catalog, Ctx, Filter, Plugin, Result};
use dsh_sandbox::Sandbox;
use dsh_tools::{Call, ToolError, Tools};
use dsh_web::WebSearch;
use schemars::JsonSchema;
use serde::Deserialize;

/// The web tools.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Private hosts that `web_fetch` may reach all the same, each as HOST or HOST:PORT.
    allow_hosts: Vec<String>,
}

struct WebTools;

impl Plugin for WebTools {
    const NAME: &'static str = "tool-web";
    const INJECT: &'static [&'static str] = &["tools", "sandbox"];
    type Config = Config;

    async fn apply(ctx: Ctx, Config { allow_hosts }: Config) -> Result {
        let (tools, sandbox) = (ctx.require::<Tools>()?, ctx.require::<Sandbox>()?);
        tools.register(
            &ctx,
            search::Search {
                network: Network(sandbox.clone()),
            },
        )?;
        tools.register(
            &ctx,
            fetch::Fetch {
                network: Network(sandbox.clone()),
                allow_hosts,
            },
        )?;
        ctx.on_serial(move |created: Arc<Created>| {
            let agent = &created.agent;
            let can_search = agent
                .ctx
                .get::<dyn WebSearch>()
                .is_some_and(|provider| provider.is_ready());
            let hidden: &[&str] = match (sandbox.policy(agent).network, can_search) {
                (true, true) => return std::future::ready(Ok(None)),
                (true, false) => &[search::NAME],
                (false, _) => &[search::NAME, fetch::NAME],
            };
            let filter = Filter {
                allow: None,
                deny: Some(hidden.iter().map(|&name| name.into()).collect()),
            };
            std::future::ready(tools.restrict(&agent.ctx, filter).map(|_| None))
        })?;
        Ok(())
    }
}

/// The policy's word on the network, asked at each call.
struct Network(Arc<Sandbox>);

impl Network {
    fn require(&self, call: &Call) -> Result<(), ToolError> {
        let is_on = self.0.policy(&call.agent).network;
        is_on
            .then_some(())
            .ok_or_else(|| ToolError::new("WEB_NETWORK_OFF", "the user has turned the network off"))
    }
}

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<WebTools>().add::<deepseek::DeepSeek>();
}
