use std::sync::Arc;

use dsh_agent::{PerAgent, event::PreStep};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_tools::{Call, event::PostExecute};
use globset::{Glob, GlobSet};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Remarks on a call that is repeated with the same arguments. It never blocks one.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RepeatReminder {
    /// The counts that draw a remark. The lowest draws a gentle one.
    thresholds: Vec<u32>,
    /// The tools to watch, with `*` wildcards. Empty means all.
    include: Vec<String>,
    /// The tools to leave alone.
    exclude: Vec<String>,
    /// How much of the arguments a remark quotes.
    arguments_preview_chars: usize,
}

impl Default for RepeatReminder {
    fn default() -> Self {
        Self {
            thresholds: vec![3, 5, 8],
            include: Vec::new(),
            exclude: Vec::new(),
            arguments_preview_chars: 500,
        }
    }
}

#[derive(Default)]
struct Chain {
    /// JSON objects compare without regard to the order of their keys.
    call: (String, Arc<Value>),
    count: u32,
}

impl Plugin for RepeatReminder {
    const NAME: &'static str = "repeat-tool-reminder";
    type Config = Self;

    async fn apply(ctx: Ctx, mut config: Self) -> Result {
        config.thresholds.sort_unstable();
        if config.thresholds.first().is_none_or(|&lowest| lowest < 2)
            || config.thresholds.array_windows().any(|[a, b]| a == b)
        {
            return Err("thresholds must be one or more different numbers, each 2 or more".into());
        }
        let (include, exclude) = (patterns(&config.include)?, patterns(&config.exclude)?);
        let chains = PerAgent::<Mutex<Chain>>::default();
        let cleared = chains.clone();
        ctx.around(move |event: PreStep, next| {
            if event.messages.iter().any(|message| message.is_human()) {
                cleared.get(&event.agent).lock().count = 0;
            }
            next.run(event)
        })?;
        ctx.around(move |event: PostExecute, next| {
            let name = &event.call.name;
            let is_watched = (include.is_empty() || include.is_match(name))
                && !exclude.is_match(name)
                && event.call.parent.is_none();
            let remark = is_watched
                .then(|| config.count(&mut chains.get(&event.call.agent).lock(), &event.call))
                .flatten();
            async move {
                let mut output = next.run(event).await?;
                output.contexts.extend(remark);
                Ok(output)
            }
        })?;
        Ok(())
    }
}

impl RepeatReminder {
    fn count(
        &self,
        chain: &mut Chain,
        Call {
            name, arguments, ..
        }: &Call,
    ) -> Option<Arc<Message>> {
        let call = (name.clone(), arguments.clone());
        let count = if chain.call == call {
            chain.count + 1
        } else {
            1
        };
        *chain = Chain { call, count };
        let text = match self
            .thresholds
            .iter()
            .position(|&threshold| threshold == count)?
        {
            0 => format!(
                "You have made the same {name} call {count} times in a row. \
                 Study its last result, and try another approach if it is not getting you further."
            ),
            _ => format!(
                "You keep repeating one call.\ntool: {name}\nconsecutive_calls: {count}\n\
                 arguments: {}\n\
                 Stop repeating it: do something else, or finish and say what is in the way.",
                self.quote(&arguments.to_string())
            ),
        };
        Some(Message::notice(
            Self::NAME,
            format!("{name} × {count}"),
            text,
        ))
    }

    fn quote(&self, text: &str) -> String {
        match text.char_indices().nth(self.arguments_preview_chars) {
            Some((cut, _)) => format!(
                "{}… (+{} more chars)",
                &text[..cut],
                text[cut..].chars().count()
            ),
            None => text.into(),
        }
    }
}

fn patterns(globs: &[String]) -> Result<GlobSet> {
    Ok(GlobSet::new(
        globs
            .iter()
            .map(|glob| Glob::new(glob))
            .collect::<Result<Vec<_>, _>>()?,
    )?)
}
