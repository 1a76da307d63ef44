use std::sync::Arc;

use dsh_agent::Agent;
use dsh_llm::{Chunk, Finish, Price, Purpose, Request, Usage, code, tokens};
use jiff::Timestamp;

use crate::{Meter, Spent};

/// Watches one stream, and logs what it cost at its end or when it is dropped.
pub struct Tap {
    agent: Arc<Agent>,
    /// Gone once it is logged.
    spent: Option<Spent>,
    price: Option<Price>,
    began: Timestamp,
    /// The prompt's likeliest size, for when the provider does not say.
    prompt: u64,
    reported: Option<Usage>,
    streamed: u64,
}

impl Tap {
    pub fn new(agent: Arc<Agent>, request: &Request, price: Option<Price>) -> Self {
        let (prompt_estimate, prompt) = if request.purpose == Purpose::Step {
            let size = Meter::context(&agent.session);
            (size.estimate(), size.total)
        } else {
            let messages: u64 = request.messages.iter().map(|it| it.tokens()).sum();
            let estimate =
                tokens::system(&request.header) + tokens::tools(&request.header) + messages;
            (estimate, estimate)
        };
        let spent = Spent {
            provider: request.header.config.provider.clone(),
            model: request.header.config.model.clone(),
            purpose: request.purpose,
            usage: Usage::default(),
            cost: None,
            estimated: false,
            prompt_estimate,
            subagent: None,
        };
        Self {
            agent,
            spent: Some(spent),
            price,
            began: Timestamp::now(),
            prompt,
            reported: None,
            streamed: 0,
        }
    }

    pub fn see(&mut self, chunk: &Chunk) {
        match chunk {
            Chunk::TextDelta { text, .. }
            | Chunk::ReasoningDelta { text, .. }
            | Chunk::ToolCallDelta {
                arguments_delta: text,
                ..
            } => {
                self.streamed += text.len() as u64;
            }
            Chunk::Usage { usage } => self.reported = Some(*usage),
            Chunk::Finish { reason, .. } => self.settle(Some(reason)),
            Chunk::BlockStart { .. } | Chunk::BlockEnd { .. } => {}
        }
    }

    fn settle(&mut self, finish: Option<&Finish>) {
        let Some(mut spent) = self.spent.take() else {
            return;
        };
        (spent.usage, spent.estimated) = self.usage(finish);
        let cost = |price: &Price| price.cost(&spent.usage, self.began);
        spent.cost = self.price.as_ref().map(cost);
        Meter::charge(&self.agent, spent);
    }

    /// What the request used, and whether that is our estimate.
    fn usage(&self, finish: Option<&Finish>) -> (Usage, bool) {
        let output_tokens = tokens::of_length(self.streamed);
        let (is_whole, is_refused) = match finish {
            Some(Finish::Error { failure }) => {
                let served = [code::EMPTY_RESPONSE, code::STREAM_CLOSED, code::TIMEOUT];
                let was_served = failure.status.is_none() && served.contains(&&*failure.code);
                (false, self.streamed == 0 && !was_served)
            }
            None | Some(Finish::Aborted { .. }) => (false, false),
            Some(Finish::Stop | Finish::ToolCalls | Finish::MaxTokens) => (true, false),
        };
        let mut usage = match self.reported {
            Some(usage) if is_whole || usage.output_tokens >= output_tokens => {
                return (usage, false);
            }
            None if is_refused => return (Usage::default(), false),
            // Some wires count the prompt at the start, and the output only at the end.
            Some(usage) => usage,
            None => self.likely_input(),
        };
        usage.output_tokens = output_tokens;
        (usage, true)
    }

    /// A provider that served the last step from its cache will have served this one too.
    fn likely_input(&self) -> Usage {
        let last = Meter::spend(&self.agent.session).last;
        let cached = last
            .filter(|last| last.cache_read_tokens > 0 && last.prompt_tokens() <= self.prompt)
            .map_or(0, |last| last.prompt_tokens());
        Usage {
            input_tokens: self.prompt - cached,
            cache_read_tokens: cached,
            ..Usage::default()
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.settle(None);
    }
}
