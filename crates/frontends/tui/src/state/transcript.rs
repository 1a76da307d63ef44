//! The conversation as the user sees it: a fold of the session's log.

use std::collections::{BTreeSet, HashSet};
use std::mem;
use std::ops::Range;

use dsh_agent::{Inbox, Spliced};
use dsh_frontend::Activity;
use dsh_goal::{Report, Round, RoundEnded};
use dsh_interaction::ApprovalDecided;
use dsh_llm::{Block, CallId, Chunk, Failure, Message, MessageId, Source, code, text_of};
use dsh_plan::TodosWritten;
use dsh_session::record::{
    AssistantChunk, AssistantMessage, Cause, Ending, HeaderReason, RequestHeader, RequestSent,
    Retry, Rewound, TurnEnd, TurnStart, UserMessage,
};
use dsh_session::{Entry, Fold, SurfaceOp};
use dsh_tools::Preview;

use crate::widgets::card::{Card, Finish};
use crate::widgets::goal;
use crate::widgets::item::{Item, Tone};

/// How much of the past the viewer keeps. The scrollback and the log have the rest.
const KEPT_BYTES: usize = 4 << 20;
/// These last items stay whatever their size, since they may not be printed yet.
const KEPT_ITEMS: usize = 50;

#[derive(Default)]
pub struct Transcript {
    /// What is finished. While it is on the screen, it changes only at its ends.
    pub items: Vec<Item>,
    /// How many items came before the first of them.
    pub forgotten: usize,
    /// Finished reads and searches, which more may join.
    pub glances: Vec<Card>,
    pub running: Vec<Card>,
    /// The reply that is streaming.
    pub reply: String,
    /// The reasoning that is streaming, and when it began.
    pub thought: Option<(String, i64)>,
    /// The tool whose arguments are streaming, and their size so far.
    pub drafting: Option<(String, usize)>,
    pub retry: Option<Retrying>,
    pub inbox: Inbox,
    /// When the open turn began.
    pub turn_began: Option<i64>,
    /// Whether the last turn was a round of a goal.
    pub in_round: bool,
    /// What may have kept the last request from the provider's cache.
    pub cache_miss: Option<&'static str>,
    next_cache_miss: Option<&'static str>,
    /// Whether any of this request's reply came as deltas.
    streamed: bool,
    said: HashSet<MessageId>,
    /// The items of the last to-do list.
    todos: Vec<String>,
    /// A to-do list that waits for the card of the call that wrote it.
    written: Option<Item>,
    /// The items of each finished turn.
    turns: Vec<(u32, Range<usize>)>,
    turn_first_item: usize,
    undone: BTreeSet<u32>,
}

/// A failed request that will be sent again.
pub struct Retrying {
    pub attempt: String,
    pub failure: String,
    pub due: i64,
}

impl Transcript {
    /// Takes in the next entry. `preview` describes a call from its name and arguments.
    pub fn apply(&mut self, entry: &Entry, preview: impl FnOnce(&str, &str) -> Preview) {
        let now = entry.time;
        if let Some(AssistantChunk { chunk, .. }) = entry.get() {
            self.chunk(chunk, now);
        } else if let Some(SurfaceOp::Replace { .. }) = entry.surface_op {
            self.next_cache_miss = Some("the history was compacted");
        } else if let Some(activity) = Activity::of(entry) {
            self.activity(activity, preview, now);
        } else if let Some(AssistantMessage { message, .. }) = entry.get() {
            if !self.streamed {
                self.reply = message.text();
            }
            self.end_stream(now);
        } else if let Some(splice) = entry.get::<Spliced>() {
            // A message is shown when it is taken up: its step may be long in starting.
            let taken = self
                .inbox
                .queue(splice.target)
                .iter()
                .skip(splice.start)
                .take(splice.removed_count);
            for message in Vec::from_iter(
                taken
                    .filter(|it| it.is_human() && !splice.canceled)
                    .cloned(),
            ) {
                self.message(&message);
            }
            if self.inbox.check(entry).is_ok() {
                self.inbox.apply(entry);
            }
        } else if let Some(UserMessage(message)) = entry.get() {
            self.message(message);
        } else {
            self.milestone(entry);
        }
    }

