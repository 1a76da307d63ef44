//! Code navigation and diagnostics from language servers.
//!
//! With a server in `servers`, the model gets the `lsp` tool, and the result of a change to a file
//! ends with the errors and warnings that it brought. A server starts on first use, in the world
//! and under the agent's sandbox policy. With none configured, this plugin registers nothing.

mod connection;
mod diagnostics;
mod server;
mod servers;
mod tool;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dsh_runtime::{Catalog, Ctx, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::{ToolError, Tools};
use dsh_world::{Fs, FsError, Processes};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use servers::Servers;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Lsp>();
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// Language servers, by a name of your choice. If two take an extension, the first by name wins.
    servers: BTreeMap<String, ServerConfig>,
    /// How long a change to a file waits for diagnostics. 0 turns them off.
    diagnostics_timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            servers: BTreeMap::new(),
            diagnostics_timeout_ms: 3000,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ServerConfig {
    /// The program, which speaks the protocol on its standard input and output.
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The files that it takes, such as `{ .c: c, .h: c }`.
    extension_to_language: BTreeMap<String, String>,
    /// Sent with `initialize`.
    #[serde(default)]
    initialization_options: Value,
    /// The settings that it is given when it asks for them.
    #[serde(default)]
    configuration: Value,
}

struct Lsp;

impl Plugin for Lsp {
    const NAME: &'static str = "lsp";
    const INJECT: &'static [&'static str] = &[
        <Tools as Service>::NAME,
        <dyn Fs>::NAME,
        <dyn Processes>::NAME,
        <Sandbox as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        if config.servers.is_empty() {
            return Ok(());
        }
        let servers = Arc::new(Servers::new(&ctx, config.servers)?);
        ctx.require::<Tools>()?
            .register(&ctx, tool::Navigate(servers.clone()))?;
        if config.diagnostics_timeout_ms > 0 {
            diagnostics::follow_changes(
                &ctx,
                servers,
                Duration::from_millis(config.diagnostics_timeout_ms),
            )?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
enum LspError {
    #[error("no language server takes {0}; use grep")]
    NoServer(String),
    #[error("the language server did not start: {0}")]
    NotStarted(String),
    #[error("the language server stopped: {0}")]
    Stopped(String),
    #[error("the language server does not offer this operation; use grep")]
    Unsupported,
    #[error("the language server refused: {0}")]
    Refused(String),
    #[error(
        "the language server's answer makes no sense: it is not in a form that the protocol allows"
    )]
    Malformed,
    #[error("the file is outside the workspace, which is all that the language server knows")]
    Outside,
    #[error("the file is over 4 MB, too large for the language server")]
    TooLarge,
    #[error(transparent)]
    File(#[from] FsError),
}

impl From<LspError> for ToolError {
    fn from(error: LspError) -> Self {
        let code = match &error {
            LspError::NoServer(_)
            | LspError::NotStarted(_)
            | LspError::Stopped(_)
            | LspError::TooLarge => "LSP_UNAVAILABLE",
            LspError::Unsupported => "LSP_UNSUPPORTED_OPERATION",
            LspError::Refused(_) => "LSP_REQUEST_FAILED",
            LspError::Malformed => "LSP_MALFORMED_RESPONSE",
            LspError::Outside => "LSP_WORKSPACE_REQUIRED",
            LspError::File(error) => error.code(),
        };
        Self::new(code, error.to_string())
    }
}

/// Checks the shape of what a server sent.
fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T, LspError> {
    serde_json::from_str(json.get()).map_err(|error| {
        tracing::debug!("a language server sent the wrong shape: {error}");
        LspError::Malformed
    })
}
