//! Sorts out what a server should have parsed but left in the text: a leading `<think>` block,
//! and tool calls in DeepSeek's markup (DSML).

use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

/// What a stretch of streamed text turned out to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
}

/// Splits streamed text, holding back only what may be the start of a tag.
#[derive(Default)]
pub struct Splitter {
    state: State,
    held: String,
    code: CodeSpans,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Thinking,
    AfterThinking,
    Text,
    /// Everything from the first DSML tag on is held.
    Markup,
}

impl Splitter {
    /// Takes the next piece and passes on what is now certain.
    pub fn push(&mut self, piece: &str, mut emit: impl FnMut(Kind, &str)) {
        self.held.push_str(piece);
        let mut rest = self.held.as_str();
        loop {
            match self.state {
                State::Start => match rest.trim_start().strip_prefix("<think>") {
                    Some(after) => (self.state, rest) = (State::Thinking, after.trim_start()),
                    None if rest.len() < 64 && "<think>".starts_with(rest.trim_start()) => break,
                    None => self.state = State::Text,
                },
                State::Thinking => {
                    const CLOSE: &str = "</think>";
                    if let Some((thought, after)) = rest.split_once(CLOSE) {
                        emit(Kind::Reasoning, thought);
                        (self.state, rest) = (State::AfterThinking, after);
                        continue;
                    }
                    let open = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..]));
                    let (thought, after) = rest.split_at(open.unwrap_or(rest.len()));
                    emit(Kind::Reasoning, thought);
                    rest = after;
                    break;
                }
                State::AfterThinking => {
                    rest = rest.trim_start();
                    if rest.is_empty() {
                        break;
                    }
                    self.state = State::Text;
                }
                State::Text => {
                    let (text, after) = rest.split_at(self.code.prose_len(rest));
                    emit(Kind::Text, text);
                    rest = after;
                    if let Marker::Whole(_) = marker(rest) {
                        self.state = State::Markup;
                    }
                    break;
                }
                State::Markup => return,
            }
        }
        let used = self.held.len() - rest.len();
        self.held.drain(..used);
    }

    /// Passes on what was held back, or returns it if it is markup.
    pub fn finish(self, mut emit: impl FnMut(Kind, &str)) -> Option<String> {
        match self.state {
            State::Markup => return Some(self.held),
            State::Thinking => emit(Kind::Reasoning, &self.held),
            State::Start | State::AfterThinking | State::Text => emit(Kind::Text, &self.held),
        }
        None
    }
}

/// Follows Markdown code spans and fences: markup inside one is a quotation, not a call.
#[derive(Default)]
struct CodeSpans {
    fenced: bool,
    ticks_on_line: usize,
}

impl CodeSpans {
    /// Reads up to what is, or may become, a DSML tag outside code.
    fn prose_len(&mut self, text: &str) -> usize {
        for at in memchr::memchr3_iter(b'`', b'\n', b'<', text.as_bytes()) {
            let unpaired = self.ticks_on_line % 2 == 1;
            match text.as_bytes()[at] {
                b'`' => self.ticks_on_line += 1,
                b'\n' => self.fenced ^= std::mem::take(&mut self.ticks_on_line) >= 3 && unpaired,
                _ if self.fenced || unpaired || marker(&text[at..]) == Marker::None => {}
                _ => return at,
            }
        }
        text.len()
    }
}

#[derive(PartialEq)]
enum Marker<'a> {
    /// The text after `<|DSML`.
    Whole(&'a str),
    Partial,
    None,
}

fn is_padding(c: char) -> bool {
    matches!(c, '|' | '｜' | '‖' | ' ')
}

/// Matches the start of an opening or closing tag, however its bars are spelled.
fn marker(text: &str) -> Marker<'_> {
    let Some(tag) = text.strip_prefix("</").or(text.strip_prefix('<')) else {
        return Marker::None;
    };
    let word = tag.trim_start_matches(is_padding);
    let padding = &tag[..tag.len() - word.len()];
    match word.strip_prefix("DSML") {
        Some(rest) if !padding.trim().is_empty() => Marker::Whole(rest),
        None if padding.len() < 16 && "DSML".starts_with(word) => Marker::Partial,
        _ => Marker::None,
    }
}

struct Tag<'a> {
    closing: bool,
    name: &'a str,
    attributes: &'a str,
    before: &'a str,
}

