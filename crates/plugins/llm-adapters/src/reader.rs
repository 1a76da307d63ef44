//! Turns a response into chunks.

use std::time::{Duration, Instant};

use dsh_llm::{Chunk, Failure, Usage, code};
use reqwest::Response;

use crate::exchange::Exchange;
use crate::failure::{self, MAX_ERROR_BYTES};
use crate::reply::Reply;
use crate::sse;
use crate::wire::Decoder;

/// Keep-alives hold a request open for this long at most.
const MAX_WITHOUT_PROGRESS: Duration = Duration::from_secs(15 * 60);

/// A response that is being read.
pub struct Reader {
    exchange: Exchange,
    response: Response,
    parser: sse::Parser,
    decoder: Box<dyn Decoder>,
    reply: Reply,
    /// The first bytes, kept until an event shows that this is a stream.
    start: Option<Vec<u8>>,
    progress: Instant,
    /// The prompt's tokens.
    estimate: u64,
}

impl Reader {
    pub fn new(exchange: Exchange, response: Response, estimate: u64) -> Box<Self> {
        Box::new(Self {
            response,
            parser: sse::Parser::default(),
            decoder: exchange.provider.config.wire.wire().decoder(),
            reply: Reply::after(exchange.request.messages.clone()),
            start: Some(Vec::new()),
            progress: Instant::now(),
            estimate,
            exchange,
        })
    }

    /// The chunks of one read, and the reader if there are more to come.
    pub async fn next(mut self: Box<Self>) -> (Vec<Chunk>, Option<Box<Self>>) {
        let end = self
            .read()
            .await
            .unwrap_or_else(|failure| Some(failure.into()));
        let mut chunks = self.reply.take_chunks();
        let Some(finish) = end else {
            if !chunks.is_empty() {
                self.progress = Instant::now();
            }
            return (chunks, Some(self));
        };
        // Some servers report zeros in place of nothing.
        if let Some(usage) = self.reply.usage.filter(|usage| *usage != Usage::default()) {
            self.notice_dropped_context(usage.prompt_tokens());
            chunks.push(Chunk::Usage { usage });
        }
        chunks.push(finish);
        (chunks, None)
    }

    /// Reads once, and returns the `finish` chunk if that was the end.
    async fn read(&mut self) -> Result<Option<Chunk>, Failure> {
        if self.progress.elapsed() > MAX_WITHOUT_PROGRESS {
            return Err(Failure::new(
                code::TIMEOUT,
                format!("the server sent only keep-alives for {MAX_WITHOUT_PROGRESS:?}"),
            ));
        }
        let bytes = self.exchange.patiently(self.response.chunk()).await?;
        if let (Some(start), Some(bytes)) = (&mut self.start, &bytes) {
            start.extend(bytes.iter().take(MAX_ERROR_BYTES - start.len()));
        }
        // The last event may lack its blank line; if it was cut, the missing finish tells.
        let fed = self
            .parser
            .feed(bytes.as_deref().unwrap_or(b"\n\n"), |data| {
                self.start = None;
                if self.reply.ended {
                    return Ok(());
                }
                self.decoder
                    .event(&String::from_utf8_lossy(data), &mut self.reply)?;
                self.reply.check()
            });
        match (fed, bytes) {
            (Err(failure), bytes)
                if bytes.is_some() || failure.code != code::MALFORMED_RESPONSE =>
            {
                Err(failure)
            }
            (_, Some(_)) if !self.reply.ended => Ok(None),
            _ => match self.start.as_deref().and_then(failure::from_plain_body) {
                Some(failure) => Err(failure),
                None => self.reply.finish().map(Some),
            },
        }
    }

    /// Local servers may cut a long prompt and answer as if nothing had happened.
    fn notice_dropped_context(&self, counted: u64) {
        let Exchange {
            provider, request, ..
        } = &self.exchange;
        let is_hosted = provider.base().is_ok_and(|url| url.scheme() == "https")
            && provider.config.discover.is_none();
        // No server has a window below 1,024, so a smaller count is not a cut.
        if is_hosted || counted < 1024 || counted > self.estimate / 2 {
            return;
        }
        let text = format!(
            "The server is dropping context: it counted {counted} of about {} prompt tokens. Raise {}.",
            self.estimate,
            provider.window_setting()
        );
        provider.warn_once("context", &request.header.config.model, text);
    }
}

impl From<sse::EventTooLarge> for Failure {
    fn from(_: sse::EventTooLarge) -> Self {
        Self::new(
            code::MALFORMED_RESPONSE,
            format!(
                "the server sent {} MiB without ending an event",
                sse::MAX_EVENT_BYTES >> 20
            ),
        )
    }
}
