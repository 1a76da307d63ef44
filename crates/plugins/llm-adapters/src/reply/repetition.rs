//! Notices reasoning that has fallen into a loop.

/// Text grows by this much between looks.
const STRIDE: usize = 1024;
/// The end of the text that is searched for further back.
const PROBE: usize = 256;
/// The longest passage whose repeats are noticed.
const MAX_PERIOD: usize = 16 << 10;
/// Anything shorter may be padding or a table, and must go on for [`MIN_PATTERN_RUN`].
const MIN_PASSAGE: usize = 20;
const MIN_PATTERN_RUN: usize = 64 << 10;
const MIN_PASSAGE_RUN: usize = 2048;
const REPEATS: usize = 6;

/// Watches one growing text.
#[derive(Default)]
pub struct Watch {
    looked_at: usize,
}

impl Watch {
    /// Whether `text` now ends in one passage said over and over.
    pub fn is_looping(&mut self, text: &str) -> bool {
        let text = text.as_bytes();
        if text.len() < self.looked_at + STRIDE {
            return false;
        }
        self.looked_at = text.len();
        let recent = &text[text.len().saturating_sub(MAX_PERIOD + PROBE)..];
        let probe_at = recent.len() - PROBE;
        memchr::memmem::rfind(&recent[..recent.len() - 1], &recent[probe_at..]).is_some_and(|at| {
            let period = probe_at - at;
            let run = match period {
                ..MIN_PASSAGE => MIN_PATTERN_RUN,
                _ => (period * REPEATS).max(MIN_PASSAGE_RUN),
            };
            let start = text.len().checked_sub(run);
            start.is_some_and(|start| text[start + period..] == text[start..text.len() - period])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many pieces pass before the watch cuts in.
    fn cut_after(pieces: impl Iterator<Item = String>) -> Option<usize> {
        let (mut watch, mut text) = (Watch::default(), String::new());
        pieces.take(2000).position(|piece| {
            text += &piece;
            watch.is_looping(&text)
        })
    }

    #[test]
    fn a_repeated_paragraph_is_cut_and_work_that_moves_on_is_not() {
        let paragraph: String = (0..20)
            .map(|n| format!("Perhaps cause {n} explains it. "))
            .collect();
        assert_eq!(cut_after(std::iter::repeat(paragraph.clone())), Some(5));
        assert_eq!(
            cut_after((0..).map(|n| format!("Case {n}. {paragraph}"))),
            None
        );
        assert_eq!(cut_after(std::iter::repeat("0, 0, 0, 0, ".into())), None);
    }
}
