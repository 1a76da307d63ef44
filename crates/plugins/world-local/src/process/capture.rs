//! Keeps the start and end of a stream in flat memory, and the whole of it in a file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use dsh_world::{Captured, Limits};

use crate::fs::spill;

pub struct Capture<'a> {
    limits: Limits,
    /// Makes the spill file, when the first byte is about to be lost.
    spill_dir: &'a (dyn Fn() -> PathBuf + Sync),
    spill: Option<(PathBuf, File)>,
    /// The head, then the bytes that follow the gap.
    kept: Vec<u8>,
    total: u64,
}

impl<'a> Capture<'a> {
    pub fn new(limits: Limits, spill_dir: &'a (dyn Fn() -> PathBuf + Sync)) -> Self {
        Self {
            limits,
            spill_dir,
            spill: None,
            kept: Vec::new(),
            total: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let Limits { head, tail, .. } = self.limits;
        let fits = head.saturating_add(tail);
        if self.limits.spill && self.kept.len() + bytes.len() > fits {
            self.limits.spill = false;
            self.spill = start_spill(&(self.spill_dir)(), &self.kept);
        }
        if let Some((_, file)) = &mut self.spill {
            let room = Limits::SPILL_BYTES
                .saturating_sub(self.total)
                .min(bytes.len() as u64);
            if file.write_all(&bytes[..room as usize]).is_err() {
                self.spill = None;
            }
        }
        self.total += bytes.len() as u64;
        self.kept.extend_from_slice(bytes);
        // Trimming only at twice the size moves each byte at most once.
        if self.kept.len() > fits.saturating_add(tail) {
            self.kept.drain(head..self.kept.len() - tail);
        }
    }

    pub fn finish(self) -> Captured {
        let Self {
            limits,
            mut kept,
            total,
            spill,
            ..
        } = self;
        if total <= limits.head.saturating_add(limits.tail) as u64 {
            return Captured {
                head: kept,
                ..Captured::default()
            };
        }
        let tail = &kept[kept.len() - limits.tail..];
        let torn = tail
            .iter()
            .take(3)
            .take_while(|&&byte| byte & 0xc0 == 0x80)
            .count();
        let tail = tail[torn..].to_vec();
        kept.truncate(limits.head);
        let torn = kept
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        kept.truncate(kept.len() - torn);
        let omitted = total - (kept.len() + tail.len()) as u64;
        Captured {
            head: kept,
            omitted,
            tail,
            spill: spill.map(|(path, _)| path),
        }
    }
}

fn start_spill(folder: &Path, so_far: &[u8]) -> Option<(PathBuf, File)> {
    let path = spill::save(folder, Path::new("output"), so_far).ok()?;
    let file = File::options().append(true).open(&path).ok()?;
    Some((path, file))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn any_chunking_keeps_whole_characters_and_spills_everything(
            text in "[aé中😀]{0,60}", chunk in 1..40usize, head in 0..30usize, tail in 0..30usize,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let spill_dir = || folder.path().join("spill");
            let mut capture = Capture::new(Limits { timeout: None, head, tail, spill: true }, &spill_dir);
            text.as_bytes().chunks(chunk).for_each(|bytes| capture.push(bytes));
            let kept = capture.finish();

            prop_assert!(text.starts_with(str::from_utf8(&kept.head).unwrap()));
            prop_assert!(text.ends_with(str::from_utf8(&kept.tail).unwrap()));
            prop_assert_eq!(kept.head.len() + kept.omitted as usize + kept.tail.len(), text.len());
            let spilled = kept.spill.map(|path| std::fs::read_to_string(path).unwrap());
            prop_assert_eq!(spilled, (text.len() > head + tail).then_some(text));
        }
    }
}