    pub fn push(&mut self, item: Item) {
        self.end_glances();
        self.items.push(item);
    }

    /// The items from this one on, counted from the start of the session.
    pub fn items_from(&self, first: usize) -> &[Item] {
        &self.items[first.saturating_sub(self.forgotten)..]
    }

    /// A copy of those items and of the streaming reply.
    pub fn copy_from(&self, first: usize) -> Self {
        Self {
            items: self.items_from(first).to_vec(),
            forgotten: self.forgotten.max(first),
            reply: self.reply.clone(),
            ..Self::default()
        }
    }

    /// The last finished reply that says anything.
    pub fn last_reply(&self) -> Option<&str> {
        self.items.iter().rev().find_map(|item| match item {
            Item::Reply(text) if !text.trim().is_empty() => Some(text.as_str()),
            _ => None,
        })
    }

    pub fn card(&mut self, id: &CallId) -> Option<&mut Card> {
        self.running.iter_mut().find(|card| card.id == *id)
    }

    pub fn finish(&mut self, id: &CallId, result: Finish) {
        let Some(at) = self.running.iter().position(|card| card.id == *id) else {
            return;
        };
        let card = Card {
            result: Some(result),
            ..self.running.remove(at)
        };
        if card.is_glance() {
            self.glances.push(card);
        } else {
            self.push(Item::Card(Box::new(card)));
            self.items.extend(self.written.take());
        }
    }

    /// What is not finished, for the viewer.
    pub fn open_items(&self) -> Vec<Item> {
        let glances = (!self.glances.is_empty()).then(|| Item::Glances(self.glances.clone()));
        let thought = self.thought.as_ref().map(|(text, _)| Item::Thought {
            text: text.clone(),
            millis: 0,
        });
        let reply = (!self.reply.is_empty()).then(|| Item::Reply(self.reply.clone()));
        let cards = self
            .running
            .iter()
            .map(|card| Item::Card(Box::new(card.clone())));
        [glances, thought, reply]
            .into_iter()
            .flatten()
            .chain(cards)
            .collect()
    }

    /// Ends a replay: drops the turns that were undone, and returns the first item of the last
    /// `shown` turns.
    pub fn rewind_to_last(&mut self, shown: usize) -> usize {
        let (mut dropped, mut firsts) = (0, Vec::new());
        for (turn, items) in mem::take(&mut self.turns) {
            if self.undone.contains(&turn) {
                dropped += self
                    .items
                    .drain(items.start - dropped..items.end - dropped)
                    .count();
            } else {
                firsts.push(items.start - dropped);
            }
        }
        if firsts.len() > shown {
            firsts[firsts.len() - shown]
        } else {
            0
        }
    }

    /// Puts one note in place of the oldest items, so that a session of days does not fill memory.
    fn forget_oldest(&mut self) {
        let mut bytes = 0;
        let overflows = |item: &Item| {
            bytes += item.bytes();
            bytes > KEPT_BYTES
        };
        let last = self.items.iter().rposition(overflows).unwrap_or(0);
        let count = last.min(self.items.len().saturating_sub(KEPT_ITEMS));
        if count == 0 {
            return;
        }
        let note = Item::note(
            Tone::Quiet,
            "what came before is in the log; /export writes it all out",
        );
        self.items.splice(..=count, [note]);
        self.forgotten += count;
        let shift = |at: usize| at.saturating_sub(count).max(1);
        self.turn_first_item = shift(self.turn_first_item);
        self.turns.retain_mut(|(_, items)| {
            *items = shift(items.start)..shift(items.end);
            items.end > 1
        });
    }

