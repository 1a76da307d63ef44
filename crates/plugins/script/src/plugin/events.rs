//! The events that scripts can hear. An event that is not in [`EVENTS`] does not exist for them.
//!
//! A script gets a copy of some plain fields, never the event. What it answers can only narrow: it
//! may deny a call but not allow one, and what it adds is marked as a plugin's, not a human's.

use std::sync::Arc;

use dsh_agent::{
    CancellationToken, Status,
    event::{Admission, PreStep, SessionStarted, StatusChanged},
};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Effect, Emit, Event, Next, Result, RuntimeError, Waterfall};
use dsh_session::{Appended, record::AssistantChunk};
use dsh_tools::{
    Call, Output,
    event::{Finished, PostExecute, PreExecute},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Callback, bridge::MAX_PROMPT_BYTES, patiently};
use crate::{engine::ScriptError, typescript::type_for};

/// One event as scripts see it.
pub struct Bridged {
    pub name: &'static str,
    pub about: &'static str,
    /// The type of a listener, made from the types that cross the bridge.
    pub signature: fn() -> String,
    listen: fn(&Ctx, Callback) -> Result<Effect, RuntimeError>,
}

pub const EVENTS: &[Bridged] = &[
    observed::<SessionStarted>("A session is ready for input."),
    observed::<StatusChanged>("An agent began or stopped working."),
    observed::<Appended>("An entry joined the session log. Streamed chunks are left out."),
    observed::<Finished>("A tool call has its final result."),
    answered::<PreStep>("A model request is next. `context` is added as a message."),
    answered::<PreExecute>(
        "A tool is about to run. Deny it, ask the user, or return nothing. A throw denies it.",
    ),
    answered::<PostExecute>(
        "A tool has run. `text` replaces its result; `context` follows it as a message. A throw withholds it.",
    ),
];

/// Subscribes a plugin's function to the event of this name.
pub fn listen(ctx: &Ctx, name: &str, listener: Callback) -> Result<Effect> {
    let unknown = || {
        let known = Vec::from_iter(EVENTS.iter().map(|event| event.name));
        format!(
            "scripts cannot listen to `{name}`; the events are {}",
            known.join(", ")
        )
    };
    let event = EVENTS
        .iter()
        .find(|event| event.name == name)
        .ok_or_else(unknown)?;
    Ok((event.listen)(ctx, listener)?)
}

/// A notification that scripts are told of, a moment later.
trait Observed: Emit {
    type Payload: Serialize + JsonSchema;

    fn payload(&self) -> Option<Self::Payload>;
}

/// A waterfall in which scripts have a say.
pub trait Answered: Waterfall {
    type Payload: JsonSchema;
    type Answer: JsonSchema;

    fn consult(
        self,
        next: Next<Self>,
        listener: Callback,
    ) -> impl Future<Output = Result<Self::Output>> + Send;
}

const fn observed<E: Observed>(about: &'static str) -> Bridged {
    Bridged {
        name: <E as Event>::NAME,
        about,
        signature: || format!("(event: {}) => void", type_for::<E::Payload>()),
        listen: |ctx, listener| {
            ctx.on(move |event: &E| {
                event
                    .payload()
                    .into_iter()
                    .for_each(|payload| listener.observe(payload))
            })
        },
    }
}

const fn answered<E: Answered>(about: &'static str) -> Bridged {
    Bridged {
        name: <E as Event>::NAME,
        about,
        signature: || {
            format!(
                "async (event: {}) => void | {}",
                type_for::<E::Payload>(),
                type_for::<E::Answer>()
            )
        },
        listen: |ctx, listener| {
            ctx.around(move |event: E, next| event.consult(next, listener.clone()))
        },
    }
}

impl Callback {
    /// The listener's answer, if it gave one.
    pub async fn consult<A: DeserializeOwned>(
        &self,
        payload: impl Serialize,
        cancel: &CancellationToken,
    ) -> Result<Option<A>, String> {
        let answer = cancel
            .run_until_cancelled(patiently(self.invoke(payload)))
            .await;
        let failed = |error| format!("plugin {} failed: {error}", self.bridge.name);
        answer
            .unwrap_or_else(|| Err(ScriptError::interrupted()))
            .map_err(failed)
    }

