//! The compaction seam. Nothing is deleted: a compactor appends messages that replace others on the
//! surface, and these records say why.

use std::sync::Arc;

use dsh_agent::{Agent, agent_events};
use dsh_llm::Message;
use dsh_runtime::Waterfall;
use dsh_session::{Seq, Vocabulary, records};
use serde::{Deserialize, Serialize};

/// The plugin that a summary's message names as its source.
pub const SUMMARY_SOURCE: &str = "compact";

/// Turns the oldest part of a conversation into a summary. The built-in answer asks the model.
pub struct Summarizing {
    pub agent: Arc<Agent>,
    /// Every call among them has its result.
    pub messages: Vec<Arc<Message>>,
}

agent_events!(Summarizing = "compaction/summarize");

impl Waterfall for Summarizing {
    type Output = String;
}

/// A summary is being made. The seq of this entry is the compaction's id.
#[derive(Debug, Serialize, Deserialize)]
pub struct CompactionStarted {
    /// `None` for `/compact`.
    pub turn: Option<u32>,
}

/// The next entry is a summary that replaces these messages.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summarized(pub Shadowed);

/// A compaction ended. With an error, the surface is as it was.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactionEnded {
    pub compaction_id: Seq,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The next entry is a shorter copy of this tool result.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pruned(pub Shadowed);

/// Messages that the model no longer sees.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shadowed {
    /// The first and the last, by their place on the surface.
    pub shadowed_range: (Seq, Seq),
    pub shadowed_token_count: u64,
}

records! {
    CompactionStarted = "compaction/start",
    Summarized = "compaction/summary",
    CompactionEnded = "compaction/end",
    Pruned = "compaction/prune",
}

/// Lists this crate's records.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<CompactionStarted>()
        .record::<Summarized>()
        .record::<CompactionEnded>()
        .record::<Pruned>();
}
