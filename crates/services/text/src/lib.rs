//! The one filter for text that dsh shows but did not write: model text, tool output, file names,
//! provider errors, pastes and replayed logs.
//!
//! It affects display only. The log and the model always get the original.

use std::fmt::Write;

/// Removes escape sequences and control characters. Line feeds and tabs stay.
pub fn clean(text: &str) -> String {
    Filter::default().clean(text)
}

/// Like [`clean`], on one line: each run of white space becomes one space.
pub fn one_line(text: &str) -> String {
    clean(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Drops nothing: controls and invisible characters are spelled out, as in `<U+202E>`.
/// For text that the user is asked to judge. Line feeds and tabs stay.
pub fn reveal(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) || is_invisible(c) {
            let _ = write!(shown, "<U+{:04X}>", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// What is left of a stream once the filter has seen it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// A printable character, a line feed or a tab.
    Char(char),
    /// A carriage return.
    Return,
    /// The parameters of a colour and style sequence, such as `1;31`.
    Style(&'a str),
}

/// Filters one stream. A sequence may be split anywhere between chunks; one that is never
/// terminated ends with its line.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    state: State,
    parameters: String,
}

#[derive(Debug, Default, Clone, Copy)]
enum State {
    #[default]
    Text,
    Escape,
    /// After the intermediate byte of a short sequence, such as `ESC (`.
    Intermediate,
    Csi,
    /// Inside OSC, DCS, APC, PM or SOS.
    String,
}

/// Longer than any real style sequence.
const MAX_PARAMETERS: usize = 64;

impl Filter {
    /// The printable part of the next chunk.
    pub fn clean(&mut self, chunk: &str) -> String {
        let mut text = String::with_capacity(chunk.len());
        self.feed(chunk, |piece| {
            if let Piece::Char(c) = piece {
                text.push(c);
            }
        });
        text
    }

    /// Passes what is safe in the next chunk to `emit`.
    pub fn feed(&mut self, chunk: &str, mut emit: impl FnMut(Piece<'_>)) {
        for c in chunk.chars() {
            self.state = match (self.state, c) {
                (_, '\n') => {
                    emit(Piece::Char(c));
                    State::Text
                }
                // This also ends a string: its terminator `ESC \` is then a short sequence.
                (_, '\x1b') => State::Escape,
                (State::String, '\x07' | '\u{9c}') | (_, '\x18' | '\x1a') => State::Text,
                (State::String, _) => State::String,
                (State::Escape, '[') | (_, '\u{9b}') => {
                    self.parameters.clear();
                    State::Csi
                }
                (State::Escape, ']' | 'P' | 'X' | '^' | '_')
                | (_, '\u{90}' | '\u{98}' | '\u{9d}'..='\u{9f}') => State::String,
                (State::Escape | State::Intermediate, ' '..='/') => State::Intermediate,
                (State::Escape | State::Intermediate, '0'..='~') => State::Text,
                (State::Csi, ' '..='?') => {
                    if self.parameters.len() < MAX_PARAMETERS {
                        self.parameters.push(c);
                    }
                    State::Csi
                }
                (State::Csi, '@'..='~') => {
                    let numeric = self.parameters.chars().all(|c| matches!(c, '0'..=';'));
                    if c == 'm' && numeric && self.parameters.len() < MAX_PARAMETERS {
                        emit(Piece::Style(&self.parameters));
                    }
                    State::Text
                }
                _ => {
                    if c == '\r' {
                        emit(Piece::Return);
                    } else if !is_control(c) {
                        emit(Piece::Char(c));
                    }
                    State::Text
                }
            };
        }
    }
}

/// C0 and C1 controls, and the marks that reorder the text around them.
fn is_control(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Characters that take no room, so a reader cannot know that they are there.
fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}'
            | '\u{34f}'
            | '\u{61c}'
            | '\u{180e}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{2060}'..='\u{206f}'
            | '\u{3164}'
            | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e01ef}'
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn f15_sequences_vanish_wherever_they_are_split() {
        for sequence in [
            "\x1b]2;title\x07",
            "\x1b]52;c;aGk=\x1b\\",
            "\x1b[3J\x1b[2J\x1b[?1049h",
            "\x1bP+q544e\x1b\\",
            "\x1b_Gf=100\x1b\\",
            "\u{9b}2J\u{9d}0;title\u{9c}",
            "\x1b(0\x1bc\x1b[1;31m",
            "\0\x07\x08\r\x7f\u{85}\u{202e}",
        ] {
            let text = format!("a{sequence}界");
            for (at, _) in text.char_indices() {
                let mut filter = Filter::default();
                let seen = filter.clean(&text[..at]) + &filter.clean(&text[at..]);
                assert_eq!(seen, "a界", "{text:?} split at {at}");
            }
        }
    }

    #[test]
    fn an_unterminated_sequence_ends_with_its_line() {
        assert_eq!(clean("a\x1b]0;never ends\nb\x1b[12\n\tc"), "a\nb\n\tc");
    }

    #[test]
    fn only_plain_styles_are_reported() {
        let mut styles = Vec::new();
        Filter::default().feed("\x1b[1;31m\x1b[>4;2m\x1b[2K\x1b[m", |piece| {
            if let Piece::Style(parameters) = piece {
                styles.push(parameters.to_owned());
            }
        });
        assert_eq!(styles, ["1;31", ""]);
    }

    #[test]
    fn reveal_drops_nothing() {
        assert_eq!(
            reveal("rm\u{202e}\u{200b} \x1b[2K\r\n"),
            "rm<U+202E><U+200B> <U+001B>[2K<U+000D>\n"
        );
    }

    #[test]
    fn one_line_joins_lines() {
        assert_eq!(one_line(" a\r\n\tb \x1b[1mc\n"), "a b c");
    }

    /// Any text, rich in the pieces that sequences are made of.
    const NOISE: &str =
        "(\x1b|[\\[\\]PX^_\\\\(]|[0-9;?m]|[\0-\x1f]|[\u{80}-\u{9f}]|\u{202e}|.){0,40}";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 200,
            ..Default::default()
        })]

        #[test]
        fn no_control_survives_however_the_stream_is_split(
            chunks in prop::collection::vec(NOISE, 0..5),
        ) {
            let mut filter = Filter::default();
            let seen: String = chunks.iter().map(|chunk| filter.clean(chunk)).collect();
            prop_assert_eq!(&seen, &clean(&chunks.concat()));
            let is_inert = |c: char| "\n\t".contains(c) || !(c.is_control() || c == '\u{202e}');
            prop_assert!(seen.chars().all(is_inert));
            prop_assert!(reveal(&chunks.concat()).chars().all(is_inert));
        }

        #[test]
        fn noise_never_reaches_past_its_line(noise in NOISE, next in "[ -~界]{0,20}") {
            let seen = clean(&format!("{noise}\n{next}"));
            prop_assert_eq!(seen, clean(&noise) + "\n" + &next);
        }
    }
}