impl<'a> Tag<'a> {
    /// Takes everything up to the end of the next tag off `markup`.
    fn next(markup: &mut &'a str) -> Option<Self> {
        let text = *markup;
        let (at, rest) = text
            .match_indices('<')
            .find_map(|(at, _)| match marker(&text[at..]) {
                Marker::Whole(rest) => Some((at, rest)),
                Marker::Partial | Marker::None => None,
            })?;
        let (inside, after) = rest.trim_start_matches(is_padding).split_once('>')?;
        let (name, attributes) = inside.split_once(' ').unwrap_or((inside, ""));
        *markup = after;
        let closing = text[at..].starts_with("</");
        Some(Self {
            closing,
            name,
            attributes,
            before: &text[..at],
        })
    }

    fn attribute(&self, name: &str) -> Option<&'a str> {
        let (_, rest) = self.attributes.split_once(&format!("{name}=\""))?;
        Some(rest.split_once('"')?.0)
    }
}

/// The name and JSON arguments of each call in `markup`; nothing unless all of them are whole.
pub fn calls(mut markup: &str) -> Option<Vec<(String, String)>> {
    let mut calls = Vec::new();
    while let Some(tag) = Tag::next(&mut markup) {
        match (tag.name, tag.closing) {
            ("invoke", false) => {
                calls.push((tag.attribute("name")?.to_owned(), arguments(&mut markup)?));
            }
            ("invoke" | "parameter", _) => return None,
            // The outer wrapper goes by several names and is often missing.
            _ => {}
        }
    }
    (!calls.is_empty() && !markup.contains("DSML")).then_some(calls)
}

fn arguments(markup: &mut &str) -> Option<String> {
    let mut arguments = IndexMap::new();
    loop {
        let open = Tag::next(markup).filter(|tag| tag.before.trim().is_empty())?;
        match (open.name, open.closing) {
            ("invoke", true) => return serde_json::to_string(&arguments).ok(),
            ("parameter", false) => {}
            _ => return None,
        }
        let text = Tag::next(markup)
            .filter(|tag| tag.closing && tag.name == "parameter")?
            .before;
        let value = match open.attribute("string") {
            Some("false") => RawValue::from_string(text.trim().into()).ok()?,
            _ => to_raw_value(text).ok()?,
        };
        arguments.insert(open.attribute("name")?, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: &str = "<｜DSML｜invoke name=\"read\">\n\
        <｜DSML｜parameter name=\"path\" string=\"true\">a <b>.txt</｜DSML｜parameter>\n\
        <｜DSML｜parameter name=\"limit\" string=\"false\">3</｜DSML｜parameter>\n</｜DSML｜invoke>";

    /// Checks the reasoning, text and markup of `sent`, in pieces of every size.
    fn check(sent: &str, expected: (&str, &str, Option<&str>)) {
        let characters: Vec<char> = sent.chars().collect();
        for size in 1..=characters.len() {
            let (mut reasoning, mut text) = (String::new(), String::new());
            let mut emit = |kind, piece: &str| match kind {
                Kind::Reasoning => reasoning += piece,
                Kind::Text => text += piece,
            };
            let mut splitter = Splitter::default();
            for piece in characters.chunks(size) {
                splitter.push(&String::from_iter(piece), &mut emit);
            }
            let markup = splitter.finish(&mut emit);
            assert_eq!(
                (reasoning.trim(), &*text, markup.as_deref()),
                expected,
                "by {size}"
            );
        }
    }

    #[test]
    fn only_a_leading_think_block_is_reasoning() {
        check("\n<think>\na < b</think>\n\nYes.", ("a < b", "Yes.", None));
        check(
            "<think>never closed </thi",
            ("never closed </thi", "", None),
        );
        check(
            "Use <think>x</think> <",
            ("", "Use <think>x</think> <", None),
        );
    }

    #[test]
    fn markup_is_held_back_unless_it_is_quoted() {
        check(
            &format!("If a <| b `x`:\n{CALL}"),
            ("", "If a <| b `x`:\n", Some(CALL)),
        );
        let quoted = format!("`<|DSML|invoke>` looks like:\n```xml\n{CALL}\n```\n");
        check(&format!("{quoted}{CALL}"), ("", &quoted, Some(CALL)));
    }

    #[test]
    fn every_spelling_parses_and_no_part_of_a_call_does() {
        let read = (
            "read".to_owned(),
            r#"{"path":"a <b>.txt","limit":3}"#.to_owned(),
        );
        for bar in ["｜", "|", "｜｜", " | ", "‖"] {
            let wrapped = format!("<｜DSML｜tool_calls>{CALL}\n{CALL}</｜DSML｜tool_calls>");
            assert_eq!(
                calls(&wrapped.replace('｜', bar)),
                Some(vec![read.clone(); 2])
            );
        }
        assert_eq!(calls(CALL), Some(vec![read]));
        for (at, _) in CALL.char_indices() {
            assert_eq!(calls(&CALL[..at]), None);
        }
    }
}
