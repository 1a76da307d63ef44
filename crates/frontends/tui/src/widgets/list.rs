//! The list behind every menu and picker: it filters, scrolls and keeps a selection.

use frizbee::{CaseMatching, Matcher};
use ratatui::style::Stylize;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use crate::terminal::Key;
use crate::text::wrap;

/// Nothing longer can usefully be matched, and the matcher's cost grows with it.
const MAX_QUERY_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub struct Item<T> {
    label: String,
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
            preview: String::new(),
            value,
        }
    }

    pub fn preview(self, text: &str) -> Self {
        Self {
            preview: dsh_text::one_line(text),
            ..self
        }
    }
}

impl<T> AsRef<str> for Item<T> {
    fn as_ref(&self) -> &str {
        &self.label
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
        (self.query, self.selected) = (query.to_owned(), 0);
        self.matches = if query.is_empty() {
            (0..self.items.len()).collect()
        } else {
            let config = frizbee::Config::default().casing(CaseMatching::Ignore);
            let matches = Matcher::new(query, &config).match_list(&self.items);
            matches.iter().map(|found| found.index as usize).collect()
        };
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
        let Some(current) = self
            .matches
            .get(self.selected)
            .map(|index| &self.items[*index])
        else {
            return Vec::new();
        };
        let has_footer = height > 1 && (self.matches.len() > height || !current.preview.is_empty());
        let room = (height - usize::from(has_footer)).max(1);
        let first = (self.selected + 1).saturating_sub(room);
        let visible = self
            .matches
            .iter()
            .skip(first)
            .take(room)
            .map(|index| &self.items[*index]);
        let widest = |width: fn(&Item<T>) -> usize| visible.clone().map(width).max().unwrap_or(0);
        // Labels give way to details, down to half of the row.
        let column = widest(|item| item.label.width()).min(
            width
                .saturating_sub(widest(|item| item.detail.width()) + 4)
                .max(width / 2),
        );

        let row = |(n, item): (usize, &Item<T>)| {
            let label = wrap::clip(
                item.label.clone(),
                if item.detail.is_empty() {
                    width
                } else {
                    column
                },
            );
            let detail = format!(
                "{}{}",
                " ".repeat((column + 2).saturating_sub(label.width())),
                item.detail
            );
            let label = wrap::join(mark(&item.value), label);
            let label = if first + n == self.selected {
                wrap::join("→ ", label).cyan().bold()
            } else {
                wrap::join("  ", label)
            };
            if item.detail.is_empty() {
                label
            } else {
                wrap::join(label, detail.dim())
            }
        };
        let mut rows: Vec<_> = visible.clone().enumerate().map(row).collect();
        if has_footer {
            rows.push(
                format!(
                    "  {}/{}  {}",
                    self.selected + 1,
                    self.matches.len(),
                    current.preview
                )
                .dim()
                .into(),
            );
        }
        rows
    }
}
