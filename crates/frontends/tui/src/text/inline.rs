//! Inline markdown: emphasis, code and links within one line.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::wrap;

/// Styles one line of markdown. Links show their target, since a label can say anything.
pub fn render(source: &str) -> Line<'static> {
    let mut line = Line::default();
    let mut styles = Vec::new();
    let mut links = Vec::new();
    // The full stop makes this a paragraph, whatever the line starts with.
    let source = format!(". {source}");
    for event in Parser::new_ext(&source, Options::ENABLE_STRIKETHROUGH) {
        let style: Style = styles.last().copied().unwrap_or_default();
        // An entity such as `&#27;` is decoded here, after the stream was filtered.
        let span =
            |text: &str, style| Span::styled(dsh_text::clean(text).replace('\n', " "), style);
        match event {
            Event::Start(tag) => styles.push(match tag {
                Tag::Emphasis => style.italic(),
                Tag::Strong => style.bold(),
                Tag::Strikethrough => style.crossed_out(),
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    links.push((dsh_text::one_line(&dest_url), line.spans.len()));
                    style.underlined()
                }
                _ => style,
            }),
            Event::End(tag) => {
                styles.pop();
                if let TagEnd::Link | TagEnd::Image = tag
                    && let Some((target, first)) = links.pop()
                    && !line.spans[first..]
                        .iter()
                        .flat_map(|span| span.content.chars())
                        .eq(target.chars())
                {
                    line.push_span(format!(" ({target})").dim());
                }
            }
            Event::Code(text) => line.push_span(span(&text, style.cyan())),
            Event::Text(text) | Event::InlineHtml(text) => line.push_span(span(&text, style)),
            _ => {}
        }
    }
    let length = wrap::text_of(&line).len();
    wrap::slice(&line, length.min(2)..length)
}

/// How many bytes of a rendered, unfinished line no later text can change: all that comes before
/// the first mark that is still waiting for its partner.
pub fn settled(line: &Line<'_>) -> usize {
    let (mut length, mut previous) = (0, ' ');
    for span in &line.spans {
        let is_code = span.style.fg.is_some();
        for c in span.content.chars() {
            let opens = matches!(c, '*' | '`' | '[' | '<' | '~')
                || (c == '_' && !previous.is_alphanumeric());
            if opens && !is_code {
                return length;
            }
            (length, previous) = (length + c.len_utf8(), c);
        }
    }
    length
}

/// How many marks of emphasis or code in a rendered line have no partner, and may yet get one.
pub fn unpaired(line: &Line<'_>) -> usize {
    let prose = line.spans.iter().filter(|span| span.style.fg.is_none());
    let text: String = prose.map(|span| &*span.content).collect();
    let is_mark = |c: char| matches!(c, '*' | '_' | '`');
    let marked = |word: &&str| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation() && !is_mark(c));
        !word.chars().all(is_mark) && (word.starts_with(is_mark) || word.ends_with(is_mark))
    };
    text.split_whitespace().filter(marked).count()
}
