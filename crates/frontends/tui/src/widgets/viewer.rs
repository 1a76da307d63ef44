//! The whole transcript on the alternate screen, with nothing folded away, and searchable.
//!
//! Items are drawn only when they are scrolled to or searched, so opening it costs the same in any
//! session.

use std::collections::HashMap;

use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::Detail;
use super::editor::Editor;
use super::item::Item;
use crate::terminal::{Input, Key};
use crate::text::wrap;

/// The items to show: those that are finished, then those that are not.
pub type Items<'a> = [&'a [Item]; 2];

/// An item and a row of it.
type Place = (usize, usize);

#[derive(Debug, Default)]
pub struct Viewer {
    /// The top row, or `None` to follow the end.
    top: Option<Place>,
    /// The search, while it is being typed.
    typing: Option<Editor>,
    query: String,
    /// The last match, where the next search starts.
    found: Option<Place>,
    missed: bool,
    width: usize,
    drawn: HashMap<usize, Vec<Line<'static>>>,
    /// How many items were finished when `drawn` was last checked.
    finished: usize,
}

impl Viewer {
    /// Returns false once the viewer is closed.
    pub fn input(&mut self, input: &Input, items: Items, width: usize, height: usize) -> bool {
        self.refresh(items, width);
        let page = height.saturating_sub(1).max(1) as isize;
        self.missed = false;
        match (&mut self.typing, input) {
            (Some(_), Input::Key(Key::Esc | Key::Ctrl('c'))) => self.typing = None,
            (Some(typing), Input::Key(Key::Enter)) => {
                self.query = typing.take().to_ascii_lowercase();
                (self.typing, self.found) = (None, None);
                self.search(items, -1, page);
            }
            (Some(typing), _) => typing.input(input),
            (None, Input::Key(key)) => match key {
                Key::Esc | Key::Char('q') | Key::Ctrl('t' | 'c') => return false,
                Key::Char('/') => self.typing = Some(Editor::default()),
                Key::Char('n') => self.search(items, -1, page),
                Key::Char('N') => self.search(items, 1, page),
                Key::Up | Key::Char('k') => self.scroll(items, -1, page),
                Key::Down | Key::Char('j') => self.scroll(items, 1, page),
                Key::PageUp | Key::Char('b') | Key::Ctrl('u') => self.scroll(items, -page, page),
                Key::PageDown | Key::Char(' ') | Key::Ctrl('d') => self.scroll(items, page, page),
                Key::Home | Key::Char('g') => self.top = Some((0, 0)),
                Key::End | Key::Char('G') => self.top = None,
                _ => {}
            },
            // A key that is held down can look like a paste.
            (None, Input::Paste(text)) => {
                let mut keys = text.chars().take(20).map(|c| Input::Key(Key::Char(c)));
                return keys.all(|key| self.input(&key, items, width, height));
            }
            (None, _) => {}
        }
        true
    }

