//! Measuring, cutting and wrapping styled text, by grapheme and cell width.

use std::ops::Range;

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Never the first character of a row.
const CLOSING: &str = "，。、；：！？）】》〉」』〕］｝”’…ー～%,.;:!?)]}";
/// Never the last character of a row.
const OPENING: &str = "（【《〈「『〔［｛“‘([{";
const TAB_STOP: usize = 4;

/// Where `text` breaks into rows of at most `width` cells. The ranges cover all of it; spaces at a
/// break stay at the end of their row and may overhang. Chinese and Japanese break between
/// characters, other text at spaces, and a word too long for a row wherever it must.
pub fn breaks(text: &str, width: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let (mut start, mut used) = (0, 0);
    // The last place where this row could end, and the cells used before it.
    let mut chance = None;
    let mut previous = "";
    for (at, grapheme) in text.grapheme_indices(true) {
        let cells = grapheme.width();
        if grapheme != " " {
            let wide = cells > 1 || previous.width() > 1;
            let allowed = wide && !CLOSING.contains(grapheme) && !OPENING.contains(previous);
            if previous == " " || allowed {
                chance = Some((at, used));
            }
            while used + cells > width && at > start {
                let (end, before) = chance.take().unwrap_or((at, used));
                rows.push(start..end);
                (start, used) = (end, used - before);
            }
        }
        used += cells;
        previous = grapheme;
    }
    rows.push(start..text.len());
    rows
}

/// Wraps prose. `lead` goes before the first row, and as many spaces before the others.
pub fn hanging(
    lead: impl Into<Line<'static>>,
    body: impl Into<Line<'static>>,
    width: usize,
) -> Vec<Line<'static>> {
    let (lead, body) = (lead.into(), expand_tabs(body.into()));
    let (indent, text) = (lead.width(), text_of(&body));
    let ranges = breaks(&text, width.saturating_sub(indent).max(2));
    let trimmed = ranges
        .into_iter()
        .map(|row| row.start..row.start + text[row].trim_end().len());
    indented(lead, indent, slices(&body, trimmed))
}

/// Wraps text of many lines, in one style, under one `lead`. Each line keeps its indentation.
pub fn paragraph(
    lead: impl Into<Line<'static>>,
    text: Span<'_>,
    width: usize,
) -> Vec<Line<'static>> {
    let lead = lead.into();
    let indent = lead.width();
    let room = width.saturating_sub(indent);
    let rows = text.content.lines().flat_map(|line| {
        let spaces = line
            .bytes()
            .take(room / 2)
            .take_while(|b| *b == b' ')
            .count();
        let body = Span::styled(line[spaces..].to_owned(), text.style);
        hanging(" ".repeat(spaces), body, room)
    });
    indented(lead, indent, rows.collect())
}

/// Breaks at the edge, as a terminal does, and drops nothing.
pub fn fold(line: &Line<'static>, width: usize) -> Vec<Line<'static>> {
    let line = expand_tabs(line.clone());
    let text = text_of(&line);
    let (mut ranges, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, grapheme) in text.grapheme_indices(true) {
        if used + grapheme.width() > width && at > start {
            ranges.push(start..at);
            (start, used) = (at, 0);
        }
        used += grapheme.width();
    }
    ranges.push(start..text.len());
    slices(&line, ranges)
}

/// Like [`fold`], with `lead` before the first row and as many spaces before the others.
pub fn fold_under(
    lead: impl Into<Line<'static>>,
    body: &Line<'static>,
    width: usize,
) -> Vec<Line<'static>> {
    let lead = lead.into();
    let indent = lead.width();
    indented(
        lead,
        indent,
        fold(body, width.saturating_sub(indent).max(2)),
    )
}

