//! The draft, with its history and its menus of commands and files.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::editor::Editor;
use super::list::{Item, List};
use crate::terminal::{Frame, Input, Key};

const PROMPT: &str = "› ";
const MENU_ROWS: usize = 8;

#[derive(Debug, Default)]
pub struct Composer {
    pub editor: Editor,
    /// Oldest first.
    pub history: Vec<String>,
    /// The entry of `history` that is shown, and the draft that it displaced.
    browsing: Option<(usize, String)>,
    menu: Option<Menu>,
}

/// What a menu lists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Commands,
    Files,
}

#[derive(Debug)]
struct Menu {
    source: Source,
    /// Each item's value is the text that it completes to.
    list: List<String>,
    /// Closed by the user; it stays so until the word is left.
    closed: bool,
}

/// What the composer made of an input.
#[derive(Debug, PartialEq)]
pub enum Response {
    Edited,
    /// A menu opened, and waits for [`Composer::offer`].
    Wants(Source),
    /// The draft is ready; this is the key that said so.
    Submit(Key),
}

impl Composer {
    pub fn input(&mut self, input: &Input, width: usize) -> Response {
        let width = width.saturating_sub(2);
        let choice = self
            .open_menu()
            .and_then(|menu| Some((menu.source, menu.list.selected()?.clone())));
        match (input, choice) {
            (Input::Key(key @ (Key::Enter | Key::Tab)), Some((source, text))) => {
                self.editor.complete(
                    self.word().map_or(0, |(_, query)| query.len() + 1),
                    &format!("{text} "),
                );
                if (*key, source) == (Key::Enter, Source::Commands) {
                    return Response::Submit(*key);
                }
            }
            (Input::Key(key), Some(_))
                if self.menu.as_mut().is_some_and(|menu| menu.list.key(*key)) => {}
            (Input::Key(Key::Enter), _) if self.editor.before_caret().ends_with('\\') => {
                self.editor.complete(1, "\n")
            }
            (Input::Key(key @ (Key::Enter | Key::AltEnter | Key::Tab)), _) => {
                return Response::Submit(*key);
            }
            (Input::Key(Key::Up | Key::Ctrl('p')), _) => return self.step(-1, width),
            (Input::Key(Key::Down | Key::Ctrl('n')), _) => return self.step(1, width),
            _ => self.editor.input(input),
        }
        self.follow_word()
    }

    /// Fills the menu, if it is still the one that asked.
    pub fn offer(&mut self, source: Source, items: Vec<Item<String>>) {
        if let Some(menu) = self.menu.as_mut().filter(|menu| menu.source == source) {
            menu.list = List::new(items);
            self.follow_word();
        }
    }

    /// Returns whether there was a menu to close.
    pub fn close_menu(&mut self) -> bool {
        let was_open = self
            .open_menu()
            .is_some_and(|menu| menu.list.selected().is_some());
        if let Some(menu) = &mut self.menu {
            menu.closed = true;
        }
        was_open
    }

    /// Empties the draft and returns it.
    pub fn take(&mut self) -> String {
        (self.menu, self.browsing) = (None, None);
        self.editor.take()
    }

    pub fn set(&mut self, text: &str) {
        (self.menu, self.browsing) = (None, None);
        self.editor.set(text);
    }

    /// Puts text that was not sent before whatever has been typed since.
    pub fn restore(&mut self, text: &str) {
        let draft = self.take();
        self.set(&if draft.is_empty() {
            text.to_owned()
        } else {
            format!("{text}\n{draft}")
        });
    }

    pub fn remember(&mut self, text: &str) {
        self.history.retain(|earlier| earlier != text);
        self.history.push(text.to_owned());
    }

    pub fn draw(&self, placeholder: &'static str, width: usize, height: usize) -> Frame {
        let mut frame = self.editor.draw(PROMPT.cyan().bold(), width, height);
        if self.editor.is_empty() {
            frame.rows[0].push_span(placeholder.dim());
        }
        frame
    }

    pub fn draw_menu(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        self.open_menu()
            .map(|menu| menu.list.draw(width, height.min(MENU_ROWS), |_| ""))
            .unwrap_or_default()
    }

    fn open_menu(&self) -> Option<&Menu> {
        self.menu.as_ref().filter(|menu| !menu.closed)
    }

    /// The word before the caret, without its `/` or `@`, if it is one that a menu completes.
    fn word(&self) -> Option<(Source, &str)> {
        let before = self.editor.before_caret();
        let word = before.rsplit(char::is_whitespace).next()?;
        let command = word
            .strip_prefix('/')
            .filter(|name| word == before && !name.contains('/'));
        command
            .map(|name| (Source::Commands, name))
            .or(word.strip_prefix('@').map(|path| (Source::Files, path)))
    }

    fn follow_word(&mut self) -> Response {
        let word = self
            .word()
            .map(|(source, query)| (source, query.to_owned()));
        match (&mut self.menu, word) {
            (_, None) => self.menu = None,
            (Some(menu), Some((source, query))) if menu.source == source => {
                if menu.list.filter(&query) && source == Source::Commands {
                    // What was typed in full wins over any better-scoring row.
                    menu.list.select(|text| text[1..].starts_with(&query));
                }
            }
            (_, Some((source, _))) => {
                self.menu = Some(Menu {
                    source,
                    list: List::new(Vec::new()),
                    closed: false,
                });
                return Response::Wants(source);
            }
        }
        Response::Edited
    }

    /// Moves a row up or down, and past the draft's edge through the history.
    fn step(&mut self, by: isize, width: usize) -> Response {
        self.menu = None;
        if self.editor.move_rows(by, width) {
            return Response::Edited;
        }
        let at = self
            .browsing
            .as_ref()
            .map_or(self.history.len(), |(at, _)| *at);
        if let Some(next) = at
            .checked_add_signed(by)
            .filter(|next| *next <= self.history.len())
        {
            let draft = self
                .browsing
                .take()
                .map_or_else(|| self.editor.text(), |(_, draft)| draft);
            self.editor.set(self.history.get(next).unwrap_or(&draft));
            self.browsing = (next < self.history.len()).then_some((next, draft));
        }
        Response::Edited
    }
}
