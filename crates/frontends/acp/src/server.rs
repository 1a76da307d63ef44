//! The protocol's methods.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use agent_client_protocol::{
    Error,
    schema::ProtocolVersion,
    v1::{Responder, schema as wire, schema::ClientRequest},
};
use dsh_agent::{Agent, Agents, Blueprint, Seed};
use dsh_frontend::Launch;
use dsh_interaction::{Commands, Level, Notice};
use dsh_runtime::{Ctx, Fault, Result, describe};
use dsh_session::SessionStore;
use dsh_tools::{McpServers, Tools};
use dsh_trust::Trust;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Client, ask, prompt::Conversation, update::Updates};

pub struct Server {
    ctx: Ctx,
    agents: Arc<Agents>,
    commands: Arc<Commands>,
    tools: Arc<Tools>,
    conversations: Mutex<HashMap<wire::SessionId, Arc<Conversation>>>,
    /// Whether the client can show a notice as such.
    shows_notices: AtomicBool,
}

impl Server {
    pub fn new(ctx: &Ctx) -> Result<Self> {
        Ok(Self {
            ctx: ctx.clone(),
            agents: ctx.require()?,
            commands: ctx.require()?,
            tools: ctx.require()?,
            conversations: Mutex::default(),
            shows_notices: false.into(),
        })
    }

    /// Answers on a task of its own, because the connection reads nothing while a handler runs.
    pub fn accept(
        self: &Arc<Self>,
        request: ClientRequest,
        responder: Responder,
        client: Client,
    ) -> Result<(), Error> {
        if let ClientRequest::PromptRequest(request) = request {
            // The prompt is claimed here, so that a cancel right behind it finds it.
            return match self
                .conversation(&request.session_id)
                .and_then(|it| it.claim())
            {
                Ok(prompt) => client.spawn(async move {
                    responder.respond_with_result(prompt.run(request.prompt).await.map(reply))
                }),
                Err(error) => responder.respond_with_error(error),
            };
        }
        let this = self.clone();
        client.clone().spawn(async move {
            let mut opened = None;
            responder.respond_with_result(this.answer(request, &client, &mut opened).await)?;
            // A client learns of a session from the response, and drops what comes before it.
            if let Some(conversation) = opened {
                this.greet(&conversation);
            }
            Ok(())
        })
    }

    pub fn cancel(&self, id: &wire::SessionId) {
        if let Ok(conversation) = self.conversation(id) {
            conversation.cancel();
        }
    }

    pub fn cancel_all(&self) {
        let conversations = Vec::from_iter(self.conversations.lock().values().cloned());
        conversations.iter().for_each(|it| it.cancel());
    }

    /// Notices belong to no session, so all get them. Standard error is the editor's log.
    pub fn notice(&self, notice: &Notice) {
        _ = writeln!(io::stderr(), "dsh: {}", dsh_text::clean(&notice.text));
        for conversation in self.conversations.lock().values() {
            self.show(conversation, notice);
        }
    }

    async fn answer(
        &self,
        request: ClientRequest,
        client: &Client,
        opened: &mut Option<Arc<Conversation>>,
    ) -> Result<Value, Error> {
        match request {
            ClientRequest::InitializeRequest(request) => Ok(reply(self.initialize(&request))),
            ClientRequest::AuthenticateRequest(_) => Ok(json!({})),
            ClientRequest::NewSessionRequest(request) => {
                let seed = Seed::New(folder(&request.cwd)?);
                let conversation =
                    opened.insert(self.open(seed, request.mcp_servers, client).await?);
                Ok(reply(wire::NewSessionResponse::new(
                    conversation.updates.id.clone(),
                )))
            }
            ClientRequest::LoadSessionRequest(request) => {
                let conversation = opened.insert(
                    self.reopen(&request.session_id, request.mcp_servers, client)
                        .await?,
                );
                conversation
                    .updates
                    .replay(&conversation.agent, &*self.store()?)
                    .await
                    .map_err(internal)?;
                Ok(json!({}))
            }
            ClientRequest::ResumeSessionRequest(request) => {
                *opened = Some(
                    self.reopen(&request.session_id, request.mcp_servers, client)
                        .await?,
                );
                Ok(json!({}))
            }
            ClientRequest::ListSessionsRequest(request) => {
                self.list(request.cwd.as_deref()).await.map(reply)
            }
            ClientRequest::CloseSessionRequest(request) => {
                let conversation = self.conversation(&request.session_id)?;
                self.conversations.lock().remove(&request.session_id);
                conversation.cancel();
                conversation.agent.dispose().await;
                Ok(json!({}))
            }
            _ => Err(Error::method_not_found()),
        }
    }

