//! Asks a model for a summary, in several pieces if one request cannot hold the conversation.

use std::sync::Arc;

use dsh_agent::Agent;
use dsh_compaction::SUMMARY_SOURCE;
use dsh_llm::{
    Block, Failure, Finish, Header, Llm, Message, Purpose, Request, Role, code, text_of, tokens,
};
use dsh_meter::Meter;
use dsh_runtime::Result;
use dsh_session::Requests;

use crate::{config::Config, range};

const INSTRUCTION: &str = include_str!("instruction.md");
const PREAMBLE: &str = "This summary stands for the earlier conversation. It is settled \
    background: carry on from the messages after it, without restating or acknowledging it.";
/// With fewer tokens than this for each piece, there is nothing to gain.
const LEAST_ROOM: u64 = 512;

/// A summary as the model reads it.
pub fn framed(summary: &str) -> String {
    format!(
        "{PREAMBLE}\n\n<compacted-summary>\n{}\n</compacted-summary>",
        summary.trim()
    )
}

/// The requests for one summary.
pub struct Summarizer {
    llm: Arc<Llm>,
    agent: Arc<Agent>,
    /// The system prompt and tools of the last step, so that the provider's cache is hit.
    header: Arc<Header>,
    /// How many tokens of conversation one request may hold, by our estimate.
    room: u64,
}

impl Summarizer {
    pub async fn new(llm: Arc<Llm>, agent: Arc<Agent>, settings: &Config) -> Result<Self> {
        let mut config = agent.route().await?;
        if let Some(provider) = &settings.summarization_provider {
            config.provider = provider.clone();
        }
        if let Some(model) = &settings.summarization_model {
            (config.model, config.reasoning_effort) = (model.clone(), None);
        }
        let model = llm.model(Some(agent.scope()), &config).await;
        let window = model.context_window.unwrap_or(u64::MAX);
        let output = settings.max_tokens.get().min(window / 8);
        config.max_tokens = Some(output);
        let last = agent
            .session
            .read(|logged: &Requests| logged.header.clone());
        let (system, tools) = last
            .map(|last| (last.system.clone(), last.tools.clone()))
            .unwrap_or_default();
        let size = Meter::context(&agent.session);
        let room =
            (window - output).saturating_sub(size.system + size.tools + tokens::text(INSTRUCTION));
        let header = Arc::new(Header {
            config,
            system,
            tools,
        });
        Ok(Self {
            llm,
            agent,
            header,
            room,
        })
    }

    /// Each piece is sent behind the summary of those before it.
    pub async fn run(mut self, mut rest: &[Arc<Message>]) -> Result<String, Failure> {
        let mut summary = String::new();
        while !rest.is_empty() {
            let earlier =
                (!summary.is_empty()).then(|| Message::context(SUMMARY_SOURCE, framed(&summary)));
            let room = self.room.saturating_sub(range::tokens(earlier.as_slice()));
            if room < LEAST_ROOM {
                return Err(Failure::new(
                    code::CONTEXT_WINDOW_EXCEEDED,
                    "the window has no room for a summary",
                ));
            }
            let (piece, taken) = first_piece(rest, room);
            let size = range::tokens(&piece);
            match self.ask(earlier.into_iter().chain(piece)).await {
                Ok(text) => (summary, rest) = (text, &rest[taken..]),
                Err(failure) if failure.code == code::CONTEXT_WINDOW_EXCEEDED => {
                    // Our estimate was too low, so try half of what was sent.
                    self.room -= room - size.min(room) / 2;
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(summary)
    }

    async fn ask(&self, messages: impl Iterator<Item = Arc<Message>>) -> Result<String, Failure> {
        let messages = messages.filter(|message| !message.content.is_empty());
        let request = Request {
            header: self.header.clone(),
            messages: messages
                .chain([Message::context(SUMMARY_SOURCE, INSTRUCTION)])
                .collect(),
            session: Some(self.agent.id().clone()),
            purpose: Purpose::Compaction,
        };
        let mut reply = self.llm.complete(Some(self.agent.scope()), request).await?;
        let text = text_of(&reply.take_blocks());
        match reply.finish {
            Some(Finish::MaxTokens) => Err(Failure::new(
                "MAX_TOKENS",
                "the summary was cut at its output limit",
            )),
            // Words in front of a call are more work, not a summary.
            Some(Finish::Stop) if !text.trim().is_empty() => Ok(text),
            _ => Err(Failure::new(
                code::EMPTY_RESPONSE,
                "the model wrote no summary",
            )),
        }
    }
}

/// As many whole groups as fit, or else an excerpt of the first; and how many messages that covers.
fn first_piece(messages: &[Arc<Message>], room: u64) -> (Vec<Arc<Message>>, usize) {
    let (mut taken, mut size) = (0, 0);
    for group in range::groups(messages) {
        size += range::tokens(group);
        match (size > room, taken) {
            (true, 0) => return (vec![excerpt(group, room)], group.len()),
            (true, _) => break,
            (false, _) => taken += group.len(),
        }
    }
    (messages[..taken].to_vec(), taken)
}

/// The two ends of each block, as plain text: a call with cut arguments would be refused.
fn excerpt(group: &[Arc<Message>], room: u64) -> Arc<Message> {
    let describe = |role, block: &Block| match block {
        Block::Text { text } if role == Role::User => Some(format!("User: {text}")),
        Block::Text { text } => Some(format!("Assistant: {text}")),
        Block::ToolCall(call) => Some(format!("Call: {} {}", call.name, call.arguments)),
        Block::ToolResult { content, .. } => Some(format!("Result: {}", text_of(content))),
        Block::Reasoning { .. } | Block::Image { .. } => None,
    };
    let blocks = Vec::from_iter(group.iter().flat_map(|message| {
        let blocks = message.content.iter();
        blocks.filter_map(|block| describe(message.role, block))
    }));
    // Three bytes to a token leave a margin, and each block has two ends.
    let end = room as usize * 3 / 2 / blocks.len().max(1);
    let shorten = |text: String| match text.len().checked_sub(end).filter(|tail| *tail > end) {
        Some(tail) => format!(
            "{}\n[…]\n{}",
            &text[..text.floor_char_boundary(end)],
            &text[text.ceil_char_boundary(tail)..]
        ),
        None => text,
    };
    let parts = Vec::from_iter(blocks.into_iter().map(shorten));
    Message::context(
        SUMMARY_SOURCE,
        format!("An excerpt of a long exchange:\n\n{}", parts.join("\n\n")),
    )
}
