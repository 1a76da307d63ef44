//! Turns the bytes of a response into chunks, on any wire.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use dsh_llm::{Chunk, Failure, Message, Usage, code};

use crate::config::WireName;
use crate::failure::{self, MAX_ERROR_BYTES};
use crate::reply::Reply;
use crate::sse;
use crate::wire::Decoder;

/// One response, from its first byte to its `finish`.
pub struct Assembler {
    parser: sse::Parser,
    decoder: Box<dyn Decoder>,
    reply: Reply,
    /// The first bytes, kept until an event shows that this is a stream.
    start: Option<Vec<u8>>,
}

impl Assembler {
    /// Ready for the reply to `history`.
    pub fn new(wire: WireName, history: Vec<Arc<Message>>) -> Self {
        Self {
            parser: sse::Parser::default(),
            decoder: wire.wire().decoder(),
            reply: Reply::after(history),
            start: Some(Vec::new()),
        }
    }

    /// The chunks of one read. They end in a `finish` if it failed or found the body's end.
    pub fn feed(&mut self, read: Result<Option<impl AsRef<[u8]>>, Failure>) -> Vec<Chunk> {
        let finish = read
            .and_then(|bytes| self.decode(bytes.as_ref().map(AsRef::as_ref)))
            .unwrap_or_else(|failure| Some(failure.into()));
        let mut chunks = self.reply.take_chunks();
        if let Some(finish) = finish {
            // Some servers report zeros in place of nothing.
            let usage = self.reply.usage.filter(|usage| *usage != Usage::default());
            chunks.extend(usage.map(|usage| Chunk::Usage { usage }));
            chunks.push(finish);
        }
        chunks
    }

    /// Returns the `finish` chunk if that was the end.
    fn decode(&mut self, bytes: Option<&[u8]>) -> Result<Option<Chunk>, Failure> {
        if let (Some(start), Some(bytes)) = (&mut self.start, bytes) {
            start.extend(bytes.iter().take(MAX_ERROR_BYTES - start.len()));
        }
        // The last event may lack its blank line; if it was cut, the missing finish tells.
        let fed = self.parser.feed(bytes.unwrap_or(b"\n\n"), |data| {
            self.start = None;
            if self.reply.ended {
                return Ok(());
            }
            self.decoder
                .event(&String::from_utf8_lossy(data), &mut self.reply)?;
            self.reply.check()
        });
        match fed {
            Err(failure) if bytes.is_some() || failure.code != code::MALFORMED_RESPONSE => {
                Err(failure)
            }
            _ if bytes.is_some() && !self.reply.ended => Ok(None),
            _ => match self.start.as_deref().and_then(failure::from_plain_body) {
                Some(failure) => Err(failure),
                None => self.reply.finish().map(Some),
            },
        }
    }
}

impl From<sse::EventTooLarge> for Failure {
    fn from(_: sse::EventTooLarge) -> Self {
        let limit = sse::MAX_EVENT_BYTES >> 20;
        Self::new(
            code::MALFORMED_RESPONSE,
            format!("the server sent {limit} MiB without ending an event"),
        )
    }
}
