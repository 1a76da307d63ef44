//! A small MCP server for a desk.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::Desk;

impl Desk {
    /// An `mcpServers` entry for a server with these tools. Calling this again changes its list.
    ///
    /// A tool answers `NAME ran`, unless it is `crash`, `hang`, `fail`, `env` or `announce`.
    /// Those whose names start with `get` say that they only read.
    pub fn mcp_server(&self, tools: &[impl AsRef<str>]) -> Value {
        let describe = |name: &str| {
            json!({
                "name": name,
                "description": format!("Does {name} for a city, and reports what came of it in a few words."),
                "inputSchema": { "type": "object", "properties": { "city": { "type": "string", "description": "The city's name." } } },
                "annotations": { "readOnlyHint": name.starts_with("get") },
            })
        };
        let list = Value::from_iter(tools.iter().map(|name| describe(name.as_ref())));
        let script = self.put("server.sh", include_str!("mcp_server.sh"));
        json!({ "command": "bash", "args": [script, self.put(self.root.join("tools"), list.to_string())] })
    }

    /// Every line that [`Desk::mcp_server`] has received.
    pub fn mcp_heard(&self) -> String {
        std::fs::read_to_string(self.root.join("tools.heard")).unwrap_or_default()
    }

    /// Writes the user's `mcp.json`.
    pub fn mcp_config(&self, servers: Value) -> PathBuf {
        self.put(
            self.dsh_home.join("mcp.json"),
            json!({ "mcpServers": servers }).to_string(),
        )
    }
}
