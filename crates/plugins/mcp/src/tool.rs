//! One tool of a server, as one of dsh's.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use dsh_images::Images;
use dsh_llm::{Attachment, Block};
use dsh_runtime::{Result, describe};
use dsh_tools::{Call, Conduct, Output, Tool, ToolError};
use dsh_world::Mode;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, ClientRequest, ContentBlock,
        ErrorCode, ResourceContents,
    },
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{connection::cause, server::Server, service::Mcp};

const MAX_DESCRIPTION_BYTES: usize = 4096;
const MAX_IMAGES: usize = 16;
/// The type of a result's value, for scripts.
pub const RETURNS: &str = "{content: {type: string; text?: string}[]; structuredContent?: unknown}";

#[derive(Clone)]
pub struct McpTool {
    pub name: String,
    pub server: Arc<Server>,
    /// Whether its schema is sent with every request.
    pub listed: bool,
    mcp: Arc<Mcp>,
    siblings: Arc<[model::Tool]>,
    index: usize,
}

impl McpTool {
    /// One for each of a server's tools.
    pub fn all(mcp: &Arc<Mcp>, server: &Arc<Server>, tools: &Arc<[model::Tool]>) -> Vec<Self> {
        let make = |(index, tool): (usize, &model::Tool)| Self {
            name: public_name(&server.name, &tool.name),
            server: server.clone(),
            listed: true,
            mcp: mcp.clone(),
            siblings: tools.clone(),
            index,
        };
        tools.iter().enumerate().map(make).collect()
    }

    /// As the server describes it.
    pub fn raw(&self) -> &model::Tool {
        &self.siblings[self.index]
    }

    /// The sandbox cannot hold a server back, so in a read-only session the user has to.
    async fn ask_if_read_only(&self, call: &Call) -> Result<(), ToolError> {
        if self.conduct() == Conduct::Reads
            || self.mcp.sandbox.policy(&call.agent).mode != Mode::ReadOnly
        {
            return Ok(());
        }
        let asked = call
            .approve("the session is read-only, and this MCP tool may change things")
            .await;
        asked.map_err(|why| {
            ToolError::new(
                why.code,
                format!("the session is read-only: {}", why.message),
            )
        })
    }

    async fn send(&self, arguments: Map<String, Value>) -> Result<CallToolResult, ToolError> {
        let Self { server, .. } = self;
        let fail = |code: &'static str, why: &str| {
            ToolError::new(
                code,
                format!("MCP server {}: {}", server.name, server.tidy(why)),
            )
        };
        let peer = server
            .peer()
            .await
            .map_err(|why| fail("MCP_UNAVAILABLE", &format!("the call was not sent ({why})")))?;
        let limit = self.mcp.config.tool_call_timeout_ms;
        let request = peer.call_tool_once(
            CallToolRequestParams::new(self.raw().name.clone()).with_arguments(arguments),
        );
        let lost = |why: &str| {
            server.reconnect();
            fail(
                "MCP_OUTCOME_UNKNOWN",
                &format!("{why}, so the call's outcome is unknown"),
            )
        };
        match tokio::time::timeout(Duration::from_millis(limit.into()), request).await {
            Ok(Ok(CallToolResponse::Complete(result))) => server
                .redact(result)
                .map_err(|_| fail("MCP_FAILED", "its result holds a key, and is withheld")),
            Ok(Ok(_)) => Err(fail(
                "MCP_FAILED",
                "the tool needs a feature of MCP that dsh lacks",
            )),
            Ok(Err(ServiceError::McpError(error))) => {
                if server.plan.entry.url.is_none() || !is_forgotten(&peer).await {
                    return Err(fail("MCP_FAILED", &error.message));
                }
                server.reconnect();
                let why = format!("{}; reconnecting, so try again", error.message);
                Err(fail("MCP_UNAVAILABLE", &why))
            }
            Ok(Err(ServiceError::TransportClosed)) => Err(lost("the connection closed")),
            Ok(Err(ServiceError::TransportSend(error))) => Err(lost(&cause(&*error.error))),
            Ok(Err(other)) => Err(fail("MCP_FAILED", &other.to_string())),
            Err(_) => Err(fail(
                "TOOL_TIMEOUT",
                &format!("no answer in {limit} ms; the call may still take effect"),
            )),
        }
    }
}

