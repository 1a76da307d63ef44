//! Adds to the result of a change the errors and warnings that it brought.

use std::{collections::HashMap, fmt::Write, sync::Arc, time::Duration};

use dsh_interaction::Notice;
use dsh_llm::Block;
use dsh_runtime::{Ctx, Result};
use dsh_tools::event::{FileUsed, Usage};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    LspError,
    servers::{Servers, Subject, without_bom},
    tool::Range,
};

const MAX_SHOWN: usize = 20;
const MAX_MESSAGE_CHARS: usize = 300;
/// After failing this often in a row, a server is no longer started just for diagnostics.
const MAX_FAILURES: u32 = 2;

const ERROR: u8 = 1;
const WARNING: u8 = 2;

#[derive(Clone, Deserialize)]
pub struct Diagnostic {
    range: Range,
    severity: Option<u8>,
    message: String,
}

struct Follower {
    servers: Arc<Servers>,
    patience: Duration,
    failures: Mutex<HashMap<String, u32>>,
}

pub fn follow_changes(ctx: &Ctx, servers: Arc<Servers>, patience: Duration) -> Result {
    let follower = Arc::new(Follower {
        servers,
        patience,
        failures: Mutex::default(),
    });
    ctx.around(move |mut event: FileUsed, next| {
        let follower = follower.clone();
        async move {
            if event.usage == Usage::Changed {
                let news = tokio::time::timeout(follower.patience, follower.news(&event));
                if let Some(Ok(Some(text))) = event.call.cancel.run_until_cancelled(news).await {
                    event.output.content.push(Block::text(text));
                }
            }
            next.run(event).await
        }
    })?;
    Ok(())
}

impl Follower {
    async fn news(&self, event: &FileUsed) -> Option<String> {
        let before = without_bom(event.before.as_ref()?);
        let subject = self
            .servers
            .subject(&event.call.agent, &event.path)
            .await
            .ok()?;
        let name = subject.name;
        if self.failures.lock().get(name) >= Some(&MAX_FAILURES) {
            return None;
        }
        match self.brought(&subject, before).await {
            Ok(new) => {
                self.failures.lock().remove(name);
                (!new.is_empty()).then(|| describe(name, &new))
            }
            // A server that is still loading refuses requests, and is none the worse for it.
            Err(LspError::Refused(_)) => None,
            Err(error) => {
                let failures = *self
                    .failures
                    .lock()
                    .entry(name.into())
                    .and_modify(|count| *count += 1)
                    .or_insert(1);
                if failures == 1 {
                    Notice::warn(
                        &event.call.agent.ctx,
                        format!("No diagnostics from {name}: {error}"),
                    );
                }
                None
            }
        }
    }

    /// The errors and warnings that the file has now and did not have before, errors first.
    async fn brought(
        &self,
        subject: &Subject<'_>,
        before: &str,
    ) -> Result<Vec<Diagnostic>, LspError> {
        let (mut server, source) = (self.servers.borrow(subject).await?, &subject.source);
        let mut old: HashMap<String, usize> = HashMap::new();
        if !before.is_empty() {
            // Lines move, so a diagnostic is known by its message.
            for diagnostic in server.diagnose(source, before).await? {
                *old.entry(diagnostic.message).or_default() += 1;
            }
        }
        let mut new = server.diagnose(source, &source.text).await?;
        new.retain(|diagnostic| match old.get_mut(&diagnostic.message) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => diagnostic.severity <= Some(WARNING),
        });
        new.sort_by_key(|diagnostic| diagnostic.severity.unwrap_or(ERROR));
        Ok(new)
    }
}

fn describe(server: &str, diagnostics: &[Diagnostic]) -> String {
    let mut text = format!("\n\nNew diagnostics from {server}:");
    for Diagnostic {
        range,
        severity,
        message,
    } in diagnostics.iter().take(MAX_SHOWN)
    {
        let kind = if *severity == Some(WARNING) {
            "warning"
        } else {
            "error"
        };
        _ = write!(
            text,
            "\n{} {kind}: {:.MAX_MESSAGE_CHARS$}",
            range.start,
            dsh_text::one_line(message)
        );
    }
    if diagnostics.len() > MAX_SHOWN {
        _ = write!(text, "\n({} more)", diagnostics.len() - MAX_SHOWN);
    }
    text
}
