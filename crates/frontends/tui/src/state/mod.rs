//! All that the interface knows, as a pure fold of [`Event`]s.
//!
//! It does no I/O and draws nothing. What it wants done, it returns as [`Action`]s.

mod keys;
mod transcript;

use std::collections::VecDeque;
use std::sync::Arc;

use dsh_agent::Queue;
use dsh_credentials::SecretString;
use dsh_delegation::Stop;
use dsh_goal::{Phase, Report, Standing};
use dsh_interaction::Response;
use dsh_llm::{CallId, SessionId};
use dsh_session::Entry;
use dsh_session::record::TurnEnd;
use dsh_tools::Preview;
use ratatui::text::Line;

pub use self::transcript::{Transcript, failure};
use crate::terminal::Input;
use crate::theme::Choice;
use crate::widgets::approval::ApprovalPrompt;
use crate::widgets::card::{Card, Finish};
use crate::widgets::composer::{Composer, Source};
use crate::widgets::item::{Item, Tone};
use crate::widgets::list;
use crate::widgets::picker::Picker;
use crate::widgets::question::Questions;
use crate::widgets::secret::{KeyPrompt, KeyTarget, Stage};
use crate::widgets::status::Status;
use crate::widgets::viewer::Viewer;

/// A prompt that the user did not open takes keys only after this long without one.
const QUIET_MILLIS: i64 = 700;
/// The end of a turn at least this long is worth a notification.
const LONG_TURN_MILLIS: i64 = 30_000;

#[derive(Default)]
pub struct State {
    pub transcript: Transcript,
    pub composer: Composer,
    pub facts: Facts,
    /// Prompts from the agent, oldest first. They wait while a dialog is open.
    pub prompts: VecDeque<(PromptId, Prompt)>,
    pub dialog: Option<Dialog>,
    pub viewer: Option<Viewer>,
    pub subagents: Vec<Subagent>,
    /// Shown in place of the status line until the next key.
    pub hint: Option<&'static str>,
    pub width: usize,
    pub height: usize,
    /// When the first prompt begins to take keys.
    pub listens_at: i64,
    /// When Ctrl+C last found nothing to do.
    quit_asked: Option<i64>,
}

/// What the services say at this moment.
#[derive(Default)]
pub struct Facts {
    pub status: Status,
    pub goal: Option<Standing>,
    /// The to-do in hand.
    pub todo: Option<String>,
    pub title: Option<String>,
    pub in_turn: bool,
    /// The slash command or `!` command that is running, and when it began.
    pub errand: Option<(String, i64)>,
}

/// Something that the user opened.
pub enum Dialog {
    Picker(Picker<Action>),
    Key(KeyPrompt),
}

/// Something that waits for the user's word.
pub enum Prompt {
    Approval(ApprovalPrompt),
    Questions(Questions),
}

pub type PromptId = u64;

#[derive(Debug, Clone)]
pub enum Reply {
    Allowed,
    /// With the user's reason, if they gave one.
    Refused(Option<String>),
    Answers(Vec<Response>),
}

pub struct Subagent {
    pub id: Arc<str>,
    pub session: Option<SessionId>,
    /// The call that started it.
    pub call: Option<CallId>,
    pub label: String,
    pub began: i64,
    /// Its latest call.
    pub doing: Line<'static>,
}

pub enum Event {
    Input(Input),
    /// An entry of the session's log, with the preview of the call if it is one.
    Logged(Entry, Preview),
    Progress(CallId, String),
    /// The end of a `!` command.
    Finished(CallId, Finish),
    Show(Item),
    Prompt(PromptId, Box<Prompt>),
    Withdrawn(PromptId),
    Pick(Box<Picker<Action>>),
    KeyChecked(Stage),
    Offer(Source, Vec<list::Item<String>>),
    SubagentStarted(Subagent),
    SubagentEnded(Arc<str>, Stop),
}

#[derive(Debug, Clone)]
pub enum Action {
    Send(String, Queue),
    /// Runs a slash command.
    Command(String),
    Shell(String),
    Remember(String),
    Reply(PromptId, Reply),
    Stop,
    TakeBack,
    List(Source),
    /// Replaces the draft.
    Recall(String),
    /// Puts text that was not sent before the draft.
    Restore(String),
    Notify(String),
    Edit,
    /// Scrolls all that is on the screen into the scrollback.
    Clear,
    Suspend,
    Quit,
    Help,
    Status,
    Copy,
    Theme(Choice),
    New,
    PickSession {
        everywhere: bool,
    },
    Resume(SessionId),
    /// Asks for the key of this provider, or of the session's.
    Login(Option<String>),
    CheckKey(KeyTarget, SecretString),
    StoreKey(KeyTarget, SecretString),
    OtherWays,
    Demo,
}

