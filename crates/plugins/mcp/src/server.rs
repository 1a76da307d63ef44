//! Keeps one server connected, and its list of tools current.

use std::{
    collections::HashSet,
    convert::Infallible,
    fmt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use dsh_agent::CancellationToken;
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Effect, Result, RuntimeError, describe};
use rmcp::{
    Peer, RoleClient,
    model::{CallToolResult, PaginatedRequestParams, Tool},
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    connection::{Client, Listener, Transport},
    entry::{Entry, Origin, Secrets},
    message,
    service::Mcp,
    stdio::Process,
};

/// How long the handshake, and then each listing, may take.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a call waits for a server that is reconnecting.
const RECONNECT_WAIT: Duration = Duration::from_secs(5);
/// How long a server gets to end by itself, or to say why it ended.
const GRACE: Duration = Duration::from_millis(500);
const MAX_TOOLS: usize = 2000;
const MAX_PAGES: usize = 64;
const BROKEN: &str = "the connection broke";

/// What a server is started from. When this changes, it is restarted.
#[derive(Clone, PartialEq)]
pub struct Plan {
    pub entry: Entry,
    pub origin: Origin,
    /// Where its process starts.
    pub folder: PathBuf,
}

pub struct Server {
    pub name: String,
    pub plan: Plan,
    pub started: Instant,
    standing: watch::Sender<Standing>,
    secrets: parking_lot::Mutex<Secrets>,
}

#[derive(Clone, Default)]
pub struct Standing {
    pub state: State,
    /// They outlast a lost connection, so that the model's tools stay as they were.
    pub tools: Arc<[Tool]>,
}

#[derive(Clone, Default)]
pub enum State {
    #[default]
    Starting,
    Connected(Peer<RoleClient>),
    Retrying(String),
    Failed(String),
}

/// How far one connection got.
#[derive(Default)]
struct Link {
    client: Option<Client>,
    /// When its tools were first listed.
    since: Option<Instant>,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.state {
            State::Starting => f.write_str("starting"),
            State::Connected(_) if self.tools.len() == 1 => f.write_str("connected, 1 tool"),
            State::Connected(_) => write!(f, "connected, {} tools", self.tools.len()),
            State::Retrying(why) => write!(f, "reconnecting: {why}"),
            State::Failed(why) => write!(f, "failed: {why}"),
        }
    }
}

impl Server {
    /// Connects in the background. The server ends with `ctx`, with `mcp`, or with the effect.
    pub fn start(
        ctx: &Ctx,
        mcp: &Arc<Mcp>,
        name: String,
        plan: Plan,
    ) -> Result<(Arc<Self>, Effect), RuntimeError> {
        let server = Arc::new(Self {
            name,
            plan,
            started: Instant::now(),
            standing: Default::default(),
            secrets: Default::default(),
        });
        let (stop, (done, ended)) = (
            mcp.stop.child_token(),
            tokio::sync::oneshot::channel::<()>(),
        );
        let stopping = stop.clone();
        let effect = ctx.effect(async move {
            stopping.cancel();
            _ = ended.await;
        })?;
        let (supervised, mcp) = (server.clone(), mcp.clone());
        // Not `ctx.spawn`, which would drop it with no goodbye; the effect above is its owner.
        tokio::spawn(async move {
            supervised.supervise(&mcp, &stop).await;
            drop(done);
        });
        Ok((server, effect))
    }

    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Waits for the end of its first attempt to connect.
    pub async fn settled(&self) {
        _ = self
            .standing
            .subscribe()
            .wait_for(|it| !matches!(it.state, State::Starting))
            .await;
    }

