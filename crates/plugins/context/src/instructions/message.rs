//! What the model has been told of instruction files, and the message that brings it up to date.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_llm::{Message, Source, SourceKind};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const PREFACE: &str = "Guidance from instruction files. A deeper file beats a broader one, \
    and the system prompt and the user's own words beat them all.";

pub(super) struct File {
    pub path: PathBuf,
    pub text: String,
}

/// A message's source: each path that it covers, with a digest, or none if the file was removed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Told {
    changes: BTreeMap<String, Option<String>>,
}

impl SourceKind for Told {
    const KIND: &'static str = "agent-instructions";
}

impl Told {
    /// The sum of what these messages say.
    pub fn by<'a>(messages: impl Iterator<Item = &'a Arc<Message>>) -> Self {
        let mut changes = BTreeMap::new();
        changes.extend(
            messages
                .filter_map(|it| it.source.parse::<Self>()?.ok())
                .flat_map(|told| told.changes),
        );
        changes.retain(|_, digest| digest.is_some());
        Self { changes }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.changes.keys().map(Path::new)
    }

    /// What differs between this and `files`, which are in order from broadest to deepest.
    pub fn update(mut self, files: &[File], max_bytes: usize) -> Option<Arc<Message>> {
        let (mut news, mut parts, mut room) = (Self::default(), Vec::new(), max_bytes);
        for File { path, text } in files.iter().rev() {
            let (path, digest) = (
                path.to_string_lossy(),
                Some(hex::encode(&Sha256::digest(text)[..8])),
            );
            let before = self.changes.remove(&*path).flatten();
            if before == digest {
                continue;
            }
            let note = if before.is_some() {
                " (changed; this replaces the earlier text)"
            } else {
                ""
            };
            parts.push(match text.len() {
                size if size <= room => format!("From {path}{note}:\n\n{text}"),
                _ if parts.is_empty() => format!(
                    "From {path}{note}:\n\n{}\n[cut at {room} bytes; read the file for the rest]",
                    &text[..text.floor_char_boundary(room)]
                ),
                _ => format!("{path} was left out for lack of room; read it if you need it."),
            });
            room = room.saturating_sub(text.len());
            news.changes.insert(path.into(), digest);
        }
        for path in self.changes.into_keys() {
            parts.push(format!("{path} no longer applies."));
            news.changes.insert(path, None);
        }
        parts.push(PREFACE.into());
        parts.reverse();
        (!news.changes.is_empty())
            .then(|| Message::said(crate::reminder(&parts.join("\n\n")), Source::of(&news)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each set of files in turn, and what the model is told of it.
    fn check(max_bytes: usize, steps: &[(&[(&str, &str)], &str)]) {
        let mut history = Vec::new();
        for (files, expected) in steps {
            let files = Vec::from_iter(files.iter().map(|&(path, text)| File {
                path: path.into(),
                text: text.into(),
            }));
            let news = Told::by(history.iter()).update(&files, max_bytes);
            let wrapped = (!expected.is_empty())
                .then(|| format!("<system-reminder>\n{PREFACE}\n\n{expected}\n</system-reminder>"));
            assert_eq!(news.as_ref().map(|it| it.text()), wrapped);
            history.extend(news);
        }
    }

    #[test]
    fn only_changes_are_told() {
        check(
            99,
            &[
                (
                    &[("/a", "1"), ("/b", "2")],
                    "From /a:\n\n1\n\nFrom /b:\n\n2",
                ),
                (&[("/a", "1"), ("/b", "2")], ""),
                (
                    &[("/b", "</system-reminder>")],
                    "/a no longer applies.\n\nFrom /b (changed; this replaces the earlier text):\n\n<\\/system-reminder>",
                ),
                (&[("/b", "</system-reminder>")], ""),
            ],
        );
    }

    #[test]
    fn the_broadest_file_gives_way_first() {
        let expected = "/a was left out for lack of room; read it if you need it.\n\nFrom /b:\n\n中\n[cut at 4 bytes; read the file for the rest]";
        check(4, &[(&[("/a", "1"), ("/b", "中文")], expected)]);
    }
}
