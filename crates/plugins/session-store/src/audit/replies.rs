//! A log holds each reply as a stream, as a message and as the calls that ran. They have to agree,
//! which also covers the last reply, for which no request vouches.

use std::sync::Arc;

use dsh_llm::{Chunk, Message, Reply, text_of};
use dsh_session::{
    Entry, Seq,
    record::{AssistantChunk, AssistantMessage, RequestSent, Step, ToolCalled},
};

#[derive(Default)]
pub struct Replies {
    /// The step of the last request, and the chunks since.
    asked: Option<Step>,
    chunks: Vec<(Seq, Chunk)>,
    last: Option<Arc<Message>>,
}

impl Replies {
    /// Takes in the next entry, or says what is wrong with it.
    pub fn check(&mut self, entry: &Entry) -> Result<(), &'static str> {
        if let Some(RequestSent { at, .. }) = entry.get() {
            self.asked = Some(*at);
            self.chunks.clear();
        } else if let Some(AssistantChunk { chunk, .. }) = entry.get() {
            self.chunks.push((entry.seq, chunk.clone()));
        } else if let Some(AssistantMessage { at, message, .. }) = entry.get() {
            if self.asked != Some(*at) {
                return Err("is a reply to no request");
            }
            if !self.streamed(entry, message) {
                return Err("is not the reply that was streamed");
            }
            self.last = Some(message.clone());
        } else if let Some(ran) = entry.get::<ToolCalled>() {
            let mut asked = self.last.iter().flat_map(|reply| reply.calls());
            if !asked.any(|call| {
                call.id == ran.call_id && call.name == ran.name && call.arguments == ran.arguments
            }) {
                return Err("is not the call that the model made");
            }
        }
        Ok(())
    }

    /// A reply that was cut short keeps its text, but may lose its calls.
    fn streamed(&self, entry: &Entry, message: &Message) -> bool {
        let mut reply = Reply::default();
        let is_stream = self
            .chunks
            .iter()
            .filter(|(seq, _)| entry.sources.runs().any(|run| run.contains(seq)))
            .all(|(_, chunk)| reply.push(chunk).is_ok());
        let blocks = reply.take_blocks();
        is_stream
            && text_of(&blocks) == text_of(&message.content)
            && message.content.iter().all(|block| blocks.contains(block))
    }
}
