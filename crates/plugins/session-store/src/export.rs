//! A session as Markdown.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
    sync::Arc,
};

use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_llm::{Block, Message, Source, text_of};
use dsh_runtime::{Ctx, Host, NoConfig, Plugin, Result, Service};
use dsh_session::{
    Durability, Entry, SurfaceOp, Vocabulary,
    record::{Ending, Rewound, ToolResult, TurnEnd, TurnStart},
};
use dsh_text::{clean, one_line};
use dsh_tools::{SubCalled, substitute_id};

use crate::{error::at, reader::Reader, shelf::private_file};

/// The `/export` command.
pub struct Export;

impl Plugin for Export {
    const NAME: &'static str = "session-export";
    const INJECT: &'static [&'static str] =
        &[Host::NAME, Vocabulary::NAME, <Commands as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (host, vocabulary) = (ctx.require::<Host>()?, ctx.require::<Vocabulary>()?);
        let command = Command::new("[FILE]", "Save this session as Markdown", move |call| {
            export(host.clone(), vocabulary.clone(), call)
        });
        ctx.require::<Commands>()?
            .register(&ctx, "export", command.during_turn())?;
        Ok(())
    }
}

async fn export(
    host: Arc<Host>,
    vocabulary: Arc<Vocabulary>,
    Invocation { agent, args, .. }: Invocation,
) -> Result<Answer> {
    if !agent.session.is_read_only() {
        agent.session.flush(Durability::Written).await?;
    }
    let log = agent
        .session
        .path()
        .filter(|log| log.exists())
        .ok_or("there is nothing to export yet")?;
    let target = match args.strip_prefix("~/") {
        Some(name) => host.user_home.join(name),
        None if args.is_empty() => host.cwd.join(format!("session-{}.md", agent.id())),
        None => host.cwd.join(args),
    };
    let text = format!("Saved to {}.", target.display());
    tokio::task::spawn_blocking(move || save(&log, &vocabulary, &target)).await??;
    Ok(text.into())
}

/// Writes a log's Markdown to a new file.
pub fn save(log: &Path, vocabulary: &Arc<Vocabulary>, target: &Path) -> Result {
    let mut file = match private_file().create_new(true).open(target) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(format!("{} already exists; name another file", target.display()).into());
        }
        file => BufWriter::new(file.map_err(at(target))?),
    };
    markdown(log, vocabulary, &mut file)?;
    Ok(file.flush().map_err(at(target))?)
}

/// All that was said and done, with what was later summarised or rewound, but without reasoning
/// and without the context that plugins add.
pub fn markdown(log: &Path, vocabulary: &Arc<Vocabulary>, out: &mut impl Write) -> Result {
    let title = Reader::open(log, vocabulary)?
        .finish()?
        .history
        .gist()
        .title;
    let mut reader = Reader::open(log, vocabulary)?;
    let (id, cwd) = (&reader.header.id, reader.header.cwd.to_string_lossy());
    writeln!(
        out,
        "# {}\n",
        one_line(title.as_deref().unwrap_or("Session"))
    )?;
    writeln!(out, "Session `{}` in `{}`", one_line(id), one_line(&cwd))?;
    while let Some(entry) = reader.next_entry()? {
        for paragraph in paragraphs(&entry) {
            writeln!(out, "\n{}", clean(paragraph.trim_end()))?;
        }
    }
    if let Some(damage) = reader.damage {
        writeln!(out, "\n*The log is {}.*", one_line(&damage.to_string()))?;
    }
    Ok(())
}

fn paragraphs(entry: &Entry) -> Vec<String> {
    let note = |text: &str| vec![format!("*{}*", one_line(text))];
    if let Some(TurnStart { turn }) = entry.get() {
        vec![format!("## Turn {turn}")]
    } else if let Some(TurnEnd { reason, .. }) = entry.get() {
        match reason {
            Ending::Completed => Vec::new(),
            Ending::Blocked(rejection) => note(&format!("Stopped: {}", rejection.message)),
            Ending::Error { error } => note(&format!("Failed: {error}")),
            Ending::MaxTokens => note("Cut at the output limit."),
            Ending::Interrupted | Ending::Aborted { .. } => note("Interrupted."),
        }
    } else if let Some(Rewound { hidden, shown, .. }) = entry.get() {
        let (what, turns) = if hidden.is_empty() {
            ("Brought back", shown)
        } else {
            ("Taken back", hidden)
        };
        note(&format!(
            "{what}: turn {}.",
            Vec::from_iter(turns.iter().map(u32::to_string)).join(", ")
        ))
    } else if let Some(SubCalled {
        parent_call_id,
        sub_call_id,
        name,
        arguments,
    }) = entry.get()
    {
        let label = match substitute_id(parent_call_id) == *sub_call_id {
            true => "Run in its place",
            false => "Its script calls",
        };
        vec![call(label, name, &arguments.to_string())]
    } else if entry.is::<ToolResult>() && entry.surface_op != Some(SurfaceOp::Append) {
        Vec::new()
    } else {
        match entry.message().map(|message| (message, &message.source)) {
            Some((message, Source::User)) => vec![format!(
                "**User**\n\n> {}",
                message.text().trim().replace('\n', "\n> ")
            )],
            Some((message, Source::Model { .. } | Source::Tool { .. })) => blocks(message),
            Some((
                _,
                Source::Plugin {
                    summary: Some(summary),
                    ..
                },
            )) => note(summary),
            _ => Vec::new(),
        }
    }
}

fn blocks(message: &Message) -> Vec<String> {
    let paragraph = |block: &Block| match block {
        Block::Text { text } => Some(format!("**Assistant**\n\n{}", text.trim())),
        Block::ToolCall(it) => Some(call("Call", &it.name, &it.arguments)),
        Block::ToolResult { content, .. } => Some(format!(
            "**Result**\n\n{}",
            fenced("text", &text_of(content))
        )),
        Block::Reasoning { .. } | Block::Image { .. } => None,
    };
    message.content.iter().filter_map(paragraph).collect()
}

fn call(label: &str, name: &str, arguments: &str) -> String {
    let (name, arguments) = (one_line(name), fenced("json", arguments));
    format!("**{label}:** `{name}`\n\n{arguments}")
}

/// A code block that nothing in `text` can close.
fn fenced(language: &str, text: &str) -> String {
    let text = clean(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}
