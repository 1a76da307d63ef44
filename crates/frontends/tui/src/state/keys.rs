//! Where each key goes: to the viewer, a prompt, a dialog or the composer, in that order.

use dsh_agent::Queue;
use dsh_interaction::parse_command;

use super::{Action, Dialog, Prompt, QUIET_MILLIS, Reply, State};
use crate::terminal::{Input, Key};
use crate::widgets::approval::Verdict;
use crate::widgets::composer::Response;
use crate::widgets::help;
use crate::widgets::item::{Item, Tone};
use crate::widgets::list::{self, List};
use crate::widgets::picker::{Outcome, Picker};
use crate::widgets::secret::Request;
use crate::widgets::viewer::Viewer;

/// A second Ctrl+C within this time quits.
const QUIT_MILLIS: i64 = 2_000;

impl State {
    pub(super) fn input(&mut self, input: &Input, now: i64) -> Vec<Action> {
        self.hint = None;
        if *input == Input::HugePaste {
            let advice = "that paste is over 4 MiB and was left out; save it to a file and name the file instead";
            self.transcript.push(Item::note(Tone::Warning, advice));
            return Vec::new();
        }
        if *input == Input::Key(Key::Ctrl('z')) {
            return vec![Action::Suspend];
        }
        if self.viewer.is_none()
            && now >= self.listens_at
            && let Some(actions) = self.prompt_input(input, now)
        {
            return actions;
        }
        self.listens_at = now + QUIET_MILLIS;

        if let Some(mut viewer) = self.viewer.take() {
            let stays = viewer.input(
                input,
                [&self.transcript.items, &self.open_items()],
                self.width,
                self.height,
            );
            self.viewer = stays.then_some(viewer);
            Vec::new()
        } else if self.dialog.is_some() {
            Vec::from_iter(self.dialog_input(input))
        } else {
            self.composer_input(input, now)
        }
    }

    /// `None` if there is no prompt, or the input is not for it.
    fn prompt_input(&mut self, input: &Input, now: i64) -> Option<Vec<Action>> {
        // A dialog hides the prompt, so what is typed is meant for the dialog.
        if self.dialog.is_some() || *input == Input::Key(Key::Ctrl('t')) {
            return None;
        }
        let (id, prompt) = self.prompts.front_mut()?;
        let reply = match prompt {
            Prompt::Approval(prompt) => match prompt.input(input) {
                Verdict::Allow => Reply::Allowed,
                Verdict::Refuse(why) => Reply::Refused(why),
                Verdict::Undecided => return Some(Vec::new()),
                Verdict::Unrelated => return None,
            },
            Prompt::Questions(questions) => match questions.input(input) {
                Outcome::Done(answers) => {
                    let words = dsh_interaction::Response::in_words(&answers);
                    self.transcript.push(Item::Said(words));
                    Reply::Answers(answers)
                }
                Outcome::Dismissed => Reply::Refused(None),
                Outcome::Open => return Some(Vec::new()),
            },
        };
        let reply = Action::Reply(*id, reply);
        self.prompts.pop_front();
        Some(
            [reply]
                .into_iter()
                .chain(self.present_prompt(now))
                .collect(),
        )
    }

    fn dialog_input(&mut self, input: &Input) -> Option<Action> {
        let (action, stays) = match self.dialog.as_mut()? {
            Dialog::Picker(picker) => match picker.input(input) {
                Outcome::Done(action) => (Some(action), false),
                outcome => (None, matches!(outcome, Outcome::Open)),
            },
            Dialog::Key(prompt) => match prompt.input(input) {
                Outcome::Done(Request::Check(key)) => {
                    (Some(Action::CheckKey(prompt.target.clone(), key)), true)
                }
                Outcome::Done(Request::Store(key)) => {
                    (Some(Action::StoreKey(prompt.target.clone(), key)), true)
                }
                Outcome::Done(Request::OtherWays) => (Some(Action::OtherWays), true),
                outcome => (None, matches!(outcome, Outcome::Open)),
            },
        };
        self.dialog.take_if(|_| !stays);
        action
    }

