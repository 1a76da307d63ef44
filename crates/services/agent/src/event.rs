//! The `agent/*` events. Each is dispatched in its agent's scope.

use std::sync::Arc;

use dsh_llm::{CallConfig, Failure, Message};
use dsh_runtime::{Emit, Serial, Waterfall};
use dsh_session::record::{Cause, Rejection, Step};

use crate::{Agent, Assembly, CancellationToken, Queue, Status};

/// Makes events of types that have an `agent` field: `agent_events! { Created = "agent/created" }`.
#[macro_export]
macro_rules! agent_events {
    ($($event:ty = $name:literal),+ $(,)?) => {
        $(impl dsh_runtime::Event for $event {
            const NAME: &'static str = $name;

            fn scope(&self) -> Option<&dsh_runtime::Scope> {
                Some(self.agent.scope())
            }
        })+
    };
}

agent_events! {
    Created = "agent/created",
    SessionStarted = "agent/session-start",
    Disposed = "agent/disposed",
    StatusChanged = "agent/status",
    Cancelled = "agent/cancelled",
    Failed = "agent/error",
    InboxChanged = "agent/inbox",
    Assembling = "system-prompt/assemble",
    PreStep = "agent/pre-step",
    Routing = "agent/request",
    RequestFailed = "agent/request-error",
    CallCut = "agent/call-cut",
    TurnStopping = "agent/turn-stopping",
}

/// The end of the setup window: listeners may still append and register. A failure undoes it all.
pub struct Created {
    pub agent: Arc<Agent>,
    pub start: Start,
}

impl Serial for Created {
    type Output = std::convert::Infallible;
}

/// The agent is published and ready for input.
pub struct SessionStarted {
    pub agent: Arc<Agent>,
    pub start: Start,
}

impl Emit for SessionStarted {}

/// Where an agent's session came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Startup,
    Resume,
    Fork,
}

/// The agent is gone.
pub struct Disposed {
    pub agent: Arc<Agent>,
}

impl Emit for Disposed {}

/// The agent began or stopped working. A status never repeats.
pub struct StatusChanged {
    pub agent: Arc<Agent>,
    pub status: Status,
}

impl Emit for StatusChanged {}

/// Someone told the agent to stop, whether or not it was working.
pub struct Cancelled {
    pub agent: Arc<Agent>,
    pub cause: Cause,
}

impl Emit for Cancelled {}

/// A turn ended in an error.
pub struct Failed {
    pub agent: Arc<Agent>,
    pub failure: Failure,
}

impl Emit for Failed {}

/// A message joined or left a queue.
pub struct InboxChanged {
    pub agent: Arc<Agent>,
    pub queue: Queue,
    pub message: Arc<Message>,
    pub change: Change,
}

impl Emit for InboxChanged {}

/// What happened to a queued message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Inserted,
    Claimed,
    Discarded,
}

/// The system prompt and tools of a step. Edit `assembly` on the way in, or the result on the
/// way out.
pub struct Assembling {
    pub agent: Arc<Agent>,
    pub assembly: Assembly,
}

impl Waterfall for Assembling {
    type Output = Assembly;
}

/// A step is about to begin with these messages.
///
/// Change history (as compaction does) before `next`, and add context after it: then context is
/// always chosen for the history that the model will get.
pub struct PreStep {
    pub agent: Arc<Agent>,
    pub messages: Vec<Arc<Message>>,
    pub at: Step,
    pub cancel: CancellationToken,
}

impl Waterfall for PreStep {
    type Output = Admission;
}

/// Whether a step may begin.
#[derive(Debug)]
pub enum Admission {
    Enter(Vec<Arc<Message>>),
    /// Drops the messages and ends the turn as blocked.
    Reject(Rejection),
}

impl Admission {
    /// Adds context after the step's other messages, unless the step was rejected.
    pub fn with(mut self, context: impl IntoIterator<Item = Arc<Message>>) -> Self {
        if let Self::Enter(messages) = &mut self {
            messages.extend(context);
        }
        self
    }
}

/// Picks the model and its settings. It is also asked outside turns, so listeners only answer.
pub struct Routing {
    pub agent: Arc<Agent>,
    pub config: CallConfig,
}

impl Waterfall for Routing {
    type Output = CallConfig;
}

/// A step's request failed. Unless a listener recovers, the turn ends with the failure.
pub struct RequestFailed {
    pub agent: Arc<Agent>,
    pub at: Step,
    pub provider: String,
    pub failure: Failure,
    pub cancel: CancellationToken,
}

impl Waterfall for RequestFailed {
    type Output = Recovery;
}

/// What to do about a failed request.
#[derive(Debug)]
pub enum Recovery {
    /// Build it again from the log, in the same step.
    Retry,
    /// End the step and begin another. After history has changed, this lets `agent/pre-step`
    /// listeners bring back the context that the model must have.
    NextStep,
    Fail(Failure),
}

/// The output limit cut a reply that had begun a call, so none of its calls ran. A listener that
/// answers with a message for the model keeps the turn going.
pub struct CallCut {
    pub agent: Arc<Agent>,
    pub at: Step,
}

impl Serial for CallCut {
    type Output = Arc<Message>;
}

/// The turn has nothing left to do. A listener that steers keeps it going.
pub struct TurnStopping {
    pub agent: Arc<Agent>,
    pub turn: u32,
    pub cancel: CancellationToken,
}

impl Serial for TurnStopping {
    type Output = std::convert::Infallible;
}
