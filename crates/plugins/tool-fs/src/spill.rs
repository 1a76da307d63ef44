//! Keeps any tool's result within a size: the model gets both ends, and a file has the whole.

use std::path::Path;

use dsh_llm::Block;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::{Output, event::PostExecute};
use dsh_world::Fs;
use schemars::JsonSchema;
use serde::Deserialize;

pub struct SpillPolicy;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The longest result that the model gets whole.
    max_inline_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_inline_bytes: 50_000,
        }
    }
}

impl Plugin for SpillPolicy {
    const NAME: &'static str = "spill-policy";
    const INJECT: &'static [&'static str] = &[<dyn Fs>::NAME, <Sandbox as Service>::NAME];
    type Config = Config;

    async fn apply(
        ctx: Ctx,
        Config {
            max_inline_bytes: cap,
        }: Config,
    ) -> Result {
        let (fs, sandbox) = (ctx.require::<dyn Fs>()?, ctx.require::<Sandbox>()?);
        ctx.first().around(move |event: PostExecute, next| {
            let (fs, sandbox, call) = (fs.clone(), sandbox.clone(), event.call.clone());
            async move {
                let mut output = next.run(event).await?;
                // `read` has its own cap and is how a saved result is read. A script wants it all.
                if call.name == "read"
                    || call.parent.is_some()
                    || text_size(&output).is_none_or(|size| size <= cap)
                {
                    return Ok(output);
                }
                let text = output.to_text();
                let saved = fs
                    .spill(
                        &sandbox.policy(&call.agent),
                        call.name.as_ref(),
                        text.clone().into(),
                    )
                    .await;
                let saved = saved
                    .inspect_err(|error| tracing::warn!("a long result stays inline: {error}"));
                if let Some(short) = saved.ok().and_then(|path| shorten(&text, cap, &path)) {
                    output.content = vec![Block::text(short)];
                }
                Ok(output)
            }
        })?;
        Ok(())
    }
}

/// `None` if the result holds more than text.
fn text_size(output: &Output) -> Option<usize> {
    output
        .content
        .iter()
        .map(|block| {
            if let Block::Text { text } = block {
                Some(text.len())
            } else {
                None
            }
        })
        .sum()
}

/// Both ends of `text` and a note, in at most `cap` bytes. `None` if not even the note fits.
fn shorten(text: &str, cap: usize, saved: &Path) -> Option<String> {
    const GAP: &str = "\n[...]\n";
    let note = |omitted: usize| {
        format!(
            "\n\n(Omitted {omitted} bytes. Full formatted result stored at: {}. \
             Page through it with read, or search it with grep.)",
            saved.display()
        )
    };
    let room = cap.checked_sub(note(text.len()).len() + GAP.len())?;
    let (head, tail) = (
        text.floor_char_boundary(room.div_ceil(2)),
        text.ceil_char_boundary(text.len() - room / 2),
    );
    Some([&text[..head], GAP, &text[tail..], &note(tail - head)].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_form_fits_the_cap_and_counts_what_it_leaves_out() {
        let text = "语😀".repeat(100);
        assert_eq!(shorten(&text, 100, "/s".as_ref()), None);
        for cap in 130..400 {
            let short = shorten(&text, cap, "/s".as_ref()).unwrap();
            let kept: usize = short
                .chars()
                .filter(|c| !c.is_ascii())
                .map(char::len_utf8)
                .sum();
            assert!(
                short.len() <= cap
                    && short.contains(&format!("(Omitted {} bytes.", text.len() - kept)),
                "{short}"
            );
        }
    }
}
