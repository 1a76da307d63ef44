//! The list behind every menu and picker: it filters, scrolls and keeps a selection.

use std::cmp::Reverse;

use fuzzy_matcher::FuzzyMatcher;
use fuzzy_matcher::skim::SkimMatcherV2;
use ratatui::style::Stylize;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use crate::terminal::Key;
use crate::text::wrap;

/// Nothing longer can usefully be matched, and the matcher's cost grows with it.
const MAX_QUERY_BYTES: usize = 200;
/// The first column is measured on this many items, so that it holds still while they scroll.
const MEASURED_ITEMS: usize = 200;
/// However narrow the window, a label gets this many cells before its detail gets any.
const LABEL_CELLS: usize = 34;
/// Arguments may widen the first column by this much.
const ARGUMENT_CELLS: usize = 20;
/// The most rows for writing out a selected item that was cut.
const IN_FULL_ROWS: usize = 3;

#[derive(Debug, Clone)]
pub struct Item<T> {
    label: String,
    /// Shown after the label, but not matched.
    arguments: String,
    detail: String,
    /// Shown under the list while this item is selected.
    preview: String,
    pub value: T,
}

impl<T> Item<T> {
    pub fn new(label: &str, detail: &str, value: T) -> Self {
        Self {
            label: dsh_text::one_line(label),
            detail: dsh_text::one_line(detail),
            arguments: String::new(),
            preview: String::new(),
            value,
        }
    }

    pub fn arguments(mut self, text: &str) -> Self {
        self.arguments = dsh_text::one_line(text);
        self
    }

    pub fn preview(mut self, text: &str) -> Self {
        self.preview = dsh_text::one_line(text);
        self
    }

    fn head(&self) -> Line<'static> {
        match self.arguments.as_str() {
            "" => self.label.clone().into(),
            arguments => wrap::join(self.label.clone(), format!(" {arguments}").dim()),
        }
    }

    /// Its head in a column of `column` cells, then its detail.
    fn row(&self, column: usize) -> Line<'static> {
        if self.detail.is_empty() {
            return self.head();
        }
        let head = wrap::clip(self.head(), column);
        let gap = " ".repeat((column + 2).saturating_sub(head.width()));
        wrap::join(head, (gap + &self.detail).dim())
    }
}

#[derive(Debug)]
pub struct List<T> {
    items: Vec<Item<T>>,
    query: String,
    /// Indices into `items`, best match first.
    matches: Vec<usize>,
    selected: usize,
}

impl<T> List<T> {
    pub fn new(items: Vec<Item<T>>) -> Self {
        Self {
            matches: (0..items.len()).collect(),
            items,
            query: String::new(),
            selected: 0,
        }
    }

    /// Returns whether the query is a new one.
    pub fn filter(&mut self, query: &str) -> bool {
        let query = &query[..query.floor_char_boundary(MAX_QUERY_BYTES)];
        if query == self.query {
            return false;
        }
        let matcher = SkimMatcherV2::default().ignore_case();
        let score = |(index, item): (usize, &Item<T>)| {
            Some((Reverse(matcher.fuzzy_match(&item.label, query)?), index))
        };
        let mut scored = Vec::from_iter(self.items.iter().enumerate().filter_map(score));
        scored.sort_unstable();
        self.matches = scored.into_iter().map(|(_, index)| index).collect();
        (self.query, self.selected) = (query.to_owned(), 0);
        true
    }

    pub fn selected(&self) -> Option<&T> {
        Some(&self.items[*self.matches.get(self.selected)?].value)
    }

    pub fn select(&mut self, wanted: impl Fn(&T) -> bool) {
        let at = self
            .matches
            .iter()
            .position(|index| wanted(&self.items[*index].value));
        self.selected = at.unwrap_or(self.selected);
    }

    /// Returns whether the key was one that moves the selection.
    pub fn key(&mut self, key: Key) -> bool {
        let count = self.matches.len().max(1);
        self.selected = match key {
            Key::Up | Key::Ctrl('p') => (self.selected + count - 1) % count,
            Key::Down | Key::Ctrl('n' | 'r') => (self.selected + 1) % count,
            Key::PageUp => self.selected.saturating_sub(8),
            Key::PageDown => (self.selected + 8).min(count - 1),
            _ => return false,
        };
        true
    }

