//! The inline picker: a title, a filter and a list.

use ratatui::style::Stylize;

use super::editor::Editor;
use super::list::List;
use crate::terminal::{Frame, Input, Key};
use crate::text::wrap;

const MAX_ROWS: usize = 10;

#[derive(Debug)]
pub struct Picker<T> {
    title: String,
    query: Editor,
    list: List<T>,
    /// What Tab chooses, and its name.
    tab: Option<(&'static str, T)>,
}

/// How a key left a dialog.
#[derive(Debug, PartialEq)]
pub enum Outcome<T> {
    Open,
    Dismissed,
    Done(T),
}

impl<T: Clone> Picker<T> {
    pub fn new(title: &str, list: List<T>) -> Self {
        Self {
            title: dsh_text::clean(title),
            query: Editor::default(),
            list,
            tab: None,
        }
    }

    pub fn with_tab(self, name: &'static str, value: T) -> Self {
        Self {
            tab: Some((name, value)),
            ..self
        }
    }

    pub fn input(&mut self, input: &Input) -> Outcome<T> {
        let chosen = |value: Option<&T>| value.cloned().map_or(Outcome::Open, Outcome::Done);
        match input {
            Input::Key(Key::Esc | Key::Ctrl('c')) => return Outcome::Dismissed,
            Input::Key(Key::Enter) => return chosen(self.list.selected()),
            Input::Key(Key::Tab) => return chosen(self.tab.as_ref().map(|(_, value)| value)),
            Input::Key(key) if self.list.key(*key) => {}
            _ => self.query.input(input),
        }
        self.list.filter(self.query.text().trim());
        Outcome::Open
    }

    pub fn draw(&self, width: usize, height: usize) -> Frame {
        let mut frame = Frame::from(super::heading(&self.title, width));
        frame.append(self.query.draw("filter: ".dim(), width, 1));
        let room = height.saturating_sub(frame.rows.len() + 1).min(MAX_ROWS);
        let rows = self.list.draw(width, room, |_| "");
        frame.rows.extend(if rows.is_empty() {
            vec!["  nothing matches".dim().into()]
        } else {
            rows
        });
        let tab = self
            .tab
            .as_ref()
            .map(|(name, _)| format!("tab {name} · "))
            .unwrap_or_default();
        frame.rows.push(wrap::clip(
            format!("{tab}enter chooses · esc cancels").dim(),
            width,
        ));
        frame
    }
}
