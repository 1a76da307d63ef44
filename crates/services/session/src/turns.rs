use std::sync::Arc;

use dsh_llm::{Block, CallId, Message};

use crate::{Entry, Fold, Gist, Payload, SurfaceOp, history::require, record::*};

/// Where the log stands among turns, steps and calls; it also holds them to their nesting.
#[derive(Default)]
pub struct Turns {
    /// How many turns have begun.
    pub count: u32,
    /// Whether the last of them is still going.
    pub open: bool,
    /// How the last finished turn ended.
    pub ending: Option<Ending>,
    /// The newest reply of the last turn that had any text.
    pub reply: Option<Arc<Message>>,
    /// Whether a human's message entered the last turn.
    pub heard_human: bool,
    steps: u32,
    step: Option<Step>,
    /// The open step's calls that have no result, each with whether it has started.
    unanswered: Vec<(CallId, bool)>,
    seeded: bool,
}

impl Turns {
    /// The open step.
    pub fn step(&self) -> Option<Step> {
        self.step
    }

    /// The records that close whatever is open, telling the model the truth about each call.
    pub fn closers(&self, reason: Ending) -> Vec<Arc<dyn Payload>> {
        let mut closers = Vec::<Arc<dyn Payload>>::new();
        if let Some(at) = self.step {
            for (id, started) in &self.unanswered {
                let (code, text) = if *started {
                    OUTCOME_UNKNOWN
                } else {
                    NOT_STARTED
                };
                let error = Some(ErrorInfo { code: code.into() });
                closers.push(Arc::new(ToolResult::new(
                    at,
                    id.clone(),
                    vec![Block::text(text)],
                    error,
                )));
            }
            closers.push(Arc::new(StepEnd(at)));
        }
        if self.open {
            closers.push(Arc::new(TurnEnd {
                turn: self.count,
                reason,
            }));
        }
        closers
    }

    /// Whether the last entry is a `session/end-seed`.
    pub(crate) fn seeded(&self) -> bool {
        self.seeded
    }

    fn in_step(&self, at: Step) -> Result<(), String> {
        require(self.step == Some(at), "it names a step that is not open")
    }

    fn awaits(&self, id: &CallId) -> Result<(), String> {
        require(
            self.unanswered.iter().any(|(each, _)| each == id),
            "no call of this step waits under that id",
        )
    }
}

const NOT_STARTED: (&str, &str) = (
    "TOOL_NOT_STARTED",
    "Error: interrupted before this call started. It never ran; call it again if it is still needed.",
);
const OUTCOME_UNKNOWN: (&str, &str) = (
    "TOOL_OUTCOME_UNKNOWN",
    "Error: interrupted while this call ran, so its outcome is unknown. Repeat it only if that is harmless; otherwise check what it did, or ask the user.",
);

impl Fold for Turns {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        let between_steps = |turn| self.open && turn == self.count && self.step.is_none();
        if let Some(AssistantChunk { at, .. }) = entry.get() {
            self.in_step(*at)
        } else if let Some(TurnStart { turn }) = entry.get() {
            require(
                !self.open && *turn == self.count + 1,
                "turns count from 1 and do not nest",
            )
        } else if let Some(TurnEnd { turn, .. }) = entry.get() {
            require(
                between_steps(*turn),
                "that turn is not open, or one of its steps is",
            )
        } else if let Some(StepStart(at)) = entry.get() {
            require(
                between_steps(at.turn) && at.step == self.steps + 1,
                "steps count from 1 inside their turn",
            )
        } else if let Some(StepEnd(at)) = entry.get() {
            self.in_step(*at)
                .and(require(self.unanswered.is_empty(), "a call has no result"))
        } else if let Some(AssistantMessage { at, .. }) = entry.get() {
            self.in_step(*at)
                .and(require(self.unanswered.is_empty(), "a call has no result"))
        } else if let Some(RequestSent { at, .. }) = entry.get() {
            self.in_step(*at)
        } else if let Some(ToolCalled { at, call_id, .. }) = entry.get() {
            self.in_step(*at).and(self.awaits(call_id))
        } else if let Some(result) = entry.get::<ToolResult>() {
            let (id, _) = result
                .parts()
                .ok_or("a result holds one tool-result block")?;
            match entry.surface_op {
                Some(SurfaceOp::Replace { .. }) => Ok(()),
                _ => self.in_step(result.at).and(self.awaits(id)),
            }
        } else if entry.is::<UserMessage>() {
            require(
                self.unanswered.is_empty(),
                "it would part a call from its result",
            )
        } else if entry.is::<RequestHeader>() || entry.is::<RequestContext>() {
            require(self.open, "it lies outside a turn")
        } else if entry.is::<Rewound>() {
            require(!self.open, "it lies inside a turn")
        } else {
            Ok(())
        }
    }

    fn summarize(&self, gist: &mut Gist) {
        gist.turns = self.count;
        let reply = self.reply.as_ref().map(|reply| reply.text());
        gist.reply = reply.map(|text| text.trim().chars().take(Gist::REPLY_CHARS).collect());
    }

    fn apply(&mut self, entry: &Entry) {
        self.seeded = entry.is::<EndSeed>();
        if let Some(TurnStart { turn }) = entry.get() {
            *self = Self {
                count: *turn,
                open: true,
                ending: self.ending.take(),
                ..Self::default()
            };
        } else if let Some(TurnEnd { reason, .. }) = entry.get() {
            (self.open, self.ending) = (false, Some(reason.clone()));
        } else if let Some(StepStart(at)) = entry.get() {
            (self.step, self.steps) = (Some(*at), at.step);
        } else if entry.is::<StepEnd>() {
            self.step = None;
        } else if let Some(UserMessage(message)) = entry.get() {
            self.heard_human |= message.is_human();
        } else if let Some(AssistantMessage { message, .. }) = entry.get() {
            self.unanswered
                .extend(message.calls().map(|call| (call.id.clone(), false)));
            if message
                .content
                .iter()
                .any(|block| matches!(block, Block::Text { .. }))
            {
                self.reply = Some(message.clone());
            }
        } else if let Some(ToolCalled { call_id, .. }) = entry.get() {
            if let Some((_, started)) = self
                .unanswered
                .iter_mut()
                .find(|(id, started)| id == call_id && !started)
            {
                *started = true;
            }
        } else if entry.surface_op == Some(SurfaceOp::Append)
            && let Some((id, _)) = entry.get().and_then(ToolResult::parts)
            && let Some(position) = self.unanswered.iter().position(|(each, _)| each == id)
        {
            self.unanswered.remove(position);
        }
    }
}
