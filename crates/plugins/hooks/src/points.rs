//! Ties the hook points of a session, a turn and a prompt to the events that they stand for.

use std::{sync::Arc, time::Duration};

use dsh_agent::{
    Agent, Agents, CancellationToken, PerAgent, Status,
    event::{Admission, Created, PreStep, Start, StatusChanged, TurnStopping},
};
use dsh_goal::Round;
use dsh_interaction::{ApprovalRequest, Asking, Notice};
use dsh_llm::{Message, Purpose, Streaming};
use dsh_runtime::{Ctx, Next, Plugin, Result};
use dsh_session::{History, Surface, Turns, record::Rejection};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    book::Point,
    input::transcript_path,
    runner::Hooks,
    verdict::{Decision, Verdict},
};

/// How long an agent waits for input before its user is notified.
const IDLE_NOTICE: Duration = Duration::from_secs(60);
const AGENT_TYPE: &str = "general-purpose";

#[derive(Clone)]
struct Points {
    ctx: Ctx,
    hooks: Arc<Hooks>,
    states: PerAgent<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Set until the start hooks have run, at the first step.
    start: Option<Start>,
    /// How often Stop hooks have kept this turn going.
    continuations: u32,
    /// The surface's revision when a summary was asked for, until the next step.
    compacted_at: Option<u64>,
}

pub(crate) fn listen(ctx: &Ctx, hooks: &Arc<Hooks>) -> Result {
    let points = Points {
        ctx: ctx.clone(),
        hooks: hooks.clone(),
        states: PerAgent::default(),
    };
    let agents = ctx.require::<Agents>()?;
    let it = points.clone();
    ctx.on_serial(move |event: Arc<Created>| {
        std::future::ready(it.created(&event).map(|()| None))
    })?;
    let it = points.clone();
    ctx.around(move |event, next| it.clone().pre_step(event, next))?;
    let it = points.clone();
    ctx.on_serial(move |event| it.clone().stopping(event))?;
    let it = points.clone();
    ctx.around(move |event, next| it.clone().compacting(agents.clone(), event, next))?;
    let it = points.clone();
    ctx.first().around(move |event: ApprovalRequest, next| {
        it.notify(
            &event.agent,
            "permission_prompt",
            format!("dsh needs your permission to use {}", event.tool_name),
            Duration::ZERO,
        );
        next.run(event)
    })?;
    let it = points.clone();
    ctx.first().around(move |event: Asking, next| {
        it.notify(
            &event.agent,
            "elicitation_dialog",
            "dsh has a question for you".into(),
            Duration::ZERO,
        );
        next.run(event)
    })?;
    ctx.on(move |event: &StatusChanged| {
        if event.status == Status::Idle {
            points.notify(
                &event.agent,
                "idle_prompt",
                "dsh is waiting for your input".into(),
                IDLE_NOTICE,
            );
        }
    })?;
    Ok(())
}

impl Points {
    fn created(&self, Created { agent, start }: &Created) -> Result {
        self.states.get(agent).lock().start = Some(*start);
        // Made before the effect below, so that it is still there when that runs.
        self.hooks.book(agent);
        let (hooks, ending) = (self.hooks.clone(), agent.clone());
        agent.ctx.effect(async move {
            if ending.is_root() {
                _ = hooks
                    .fire(
                        &ending,
                        Point::SessionEnd,
                        &[],
                        |_| json!({ "reason": "other" }),
                        &CancellationToken::new(),
                    )
                    .await;
            }
        })?;
        Ok(())
    }

    async fn pre_step(self, event: PreStep, next: Next<PreStep>) -> Result<Admission> {
        let PreStep { agent, cancel, .. } = &event;
        let state = self.states.get(agent);
        if event.at.step == 1 {
            self.hooks.reload(agent);
            state.lock().continuations = 0;
        }
        let start = state.lock().start.take();
        let mut added = match start {
            Some(Start::Startup) => self.started(agent, "startup", cancel).await?,
            Some(Start::Resume | Start::Fork) => self.started(agent, "resume", cancel).await?,
            None => Vec::new(),
        };
        for message in event.messages.iter().filter(|message| is_prompt(message)) {
            let verdict = self
                .hooks
                .fire(
                    agent,
                    Point::UserPromptSubmit,
                    &[],
                    |_| json!({ "prompt": message.text() }),
                    cancel,
                )
                .await?;
            if verdict.decision == Decision::Deny {
                return Ok(Admission::Reject(Rejection {
                    by: Hooks::NAME.into(),
                    message: verdict.reason(),
                    limit: None,
                }));
            }
            added.extend(verdict.into_messages());
        }
        let (agent, cancel) = (agent.clone(), cancel.clone());
        let admission = next.run(event).await?;
        let compacted_at = state.lock().compacted_at.take();
        if agent.is_root() && compacted_at.is_some_and(|before| before != revision(&agent)) {
            added.extend(self.started(&agent, "compact", &cancel).await?);
        }
        Ok(admission.with(added))
    }