impl Tool for McpTool {
    type Args = Map<String, Value>;

    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> String {
        let text = self.raw().description.as_deref().unwrap_or_default();
        text[..text.floor_char_boundary(MAX_DESCRIPTION_BYTES)].into()
    }

    fn parameters(&self) -> Value {
        let mut schema = Map::clone(&self.raw().input_schema);
        schema.shift_remove("$schema");
        // Providers refuse the whole request over a schema that lacks these.
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert_with(|| json!({}));
        schema.into()
    }

    fn is_listed(&self) -> bool {
        self.listed
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn conduct(&self) -> Conduct {
        match self
            .raw()
            .annotations
            .as_ref()
            .and_then(|hints| hints.read_only_hint)
        {
            Some(true) => Conduct::Reads,
            _ => Conduct::Changes,
        }
    }

    async fn run(&self, arguments: Self::Args, call: &Call) -> Result<Output, ToolError> {
        self.ask_if_read_only(call).await?;
        // Dropping the request tells the server that it is cancelled.
        let result = call
            .cancel
            .run_until_cancelled(self.send(arguments))
            .await
            .ok_or_else(ToolError::aborted)??;
        present(result, call).await
    }
}

/// After a restart, many HTTP servers answer an old session with ordinary errors, even to a ping.
async fn is_forgotten(peer: &Peer<RoleClient>) -> bool {
    let ping = peer.send_request(ClientRequest::PingRequest(Default::default()));
    let answer = tokio::time::timeout(Duration::from_secs(2), ping).await;
    matches!(answer, Ok(Err(ServiceError::McpError(error))) if error.code != ErrorCode::METHOD_NOT_FOUND)
}

async fn present(result: CallToolResult, call: &Call) -> Result<Output, ToolError> {
    let (mut lines, mut images) = (Vec::new(), Vec::new());
    for block in &result.content {
        match block {
            ContentBlock::Text(block) => lines.push(block.text.clone()),
            ContentBlock::Image(image) if images.len() < MAX_IMAGES => {
                match store(&image.data, call).await {
                    Ok(attachment) => images.push(Block::Image { attachment }),
                    Err(why) => lines.push(format!("[image left out: {}]", describe(&*why))),
                }
            }
            ContentBlock::ResourceLink(link) => {
                lines.push(format!("[{}]({})", link.name, link.uri))
            }
            ContentBlock::Resource(embedded) => lines.push(match &embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => {
                    format!("{uri}:\n{text}")
                }
                _ => "[binary resource left out]".into(),
            }),
            _ => lines.push("[audio or other media left out]".into()),
        }
    }
    let mut value = json!({ "content": result.content });
    if let Some(structured) = result.structured_content {
        if lines.is_empty() {
            lines.push(structured.to_string());
        }
        value["structuredContent"] = structured;
    }
    let text = match lines.join("\n") {
        text if text.is_empty() && images.is_empty() => "(no output)".into(),
        text if text.is_empty() => "(image)".into(),
        text => text,
    };
    if result.is_error == Some(true) {
        return Err(ToolError::new("MCP_TOOL_ERROR", text));
    }
    let mut output = Output::text(text).with_value(value);
    output.content.extend(images);
    Ok(output)
}

async fn store(base64: &str, call: &Call) -> Result<Attachment> {
    let images = call
        .agent
        .ctx
        .get::<dyn Images>()
        .ok_or("pictures are turned off")?;
    images
        .store(&call.agent, BASE64_STANDARD.decode(base64)?)
        .await
}

/// A name that every provider accepts. One that had to be changed ends in a hash, so that it stays unique.
fn public_name(server: &str, tool: &str) -> String {
    let plain = format!("mcp__{server}__{tool}");
    let mut name = plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if name != plain || name.len() > 64 {
        name.truncate(51);
        name += &format!(
            "_{}",
            hex::encode(&Sha256::digest(format!("{server}\0{tool}"))[..6])
        );
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_valid_and_stay_apart() {
        let long = "x".repeat(80);
        let names =
            ["a_b", "a.b", "a b", "天气", &long, &long[1..]].map(|tool| public_name("s", tool));
        assert_eq!(names[0], "mcp__s__a_b");
        assert!(
            names.iter().all(|name| name.len() <= 64
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
        );
        assert_eq!(
            std::collections::HashSet::<_>::from_iter(&names).len(),
            names.len()
        );
    }
}
