//! What fills the window, for `/context` and for errors.

use std::{cmp::Reverse, fmt::Write, sync::Arc};

use dsh_agent::{Agent, Prompt};
use dsh_compaction::SUMMARY_SOURCE;
use dsh_interaction::{Command, Commands, Invocation};
use dsh_llm::{Llm, Message, Source, tokens};
use dsh_meter::{Meter, token_count};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};

use crate::summary::conversation;

/// With the rest of its row, it fits in 40 columns.
const BAR: usize = 8;

/// The `/context` command.
pub struct ContextCommand;

impl Plugin for ContextCommand {
    const NAME: &'static str = "context-command";
    const INJECT: &'static [&'static str] = &[<Llm as Service>::NAME, <Commands as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let llm = ctx.require::<Llm>()?;
        let command = Command::new(
            "",
            "Show what fills the context window",
            move |Invocation { agent, .. }| {
                let llm = llm.clone();
                async move { Ok(Filling::of(&llm, &agent).await?.chart().into()) }
            },
        );
        ctx.require::<Commands>()?
            .register(&ctx, "context", command.during_turn())?;
        Ok(())
    }
}

/// The parts of an agent's next request, in tokens.
pub struct Filling {
    parts: Vec<(&'static str, u64)>,
    window: Option<u64>,
}

impl Filling {
    pub async fn of(llm: &Llm, agent: &Arc<Agent>) -> Result<Self> {
        let prompt = agent.ctx.get::<Prompt>();
        let prompt = prompt.ok_or("the `agents` row is not running")?;
        let header = prompt.assemble(agent).await?;
        let mut parts = vec![
            ("system prompt", tokens::system(&header)),
            ("tool schemas", tokens::tools(&header)),
        ];
        for message in conversation(agent) {
            let part = part_of(&message);
            match parts.iter_mut().find(|(name, _)| *name == part) {
                Some((_, size)) => *size += message.tokens(),
                None => parts.push((part, message.tokens())),
            }
        }
        // The provider's own count is shared out in proportion.
        let size = Meter::context(&agent.session);
        let scale = (size.total as f64 / size.estimate().max(1) as f64).max(1.0);
        for (_, size) in &mut parts {
            *size = (*size as f64 * scale) as u64;
        }
        parts.retain(|(_, size)| *size > 0);
        parts.sort_by_key(|(_, size)| Reverse(*size));
        let model = llm.model(Some(agent.scope()), &header.config).await;
        let window = model.context_window;
        Ok(Self { parts, window })
    }

    /// One sentence, without its full stop.
    pub fn in_words(&self) -> String {
        let show = |(name, size): &(&str, u64)| format!("{name} {}", token_count(*size));
        let parts = Vec::from_iter(self.parts.iter().map(show));
        format!("{}: {}", self.headline(), parts.join(", "))
    }

    fn chart(&self) -> String {
        let mut text = self.headline();
        for (name, size) in &self.parts {
            let filled = (*size as f64 / self.total() as f64 * BAR as f64).ceil() as usize;
            let (size, bar) = (token_count(*size), "█".repeat(filled));
            _ = write!(text, "\n  {name:<22} {size:>6} {bar}");
        }
        text
    }

    fn headline(&self) -> String {
        let total = token_count(self.total());
        match self.window {
            Some(window) => format!(
                "The context holds about {total} of {} tokens ({:.0}%)",
                token_count(window),
                self.total() as f64 * 100.0 / window as f64
            ),
            None => format!("The context holds about {total} tokens"),
        }
    }

    fn total(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |total, (_, size)| total.saturating_add(*size))
    }
}

fn part_of(message: &Message) -> &'static str {
    match &message.source {
        Source::User => "your messages",
        Source::Model { .. } => "replies and calls",
        Source::Tool { .. } => "tool results",
        _ if message.is_from(SUMMARY_SOURCE) => "summary",
        Source::Plugin { .. } | Source::Other { .. } => "instructions and notes",
    }
}
