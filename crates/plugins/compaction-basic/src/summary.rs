//! Replaces the oldest messages with a summary, or changes nothing.

use std::sync::Arc;

use dsh_agent::{Agent, CancellationToken};
use dsh_compaction::{
    CompactionEnded, CompactionStarted, SUMMARY_SOURCE, Shadowed, Summarized, Summarizing,
};
use dsh_llm::{Block, Llm, Message, Role, Source, tokens};
use dsh_meter::token_count;
use dsh_runtime::{Fault, describe};
use dsh_session::{Durability, LogError, Seq, Surface, Turns, record::UserMessage};

use crate::{
    config::Config,
    range,
    summarizer::{Summarizer, framed},
};

const REQUEST: &str = "\n\nThe request that you are working on, word for word:\n";
/// A longer request is left to the summary.
const REQUEST_TOKENS: u64 = 2000;

/// Why nothing was replaced.
#[derive(Debug, thiserror::Error)]
pub enum SummaryError {
    #[error("the summary was no shorter than the messages")]
    NoShorter,
    #[error("it was cancelled")]
    Cancelled,
    #[error(transparent)]
    Model(Fault),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// The messages on the surface, empty ones included.
pub fn conversation(agent: &Agent) -> Vec<Arc<Message>> {
    agent.session.read(|surface: &Surface| {
        let nodes = surface.nodes().iter();
        nodes.map(|node| node.message.clone()).collect()
    })
}

/// Summarises the first `length` messages, which are at least one, and says what was done. The
/// caller holds the agent, in a turn or for maintenance, so the surface stands still.
pub async fn summarize(
    llm: &Arc<Llm>,
    config: &Arc<Config>,
    agent: &Arc<Agent>,
    length: usize,
    cancel: &CancellationToken,
) -> Result<String, SummaryError> {
    let session = &agent.session;
    let (turn, for_human) =
        session.read(|turns: &Turns| (turns.open.then_some(turns.count), turns.heard_human));
    let compaction_id = session.append(CompactionStarted { turn })?;
    let outcome = async {
        session.flush(Durability::Written).await?;
        let all = conversation(agent);
        let event = Summarizing {
            agent: agent.clone(),
            messages: all[..length].to_vec(),
        };
        let (llm, config) = (llm.clone(), config.clone());
        let ask_model = async move |Summarizing { agent, messages }| {
            let summarizer = Summarizer::new(llm, agent, &config).await?;
            Ok(summarizer.run(&messages).await?)
        };
        let summary = cancel
            .run_until_cancelled(agent.ctx.waterfall(event, ask_model))
            .await
            .ok_or(SummaryError::Cancelled)?
            .map_err(SummaryError::Model)?;
        let request = open_request(&all, length).filter(|_| turn.is_some() && for_human);
        let texts = [framed(&summary)].into_iter().chain(request);
        replace(
            agent,
            &all[..length],
            texts.map(Block::text).collect(),
            compaction_id,
        )
    };
    let outcome = outcome.await;
    let error = outcome.as_ref().err().map(|error| describe(error));
    session.append(CompactionEnded {
        compaction_id,
        error,
    })?;
    outcome
}

/// Puts `content` in place of the `oldest` messages on the surface, if it is shorter.
fn replace(
    agent: &Agent,
    oldest: &[Arc<Message>],
    content: Vec<Block>,
    compaction_id: Seq,
) -> Result<String, SummaryError> {
    let (session, length) = (&agent.session, oldest.len());
    let (before, after) = (range::tokens(oldest), tokens::blocks(&content));
    if after >= before {
        return Err(SummaryError::NoShorter);
    }
    let done = format!(
        "Summarised {length} messages, from about {} tokens to {}",
        token_count(before),
        token_count(after)
    );
    let source = Source::Plugin {
        plugin: SUMMARY_SOURCE.into(),
        summary: Some(done.clone()),
    };
    let seqs = session.read(|surface: &Surface| {
        Vec::from_iter(surface.nodes()[..length].iter().map(|node| node.seq))
    });
    let (first, last) = (seqs[0], seqs[length - 1]);
    let record = session.append(Summarized(Shadowed {
        shadowed_range: (first, last),
        shadowed_token_count: before,
    }))?;
    let sources = seqs.into_iter().chain([compaction_id, record]).collect();
    let message = UserMessage(Message::new(Role::User, content, source));
    session.replace(message, first, last, sources)?;
    Ok(done)
}

/// The last thing that a human said, if it is about to be hidden. Summaries hand it on.
fn open_request(all: &[Arc<Message>], hidden: usize) -> Option<String> {
    let request = |(index, message): (usize, &Arc<Message>)| match &message.content[..] {
        _ if message.is_human() => Some((index, REQUEST.to_owned() + &message.text())),
        [_, Block::Text { text }] if message.is_from(SUMMARY_SOURCE) => Some((index, text.clone())),
        _ => None,
    };
    let (index, text) = all.iter().enumerate().rev().find_map(request)?;
    (index < hidden && tokens::text(&text) <= REQUEST_TOKENS).then_some(text)
}