/// The line, cut with an ellipsis if it is wider than `width`.
pub fn clip(line: impl Into<Line<'static>>, width: usize) -> Line<'static> {
    let line = expand_tabs(line.into());
    if line.width() <= width {
        return line;
    }
    let (text, mut used) = (text_of(&line), 0);
    let end = text.grapheme_indices(true).find_map(|(at, grapheme)| {
        used += grapheme.width();
        (used >= width).then_some(at)
    });
    let mut row = slice(&line, 0..end.unwrap_or(text.len()));
    row.push_span("…".dim());
    row
}

/// A horizontal rule with a label near its left end.
pub fn rule(label: impl Into<Line<'static>>, width: usize) -> Line<'static> {
    let (label, mut row) = (label.into(), Line::default());
    if label.width() > 0 {
        row = join(join("── ".dim(), label), " ");
    }
    row.push_span("─".repeat(width.saturating_sub(row.width())).dim());
    clip(row, width)
}

/// One line after the other, each in its own style.
pub fn join(left: impl Into<Line<'static>>, right: impl Into<Line<'static>>) -> Line<'static> {
    let spans = |line: Line<'static>| {
        line.spans
            .into_iter()
            .map(move |span| Span::styled(span.content, line.style.patch(span.style)))
    };
    spans(left.into()).chain(spans(right.into())).collect()
}

pub fn text_of(line: &Line<'_>) -> String {
    line.spans.iter().map(|span| &*span.content).collect()
}

/// The part of a line at a byte range of its text.
pub fn slice(line: &Line<'_>, range: Range<usize>) -> Line<'static> {
    slices(line, [range]).remove(0)
}

/// The parts of a line at ascending byte ranges of its text, in one pass.
pub fn slices(
    line: &Line<'_>,
    ranges: impl IntoIterator<Item = Range<usize>>,
) -> Vec<Line<'static>> {
    let (mut spans, mut offset) = (line.spans.iter().peekable(), 0);
    let cut = |range: Range<usize>| {
        let mut row = Line::default();
        while let Some(span) = spans.peek() {
            let end = offset + span.content.len();
            let (from, to) = (range.start.max(offset), range.end.min(end));
            if from < to {
                let text = span.content[from - offset..to - offset].to_owned();
                row.push_span(Span::styled(text, line.style.patch(span.style)));
            }
            if end > range.end {
                break;
            }
            offset = end;
            spans.next();
        }
        row
    };
    ranges.into_iter().map(cut).collect()
}

fn indented(lead: Line<'static>, indent: usize, rows: Vec<Line<'static>>) -> Vec<Line<'static>> {
    let leads = std::iter::once(lead).chain(std::iter::repeat(" ".repeat(indent).into()));
    leads.zip(rows).map(|(lead, row)| join(lead, row)).collect()
}

fn expand_tabs(mut line: Line<'static>) -> Line<'static> {
    if line.spans.iter().any(|span| span.content.contains('\t')) {
        let mut column = 0;
        for span in &mut line.spans {
            let mut text = String::new();
            for piece in span.content.split_inclusive('\t') {
                let word = piece.trim_end_matches('\t');
                column += word.width();
                let fill = if word == piece {
                    0
                } else {
                    TAB_STOP - column % TAB_STOP
                };
                column += fill;
                text.extend([word, &" ".repeat(fill)]);
            }
            span.content = text.into();
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wrapped(text: &'static str, width: usize) -> Vec<String> {
        hanging("- ", text, width).iter().map(text_of).collect()
    }

    #[test]
    fn prose_breaks_at_spaces_under_its_lead() {
        assert_eq!(
            wrapped("one two extraordinary", 10),
            ["- one two", "  extraord", "  inary"]
        );
    }

    #[test]
    fn closing_punctuation_never_starts_a_row() {
        assert_eq!(
            wrapped("你好世界，再见。", 10),
            ["- 你好世", "  界，再", "  见。"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn rows_fit_and_nothing_is_lost(text in "([a-c ,界。（]|👩‍💻|e\u{301}){0,60}", width in 2..20usize) {
            let line = Line::from(text.clone());
            let folded = fold(&line, width);
            prop_assert_eq!(&folded.iter().map(text_of).collect::<String>(), &text);
            let prose = hanging("", line.clone(), width);
            let letters = prose.iter().map(text_of).collect::<String>().replace(' ', "");
            prop_assert_eq!(letters, text.replace(' ', ""));
            for row in folded.iter().chain(&prose).chain([&clip(line, width)]) {
                prop_assert!(row.width() <= width, "{row:?}");
            }
        }
    }
}
