//! Requests, rebuilt from a log alone.

use std::{io::Write, sync::Arc};

use dsh_llm::{Llm, Purpose, Request};
use dsh_runtime::Result;
use dsh_session::{Requests, Surface, record::RequestSent};
use serde_json::json;

use crate::reader::Reader;

/// Fails at the first request that differs from the one that was sent.
pub fn verify(mut reader: Reader, out: &mut impl Write) -> Result {
    let mut count = 0;
    while let Some(entry) = reader.next_entry()? {
        if let Some(sent) = entry.get() {
            count += 1;
            check(&reader, count, sent)?;
        }
    }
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
    mut reader: Reader,
    number: u64,
    llm: Option<Arc<Llm>>,
    out: &mut impl Write,
) -> Result {
    let mut count = 0;
    loop {
        let Some(entry) = reader.next_entry()? else {
            return Err(format!(
                "there is no request {number}; they count from 1, and this session has {count}"
            )
            .into());
        };
        if let Some(sent) = entry.get() {
            count += 1;
            if count == number {
                break check(&reader, number, sent)?;
            }
        }
    }
    let request = Request {
        header: reader
            .history
            .fold::<Requests>()
            .header
            .clone()
            .ok_or("the log has no request header")?,
        messages: reader
            .history
            .fold::<Surface>()
            .messages()
            .cloned()
            .collect(),
        session: Some(reader.header.id),
        purpose: Purpose::Step,
    };
    // Pictures lie outside the log, and an adapter would put a placeholder in their place.
    let llm = llm.filter(|_| request.messages.iter().all(|message| message.images().next().is_none()));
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

fn check(reader: &Reader, number: u64, RequestSent { at, digest }: &RequestSent) -> Result {
    if *digest == reader.history.request_digest() {
        return Ok(());
    }
    let (turn, step) = (at.turn, at.step);
    Err(format!("MISMATCH: request {number} (turn {turn}, step {step}) is not the one that was sent; the log was changed before it").into())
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
