use std::sync::Arc;

use dsh_agent::Agent;
use dsh_runtime::{Result, Service};
use serde_json::Value;

/// Lets a front end give one agent MCP servers of its own.
pub trait McpServers: Send + Sync {
    /// Starts a server, described like an entry of `mcpServers` but with no variables replaced.
    ///
    /// It connects in the background, hides a configured server of that name, and ends with the agent.
    fn attach(&self, agent: &Arc<Agent>, name: &str, entry: Value) -> Result;
}

impl Service for dyn McpServers {
    const NAME: &'static str = "mcpServers";
}
