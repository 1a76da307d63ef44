//! Many sessions at once.

use std::{collections::HashSet, io::Write, path::Path};

use dsh_llm::{Block, Message, Source, text_of};
use dsh_runtime::{Result, describe};
use dsh_session::{Summary, SurfaceOp, Turns};
use dsh_text::one_line;
use dsh_tools::SubCalled;
use serde_json::json;

use super::{clock, cost};
use crate::{reader::Reader, shelf::Shelf};

/// The characters shown on each side of a match.
const AROUND: usize = 60;

pub fn table(shelf: &Shelf, folder: Option<&Path>, out: &mut impl Write) -> Result {
    let (clock, mut sessions) = (clock(), shelf.summaries(folder).peekable());
    match (sessions.peek(), folder) {
        (Some(_), _) => writeln!(
            out,
            "{:36}  {:16}  TURNS     COST  TITLE",
            "ID", "LAST USED"
        )?,
        (None, Some(_)) => writeln!(
            out,
            "This folder has no sessions; --all lists those of every folder."
        )?,
        (None, None) => writeln!(out, "There are no sessions.")?,
    }
    for Summary {
        id,
        cwd,
        updated_at,
        gist,
    } in sessions
    {
        let mut title = gist.title.unwrap_or_default();
        title.extend(gist.status.map(|status| format!(" ({status})")));
        title.extend(folder.is_none().then(|| format!(" in {}", cwd.display())));
        writeln!(
            out,
            "{:36}  {}  {:>5}  {:>7}  {}",
            one_line(&id),
            clock(updated_at),
            gist.turns,
            cost(gist.cost),
            one_line(&title)
        )?;
    }
    Ok(())
}

pub fn json(shelf: &Shelf, folder: Option<&Path>, out: &mut impl Write) -> Result {
    for Summary {
        id,
        cwd,
        updated_at,
        gist,
    } in shelf.summaries(folder)
    {
        let line = json!({
            "id": id, "cwd": cwd, "updatedAt": updated_at,
            "title": gist.title, "turns": gist.turns, "cost": gist.cost, "status": gist.status,
        });
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// Prints each line that holds `text`, under its session.
pub fn search(shelf: &Shelf, folder: Option<&Path>, text: &str, out: &mut impl Write) -> Result {
    let (wanted, mut found) = (text.to_lowercase(), false);
    for Summary { id, gist, .. } in shelf.summaries(folder) {
        let title = gist.title.unwrap_or_default();
        let hits = shelf.locate(&id).and_then(|log| {
            let (mut reader, mut hits, mut seen) = (
                Reader::open(&log, &shelf.vocabulary)?,
                Vec::new(),
                HashSet::new(),
            );
            while let Some(entry) = reader.next_entry()? {
                let turn = reader.history.fold::<Turns>().count;
                let message = entry
                    .message()
                    .filter(|_| entry.surface_op == Some(SurfaceOp::Append));
                let nested = entry.get().map(|it: &SubCalled| it.arguments.to_string());
                let excerpts = message
                    .into_iter()
                    .flat_map(|message| texts(message))
                    .chain(nested)
                    .filter_map(|text| excerpt(&text, &wanted));
                hits.extend(
                    excerpts
                        .filter(|excerpt| seen.insert(excerpt.clone()))
                        .map(|excerpt| format!("turn {turn}: {excerpt}")),
                );
            }
            Ok(hits)
        });
        let lines = match hits {
            Ok(hits) if hits.is_empty() && excerpt(&title, &wanted).is_none() => continue,
            Ok(hits) => {
                found = true;
                hits
            }
            Err(error) => vec![format!("not searched: {}", describe(&error))],
        };
        writeln!(out, "{}", one_line(&format!("{id}  {title}")))?;
        lines
            .iter()
            .try_for_each(|line| writeln!(out, "  {}", one_line(line)))?;
    }
    let wider = if folder.is_some() {
        "; --all searches every folder"
    } else {
        ""
    };
    if found {
        Ok(())
    } else {
        Err(format!("no session holds {text:?}{wider}").into())
    }
}

/// The context that plugins add is much the same in every session, so it is left out.
fn texts(message: &Message) -> impl Iterator<Item = String> {
    let is_context = matches!(message.source, Source::Plugin { .. });
    message
        .content
        .iter()
        .filter(move |_| !is_context)
        .filter_map(|block| match block {
            Block::Text { text } => Some(text.clone()),
            Block::ToolCall(call) => Some(format!("{} {}", call.name, call.arguments)),
            Block::ToolResult { content, .. } => Some(text_of(content)),
            Block::Reasoning { .. } | Block::Image { .. } => None,
        })
}

/// The first match, with some of its line.
fn excerpt(text: &str, lowercase: &str) -> Option<String> {
    let (line, before) = text.lines().find_map(|line| {
        let lower = line.to_lowercase();
        Some((line, lower[..lower.find(lowercase)?].chars().count()))
    })?;
    let shown = line
        .chars()
        .skip(before.saturating_sub(AROUND))
        .take(lowercase.chars().count() + 2 * AROUND);
    Some(shown.collect::<String>().trim().into())
}
