//! One session's cost by turn, and where its prompt cache was lost.

use std::{io::Write, mem, sync::Arc};

use dsh_llm::{Header, Purpose, Usage};
use dsh_meter::{Spend, Spent, token_count};
use dsh_runtime::Result;
use dsh_session::{
    Entry, Fold, SurfaceOp,
    record::{Ending, RequestHeader, RequestSent, Rewound, ToolResult, TurnEnd, TurnStart},
};
use dsh_text::one_line;

use super::{clock, cost};
use crate::reader::Reader;

pub fn overview(mut reader: Reader, out: &mut impl Write) -> Result {
    let (mut turns, mut cache) = (Vec::<Turn>::new(), Cache::default());
    while let Some(entry) = reader.next_entry()? {
        cache.apply(&entry);
        if entry.is::<TurnStart>() {
            turns.push(Turn {
                ending: "open",
                ..Turn::default()
            });
        } else if let Some(turn) = turns.last_mut() {
            turn.apply(&entry, cache.requests);
        }
    }
    let (header, gist) = (&reader.header, reader.history.gist());
    let mut facts = vec![("Session", header.id.to_string())];
    facts.extend(gist.title.map(|title| ("Title", title)));
    facts.extend([
        ("Folder", header.cwd.display().to_string()),
        ("Started", clock()(header.created_at)),
    ]);
    facts.extend(header.parent_session.iter().map(|id| {
        (
            if header.origin.is_some() {
                "Parent"
            } else {
                "Fork of"
            },
            id.to_string(),
        )
    }));
    facts.extend(cache.header.iter().map(|last| {
        (
            "Model",
            format!("{}/{}", last.config.provider, last.config.model),
        )
    }));
    facts.extend(gist.status.map(|status| ("Status", status)));
    facts.extend(reader.damage.map(|damage| ("Log", damage.to_string())));
    facts
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "{name:8} {}", one_line(value)))?;

    writeln!(
        out,
        "\n TURN   REQUESTS    INPUT  CACHED   OUTPUT      COST  ENDED"
    )?;
    for (
        number,
        Turn {
            requests,
            spend,
            ending,
            prompt,
        },
    ) in (1..).zip(&turns)
    {
        let requests = match requests {
            Some((first, last)) if first != last => format!("{first}-{last}"),
            Some((only, _)) => only.to_string(),
            None => "-".into(),
        };
        let line = format!(
            "{number:>5} {requests:>10} {}  {ending:11} {}",
            figures(spend),
            one_line(prompt)
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    let note = if header.seed_length.is_some() {
        "  since the fork"
    } else {
        ""
    };
    writeln!(
        out,
        "{:16} {}{note}",
        "total",
        figures(reader.history.fold())
    )?;

    if cache.breaks.is_empty() {
        return Ok(writeln!(
            out,
            "\nEach request began with the whole of the one before."
        )?);
    }
    writeln!(out, "\nThe cached prefix broke at:")?;
    Ok(cache
        .breaks
        .iter()
        .try_for_each(|line| writeln!(out, "  {}", one_line(line)))?)
}

fn figures(
    Spend {
        usage,
        cost: dollars,
        ..
    }: &Spend,
) -> String {
    let cached = usage
        .cache_hit_rate()
        .map_or_else(|| "-".into(), |rate| format!("{:.0}%", rate * 100.0));
    format!(
        "{:>8} {cached:>7} {:>8} {:>9}",
        token_count(usage.prompt_tokens()),
        token_count(usage.output_tokens),
        cost(*dollars)
    )
}

/// A turn, with what was spent until the next began.
#[derive(Default)]
struct Turn {
    /// The numbers of its first and last request.
    requests: Option<(u64, u64)>,
    spend: Spend,
    ending: &'static str,
    prompt: String,
}

impl Turn {
    fn apply(&mut self, entry: &Entry, request: u64) {
        if entry.is::<Spent>() {
            self.spend.apply(entry);
        } else if entry.is::<RequestSent>() {
            self.requests.get_or_insert((request, request)).1 = request;
        } else if let Some(message) = entry
            .message()
            .filter(|message| message.is_human() && self.prompt.is_empty())
        {
            self.prompt = message.text().trim().chars().take(40).collect();
        } else if let Some(TurnEnd { reason, .. }) = entry.get() {
            self.ending = match reason {
                Ending::Completed => "completed",
                Ending::Blocked(_) => "blocked",
                Ending::MaxTokens => "max-tokens",
                Ending::Interrupted => "interrupted",
                Ending::Error { .. } => "error",
                Ending::Aborted { .. } => "aborted",
            };
        }
    }
}

/// Finds the requests that could not reuse the one before, and why.
#[derive(Default)]
struct Cache {
    requests: u64,
    header: Option<Arc<Header>>,
    /// What has changed since the last request.
    causes: Vec<String>,
    /// The rewinds since then, less those that were redone.
    rewinds: i32,
    /// The usage and time of the last request, as long as the next one extends it.
    last: Option<(Usage, i64)>,
    breaks: Vec<String>,
}

impl Cache {
    fn blame(&mut self, cause: impl Into<String>) {
        let cause = cause.into();
        if !self.causes.contains(&cause) {
            self.causes.push(cause);
        }
    }

    fn compare(&mut self, old: &Header, new: &Header) {
        if (&old.config.provider, &old.config.model) != (&new.config.provider, &new.config.model) {
            self.blame(format!("the model changed to {}", new.config.model));
        } else if old.config.reasoning_effort != new.config.reasoning_effort {
            self.blame("the effort changed");
        }
        if old.system != new.system {
            self.blame("the system prompt changed");
        }
        let lost = old
            .tools
            .iter()
            .filter(|tool| !new.tools.iter().any(|kept| kept.name == tool.name));
        let differing = new
            .tools
            .iter()
            .filter(|tool| !old.tools.contains(tool))
            .chain(lost);
        let names = Vec::from_iter(differing.map(|tool| tool.name.as_str()));
        if !names.is_empty() {
            self.blame(format!("the tools changed ({})", names.join(", ")));
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(RequestHeader { header, .. }) = entry.get() {
            if let Some(old) = self.header.replace(header.clone()) {
                self.compare(&old, header);
            }
        } else if let Some(SurfaceOp::Replace { .. }) = entry.surface_op {
            self.blame(if entry.is::<ToolResult>() {
                "compaction pruned tool results"
            } else {
                "compaction summarised earlier messages"
            });
        } else if let Some(Rewound { hidden, .. }) = entry.get() {
            self.rewinds += if hidden.is_empty() { -1 } else { 1 };
        } else if let Some(RequestSent { at, .. }) = entry.get() {
            self.requests += 1;
            if mem::take(&mut self.rewinds) > 0 {
                self.blame("the conversation was rewound");
            }
            if !self.causes.is_empty() {
                let causes = mem::take(&mut self.causes).join("; ");
                self.breaks.push(format!(
                    "request {} (turn {}): {causes}",
                    self.requests, at.turn
                ));
                self.last = None;
            }
        } else if let Some(
            spent @ Spent {
                purpose: Purpose::Step,
                subagent: None,
                estimated: false,
                ..
            },
        ) = entry.get()
            && spent.usage.prompt_tokens() > 0
            && let Some((last, time)) = self.last.replace((spent.usage, entry.time))
            && spent.usage.cache_read_tokens < last.cache_read_tokens / 2
        {
            let minutes = entry.time.saturating_sub(time) / 60_000;
            self.breaks.push(format!("request {}: nothing changed, but the provider had dropped its cache after {minutes} min", self.requests));
        }
    }
}
