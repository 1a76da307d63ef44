//! Listens to the runtime, and queues what it hears for the loop.

use std::sync::atomic::{AtomicU64, Ordering};

use dsh_agent::event::{Failed, StatusChanged};
use dsh_delegation::{SubagentEnded, SubagentStarted};
use dsh_interaction::{Approval, ApprovalRequest, Asking, Level, Notice};
use dsh_llm::{CallConfig, CallId, ModelInfo, SessionId};
use dsh_runtime::{Ctx, Result};
use dsh_session::record::Ending;
use dsh_session::{Appended, Entry, Turns, now};
use dsh_tools::event::Progress;
use tokio::sync::{mpsc, oneshot};

use crate::state::{self, Action, Event, PromptId, Reply, Subagent};
use crate::widgets::item::{Item, Tone};
use crate::widgets::question::Questions;

/// A running card shows a few lines, so a flood of output is not worth parsing whole.
const PROGRESS_BYTES: usize = 2 << 10;

pub enum Message {
    Event(Event),
    Do(Action),
    Notice(Item),
    /// Sends text as if the user had typed it.
    Submit(String),
    Logged(SessionId, Entry),
    Ask(PromptId, Request, oneshot::Sender<Reply>),
    Route(CallConfig, ModelInfo),
    /// A service's answer has changed, so the screen may have to.
    Changed,
}

pub enum Request {
    Approval {
        tool: String,
        call: Option<CallId>,
        parts: Vec<(&'static str, String)>,
    },
    Questions(Box<Questions>),
}

pub struct Mailbox {
    pub sender: Sender,
    pub receiver: mpsc::UnboundedReceiver<Message>,
}

#[derive(Clone)]
pub struct Sender(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn listen(ctx: &Ctx) -> Result<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let sender = Sender(sender);
        sender.forward(ctx, |Appended { session, entry }| {
            Some(Message::Logged(session.id().clone(), entry.clone()))
        })?;
        sender.forward(ctx, |_: &StatusChanged| Some(Message::Changed))?;
        sender.forward(ctx, |_: &dsh_jobs::Changed| Some(Message::Changed))?;
        sender.forward(ctx, |Notice { level, text }| {
            let tone = if *level == Level::Info {
                Tone::Quiet
            } else {
                Tone::Warning
            };
            Some(Message::Notice(Item::note(tone, text)))
        })?;
        sender.forward(ctx, |progress: &Progress| {
            let text = &progress.text;
            let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(PROGRESS_BYTES))..];
            let event = || Event::Progress(progress.call_id.clone(), tail.to_owned()).into();
            progress.agent.is_root().then(event)
        })?;
        sender.forward(ctx, |Failed { agent, failure }| {
            // A failure that ended a turn is shown from the log.
            let ending = agent.session.read(|turns: &Turns| turns.ending.clone());
            let is_logged = matches!(&ending, Some(Ending::Error { error }) if error == failure);
            (agent.is_root() && !is_logged).then(|| Event::Show(state::failure(failure)).into())
        })?;
        sender.forward(ctx, |started: &SubagentStarted| {
            let subagent = Subagent {
                id: (*started.id).into(),
                session: started.child.as_ref().map(|child| child.id().clone()),
                call: started.call_id.clone(),
                label: started.label.clone(),
                began: now(),
                doing: "".into(),
            };
            Some(Event::SubagentStarted(subagent).into())
        })?;
        sender.forward(ctx, |SubagentEnded { id, stop, .. }| {
            Some(Event::SubagentEnded((**id).into(), *stop).into())
        })?;

        let approvals = sender.clone();
        ctx.around(move |request: ApprovalRequest, _| approvals.clone().approve(request))?;
        let questions = sender.clone();
        ctx.around(move |asking: Asking, _| questions.clone().answer(asking))?;
        Ok(Self { sender, receiver })
    }
}

impl Sender {
    /// Once the loop has ended there is nobody to tell.
    pub fn send(&self, message: impl Into<Message>) {
        _ = self.0.send(message.into());
    }

    pub fn note(&self, tone: Tone, text: impl Into<String>) {
        self.send(Event::Show(Item::note(tone, text)));
    }

    fn forward<E: dsh_runtime::Emit>(
        &self,
        ctx: &Ctx,
        translate: fn(&E) -> Option<Message>,
    ) -> Result {
        let sender = self.clone();
        ctx.on(move |event| {
            if let Some(message) = translate(event) {
                sender.send(message);
            }
        })?;
        Ok(())
    }

    /// Puts a prompt on the screen until it is answered or this future is dropped.
    async fn ask(&self, request: Request) -> Option<Reply> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        struct Withdraw<'a>(&'a Sender, PromptId);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.send(Event::Withdrawn(self.1));
            }
        }
        let prompt = Withdraw(self, NEXT.fetch_add(1, Ordering::Relaxed));
        let (reply, replied) = oneshot::channel();
        self.send(Message::Ask(prompt.1, request, reply));
        replied.await.ok()
    }

    async fn approve(self, request: ApprovalRequest) -> Result<Approval> {
        let parts = if request.parts.is_empty() {
            vec![("Why", request.reason)]
        } else {
            request.parts
        };
        let prompt = Request::Approval {
            tool: request.tool_name,
            call: request.call_id,
            parts,
        };
        Ok(match self.ask(prompt).await {
            Some(Reply::Allowed) => Approval::AllowedOnce,
            Some(Reply::Refused(why)) => {
                if let Some(why) = why {
                    request.agent.steer(dsh_llm::Message::human(why))?;
                }
                Approval::Rejected
            }
            Some(Reply::Answers(_)) | None => Approval::Unavailable,
        })
    }

    async fn answer(self, asking: Asking) -> Result<Option<Vec<dsh_interaction::Response>>> {
        let Some(questions) = Questions::new(asking.questions.into(), Vec::new()) else {
            return Ok(Some(Vec::new()));
        };
        match self.ask(Request::Questions(Box::new(questions))).await {
            Some(Reply::Answers(answers)) => Ok(Some(answers)),
            _ => Ok(None),
        }
    }
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl From<Action> for Message {
    fn from(action: Action) -> Self {
        Self::Do(action)
    }
}
