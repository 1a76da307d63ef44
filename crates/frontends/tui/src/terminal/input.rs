//! Turns the terminal's bytes into keys, pastes and reports.
//!
//! crossterm's reader cannot tell a burst of keys from typing, takes the answer to a colour query
//! for keys, and spins after a hang-up, so this is ours. It does no I/O and is given the time.

use std::mem;
use std::time::{Duration, Instant};

use super::keys::{ESC, Key, plain_key, sequence};
use crate::theme::Shade;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Key(Key),
    /// Text that was not typed key by key. It is already filtered.
    Paste(String),
    /// A paste past the limit, of which nothing was kept.
    HugePaste,
    Focus(bool),
    Background(Shade),
}

/// No one types two keys this close together.
const BURST_BEGINS: Duration = Duration::from_millis(10);
/// A burst is over after this much silence.
const BURST_ENDS: Duration = Duration::from_millis(60);
/// How long an `ESC` may wait for the rest of a sequence before it is the Esc key.
const ESC_WAIT: Duration = Duration::from_millis(15);
/// How long a sequence or bracketed paste that has begun may stall.
const STALL: Duration = Duration::from_secs(1);

const MAX_PASTE_BYTES: usize = 4 << 20;

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

#[derive(Debug, Default)]
pub struct Decoder {
    /// Bytes that do not make a whole input yet.
    pending: Vec<u8>,
    /// How much of a bracketed paste is known not to hold its end.
    searched: usize,
    last_read: Option<Instant>,
    last_text: Option<Instant>,
    in_burst: bool,
    /// A burst, kept back so that it arrives as one paste.
    held: String,
    /// The paste in hand is past the limit, so its text is dropped as it comes.
    overflowed: bool,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8], now: Instant) -> Vec<Input> {
        let mut buffer = mem::take(&mut self.pending);
        buffer.extend_from_slice(bytes);
        let mut inputs = Vec::new();
        let mut at = 0;
        while let Some(used) = self.step(&buffer[at..], now, &mut inputs) {
            at += used;
        }
        buffer.drain(..at);
        self.pending = buffer;
        self.last_read = Some(now);
        self.shed();
        inputs
    }

    /// When to call [`Self::flush`] if nothing more has been read.
    pub fn deadline(&self) -> Option<Instant> {
        let wait = match self.pending[..] {
            [] if self.held.is_empty() => return None,
            [] => BURST_ENDS,
            [ESC] | [ESC, ESC] => ESC_WAIT,
            _ => STALL,
        };
        Some(self.last_read? + wait)
    }

    /// Gives up waiting for more.
    pub fn flush(&mut self) -> Vec<Input> {
        let mut inputs = Vec::new();
        self.release(&mut inputs);
        self.searched = 0;
        let pending = mem::take(&mut self.pending);
        if let Some(text) = pending.strip_prefix(PASTE_START) {
            inputs.push(self.paste(&String::from_utf8_lossy(text)));
        } else if matches!(pending[..], [ESC] | [ESC, ESC]) {
            inputs.push(Input::Key(Key::Esc));
        }
        inputs
    }

    /// Decodes the start of `bytes` and returns how many it used, or `None` if it needs more.
    fn step(&mut self, bytes: &[u8], now: Instant, inputs: &mut Vec<Input>) -> Option<usize> {
        let is_text = |b: &u8| matches!(b, b'\t' | b'\n' | b'\r' | b' '..=b'~' | 0x80..);
        let run = bytes.iter().take_while(|b| is_text(b)).count();
        if let Some(chunk) = bytes[..run].utf8_chunks().next() {
            if chunk.valid().is_empty() {
                let may_continue = chunk.invalid().len() == bytes.len();
                return (!may_continue).then_some(chunk.invalid().len());
            }
            self.text(chunk.valid(), now, inputs);
            return Some(chunk.valid().len());
        }
        let (input, used) = match bytes.strip_prefix(PASTE_START) {
            Some(body) => {
                let from = self.searched;
                self.searched = body.len().saturating_sub(PASTE_END.len());
                let end = from + memchr::memmem::find(&body[from..], PASTE_END)?;
                self.searched = 0;
                let text = self.paste(&String::from_utf8_lossy(&body[..end]));
                (Some(text), PASTE_START.len() + end + PASTE_END.len())
            }
            None => sequence(bytes)?,
        };
        self.release(inputs);
        self.last_text = None;
        inputs.extend(input);
        Some(used)
    }

    fn text(&mut self, text: &str, now: Instant, inputs: &mut Vec<Input>) {
        let gap = if self.in_burst {
            BURST_ENDS
        } else {
            BURST_BEGINS
        };
        let follows = self
            .last_text
            .replace(now)
            .is_some_and(|last| now - last < gap);
        self.in_burst = follows || !self.held.is_empty() || text.chars().nth(1).is_some();
        if !self.in_burst {
            inputs.extend(text.chars().map(|c| Input::Key(plain_key(c))));
            // Enter and Tab have acted by now, so what follows them starts afresh.
            self.last_text.take_if(|_| matches!(text, "\r" | "\t"));
            return;
        }
        self.held.push_str(text);
        // A few words, as from an input method, need not wait to be shown.
        if self.held.len() < 200 && !self.held.contains(['\r', '\n']) {
            self.release(inputs);
        }
    }

    fn release(&mut self, inputs: &mut Vec<Input>) {
        if !self.held.is_empty() {
            let held = mem::take(&mut self.held);
            inputs.push(self.paste(&held));
        }
    }

    /// Keeps only as much of a paste past the limit as it takes to find its end.
    fn shed(&mut self) {
        let body = self.pending.strip_prefix(PASTE_START).unwrap_or_default();
        if body.len() > MAX_PASTE_BYTES + PASTE_END.len() {
            self.pending = [PASTE_START, &body[body.len() - PASTE_END.len()..]].concat();
            (self.searched, self.overflowed) = (0, true);
        } else if self.held.len() > MAX_PASTE_BYTES {
            (self.held, self.overflowed) = ("\n".into(), true);
        }
    }

    fn paste(&mut self, text: &str) -> Input {
        if mem::take(&mut self.overflowed) || text.len() > MAX_PASTE_BYTES {
            return Input::HugePaste;
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Input::Paste(dsh_text::clean(&text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Feeds the reads `gap` milliseconds apart.
    fn decode<'a>(reads: impl IntoIterator<Item = &'a [u8]>, gap: u64) -> Vec<Input> {
        let (mut decoder, mut now, mut inputs) = (Decoder::default(), Instant::now(), Vec::new());
        for read in reads {
            now += Duration::from_millis(gap);
            if decoder.deadline().is_some_and(|deadline| deadline <= now) {
                inputs.extend(decoder.flush());
            }
            inputs.extend(decoder.feed(read, now));
        }
        inputs.extend(decoder.flush());
        inputs
    }

    #[test]
    fn sequences_decode_wherever_they_are_split() {
        for (bytes, expected) in [
            ("界", Input::Key(Key::Char('界'))),
            ("\x1b", Input::Key(Key::Esc)),
            ("\x1f", Input::Key(Key::Ctrl('_'))),
            ("\x1b\r", Input::Key(Key::AltEnter)),
            ("\x1b[1;3A", Input::Key(Key::AltUp)),
            ("\x1b[1;5D", Input::Key(Key::Alt('b'))),
            ("\x1bOH", Input::Key(Key::Home)),
            ("\x1b[13;2u", Input::Key(Key::Ctrl('j'))),
            ("\x1b[99;133u", Input::Key(Key::Ctrl('c'))),
            ("\x1b[3~", Input::Key(Key::Delete)),
            ("\x1b[27;2;9~", Input::Key(Key::BackTab)),
            ("\x1b[127;5u", Input::Key(Key::Ctrl('w'))),
            ("\x1b[O", Input::Focus(false)),
            (
                "\x1b]11;rgb:ffff/ffff/dddd\x1b\\",
                Input::Background(Shade::Light),
            ),
            (
                "\x1b[200~a\r\nb\x1b[2J\x1b[201~",
                Input::Paste("a\nb".into()),
            ),
        ] {
            assert_eq!(
                decode(bytes.as_bytes().chunks(1), 1),
                [expected],
                "{bytes:?}"
            );
        }
    }

    #[test]
    fn f34_enter_in_a_burst_is_never_a_key() {
        for size in 1..8 {
            let inputs = decode(b"a\rtwo\r\nthree\r".chunks(size), 1);
            let text = inputs.into_iter().map(|input| match input {
                Input::Paste(text) => text,
                Input::Key(Key::Char(c)) => c.into(),
                other => panic!("{other:?}"),
            });
            assert_eq!(text.collect::<String>(), "a\ntwo\nthree\n");
        }
    }

    #[test]
    fn a_paste_past_the_limit_is_not_held_and_the_next_one_is_whole() {
        for (start, end) in [(PASTE_START, PASTE_END), (&b""[..], &b""[..])] {
            let (mut decoder, now) = (Decoder::default(), Instant::now());
            let chunk = [b'\r'; MAX_PASTE_BYTES / 4];
            let mut inputs = decoder.feed(start, now);
            for _ in 0..7 {
                inputs.extend(decoder.feed(&chunk, now));
                assert!(decoder.pending.len() + decoder.held.len() < MAX_PASTE_BYTES + 20);
            }
            inputs.extend(decoder.feed(end, now));
            inputs.extend(decoder.flush());
            inputs.extend(decoder.feed(b"next", now));
            assert_eq!(inputs, [Input::HugePaste, Input::Paste("next".into())]);
        }
    }

    #[test]
    fn enter_after_fast_typing_is_a_key() {
        assert_eq!(
            decode(b"hi\r".chunks(1), 30).pop(),
            Some(Input::Key(Key::Enter))
        );
    }

    /// Arbitrary bytes, rich in the pieces that sequences are made of.
    fn noise() -> impl Strategy<Value = Vec<u8>> {
        let pieces =
            "\x1b|\x1b\\[|\x1b\\]11;|\x1bO|\x1b\\[20[01]~|rgb:|[0-9;:/]{1,12}|[u~A\\\\\x07\r界]";
        let piece = prop_oneof![
            4 => prop::string::string_regex(pieces).unwrap().prop_map(String::into_bytes),
            1 => any::<u8>().prop_map(|byte| vec![byte]),
        ];
        prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 400,
            ..Default::default()
        })]

        #[test]
        fn noise_leaves_no_control_in_a_paste_and_no_key_stuck(
            bytes in noise(),
            size in 1..9usize,
            gap in 0..100u64,
        ) {
            for input in decode(bytes.chunks(size), gap) {
                if let Input::Paste(text) = input {
                    prop_assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)));
                }
            }
            // Whatever was left open, Ctrl+C gets through once any paste has ended.
            let bytes = [&bytes, PASTE_END, b"\x03"].concat();
            let last = decode(bytes.chunks(size), 1).pop();
            prop_assert_eq!(last, Some(Input::Key(Key::Ctrl('c'))));
        }

        #[test]
        fn a_bracketed_paste_never_becomes_keys(mut body in noise(), size in 1..9usize) {
            body.truncate(memchr::memmem::find(&body, PASTE_END).unwrap_or(body.len()));
            let bytes = [PASTE_START, &body, PASTE_END].concat();
            let whole = Decoder::default().paste(&String::from_utf8_lossy(&body));
            prop_assert_eq!(decode(bytes.chunks(size), 1), [whole]);
        }
    }

    #[test]
    fn a_sequence_that_is_cut_short_does_not_swallow_the_next_key() {
        for start in ["\x1b[", "\x1b[1;", "\x1b]11;rgb:", "\x1bO"] {
            let inputs = decode([start.as_bytes(), b"\x03"], 1);
            assert_eq!(
                inputs.last(),
                Some(&Input::Key(Key::Ctrl('c'))),
                "{start:?}"
            );
        }
    }
}