    fn composer_input(&mut self, input: &Input, now: i64) -> Vec<Action> {
        let (is_empty, is_busy) = (self.composer.editor.is_empty(), self.facts.is_busy());
        let quit_asked = self.quit_asked.take();
        let action = match input {
            Input::Key(Key::Esc) if self.composer.close_menu() => None,
            Input::Key(Key::Ctrl('c')) if !is_empty => {
                let draft = self.composer.take();
                self.remember(&draft)
            }
            Input::Key(Key::Esc | Key::Ctrl('c')) if is_busy => Some(Action::Stop),
            Input::Key(Key::Ctrl('c'))
                if quit_asked.is_some_and(|then| now - then < QUIT_MILLIS) =>
            {
                Some(Action::Quit)
            }
            Input::Key(Key::Ctrl('c')) => {
                (self.quit_asked, self.hint) = (Some(now), Some("ctrl+c again quits"));
                None
            }
            Input::Key(Key::Ctrl('d')) if is_empty => Some(Action::Quit),
            Input::Key(Key::Char('?')) if is_empty => {
                self.transcript.push(help::keys());
                None
            }
            Input::Key(Key::Ctrl('t')) => {
                self.viewer = Some(Viewer::default());
                None
            }
            Input::Key(Key::Ctrl('r')) => {
                let recall = |text: &String| {
                    list::Item::new(
                        &text[..text.floor_char_boundary(500)],
                        "",
                        Action::Recall(text.clone()),
                    )
                };
                let earlier = List::new(self.composer.history.iter().rev().map(recall).collect());
                self.dialog = Some(Dialog::Picker(Picker::new("Earlier messages", earlier)));
                None
            }
            Input::Key(Key::Ctrl('g')) => Some(Action::Edit),
            Input::Key(Key::Ctrl('l')) => Some(Action::Clear),
            Input::Key(Key::AltUp) => Some(Action::TakeBack),
            Input::Key(Key::BackTab) if self.facts.status.planning => {
                Some(Action::Command("/plan off".into()))
            }
            Input::Key(Key::BackTab) => Some(Action::Command("/plan".into())),
            _ => match self.composer.input(input, self.width) {
                Response::Edited => None,
                Response::Wants(source) => Some(Action::List(source)),
                Response::Submit(Key::Tab) if !is_busy => None,
                Response::Submit(key) => {
                    let steers = key == Key::Enter && self.facts.in_turn;
                    let queue = if steers {
                        Queue::NextStep
                    } else {
                        Queue::NextTurn
                    };
                    let draft = self.composer.take();
                    return self.submit(&draft, queue);
                }
            },
        };
        Vec::from_iter(action)
    }

    /// Sends text as a message, a slash command or a `!` command.
    pub fn submit(&mut self, text: &str, queue: Queue) -> Vec<Action> {
        let text = text.trim_end();
        let action = if text.is_empty() {
            return Vec::new();
        } else if parse_command(text).is_some() {
            Action::Command(text.trim().to_owned())
        } else if let Some(script) = text.strip_prefix('!').filter(|script| !script.is_empty()) {
            Action::Shell(script.trim().to_owned())
        } else {
            Action::Send(text.to_owned(), queue)
        };
        self.remember(text).into_iter().chain([action]).collect()
    }

    fn remember(&mut self, text: &str) -> Option<Action> {
        // Whatever follows `/login` may be a key.
        if parse_command(text).is_some_and(|(name, _)| name.eq_ignore_ascii_case("login")) {
            return None;
        }
        self.composer.remember(text);
        Some(Action::Remember(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use dsh_tools::Preview;

    use super::*;
    use crate::state::Event;
    use crate::widgets::approval::{ApprovalPrompt, Proposal};

    /// Types at the given times across an approval that arrives at time 0. Returns whether it was
    /// granted, and the draft.
    fn across_an_approval(inputs: impl IntoIterator<Item = (i64, Input)>) -> (bool, String) {
        let mut state = State {
            width: 80,
            height: 24,
            ..State::default()
        };
        let proposal = Proposal {
            tool: "bash".into(),
            preview: Preview::default(),
            parts: Vec::new(),
        };
        state.apply(
            Event::Prompt(1, Box::new(Prompt::Approval(ApprovalPrompt::new(proposal)))),
            0,
        );
        let actions: Vec<_> = inputs
            .into_iter()
            .flat_map(|(now, input)| state.apply(Event::Input(input), now))
            .collect();
        (
            actions
                .iter()
                .any(|action| matches!(action, Action::Reply(1, Reply::Allowed))),
            state.composer.editor.text(),
        )
    }

    fn typing(text: &str, from: i64, every: i64) -> impl Iterator<Item = (i64, Input)> {
        text.chars()
            .zip(0..)
            .map(move |(c, n)| (from + n * every, Input::Key(Key::Char(c))))
    }

    #[test]
    fn typing_never_answers_an_approval() {
        assert_eq!(
            across_an_approval(typing("yes try", 10, 600)),
            (false, "yes try".into())
        );
        assert_eq!(
            across_an_approval(typing("also try it", 5000, 100)),
            (false, "also try it".into())
        );
        assert_eq!(
            across_an_approval([
                (5000, Input::Paste("y".into())),
                (9000, Input::Key(Key::Enter))
            ]),
            (false, String::new())
        );
    }

    #[test]
    fn a_key_after_a_pause_answers_it_and_keeps_the_draft() {
        assert_eq!(
            across_an_approval(typing("so", 0, 100).chain(typing("y", 800, 0))),
            (true, "so".into())
        );
    }
}
