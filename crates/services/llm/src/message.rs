use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{CallId, MessageId, tokens};

/// One entry of a conversation. It is shared as an `Arc` and never changes.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub role: Role,
    pub content: Vec<Block>,
    pub source: Source,
    #[serde(skip)]
    wire: Memo,
}

/// Which side of the conversation a message is on. Tool results are the user's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Assistant,
}

/// A part of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase",
    try_from = "crate::block::Fields"
)]
pub enum Block {
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    Image {
        attachment: Attachment,
    },
    ToolCall(ToolCall),
    ToolResult {
        tool_call_id: CallId,
        content: Vec<Block>,
        is_error: bool,
    },
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: CallId,
    pub name: String,
    /// Exactly as the model sent them, so possibly not JSON.
    pub arguments: String,
}

/// An image, stored by content outside the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub id: String,
    pub media_type: String,
    pub width: u32,
    pub height: u32,
}

/// Who wrote a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum Source {
    /// A human, and nothing else: authority hangs on this.
    User,
    Model {
        provider: String,
        model: String,
        /// Private to the adapter, such as thinking signatures.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replay_state: Option<Value>,
    },
    Tool {
        call_id: CallId,
    },
    Plugin {
        plugin: String,
        /// One line for the user. Without it, front ends hide the message.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        summary: Option<String>,
    },
    /// A [`SourceKind`] that some crate defines.
    #[serde(untagged)]
    Other {
        kind: String,
        #[serde(flatten)]
        fields: Map<String, Value>,
    },
}

/// A source with fields of its own, such as a goal's round.
pub trait SourceKind: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl Source {
    /// Wraps a source that a crate defines.
    pub fn of<K: SourceKind>(source: &K) -> Self {
        let Ok(Value::Object(fields)) = serde_json::to_value(source) else {
            unreachable!("a source kind is a plain struct")
        };
        Self::Other {
            kind: K::KIND.into(),
            fields,
        }
    }

    /// `None` if this is another kind of source; an error if it is this kind, but malformed.
    pub fn parse<K: SourceKind>(&self) -> Option<serde_json::Result<K>> {
        match self {
            Self::Other { kind, fields } if kind == K::KIND => Some(K::deserialize(fields)),
            _ => None,
        }
    }
}

impl Block {
    /// A text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }
}

/// The text blocks, joined with nothing between them.
pub fn text_of(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text { text } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

impl Message {
    /// A message with a new id.
    pub fn new(role: Role, content: Vec<Block>, source: Source) -> Arc<Self> {
        Arc::new(Self {
            id: MessageId::fresh(),
            role,
            content,
            source,
            wire: Memo::default(),
        })
    }

    /// Text in the user's role.
    pub fn said(text: impl Into<String>, source: Source) -> Arc<Self> {
        Self::new(Role::User, vec![Block::text(text)], source)
    }

    /// What a human typed.
    pub fn human(text: impl Into<String>) -> Arc<Self> {
        Self::said(text, Source::User)
    }

    /// Context from a plugin, which only the model needs to see.
    pub fn context(plugin: &str, text: impl Into<String>) -> Arc<Self> {
        Self::said(
            text,
            Source::Plugin {
                plugin: plugin.into(),
                summary: None,
            },
        )
    }

    /// Text from a plugin, which the user sees as `summary`.
    pub fn notice(plugin: &str, summary: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Self::said(
            text,
            Source::Plugin {
                plugin: plugin.into(),
                summary: Some(summary.into()),
            },
        )
    }

    /// The same message, under the same id, with other content.
    pub fn with_content(&self, content: Vec<Block>) -> Arc<Self> {
        Arc::new(Self {
            id: self.id.clone(),
            role: self.role,
            content,
            source: self.source.clone(),
            wire: Memo::default(),
        })
    }

    /// Whether a human wrote it.
    pub fn is_human(&self) -> bool {
        self.source == Source::User
    }

    /// Whether this plugin wrote it.
    pub fn is_from(&self, name: &str) -> bool {
        matches!(&self.source, Source::Plugin { plugin, .. } if plugin == name)
    }

    /// Its text blocks, joined.
    pub fn text(&self) -> String {
        text_of(&self.content)
    }

    /// The tools that it calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// Its images, those inside tool results included.
    pub fn images(&self) -> impl Iterator<Item = &Attachment> {
        let blocks = self.content.iter().flat_map(|block| match block {
            Block::ToolResult { content, .. } => content,
            other => std::slice::from_ref(other),
        });
        blocks.filter_map(|block| match block {
            Block::Image { attachment } => Some(attachment),
            _ => None,
        })
    }

    /// An estimate of its tokens. An empty message is never sent, and has none.
    pub fn tokens(&self) -> u64 {
        if self.content.is_empty() {
            0
        } else {
            tokens::blocks(&self.content) + tokens::FRAME
        }
    }

    /// Whether it has been encoded for any wire.
    pub fn is_encoded(&self) -> bool {
        self.wire.0.lock().is_some()
    }

    /// Its bytes on a wire. `encode` runs again only when `dialect` differs from the last call's.
    pub fn encoded(&self, dialect: u64, encode: impl FnOnce() -> Bytes) -> Bytes {
        let mut memo = self.wire.0.lock();
        memo.take_if(|(made_for, _)| *made_for != dialect);
        memo.get_or_insert_with(|| (dialect, encode())).1.clone()
    }
}

#[derive(Debug, Default)]
struct Memo(Mutex<Option<(u64, Bytes)>>);

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