    fn activity(
        &mut self,
        activity: Activity,
        preview: impl FnOnce(&str, &str) -> Preview,
        now: i64,
    ) {
        match activity {
            Activity::Called {
                id,
                parent,
                name,
                arguments,
            } => {
                if let Some(card) = parent.and_then(|parent| self.card(parent))
                    && !mem::replace(&mut card.is_parent, true)
                {
                    let opening = Item::Opening(Box::new(card.clone()));
                    // The source stands above the calls, and not again under the result.
                    card.preview.source = None;
                    self.push(opening);
                }
                // The substitute's card will show the one result that the two have.
                if let Some(replaced) =
                    parent.filter(|parent| dsh_tools::substitute_id(parent) == *id)
                {
                    self.running.retain(|card| card.id != *replaced);
                }
                let preview = preview(name, &arguments);
                self.running.push(Card {
                    is_nested: parent.is_some(),
                    ..Card::new(id.clone(), Some(name.to_owned()), preview, now)
                });
            }
            Activity::Finished {
                id,
                failed,
                content,
                view,
            } => {
                let result = Finish {
                    at: now,
                    text: text_of(content),
                    view: view.cloned(),
                    is_error: failed,
                };
                self.finish(id, result);
            }
        }
    }

    fn milestone(&mut self, entry: &Entry) {
        let now = entry.time;
        if entry.is::<TurnStart>() {
            (self.turn_began, self.in_round, self.turn_first_item) =
                (Some(now), false, self.items.len());
        } else if let Some(TurnEnd { turn, reason }) = entry.get() {
            self.end_stream(now);
            self.end_glances();
            (self.retry, self.turn_began) = (None, None);
            self.running.retain(|card| card.tool.is_none());
            self.items.extend(ending(reason));
            self.turns
                .push((*turn, self.turn_first_item..self.items.len()));
        } else if entry.is::<RequestSent>() {
            self.forget_oldest();
            (self.streamed, self.cache_miss) = (false, self.next_cache_miss.take());
        } else if let Some(RequestHeader {
            reason: HeaderReason::Change,
            ..
        }) = entry.get()
        {
            self.next_cache_miss = Some("the model, the prompt or the tools changed");
        } else if let Some(Retry {
            retry,
            max_retries,
            delay_ms,
            failure,
            ..
        }) = entry.get()
        {
            let was_cut = !self.reply.trim().is_empty();
            self.end_stream(now);
            if was_cut {
                self.push(Item::note(
                    Tone::Warning,
                    format!("that reply was cut off, and is asked for again: {failure}"),
                ));
            }
            self.retry = Some(Retrying {
                attempt: format!("retry {retry} of {max_retries}"),
                failure: failure.to_string(),
                due: now.saturating_add_unsigned(*delay_ms),
            });
        } else if entry.is::<ApprovalDecided>() {
            // The time that a person took is not the call's.
            if let Some(card) = self.running.last_mut() {
                card.started = now;
            }
        } else if let Some(Rewound { hidden, shown, .. }) = entry.get() {
            self.undone.extend(hidden);
            self.undone.retain(|turn| !shown.contains(turn));
        } else if let Some(TodosWritten { todos }) = entry.get() {
            let contents = Vec::from_iter(todos.iter().map(|todo| todo.content.clone()));
            let is_new = mem::replace(&mut self.todos, contents) != self.todos;
            self.written = Some(Item::Todos {
                todos: todos.clone(),
                is_new,
            });
        } else if let Some(round) = entry.get::<RoundEnded>() {
            self.push(goal::round(round));
        } else if let Some(report) = entry.get::<Report>() {
            self.push(goal::report(report));
        }
    }

    fn chunk(&mut self, chunk: &Chunk, now: i64) {
        match chunk {
            Chunk::TextDelta { text, .. } => {
                self.end_thought(now);
                self.reply += text;
                if !text.trim().is_empty() {
                    self.end_glances();
                }
            }
            Chunk::ReasoningDelta { text, .. } => {
                self.thought.get_or_insert((String::new(), now)).0 += text
            }
            Chunk::ToolCallDelta {
                name,
                arguments_delta,
                ..
            } => {
                self.end_thought(now);
                let (tool, size) = self.drafting.get_or_insert_default();
                if let Some(name) = name {
                    tool.clone_from(name);
                }
                *size += arguments_delta.len();
            }
            Chunk::BlockStart { .. }
            | Chunk::BlockEnd { .. }
            | Chunk::Usage { .. }
            | Chunk::Finish { .. } => return,
        }
        (self.streamed, self.retry) = (true, None);
    }

