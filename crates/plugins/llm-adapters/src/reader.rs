//! Reads a response, for as long as the server makes progress.

use std::time::{Duration, Instant};

use dsh_llm::{Chunk, Failure, code};
use reqwest::Response;

use crate::assembler::Assembler;
use crate::exchange::Exchange;

/// Keep-alives hold a request open for this long at most.
const MAX_WITHOUT_PROGRESS: Duration = Duration::from_secs(15 * 60);

/// A response that is being read.
pub struct Reader {
    exchange: Exchange,
    response: Response,
    assembler: Assembler,
    progress: Instant,
    /// The prompt's tokens.
    estimate: u64,
}

impl Reader {
    pub fn new(exchange: Exchange, response: Response, estimate: u64) -> Box<Self> {
        Box::new(Self {
            response,
            assembler: Assembler::new(
                exchange.provider.config.wire,
                exchange.request.messages.clone(),
            ),
            progress: Instant::now(),
            estimate,
            exchange,
        })
    }

    /// The chunks of one read, and the reader if there are more to come.
    pub async fn next(mut self: Box<Self>) -> (Vec<Chunk>, Option<Box<Self>>) {
        let read = if self.progress.elapsed() > MAX_WITHOUT_PROGRESS {
            let message = format!("the server sent only keep-alives for {MAX_WITHOUT_PROGRESS:?}");
            Err(Failure::new(code::TIMEOUT, message))
        } else {
            self.exchange.patiently(self.response.chunk()).await
        };
        let chunks = self.assembler.feed(read);
        match &chunks[..] {
            [.., Chunk::Usage { usage }, _] => self.notice_dropped_context(usage.prompt_tokens()),
            [.., _] => self.progress = Instant::now(),
            [] => {}
        }
        let goes_on = !matches!(chunks.last(), Some(Chunk::Finish { .. }));
        (chunks, goes_on.then_some(self))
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