impl Subagent {
    /// Whether it is all that the card's call does, and not one of many.
    pub fn stands_for(&self, card: &Card) -> bool {
        self.call.as_ref() == Some(&card.id) && self.label == card.preview.subject
    }
}

impl Facts {
    pub fn is_busy(&self) -> bool {
        self.in_turn || self.errand.is_some() || self.goal_runs()
    }

    pub fn goal_runs(&self) -> bool {
        self.goal.as_ref().is_some_and(|goal| goal.view.is_armed())
    }
}

impl State {
    pub fn apply(&mut self, event: Event, now: i64) -> Vec<Action> {
        match event {
            Event::Input(input) => return self.input(&input, now),
            Event::Logged(entry, preview) => {
                let (news, forgotten) = (self.news(&entry), self.transcript.forgotten);
                self.transcript.apply(&entry, |_, _| preview);
                if let Some(viewer) = &mut self.viewer {
                    viewer.lose_first(self.transcript.forgotten - forgotten);
                }
                return Vec::from_iter(news.map(Action::Notify));
            }
            Event::Progress(id, text) => {
                if let Some(card) = self.transcript.card(&id) {
                    card.live.push(&text);
                }
            }
            Event::Finished(id, result) => self.transcript.finish(&id, result),
            Event::Show(item) => self.transcript.push(item),
            Event::Prompt(id, prompt) => {
                self.prompts.push_back((id, *prompt));
                if self.prompts.len() == 1 {
                    return self.present_prompt(now);
                }
            }
            Event::Withdrawn(id) if self.prompts.front().is_some_and(|(first, _)| *first == id) => {
                self.prompts.pop_front();
                return self.present_prompt(now);
            }
            Event::Withdrawn(id) => self.prompts.retain(|(other, _)| *other != id),
            Event::Pick(picker) => self.dialog = Some(Dialog::Picker(*picker)),
            Event::KeyChecked(stage) => {
                if let Some(Dialog::Key(prompt)) = &mut self.dialog {
                    prompt.set_stage(stage);
                }
            }
            Event::Offer(source, items) => self.composer.offer(source, items),
            Event::SubagentStarted(subagent) => self.subagents.push(subagent),
            Event::SubagentEnded(id, stop) => self.end_subagent(&id, stop),
        }
        Vec::new()
    }

    /// What the viewer shows after the finished items.
    pub fn open_items(&self) -> Vec<Item> {
        let mut items = self.transcript.open_items();
        if let Some((_, Prompt::Approval(prompt))) = self.prompts.front() {
            items.push(Item::Proposal(Box::new(prompt.proposal.clone())));
        }
        items
    }

    /// A workflow may succeed in spite of a subagent that failed, so its card would not tell.
    fn end_subagent(&mut self, id: &str, stop: Stop) {
        let Some(at) = self.subagents.iter().position(|it| *it.id == *id) else {
            return;
        };
        let subagent = self.subagents.remove(at);
        let card = subagent
            .call
            .as_ref()
            .and_then(|call| self.transcript.card(call));
        let is_one_of_many = card.is_some_and(|card| !subagent.stands_for(card));
        if is_one_of_many && !matches!(stop, Stop::Completed | Stop::Aborted) {
            let text = format!("agent {} did not finish ({stop})", subagent.label);
            self.transcript.push(Item::note(Tone::Warning, text));
        }
    }

    /// Brings up the first prompt. What the live region has no room for goes into the scrollback.
    fn present_prompt(&mut self, now: i64) -> Vec<Action> {
        self.listens_at = now + QUIET_MILLIS;
        let notice = match self.prompts.front() {
            None => return Vec::new(),
            Some((_, Prompt::Approval(ApprovalPrompt { proposal, .. }))) => {
                if proposal.draw(self.width).len() + ApprovalPrompt::CHROME > self.height {
                    self.transcript
                        .push(Item::Proposal(Box::new(proposal.clone())));
                }
                "an action needs your approval"
            }
            Some((_, Prompt::Questions(questions))) => {
                for document in questions.documents(self.width, self.height) {
                    self.transcript.push(Item::Document(document));
                }
                "there is a question for you"
            }
        };
        vec![Action::Notify(notice.into())]
    }

    /// What an entry means to a user who is elsewhere.
    fn news(&self, entry: &Entry) -> Option<String> {
        if let Some(Report { goal, .. }) = entry.get() {
            return (goal.phase != Phase::Paused).then(|| format!("the goal is {}", goal.phase));
        }
        let is_long = entry.time - self.transcript.turn_began? >= LONG_TURN_MILLIS;
        (entry.is::<TurnEnd>() && is_long && !self.transcript.in_round && !self.facts.goal_runs())
            .then(|| "the turn has ended".into())
    }
}
