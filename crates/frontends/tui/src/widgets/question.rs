//! Questions from the model or a plugin: options to pick from, or an answer in the user's own words.

use std::collections::{BTreeSet, VecDeque};

use dsh_interaction::{Question, Response};
use ratatui::style::Stylize;

use super::editor::Editor;
use super::list::{Item, List};
use super::picker::Outcome;
use crate::terminal::{Frame, Input, Key};
use crate::text::wrap;

#[derive(Debug)]
pub struct Questions {
    current: Question,
    later: VecDeque<Question>,
    answers: Vec<Response>,
    options: List<usize>,
    ticked: BTreeSet<usize>,
    text: Editor,
}

impl Questions {
    /// `None` if there is nothing to ask.
    pub fn new(mut questions: VecDeque<Question>, answers: Vec<Response>) -> Option<Self> {
        let current = questions.pop_front()?;
        let options = current.options.iter().enumerate();
        let options = options.map(|(n, option)| {
            Item::new(
                &option.label,
                option.description.as_deref().unwrap_or_default(),
                n,
            )
        });
        let options = List::new(options.collect());
        Some(Self {
            current,
            later: questions,
            answers,
            options,
            ticked: BTreeSet::new(),
            text: Editor::default(),
        })
    }

    pub fn input(&mut self, input: &Input) -> Outcome<Vec<Response>> {
        match input {
            Input::Key(Key::Esc | Key::Ctrl('c')) => return Outcome::Dismissed,
            Input::Key(Key::Enter) => return self.answer(),
            Input::Key(Key::Char(' ')) if self.current.multi_select && self.text.is_empty() => {
                if let Some(option) = self.options.selected()
                    && !self.ticked.remove(option)
                {
                    self.ticked.insert(*option);
                }
            }
            Input::Key(key) if self.options.key(*key) => {}
            _ => self.text.input(input),
        }
        Outcome::Open
    }

    fn answer(&mut self) -> Outcome<Vec<Response>> {
        let custom = Some(self.text.text().trim().to_owned()).filter(|text| !text.is_empty());
        if custom.is_none() && self.ticked.is_empty() {
            let Some(selected) = self.options.selected() else {
                return Outcome::Open;
            };
            self.ticked.insert(*selected);
        }
        let selected = self
            .ticked
            .iter()
            .map(|n| self.current.options[*n].label.clone())
            .collect();
        self.answers.push(Response {
            id: self.current.id.clone(),
            selected,
            custom,
        });
        match Self::new(std::mem::take(&mut self.later), self.answers.clone()) {
            Some(next) => *self = next,
            None => return Outcome::Done(std::mem::take(&mut self.answers)),
        }
        Outcome::Open
    }

    /// What is to be read in the scrollback: each question's detail, and a question too long to fit.
    pub fn documents(&self, width: usize, height: usize) -> Vec<String> {
        let documents = |it: &Question| {
            let is_long =
                wrap::paragraph("", it.question.as_str().into(), width).len() > height / 3;
            it.detail
                .clone()
                .into_iter()
                .chain(is_long.then(|| it.question.clone()))
        };
        [&self.current]
            .into_iter()
            .chain(&self.later)
            .flat_map(documents)
            .collect()
    }

    pub fn draw(&self, listening: bool, width: usize, height: usize) -> Frame {
        let Question {
            header,
            question,
            options,
            multi_select,
            ..
        } = &self.current;
        let mut title = dsh_text::one_line(header.as_deref().unwrap_or("Question"));
        if let total @ 2.. = self.answers.len() + 1 + self.later.len() {
            title += &format!(" ({}/{total})", self.answers.len() + 1);
        }
        let mut rows = super::heading(&title, width);
        rows.extend(wrap::paragraph("", dsh_text::clean(question).into(), width));

        let mark = |n: &usize| match (multi_select, self.ticked.contains(n)) {
            (false, _) => "",
            (true, false) => "[ ] ",
            (true, true) => "[x] ",
        };
        let room = height.saturating_sub(rows.len() + 2).max(3);
        rows.extend(self.options.draw(width, room, mark));

        let invitation = if options.is_empty() {
            "answer: "
        } else {
            "or type: "
        };
        let keys = match (listening, multi_select) {
            (false, _) => super::NOT_LISTENING,
            (true, false) => "enter answers · esc dismisses",
            (true, true) => "space ticks · enter answers · esc dismisses",
        };
        let mut frame = Frame::from(rows);
        frame.append(self.text.draw(invitation.dim(), width, 3));
        frame.rows.push(keys.dim().into());
        frame
    }
}
