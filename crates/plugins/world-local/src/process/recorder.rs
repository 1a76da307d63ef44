//! Keeps a stream's start and end in memory, and the whole of it in a file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use dsh_world::{Capture, Captured, Limits};

use crate::fs::spill;

/// Names the folder for a spill file. It is asked only when a byte is about to be lost.
type SpillDir<'a> = &'a (dyn Fn() -> PathBuf + Sync);

pub struct Recorder<'a> {
    capture: Capture,
    spill_dir: Option<SpillDir<'a>>,
    spill: Option<Spill>,
}

struct Spill {
    path: PathBuf,
    file: File,
    room: usize,
}

impl<'a> Recorder<'a> {
    pub fn new(limits: Limits, spill_dir: SpillDir<'a>) -> Self {
        Self {
            capture: Capture::new(limits.head, limits.tail),
            spill_dir: limits.spill.then_some(spill_dir),
            spill: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(folder) = self.spill_dir
            && let Some(so_far) = self.capture.about_to_cut(bytes.len())
        {
            self.spill = Spill::start(&folder(), so_far);
        }
        if let Some(Spill { file, room, .. }) = &mut self.spill {
            let size = bytes.len().min(*room);
            *room -= size;
            if file.write_all(&bytes[..size]).is_err() {
                self.spill = None;
            }
        }
        self.capture.push(bytes);
    }

    pub fn finish(self) -> Captured {
        Captured {
            spill: self.spill.map(|spill| spill.path),
            ..self.capture.captured()
        }
    }
}

impl Spill {
    fn start(folder: &Path, so_far: &[u8]) -> Option<Self> {
        let path = spill::save(folder, Path::new("output"), so_far).ok()?;
        Some(Self {
            file: File::options().append(true).open(&path).ok()?,
            path,
            room: (Limits::SPILL_BYTES as usize).saturating_sub(so_far.len()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::fs::seeded() })]

        #[test]
        fn any_chunking_keeps_whole_characters_and_spills_everything(
            text in "[aé中😀]{0,60}",
            chunk in 1..40usize,
            head in 0..30usize,
            tail in 0..30usize,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let spill_dir = || folder.path().join("spill");
            let limits = Limits { timeout: None, head, tail, spill: true };
            let mut recorder = Recorder::new(limits, &spill_dir);
            text.as_bytes().chunks(chunk).for_each(|bytes| recorder.push(bytes));
            let kept = recorder.finish();

            prop_assert!(text.starts_with(str::from_utf8(&kept.head).unwrap()));
            prop_assert!(text.ends_with(str::from_utf8(&kept.tail).unwrap()));
            prop_assert_eq!(kept.head.len() + kept.omitted as usize + kept.tail.len(), text.len());
            let spilled = kept.spill.map(|path| std::fs::read_to_string(path).unwrap());
            prop_assert_eq!(spilled, (text.len() > head + tail).then_some(text));
        }
    }
}