    /// Its connection, or why there is none.
    pub async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let mut standing = self.standing.subscribe();
        let decided = standing.wait_for(|it| match &it.state {
            State::Connected(peer) => !peer.is_transport_closed(),
            State::Failed(_) => true,
            State::Starting | State::Retrying(_) => false,
        });
        _ = timeout(RECONNECT_WAIT, decided).await;
        match self.standing() {
            Standing {
                state: State::Connected(peer),
                ..
            } => Ok(peer),
            other => Err(other.to_string()),
        }
    }

    /// Drops the connection, so that a new one is made.
    pub fn reconnect(&self) {
        self.standing.send_modify(|standing| {
            if let State::Connected(_) = standing.state {
                standing.state = State::Retrying(BROKEN.into());
            }
        });
    }

    /// A server's complaint as one short line with no secret in it.
    pub fn tidy(&self, text: &str) -> String {
        let text = self.secrets.lock().redact(text);
        dsh_text::one_line(&text[..text.floor_char_boundary(600)])
    }

    /// A result without the keys that the server was given.
    pub fn redact(&self, result: CallToolResult) -> serde_json::Result<CallToolResult> {
        let json = serde_json::to_string(&result)?;
        match self.secrets.lock().redact_keys(&json) {
            redacted if redacted == json => Ok(result),
            redacted => serde_json::from_str(&redacted),
        }
    }

    async fn supervise(&self, mcp: &Mcp, stop: &CancellationToken) {
        let (limits, mut attempts) = (&mcp.config.reconnect, 0);
        let last_words = loop {
            let (transport, mut process) = match stop.run_until_cancelled(self.open(mcp)).await {
                None => return,
                Some(Err(fault)) => break self.tidy(&describe(&*fault)),
                Some(Ok(opened)) => opened,
            };
            let mut link = Link::default();
            let lost = self
                .attend(mcp, transport, process.as_mut(), &mut link, stop)
                .await;
            if let Some(process) = process {
                process.stop().await;
            }
            let Some(why) = lost.map(|why| self.tidy(&why)) else {
                return;
            };
            if link
                .since
                .is_some_and(|since| since.elapsed() >= Duration::from_millis(limits.max_delay_ms))
            {
                attempts = 0;
            }
            if attempts == limits.max_attempts {
                break why;
            } else if attempts == 0 {
                Notice::warn(
                    &mcp.ctx,
                    format!("MCP server {}: {why}; trying again", self.name),
                );
            }
            self.standing
                .send_modify(|it| it.state = State::Retrying(why));
            let delay = limits
                .initial_delay_ms
                .saturating_mul(2u64.saturating_pow(attempts))
                .min(limits.max_delay_ms);
            stop.run_until_cancelled(sleep(Duration::from_millis(delay)))
                .await;
            attempts += 1;
        };
        Notice::warn(
            &mcp.ctx,
            format!("MCP server {} is off: {last_words}", self.name),
        );
        self.standing.send_replace(Standing {
            state: State::Failed(last_words),
            tools: Arc::default(),
        });
    }

    async fn open(&self, mcp: &Mcp) -> Result<(Transport, Option<Process>)> {
        let Plan {
            entry,
            origin,
            folder,
        } = &self.plan;
        // Asked at every start, because the agent may have edited the server's script since.
        if *origin == Origin::Project && mcp.trust.project(folder).file(dsh_trust::MCP).is_none() {
            return Err(dsh_trust::LAPSED.into());
        }
        let (mut entry, secrets) = match origin {
            Origin::Editor => (entry.clone(), Secrets::default()),
            Origin::User | Origin::Project => entry.resolve(&mcp.ctx, &mcp.host)?,
        };
        *self.secrets.lock() = secrets;
        // Nobody has vouched for the workspace's files, and this runs outside the sandbox.
        if *origin != Origin::Project && entry.cwd.is_none() && entry.trusts_its_folder() {
            let neutral = mcp.host.home.join("mcp");
            std::fs::create_dir_all(&neutral)?;
            entry.anchor_paths(folder);
            entry.cwd = Some(neutral.to_string_lossy().into());
        }
        Transport::open(entry, folder, &*mcp.processes.0).await
    }

    /// Serves one connection, and says why it was lost. `None` if it was told to stop.
    async fn attend(
        &self,
        mcp: &Mcp,
        transport: Transport,
        process: Option<&mut Process>,
        link: &mut Link,
        stop: &CancellationToken,
    ) -> Option<String> {
        let has_process = process.is_some();
        let mut ended = std::pin::pin!(async {
            match process {
                Some(process) => process.ended().await,
                None => std::future::pending().await,
            }
        });
        let mut lost = tokio::select! {
            () = stop.cancelled() => None,
            why = &mut ended => {
                self.reconnect();
                return Some(why);
            }
            Err(fault) = self.converse(mcp, transport, link) => Some(fault.to_string()),
        };
        // A process that has just died explains more than its broken pipe does. One that ends
        // because the pipe is closed below explains nothing.
        if lost.is_some() && has_process {
            lost = timeout(GRACE, ended).await.ok().or(lost);
        }
        if let Some(client) = &mut link.client {
            _ = client.close_with_timeout(GRACE).await;
        }
        lost
    }

    async fn converse(
        &self,
        mcp: &Mcp,
        transport: Transport,
        link: &mut Link,
    ) -> Result<Infallible> {
        let tools_changed = Arc::new(Notify::new());
        let handshake = transport.handshake(Listener {
            tools_changed: tools_changed.clone(),
        });
        let peer = link
            .client
            .insert(
                timeout(PATIENCE, handshake)
                    .await
                    .map_err(|_| "it did not answer")??,
            )
            .peer();
        self.list_tools(peer).await?;
        link.since = Some(Instant::now());
        let mut standing = self.standing.subscribe();
        let follow = async {
            loop {
                tools_changed.notified().await;
                if let Err(why) = self.list_tools(peer).await {
                    Notice::warn(
                        &mcp.ctx,
                        format!(
                            "MCP server {} keeps its old tools: {}",
                            self.name,
                            self.tidy(&why)
                        ),
                    );
                }
                // However often it announces a change, it is asked only this often.
                sleep(GRACE).await;
            }
        };
        tokio::select! {
            never = follow => never,
            _ = standing.wait_for(|it| !matches!(it.state, State::Connected(_))) => Err(BROKEN.into()),
        }
    }

    async fn list_tools(&self, peer: &Peer<RoleClient>) -> Result<(), String> {
        let mut tools = Vec::new();
        if peer
            .peer_info()
            .is_some_and(|info| info.capabilities.tools.is_some())
        {
            let listed = timeout(PATIENCE, all_pages(peer)).await;
            tools = listed
                .map_err(|_| "it did not list its tools")?
                .map_err(|error| format!("it did not list its tools: {error}"))?;
        }
        let mut names = HashSet::new();
        if tools.len() > MAX_TOOLS {
            return Err(format!("it has more than {MAX_TOOLS} tools"));
        } else if let Some(twin) = tools.iter().find(|tool| !names.insert(&tool.name)) {
            return Err(format!("it lists two tools named `{}`", twin.name));
        }
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        self.standing.send_modify(|standing| {
            standing.state = State::Connected(peer.clone());
            if *standing.tools != tools {
                standing.tools = tools.into();
            }
        });
        Ok(())
    }
}

/// A server's tools. All pages together have the limits of one message.
async fn all_pages(peer: &Peer<RoleClient>) -> Result<Vec<Tool>> {
    let (mut tools, mut json, mut cursor) = (Vec::new(), Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let page = peer.list_tools(Some(params)).await?;
        serde_json::to_writer(&mut json, &page.tools)?;
        dsh_json::check(&json)?;
        if json.len() > message::MAX_BYTES {
            return Err("they take more than 16 MiB".into());
        }
        tools.extend(page.tools);
        cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
        if cursor.is_none() {
            return Ok(tools);
        }
    }
    Err(format!("they take more than {MAX_PAGES} pages").into())
}