    /// It stays in the conversation, so a long one is cut.
    pub fn context(&self, mut text: String) -> Arc<Message> {
        if text.len() > MAX_PROMPT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_PROMPT_BYTES));
            text += &format!("\n[cut at {} KiB]", MAX_PROMPT_BYTES >> 10);
        }
        Message::context(&format!("script:{}", self.bridge.name), text)
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SessionPayload {
    session_id: String,
    cwd: String,
}

impl Observed for SessionStarted {
    type Payload = SessionPayload;

    fn payload(&self) -> Option<SessionPayload> {
        Some(SessionPayload {
            session_id: self.agent.id().to_string(),
            cwd: self.agent.cwd().to_string_lossy().into(),
        })
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StatusPayload {
    session_id: String,
    #[schemars(extend("enum" = ["running", "idle"]))]
    status: &'static str,
}

impl Observed for StatusChanged {
    type Payload = StatusPayload;

    fn payload(&self) -> Option<StatusPayload> {
        let status = match self.status {
            Status::Running => "running",
            Status::Idle => "idle",
        };
        Some(StatusPayload {
            session_id: self.agent.id().to_string(),
            status,
        })
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EntryPayload {
    session_id: String,
    seq: u64,
    r#type: String,
    data: Value,
}

impl Observed for Appended {
    type Payload = EntryPayload;

    fn payload(&self) -> Option<EntryPayload> {
        let Self { session, entry } = self;
        if entry.is::<AssistantChunk>() {
            return None;
        }
        let mut json = Vec::new();
        entry.data.write_json(&mut json).ok()?;
        let data = serde_json::from_slice(&json).ok()?;
        Some(EntryPayload {
            session_id: session.id().to_string(),
            seq: entry.seq,
            r#type: entry.data.kind().into(),
            data,
        })
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallPayload {
    session_id: String,
    call_id: String,
    name: String,
    arguments: Arc<Value>,
}

impl From<&Call> for CallPayload {
    fn from(call: &Call) -> Self {
        Self {
            session_id: call.agent.id().to_string(),
            call_id: call.id.to_string(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResultPayload {
    #[serde(flatten)]
    call: CallPayload,
    is_error: bool,
    text: String,
}

impl ResultPayload {
    pub fn new(call: &Call, output: &Output) -> Self {
        Self {
            call: call.into(),
            is_error: output.error.is_some(),
            text: output.to_text(),
        }
    }
}

impl Observed for Finished {
    type Payload = ResultPayload;

    fn payload(&self) -> Option<ResultPayload> {
        (!self.output.is_relayed).then(|| ResultPayload::new(&self.call, &self.output))
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepPayload {
    session_id: String,
    turn: u32,
    step: u32,
    /// What the user just wrote, if anything.
    input: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "nothing, or {context}")]
pub struct Addition {
    context: String,
}

impl Answered for PreStep {
    type Payload = StepPayload;
    type Answer = Addition;

    async fn consult(self, next: Next<Self>, listener: Callback) -> Result<Admission> {
        let input = self
            .messages
            .iter()
            .filter(|it| it.is_human())
            .map(|it| it.text())
            .collect();
        let payload = StepPayload {
            session_id: self.agent.id().to_string(),
            turn: self.at.turn,
            step: self.at.step,
            input,
        };
        let cancel = self.cancel.clone();
        let mut admission = next.run(self).await?;
        if let Admission::Enter(messages) = &mut admission {
            match listener.consult::<Addition>(payload, &cancel).await {
                Ok(addition) => messages.extend(addition.map(|it| listener.context(it.context))),
                Err(_) if cancel.is_cancelled() => {}
                // The step goes on, or a broken plugin would keep the user from being heard.
                Err(why) => listener.bridge.report(&why),
            }
        }
        Ok(admission)
    }
}
