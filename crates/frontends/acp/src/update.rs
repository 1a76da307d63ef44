//! Turns a session's log into `session/update` notifications.

use std::{collections::HashMap, sync::Arc};

use agent_client_protocol::v1::schema::{
    self as wire, SessionUpdate, ToolCallContent, ToolCallStatus, ToolKind,
};
use dsh_agent::Agent;
use dsh_frontend::Activity;
use dsh_goal::{Report, RoundEnded};
use dsh_interaction::{CommandRun, DocumentShown, QuestionsAnswered, Response};
use dsh_llm::{Block, CallId, Chunk, SessionId, text_of};
use dsh_plan::{Progress, Todo, TodosWritten};
use dsh_runtime::Result;
use dsh_session::{
    Appended, Durability, Entry, FileDiff, SessionStore, SurfaceOp, View,
    record::{AssistantChunk, AssistantMessage, Retry, UserMessage},
};
use dsh_tools::{Action, Tools};
use parking_lot::Mutex;

use crate::Client;

pub struct Updates {
    pub client: Client,
    pub id: wire::SessionId,
    tools: Arc<Tools>,
    /// Calls that have no result yet, so that a request for approval can show the whole action.
    running: Mutex<HashMap<CallId, wire::ToolCall>>,
}

impl Updates {
    pub fn new(client: Client, id: &SessionId, tools: Arc<Tools>) -> Self {
        Self {
            client,
            id: id.to_string().into(),
            tools,
            running: Mutex::default(),
        }
    }

    /// Reports the agent's entries from now on, text as it streams.
    pub fn follow(self: &Arc<Self>, agent: &Arc<Agent>) -> Result {
        let (this, weak) = (self.clone(), Arc::downgrade(agent));
        agent.ctx.on(move |Appended { entry, .. }: &Appended| {
            match entry.get::<AssistantChunk>().map(|it| &it.chunk) {
                Some(Chunk::TextDelta { text, .. }) => {
                    this.text(SessionUpdate::AgentMessageChunk, text)
                }
                Some(Chunk::ReasoningDelta { text, .. }) => {
                    this.text(SessionUpdate::AgentThoughtChunk, text)
                }
                Some(_) => {}
                None => {
                    if let Some(agent) = weak.upgrade() {
                        this.report_work(&agent, entry);
                    }
                }
            }
        })?;
        Ok(())
    }

    /// Reports all that the log holds, text as whole messages.
    pub async fn replay(&self, agent: &Agent, store: &dyn SessionStore) -> Result {
        agent.session.flush(Durability::Written).await?;
        let mut visit = |entry: Entry| {
            self.report_message(&entry);
            self.report_work(agent, &entry);
        };
        store.read(agent.id(), &mut visit).await.map(drop)
    }

    /// How a call that is still running was shown.
    pub fn running(&self, id: &CallId) -> Option<wire::ToolCallUpdateFields> {
        self.running
            .lock()
            .get(id)
            .map(|call| wire::ToolCallUpdate::from(call.clone()).fields)
    }

    pub fn send(&self, update: SessionUpdate) {
        // It fails only once the client has gone, which ends the connection anyway.
        _ = self
            .client
            .send_notification(wire::SessionNotification::new(self.id.clone(), update));
    }

    pub fn text(&self, kind: fn(wire::ContentChunk) -> SessionUpdate, text: &str) {
        if !text.is_empty() {
            self.send(kind(wire::ContentChunk::new(text.into())));
        }
    }

    /// A word from dsh itself. It goes among the thoughts, so that it is no part of the answer.
    pub fn aside(&self, text: &str) {
        self.text(
            SessionUpdate::AgentThoughtChunk,
            &format!("dsh: {text}\n\n"),
        );
    }

    /// Says something whose lines and columns must survive the editor's Markdown.
    pub fn verbatim(&self, text: &str) {
        if !text.is_empty() {
            self.text(SessionUpdate::AgentMessageChunk, &fenced(text));
        }
    }

    fn report_message(&self, entry: &Entry) {
        if matches!(entry.surface_op, Some(SurfaceOp::Replace { .. })) {
            return;
        }
        if let Some(CommandRun { name, args, .. }) = entry.get() {
            self.text(
                SessionUpdate::UserMessageChunk,
                format!("/{name} {args}").trim_end(),
            );
        } else if let Some(UserMessage(message)) =
            entry.get().filter(|it: &&UserMessage| it.0.is_human())
        {
            self.text(SessionUpdate::UserMessageChunk, &message.text());
        } else if let Some(DocumentShown { markdown }) = entry.get() {
            self.text(SessionUpdate::AgentMessageChunk, &format!("\n\n{markdown}"));
        } else if let Some(QuestionsAnswered { answers }) = entry.get() {
            self.text(
                SessionUpdate::UserMessageChunk,
                &Response::in_words(answers),
            );
        } else if let Some(AssistantMessage { message, .. }) = entry.get() {
            for block in &message.content {
                match block {
                    Block::Text { text } => self.text(SessionUpdate::AgentMessageChunk, text),
                    Block::Reasoning { text } => self.text(SessionUpdate::AgentThoughtChunk, text),
                    Block::Image { .. } | Block::ToolCall(_) | Block::ToolResult { .. } => {}
                }
            }
        }
    }

