//! One line of markdown that is neither code nor a table.

use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::{inline, wrap};

/// What may stand before a block: indentation, and the marks of a quotation.
pub const MARGIN: [char; 3] = [' ', '\t', '>'];

/// A line of a paragraph, heading, list or quotation.
pub struct Prose {
    /// Before every row: indentation and the bars of a quotation.
    margin: String,
    /// Before the first row: a bullet or a number.
    pub marker: String,
    pub body: Line<'static>,
    is_heading: bool,
}

impl Prose {
    pub fn parse(line: &str, width: usize) -> Self {
        let mut rest = line.trim_start_matches(MARGIN);
        let margin = line[..line.len() - rest.len()].replace('\t', "    ");
        let margin = margin
            .replace("> ", ">")
            .replace('>', "│ ")
            .chars()
            .take(width / 2)
            .collect();
        let (mut marker, mut style) = (String::new(), Style::new());
        if let Some((word, after)) = rest.split_once(' ') {
            let is_number = word
                .strip_suffix(['.', ')'])
                .is_some_and(|n| n.len() < 10 && n.parse::<u32>().is_ok());
            if is_number || matches!(word, "-" | "*" | "+") {
                marker = format!("{} ", if is_number { word } else { "•" });
                rest = after;
            } else if word.len() <= 6 && word.chars().all(|c| c == '#') {
                style = if word.len() == 1 {
                    style.bold().underlined()
                } else {
                    style.bold()
                };
                rest = after;
            }
        }
        let body = inline::render(&rest.trim().replace('\t', " ")).style(style);
        Self {
            margin,
            is_heading: style != Style::new(),
            marker,
            body,
        }
    }

    pub fn is_left_open(&self) -> bool {
        !self.is_heading && inline::unpaired(&self.body) > 0
    }

    /// Whether this is more of the paragraph that `first` began.
    pub fn follows(&self, first: &Self) -> bool {
        let depth = |prose: &Self| prose.margin.matches('│').count();
        let starts_block = self.is_heading || !self.marker.is_empty();
        !starts_block && self.body.width() > 0 && depth(self) == depth(first)
    }

    pub fn room(&self, width: usize) -> usize {
        width
            .saturating_sub(self.margin.chars().count() + self.marker.chars().count())
            .max(2)
    }

    /// The rows for a byte range of the rendered text.
    pub fn rows(&self, range: std::ops::Range<usize>, width: usize) -> Vec<Line<'static>> {
        let text = wrap::text_of(&self.body);
        let part = wrap::slice(&self.body, text.floor_char_boundary(range.start)..range.end);
        let indent = self.marker.chars().count();
        let marker = if range.start == 0 {
            self.marker.clone()
        } else {
            " ".repeat(indent)
        };
        let rows = wrap::hanging(marker.dim(), part, self.room(width) + indent);
        rows.into_iter()
            .map(|row| wrap::join(self.margin.clone().dim(), row))
            .collect()
    }
}