    pub fn draw(
        &mut self,
        items: Items,
        notice: &'static str,
        width: usize,
        height: usize,
    ) -> Vec<Line<'static>> {
        self.refresh(items, width);
        let page = height.saturating_sub(1);
        let mut place = Some(
            self.top
                .unwrap_or_else(|| self.last_page(items, page as isize)),
        );
        let mut rows = Vec::new();
        while let Some(at) = place.filter(|_| rows.len() < page) {
            let row = self
                .rows(items, at.0)
                .get(at.1)
                .cloned()
                .unwrap_or_default();
            rows.push(mark(row, &self.query));
            place = self.next(items, at, 1);
        }
        rows.resize(page, Line::default());
        rows.push(match &self.typing {
            Some(typing) => wrap::join(
                typing.draw("/".cyan(), width, 1).rows.remove(0),
                " ".reversed(),
            ),
            None if self.missed => wrap::rule("no more matches".yellow(), width),
            None if !notice.is_empty() => wrap::rule(notice.yellow().bold(), width),
            None => wrap::rule(
                "q closes · / searches · n older · N newer · g top · G end".dim(),
                width,
            ),
        });
        rows
    }

    /// Keeps its place when the transcript lets go of its first `count` items.
    pub fn lose_first(&mut self, count: usize) {
        if count > 0 {
            let shift = |(item, row): Place| match item.saturating_sub(count) {
                0 => (0, 0),
                item => (item, row),
            };
            (self.top, self.found) = (self.top.map(shift), self.found.map(shift));
            self.drawn.clear();
        }
    }

    /// Forgets rows that may have changed.
    fn refresh(&mut self, [finished, _]: Items, width: usize) {
        self.drawn
            .retain(|index, _| width == self.width && *index < self.finished);
        (self.width, self.finished) = (width, finished.len());
    }

    fn rows(&mut self, [finished, open]: Items, index: usize) -> &[Line<'static>] {
        self.drawn.entry(index).or_insert_with(|| {
            let item = finished
                .get(index)
                .or_else(|| open.get(index - finished.len()));
            let rows = item
                .map(|item| item.draw(Detail::Full, self.width))
                .unwrap_or_default();
            rows.iter()
                .flat_map(|row| wrap::fold(row, self.width))
                .chain([Line::default()])
                .collect()
        })
    }

    /// The row before or after `(item, row)`.
    fn next(&mut self, items: Items, (item, row): Place, direction: isize) -> Option<Place> {
        if let Some(row) = row
            .checked_add_signed(direction)
            .filter(|row| direction < 0 || *row < self.rows(items, item).len())
        {
            return Some((item, row));
        }
        let item = item
            .checked_add_signed(direction)
            .filter(|item| *item < items[0].len() + items[1].len())?;
        Some((
            item,
            if direction < 0 {
                self.rows(items, item).len() - 1
            } else {
                0
            },
        ))
    }

    fn moved(&mut self, items: Items, from: Place, by: isize) -> Place {
        (0..by.abs()).fold(from, |at, _| {
            self.next(items, at, by.signum()).unwrap_or(at)
        })
    }

    fn last_page(&mut self, items: Items, page: isize) -> Place {
        self.moved(items, (items[0].len() + items[1].len(), 0), -page)
    }

    fn scroll(&mut self, items: Items, by: isize, page: isize) {
        let last = self.last_page(items, page);
        let top = self.moved(items, self.top.unwrap_or(last), by);
        (self.top, self.found) = ((top < last).then_some(top), None);
    }

    fn search(&mut self, items: Items, direction: isize, page: isize) {
        let top = self.top.unwrap_or_else(|| self.last_page(items, page));
        let mut at = self
            .found
            .unwrap_or_else(|| self.moved(items, top, if direction < 0 { page } else { 0 }));
        let query = self.query.clone();
        while let Some(next) = self
            .next(items, at, direction)
            .filter(|_| !query.is_empty())
        {
            at = next;
            if self
                .rows(items, at.0)
                .get(at.1)
                .is_some_and(|row| wrap::text_of(row).to_ascii_lowercase().contains(&query))
            {
                (self.top, self.found) = (Some(self.moved(items, at, -page / 3)), Some(at));
                return;
            }
        }
        self.missed = true;
    }
}

/// The row with each match of `query` reversed.
fn mark(row: Line<'static>, query: &str) -> Line<'static> {
    if query.is_empty() {
        return row;
    }
    let text = wrap::text_of(&row).to_ascii_lowercase();
    let edges = text
        .match_indices(query)
        .flat_map(|(at, _)| [at, at + query.len()]);
    let edges: Vec<_> = [0].into_iter().chain(edges).chain([text.len()]).collect();
    let parts = wrap::slices(&row, edges.windows(2).map(|pair| pair[0]..pair[1]));
    let styles = [Style::new(), Style::new().reversed()].into_iter().cycle();
    parts
        .into_iter()
        .zip(styles)
        .fold(Line::default(), |row, (part, style)| {
            wrap::join(row, part.style(style))
        })
}

#[test]
fn the_page_moves_by_key_and_holds_still_when_the_start_is_forgotten() {
    let note = |n| Item::note(super::item::Tone::Plain, format!("note {n}"));
    let (items, mut viewer) = (Vec::from_iter((0..30).map(note)), Viewer::default());
    let top = |viewer: &mut Viewer, items: &[Item], keys: &str| {
        for c in keys.chars() {
            let key = if c == '\r' { Key::Enter } else { Key::Char(c) };
            assert!(viewer.input(&Input::Key(key), [items, &[]], 40, 7));
        }
        viewer.draw([items, &[]], "", 40, 7)[0].to_string()
    };
    let tops = ["", "b", "g jj", "G", "/e 2\rnn", "N"].map(|keys| top(&mut viewer, &items, keys));
    assert_eq!(tops, [27, 24, 4, 27, 26, 27].map(|n| format!("note {n}")));
    assert_eq!(top(&mut viewer, &items, "g   "), "note 9");
    viewer.lose_first(5);
    assert_eq!(top(&mut viewer, &items[5..], ""), "note 9");
}
