//! An MCP client: the tools of servers on stdio or streamable HTTP.
//!
//! The host row `mcp` runs each session's servers, from `$DSH_HOME/mcp.json`, a trusted `.mcp.json`
//! and the editor. The preset row `tool-mcp` offers their tools as `mcp__<server>__<tool>`; when
//! they are many, the model gets `mcp_tools` and `mcp_call` in place of their schemas.
//!
//! Servers are the user's programs and run outside the sandbox. No failure of one ends a session.

pub mod cli;
mod connection;
mod entry;
mod fleet;
mod http;
mod index;
mod message;
mod offer;
mod server;
mod service;
mod stdio;
mod tool;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<service::Mcp>().add::<offer::ToolMcp>();
}