    fn report_work(&self, agent: &Agent, entry: &Entry) {
        if let Some(TodosWritten { todos }) = entry.get() {
            self.send(SessionUpdate::Plan(wire::Plan::new(
                todos.iter().map(plan_entry).collect(),
            )));
        }
        if let Some(report) = entry.get::<Report>() {
            self.text(
                SessionUpdate::AgentMessageChunk,
                &format!("\n\n{}", fenced(&report.to_string())),
            );
        }
        let aside = entry
            .get::<Retry>()
            .map(Retry::to_string)
            .or_else(|| entry.get::<RoundEnded>().map(RoundEnded::to_string));
        if let Some(aside) = aside {
            self.aside(&aside);
        }
        match Activity::of(entry) {
            Some(Activity::Called {
                id,
                name,
                arguments,
                ..
            }) => {
                let preview = self.tools.preview(agent, name, &arguments);
                let title = match preview.action {
                    Action::Execute => preview.subject.clone(),
                    _ => format!("{name} {}", preview.subject),
                };
                let file = matches!(preview.action, Action::Read | Action::Edit)
                    .then(|| agent.cwd().join(&preview.subject));
                let source = preview.source.iter();
                let source = source.map(|source| fenced(&dsh_text::reveal(source)).into());
                let diff = preview.diff.iter().flat_map(|diff| changes(agent, diff));
                let call = wire::ToolCall::new(id.to_string(), dsh_text::reveal(&title))
                    .kind(kind(preview.action))
                    .status(ToolCallStatus::InProgress)
                    .content(source.chain(diff).collect())
                    .locations(file.into_iter().map(wire::ToolCallLocation::new).collect())
                    .raw_input(dsh_json::parse::<serde_json::Value>(&arguments).ok());
                self.running.lock().insert(id.clone(), call.clone());
                self.send(SessionUpdate::ToolCall(call));
            }
            Some(Activity::Finished {
                id,
                failed,
                content,
                view,
            }) => {
                self.running.lock().remove(id);
                let failed = failed
                    || matches!(
                        view,
                        Some(View::Command {
                            exit_code: Some(1..),
                            ..
                        })
                    );
                let content = match view {
                    Some(View::Diff(diff)) => changes(agent, diff).collect(),
                    _ => vec![fenced(&dsh_text::clean(&text_of(content))).into()],
                };
                let status = if failed {
                    ToolCallStatus::Failed
                } else {
                    ToolCallStatus::Completed
                };
                let fields = wire::ToolCallUpdateFields::new()
                    .status(status)
                    .content(content);
                self.send(SessionUpdate::ToolCallUpdate(wire::ToolCallUpdate::new(
                    id.to_string(),
                    fields,
                )));
            }
            None => {}
        }
    }
}

fn changes(agent: &Agent, diff: &FileDiff) -> impl Iterator<Item = ToolCallContent> {
    let path = agent.cwd().join(&diff.path);
    diff.hunks.iter().map(move |hunk| {
        let old = Some(hunk.old.clone()).filter(|old| !old.is_empty());
        wire::Diff::new(&path, &hunk.new).old_text(old).into()
    })
}

/// A code block whose fence is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}\n", text.trim_end())
}

fn kind(action: Action) -> ToolKind {
    match action {
        Action::Read => ToolKind::Read,
        Action::Search => ToolKind::Search,
        Action::Edit => ToolKind::Edit,
        Action::Execute => ToolKind::Execute,
        Action::Fetch => ToolKind::Fetch,
        Action::Delegate | Action::Other => ToolKind::Other,
    }
}

fn plan_entry(todo: &Todo) -> wire::PlanEntry {
    let status = match todo.status {
        Progress::Pending => wire::PlanEntryStatus::Pending,
        Progress::InProgress => wire::PlanEntryStatus::InProgress,
        Progress::Completed => wire::PlanEntryStatus::Completed,
    };
    wire::PlanEntry::new(&todo.content, wire::PlanEntryPriority::Medium, status)
}