    /// At most `height` rows. `mark` goes before each label.
    pub fn draw(
        &self,
        width: usize,
        height: usize,
        mark: impl Fn(&T) -> &'static str,
    ) -> Vec<Line<'static>> {
        let items = self.matches.iter().map(|index| &self.items[*index]);
        let Some(current) = items.clone().nth(self.selected) else {
            return Vec::new();
        };
        let inner = width.saturating_sub(2 + mark(&current.value).len());
        let column = self.column(inner);

        let mut below = Vec::new();
        let row = current.row(column);
        let lost_head = !current.detail.is_empty() && current.head().width() > column;
        if lost_head || row.width() > inner {
            let whole = wrap::join(current.head(), format!("  {}", current.detail));
            below = wrap::hanging("    ", whole.dim(), width);
            below.truncate(IN_FULL_ROWS.min(height / 2));
        }
        let overflows = self.matches.len() + below.len() > height;
        if height > below.len() + 1 && (overflows || !current.preview.is_empty()) {
            let place = format!("  {}/{}", self.selected + 1, self.matches.len());
            below.push(format!("{place}  {}", current.preview).dim().into());
        }

        let room = (height - below.len()).max(1);
        let first = (self.selected + 1).saturating_sub(room);
        let rows = items.enumerate().skip(first).take(room).map(|(n, item)| {
            let row = wrap::join(mark(&item.value), item.row(column));
            if n == self.selected {
                wrap::join("→ ", row).cyan().bold()
            } else {
                wrap::join("  ", row)
            }
        });
        rows.chain(below).collect()
    }

    /// The width of the first column. It gives way to details, down to half of the row.
    fn column(&self, width: usize) -> usize {
        let widest = |measure: fn(&Item<T>) -> usize| {
            let measured = self.matches.iter().take(MEASURED_ITEMS);
            let widths = measured.map(|index| measure(&self.items[*index]));
            widths.max().unwrap_or(0)
        };
        let labels = widest(|item| item.label.width());
        let wanted = widest(|item| item.head().width()).min(labels + ARGUMENT_CELLS);
        let spare = width.saturating_sub(widest(|item| item.detail.width()) + 2);
        wanted.min(spare.max(width / 2).max(labels.min(LABEL_CELLS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(rows: &[(&str, &str)]) -> List<()> {
        let item = |(label, detail): &(&str, &str)| Item::new(label, detail, ());
        List::new(rows.iter().map(item).collect())
    }

    fn shown(list: &List<()>, width: usize) -> Vec<String> {
        let text = |row| wrap::text_of(&wrap::clip(row, width));
        list.draw(width, 8, |()| "").into_iter().map(text).collect()
    }

    #[test]
    fn the_closest_match_comes_first_and_no_query_keeps_the_order() {
        let mut list = list(&[
            ("tools/example.rs", ""),
            ("README", ""),
            ("src/Lexer.rs", ""),
        ]);
        list.filter("lex");
        assert_eq!(shown(&list, 40), ["→ src/Lexer.rs", "  tools/example.rs"]);
        list.filter("");
        assert_eq!(
            shown(&list, 40),
            ["→ tools/example.rs", "  README", "  src/Lexer.rs"]
        );
    }

    #[test]
    fn a_narrow_list_keeps_its_labels_and_writes_out_the_selected_row() {
        let list = list(&[
            ("anthropic/claude-haiku-4-5", "200k window, $1 in"),
            ("anthropic/claude-opus-5-5", "1M window, $4 in"),
        ]);
        assert_eq!(
            shown(&list, 40),
            [
                "→ anthropic/claude-haiku-4-5  200k wind…",
                "  anthropic/claude-opus-5-5   1M window…",
                "    anthropic/claude-haiku-4-5  200k",
                "    window, $1 in",
            ]
        );
    }
}
