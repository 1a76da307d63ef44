//! Two tools that stand for many. A schema arrives as a result, so the request's prefix never changes.

use std::{cmp::Reverse, sync::Arc};

use dsh_llm::ToolCall;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::tool::{McpTool, RETURNS};

const MAX_FOUND: usize = 8;
/// The room for tool names in the description, shared among the servers.
const INDEX_BYTES: usize = 4096;

pub struct Search(pub Vec<McpTool>);

#[derive(Deserialize, JsonSchema)]
pub struct SearchArgs {
    /// Tool names or keywords.
    query: String,
}

impl Tool for Search {
    type Args = SearchArgs;

    fn name(&self) -> &str {
        "mcp_tools"
    }

    fn description(&self) -> String {
        let servers = Vec::from_iter(self.0.chunk_by(|a, b| Arc::ptr_eq(&a.server, &b.server)));
        let mut text = String::from(
            "Find MCP tools and get their full names and schemas, for mcp_call. The servers and their tools:",
        );
        for tools in &servers {
            let mut room = INDEX_BYTES / servers.len();
            let names = tools.iter().map(|tool| &*tool.raw().name);
            let shown = Vec::from_iter(names.take_while(|name| {
                room.checked_sub(name.len() + 1)
                    .inspect(|left| room = *left)
                    .is_some()
            }));
            text += &format!("\n{}: {}", tools[0].server.name, shown.join(" "));
            if shown.len() < tools.len() {
                text += &format!(" (and {} more)", tools.len() - shown.len());
            }
        }
        text
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn preview(&self, args: &SearchArgs) -> Preview {
        Preview::new(Action::Search, &args.query)
    }

    async fn run(&self, SearchArgs { query }: SearchArgs, _: &Call) -> Result<Output, ToolError> {
        let query = query.to_lowercase();
        let words = Vec::from_iter(
            query
                .split([' ', ',', '\n'])
                .filter(|word| !word.is_empty())
                .take(32),
        );
        let mut found = Vec::from_iter(
            self.0
                .iter()
                .map(|tool| (score(tool, &words), tool))
                .filter(|(score, _)| *score > 0),
        );
        found.sort_by_key(|(score, _)| Reverse(*score));
        let schema = |(_, tool): &(_, &McpTool)| {
            json!({ "name": tool.name, "description": tool.description(), "parameters": tool.parameters() }).to_string()
        };
        let mut lines = Vec::from_iter(found.iter().take(MAX_FOUND).map(schema));
        match found.len() {
            0 => lines.push("No tool matches; try other words.".into()),
            1..=MAX_FOUND => {}
            all => lines.push(format!("({} weaker matches left out)", all - MAX_FOUND)),
        }
        Ok(Output::text(lines.join("\n")))
    }
}

/// A whole name counts most, then part of a name, then the description.
fn score(tool: &McpTool, words: &[&str]) -> u32 {
    let [name, raw, about] =
        [&tool.name, &*tool.raw().name, &tool.description()].map(|text: &str| text.to_lowercase());
    let weigh = |&word: &&str| match word {
        _ if word == name || word == raw => 100,
        _ if name.contains(word) || raw.contains(word) => 3,
        _ => u32::from(about.contains(word)),
    };
    words.iter().map(weigh).sum()
}

pub struct CallByName(pub Arc<Tools>);

#[derive(Deserialize, JsonSchema)]
pub struct CallArgs {
    /// The full name that mcp_tools gave.
    name: String,
    arguments: Option<Map<String, Value>>,
}

impl Tool for CallByName {
    type Args = CallArgs;

    fn name(&self) -> &str {
        "mcp_call"
    }

    fn description(&self) -> String {
        "Call an MCP tool whose schema you have from mcp_tools.".into()
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    /// The inner call answers for its own effects.
    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &CallArgs) -> Preview {
        Preview::new(Action::Other, &args.name)
    }

    /// It goes through the pipeline under its own name, so that hooks and approvals see that.
    async fn run(
        &self,
        CallArgs { name, arguments }: CallArgs,
        call: &Call,
    ) -> Result<Output, ToolError> {
        if !name.starts_with("mcp__") || self.0.get(&call.agent, &name).is_none() {
            let mut error = ToolError::unknown(&name);
            error.message += "; get its full name from mcp_tools";
            return Err(error);
        }
        let arguments = Value::from(arguments.unwrap_or_default()).to_string();
        let asked = ToolCall {
            id: format!("{}:mcp", call.id).into(),
            name,
            arguments,
        };
        Ok(self
            .0
            .run_nested(&call.id, self.0.call(&call.agent, &asked, &call.cancel))
            .await?)
    }
}
