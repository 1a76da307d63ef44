//! Requests, rebuilt from a log alone.

use std::{io::Write, sync::Arc};

use dsh_llm::{Llm, Purpose, Request};
use dsh_runtime::Result;
use dsh_session::{Digest, Fold, Requests, Surface, record::RequestSent};
use serde_json::json;

use super::replies::Replies;
use crate::reader::Reader;

/// Walks a log from request to request, and checks each against its digest.
struct Rebuilder {
    reader: Reader,
    /// Not the reader's own, which trusts the digests.
    surface: Surface,
    replies: Replies,
    count: u64,
}

impl Rebuilder {
    fn new(reader: Reader) -> Self {
        Self {
            reader,
            surface: Surface::default(),
            replies: Replies::default(),
            count: 0,
        }
    }

    /// Says whether there was another.
    fn next_request(&mut self) -> Result<bool> {
        while let Some(entry) = self.reader.next_entry()? {
            self.replies.check(&entry).map_err(|problem| {
                format!(
                    "MISMATCH: event {} {problem}; the log was changed",
                    entry.seq
                )
            })?;
            let Some(RequestSent { at, digest }) = entry.get() else {
                self.surface.apply(&entry);
                continue;
            };
            self.count += 1;
            if *digest == Digest::of(self.reader.history.fold(), &self.surface) {
                return Ok(true);
            }
            let (number, turn, step) = (self.count, at.turn, at.step);
            return Err(format!("MISMATCH: request {number} (turn {turn}, step {step}) is not the one that was sent; the log was changed before it").into());
        }
        Ok(false)
    }
}

/// Fails at the first request that differs from the one that was sent.
pub fn verify(reader: Reader, out: &mut impl Write) -> Result {
    let mut rebuilder = Rebuilder::new(reader);
    while rebuilder.next_request()? {}
    let Rebuilder { reader, count, .. } = rebuilder;
    if let Some(damage) = reader.damage {
        return Err(
            format!("the log is {damage}; the requests before that match ({count})").into(),
        );
    }
    writeln!(
        out,
        "Every request matches what was sent ({count} rebuilt)."
    )?;
    if !reader.junk.is_empty() {
        let bytes: u64 = reader.junk.iter().map(|span| span.end - span.start).sum();
        writeln!(out, "{bytes} bytes of the file hold no event.")?;
    }
    Ok(())
}

/// Prints a request's body as its provider's adapter encodes it, or without one in the log's terms.
pub async fn print(
    reader: Reader,
    number: u64,
    llm: Option<Arc<Llm>>,
    out: &mut impl Write,
) -> Result {
    let mut rebuilder = Rebuilder::new(reader);
    while (number == 0 || rebuilder.count < number) && rebuilder.next_request()? {}
    let Rebuilder {
        reader,
        surface,
        count,
        ..
    } = rebuilder;
    if number == 0 || count < number {
        return Err(format!(
            "there is no request {number}; they count from 1, and this session has {count}"
        )
        .into());
    }
    let request = Request {
        header: reader
            .history
            .fold::<Requests>()
            .header
            .clone()
            .ok_or("the log has no request header")?,
        messages: surface.messages().cloned().collect(),
        session: Some(reader.header.id),
        purpose: Purpose::Step,
    };
    // Pictures lie outside the log, and an adapter would put a placeholder in their place.
    let llm = llm.filter(|_| {
        request
            .messages
            .iter()
            .all(|message| message.images().next().is_none())
    });
    let wire = match llm.and_then(|llm| llm.adapters.get(None, &request.header.config.provider)) {
        Some(adapter) => adapter.encode(request.clone()).await?,
        None => None,
    };
    let body = match wire {
        Some(bytes) => serde_json::from_slice(&bytes)?,
        None => json!({ "header": request.header, "messages": request.messages }),
    };
    Ok(writeln!(out, "{}", inert(&format!("{body:#}")))?)
}

/// The same JSON, with the controls that JSON lets through spelled as escapes too.
fn inert(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                text += &format!("\\u{:04x}", u32::from(c))
            }
            _ => text.push(c),
        }
    }
    text
}