    fn initialize(&self, request: &wire::InitializeRequest) -> wire::InitializeResponse {
        let client = request.client_capabilities.session.as_ref();
        self.shows_notices
            .store(client.is_some_and(|it| it.notices.is_some()), Relaxed);
        let sessions = wire::SessionCapabilities::new()
            .list(wire::SessionListCapabilities::new())
            .resume(wire::SessionResumeCapabilities::new())
            .close(wire::SessionCloseCapabilities::new());
        let capabilities = wire::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(
                wire::PromptCapabilities::new()
                    .embedded_context(true)
                    .image(true),
            )
            .mcp_capabilities(wire::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        wire::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(wire::Implementation::new("dsh", env!("CARGO_PKG_VERSION")))
    }

    async fn open(
        &self,
        seed: Seed,
        servers: Vec<wire::McpServer>,
        client: &Client,
    ) -> Result<Arc<Conversation>, Error> {
        let launch = self
            .ctx
            .require::<Launch>()
            .map_err(Error::into_internal_error)?;
        let preset = launch
            .preset
            .clone()
            .filter(|_| matches!(seed, Seed::New(_)));
        let setup = async |agent: Arc<Agent>| self.attach(&agent, servers);
        let agent = self
            .agents
            .create_with(
                Blueprint {
                    preset,
                    ..seed.into()
                },
                setup,
            )
            .await
            .map_err(internal)?;
        let updates = Arc::new(Updates::new(client.clone(), agent.id(), self.tools.clone()));
        updates
            .follow(&agent)
            .and_then(|()| ask::answer_for(&agent, &updates))
            .map_err(internal)?;
        let conversation = Arc::new(Conversation::new(agent, updates, self.commands.clone()));
        self.conversations
            .lock()
            .insert(conversation.updates.id.clone(), conversation.clone());
        Ok(conversation)
    }

    async fn reopen(
        &self,
        id: &wire::SessionId,
        servers: Vec<wire::McpServer>,
        client: &Client,
    ) -> Result<Arc<Conversation>, Error> {
        if let Ok(open) = self.conversation(id) {
            return Ok(open);
        }
        // This code lets a client fall back to a new session, as for one that never had a prompt.
        let missing =
            |fault: Fault| Error::new(wire::ErrorCode::ResourceNotFound, describe(&*fault));
        let id = self.store()?.find(&id.0).await.map_err(missing)?;
        self.open(Seed::Resume(id), servers, client).await
    }

    /// Gives the client's MCP servers to this agent alone.
    fn attach(&self, agent: &Arc<Agent>, servers: Vec<wire::McpServer>) -> Result {
        for server in servers {
            let (name, entry) = match server {
                wire::McpServer::Stdio(it) => {
                    let env =
                        Value::from_iter(it.env.into_iter().map(|pair| (pair.name, pair.value)));
                    (
                        it.name,
                        json!({ "command": it.command, "args": it.args, "env": env }),
                    )
                }
                wire::McpServer::Http(it) => {
                    let headers = Value::from_iter(
                        it.headers.into_iter().map(|pair| (pair.name, pair.value)),
                    );
                    (it.name, json!({ "url": it.url, "headers": headers }))
                }
                _ => return Err("MCP servers must use stdio or streamable HTTP".into()),
            };
            match agent.ctx.get::<dyn McpServers>() {
                Some(mcp) => mcp.attach(agent, &name, entry)?,
                None => Notice::warn(
                    &self.ctx,
                    format!("the MCP server {name} was not started: the `mcp` row is disabled"),
                ),
            }
        }
        Ok(())
    }

    fn greet(&self, conversation: &Conversation) {
        let commands =
            self.commands
                .list(&conversation.agent)
                .into_iter()
                .map(|(name, command)| {
                    let input = (!command.usage.is_empty())
                        .then(|| wire::UnstructuredCommandInput::new(&command.usage));
                    wire::AvailableCommand::new(&*name, &command.about)
                        .input(input.map(wire::AvailableCommandInput::Unstructured))
                });
        let commands = wire::AvailableCommandsUpdate::new(commands.collect());
        conversation
            .updates
            .send(wire::SessionUpdate::AvailableCommandsUpdate(commands));
        if let Some(text) = self
            .ctx
            .get::<Trust>()
            .and_then(|trust| trust.project(conversation.agent.cwd()).warning())
        {
            self.show(
                conversation,
                &Notice {
                    level: Level::Warning,
                    text,
                },
            );
        }
    }

    /// A client that has no place for notices still gets the warnings.
    fn show(&self, conversation: &Conversation, Notice { level, text }: &Notice) {
        let severity = match level {
            Level::Info => wire::NoticeSeverity::Info,
            Level::Warning => wire::NoticeSeverity::Warning,
        };
        if self.shows_notices.load(Relaxed) {
            conversation
                .updates
                .send(wire::SessionUpdate::Notice(wire::Notice::new(
                    severity, text,
                )));
        } else if *level == Level::Warning {
            conversation.updates.aside(text);
        }
    }

    async fn list(&self, cwd: Option<&Path>) -> Result<wire::ListSessionsResponse, Error> {
        let cwd = cwd.map(folder).transpose()?;
        let summaries = self.store()?.list(cwd.as_deref()).await.map_err(internal)?;
        let sessions = summaries.into_iter().map(|summary| {
            let updated = jiff::Timestamp::from_millisecond(summary.updated_at)
                .ok()
                .map(|time| time.to_string());
            wire::SessionInfo::new(summary.id.to_string(), summary.cwd)
                .title(summary.gist.title)
                .updated_at(updated)
        });
        Ok(wire::ListSessionsResponse::new(sessions.collect()))
    }

    fn conversation(&self, id: &wire::SessionId) -> Result<Arc<Conversation>, Error> {
        self.conversations.lock().get(id).cloned().ok_or_else(|| {
            Error::new(
                wire::ErrorCode::InvalidParams,
                format!("session {id} is not open"),
            )
        })
    }

    fn store(&self) -> Result<Arc<dyn SessionStore>, Error> {
        self.ctx
            .get()
            .ok_or_else(|| internal("sessions are not stored".into()))
    }
}

/// Editors show an error's message and hide its data, so the cause goes in the message.
pub fn internal(fault: Fault) -> Error {
    Error::new(wire::ErrorCode::InternalError, describe(&*fault))
}

fn folder(cwd: &Path) -> Result<PathBuf, Error> {
    let real = cwd
        .canonicalize()
        .ok()
        .filter(|real| cwd.is_absolute() && real.is_dir());
    real.ok_or_else(|| {
        Error::new(
            wire::ErrorCode::InvalidParams,
            format!(
                "cwd must be the absolute path of a folder: {}",
                cwd.display()
            ),
        )
    })
}

fn reply(response: impl Serialize) -> Value {
    json!(response)
}