    /// Runs the start hooks, and returns their context.
    async fn started(
        &self,
        agent: &Arc<Agent>,
        source: &str,
        cancel: &CancellationToken,
    ) -> Result<Vec<Arc<Message>>> {
        let (point, name, fields) = if agent.is_root() {
            (Point::SessionStart, source, json!({ "source": source }))
        } else {
            (Point::SubagentStart, AGENT_TYPE, subagent_fields(agent))
        };
        let verdict = self
            .hooks
            .fire(agent, point, &[name.into()], |_| fields.clone(), cancel)
            .await?;
        Ok(verdict.into_messages().collect())
    }

    async fn stopping<T>(self, event: Arc<TurnStopping>) -> Result<Option<T>> {
        let TurnStopping { agent, cancel, .. } = &*event;
        let state = self.states.get(agent);
        let continuations = state.lock().continuations;
        let fields = |_: &mut Verdict| {
            let mut fields = if agent.is_root() {
                json!({})
            } else {
                subagent_fields(agent)
            };
            fields["stop_hook_active"] = (continuations > 0).into();
            fields["last_assistant_message"] = agent
                .session
                .read(|turns: &Turns| turns.reply.as_ref().map(|it| it.text()))
                .into();
            fields
        };
        let point = if agent.is_root() {
            Point::Stop
        } else {
            Point::SubagentStop
        };
        let verdict = self.hooks.fire(agent, point, &[], fields, cancel).await?;
        if verdict.decision != Decision::Deny || cancel.is_cancelled() {
            return Ok(None);
        }
        if continuations < self.hooks.config.max_continuations {
            state.lock().continuations += 1;
            agent.steer(Message::notice(
                Hooks::NAME,
                "a Stop hook asks for more",
                format!("A hook says that you are not done: {}", verdict.reason()),
            ))?;
        } else {
            Notice::warn(
                &self.ctx,
                format!(
                    "A Stop hook still objects after {continuations} more tries, so the turn ends: {}",
                    verdict.reason()
                ),
            );
        }
        Ok(None)
    }

    async fn compacting(
        self,
        agents: Arc<Agents>,
        event: Streaming,
        next: Next<Streaming>,
    ) -> Result<dsh_llm::ChunkStream> {
        if event.request.purpose == Purpose::Compaction
            && let Some(agent) = event.request.session.as_ref().and_then(|id| agents.get(id))
            && self.begins_compaction(&agent)
        {
            let trigger = if agent.status() == Status::Idle {
                "manual"
            } else {
                "auto"
            };
            self.hooks
                .fire(
                    &agent,
                    Point::PreCompact,
                    &[trigger.into()],
                    |_| json!({ "trigger": trigger }),
                    &CancellationToken::new(),
                )
                .await?;
        }
        next.run(event).await
    }

    /// One compaction may take several requests.
    fn begins_compaction(&self, agent: &Agent) -> bool {
        let now = revision(agent);
        self.states.get(agent).lock().compacted_at.replace(now) != Some(now)
    }

    /// Runs Notification hooks behind the turn. With a delay, only if nothing happened meanwhile.
    fn notify(&self, agent: &Arc<Agent>, kind: &'static str, message: String, delay: Duration) {
        let names = [kind.to_owned()];
        if !agent.is_root()
            || self
                .hooks
                .book(agent)
                .matching(Point::Notification, &names)
                .next()
                .is_none()
        {
            return;
        }
        let (hooks, waiting, seq) = (
            self.hooks.clone(),
            agent.clone(),
            agent.session.history(History::next_seq),
        );
        _ = agent.ctx.spawn(async move {
            tokio::time::sleep(delay).await;
            if delay.is_zero() || waiting.session.history(History::next_seq) == seq {
                let fields =
                    |_: &mut Verdict| json!({ "message": message, "title": "dsh", "notification_type": kind });
                _ = hooks
                    .fire(
                        &waiting,
                        Point::Notification,
                        &names,
                        fields,
                        &CancellationToken::new(),
                    )
                    .await;
            }
        });
    }
}

/// A goal's round holds what a person typed, and must not slip past a hook that screens prompts.
fn is_prompt(message: &Message) -> bool {
    message.is_human() || message.source.parse::<Round>().is_some()
}

fn revision(agent: &Agent) -> u64 {
    agent.session.read(Surface::revision)
}

fn subagent_fields(agent: &Agent) -> Value {
    json!({
        "agent_id": agent.id(),
        "agent_type": AGENT_TYPE,
        "agent_transcript_path": transcript_path(agent),
    })
}
