//! Reads a [`Block`] in one pass. A log is mostly their text, and as a tagged enum serde would take
//! its slowest way through that.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};

use crate::{Attachment, Block, CallId, ToolCall};

/// The fields of every kind of block.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fields {
    r#type: Kind,
    #[serde(default, deserialize_with = "long_text")]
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

/// serde_json looks for the escapes in a string with SIMD only if it is asked for bytes.
fn long_text<'de, D: Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    json.deserialize_bytes(Text).map(Some)
}

struct Text;

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<String, E> {
        simdutf8::basic::from_utf8(bytes)
            .map_or_else(|error| Err(E::custom(error)), |text| Ok(text.into()))
    }
}

#[test]
fn every_kind_of_block_is_read_back_and_half_a_character_is_not() {
    let json = serde_json::json!([
        { "type": "reasoning", "text": "\"é\"\n\u{0}\u{1f600}" },
        { "type": "tool-call", "id": "c", "name": "n", "arguments": "{" },
        { "type": "tool-result", "toolCallId": "c", "isError": true, "content": [
            { "type": "text", "text": "" },
            { "type": "image", "attachment": { "id": "i", "mediaType": "m", "width": 1, "height": 2 } },
        ] },
    ]);
    let blocks: Vec<Block> = serde_json::from_str(&json.to_string()).unwrap();
    assert_eq!(serde_json::to_value(&blocks).unwrap(), json);
    assert_eq!(Vec::<Block>::deserialize(json).unwrap(), blocks);
    for bad in [r#"{"type":"text"}"#, r#"{"type":"text","text":"\ud83d"}"#] {
        assert!(serde_json::from_str::<Block>(bad).is_err(), "{bad}");
    }
}