    fn message(&mut self, message: &Message) {
        self.in_round |= message.source.parse::<Round>().is_some();
        match &message.source {
            Source::User if self.said.insert(message.id.clone()) => {
                let pictures = message.content.iter().filter_map(|block| match block {
                    Block::Image { attachment } => Some(format!(
                        "\n[image {}x{}]",
                        attachment.width, attachment.height
                    )),
                    _ => None,
                });
                let text = message.text() + &String::from_iter(pictures);
                if !self.has_echoed(&text) {
                    self.push(Item::Said(text));
                }
            }
            Source::Plugin {
                summary: Some(summary),
                ..
            } => self.push(Item::note(Tone::Quiet, summary)),
            _ => {}
        }
    }

    /// A skill's command sends its own line as a message, and that line is on the screen already.
    fn has_echoed(&self, text: &str) -> bool {
        text.starts_with('/') && matches!(self.items.last(), Some(Item::Said(line)) if line == text)
    }

    fn end_stream(&mut self, now: i64) {
        self.end_thought(now);
        self.drafting = None;
        // Even a blank reply is an item, because the printer may have begun on it.
        match mem::take(&mut self.reply) {
            reply if reply.is_empty() => {}
            reply if reply.trim().is_empty() => self.items.push(Item::Reply(reply)),
            reply => self.push(Item::Reply(reply)),
        }
    }

    fn end_thought(&mut self, now: i64) {
        if let Some((text, began)) = self
            .thought
            .take()
            .filter(|(text, _)| !text.trim().is_empty())
        {
            self.push(Item::Thought {
                text,
                millis: now - began,
            });
        }
    }

    fn end_glances(&mut self) {
        if !self.glances.is_empty() {
            self.items.push(Item::Glances(mem::take(&mut self.glances)));
        }
    }
}

/// What the user must know of how a turn ended.
fn ending(ending: &Ending) -> Option<Item> {
    let warn = |text: &str| Some(Item::note(Tone::Warning, text));
    match ending {
        Ending::Completed => None,
        Ending::Blocked(rejection) => warn(&rejection.message),
        Ending::MaxTokens => {
            warn("the reply stopped at the output limit; say \"continue\" for the rest")
        }
        Ending::Interrupted => warn("dsh ended in the middle of this turn"),
        Ending::Aborted {
            reason: Cause::Hook { reason },
        } => warn(&format!("stopped: {reason}")),
        Ending::Aborted { .. } => warn("stopped"),
        Ending::Error { error } => Some(failure(error)),
    }
}

pub fn failure(failure: &Failure) -> Item {
    let about_key = [
        code::AUTH,
        code::MISSING_CREDENTIAL,
        code::INVALID_CREDENTIAL,
    ]
    .contains(&&*failure.code);
    let advice = if about_key {
        "\n/login takes a new key"
    } else {
        ""
    };
    Item::note(Tone::Error, format!("{failure}{advice}"))
}

#[test]
fn a_long_transcript_forgets_its_start_and_prints_each_item_once() {
    let (mut transcript, mut printer) = (Transcript::default(), crate::view::Printer::default());
    for n in 0..200 {
        transcript.push(Item::Thought {
            text: "x".repeat(64 << 10),
            millis: 0,
        });
        transcript.push(Item::note(Tone::Plain, format!("note {n}")));
        transcript.forget_oldest();
        let printed = Vec::from_iter(
            printer
                .advance(&transcript, 80)
                .iter()
                .map(ToString::to_string),
        );
        let notes = printed
            .iter()
            .map(|row| row.trim())
            .filter(|row| row.starts_with("note"));
        assert_eq!(Vec::from_iter(notes), [format!("note {n}")]);
    }
    assert_eq!((transcript.items.len(), transcript.forgotten), (128, 272));
}
