//! Reads a [`Block`] in one pass. Serde would copy a tagged enum into a tree first, once for each
//! level, and a resume reads thousands.

use serde::Deserialize;

use crate::{Attachment, Block, CallId, ToolCall};

/// The fields of every kind of block.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fields {
    r#type: Kind,
    text: Option<String>,
    attachment: Option<Attachment>,
    #[serde(alias = "toolCallId")]
    id: Option<CallId>,
    name: Option<String>,
    arguments: Option<String>,
    content: Option<Vec<Block>>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Text,
    Reasoning,
    Image,
    ToolCall,
    ToolResult,
}

impl TryFrom<Fields> for Block {
    type Error = &'static str;

    fn try_from(it: Fields) -> Result<Self, Self::Error> {
        const LACK: &str = "a block lacks a field";
        Ok(match it.r#type {
            Kind::Text => Self::text(it.text.ok_or(LACK)?),
            Kind::Reasoning => Self::Reasoning {
                text: it.text.ok_or(LACK)?,
            },
            Kind::Image => Self::Image {
                attachment: it.attachment.ok_or(LACK)?,
            },
            Kind::ToolCall => Self::ToolCall(ToolCall {
                id: it.id.ok_or(LACK)?,
                name: it.name.ok_or(LACK)?,
                arguments: it.arguments.ok_or(LACK)?,
            }),
            Kind::ToolResult => Self::ToolResult {
                tool_call_id: it.id.ok_or(LACK)?,
                content: it.content.ok_or(LACK)?,
                is_error: it.is_error.ok_or(LACK)?,
            },
        })
    }
}
