//! The real loop and goal plugins, with a scripted model and a log in memory, on a paused clock.

use std::{collections::VecDeque, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use dsh_agent::{Agent, Agents, CancellationToken, Seed};
use dsh_goal::{GoalChange, GoalRef, GoalView, Goals, Operation, Round};
use dsh_interaction::{Commands, parse_command};
use dsh_llm::{
    Adapter, Block, BlockType, Chunk, ChunkStream, Failure, Finish, Llm, Message, MessageId,
    ModelInfo, Request, SessionId, ToolCall,
};
use dsh_runtime::{Catalog, Ctx, Fiber, Result, Root};
use dsh_session::{
    Durability, Entry, Gist, History, Journal, Opened, SessionHeader, SessionStore, Summary,
    Vocabulary,
    record::{EndSeed, ToolResult, UserMessage},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// How long the model takes to answer.
pub const LATENCY: Duration = Duration::from_secs(1);

pub struct Stage {
    pub root: Root,
    pub goals: Arc<Goals>,
    pub agent: Arc<Agent>,
    pub model: Arc<Model>,
    log: Log,
}

impl Stage {
    /// See [`Model::script`] for the replies.
    pub async fn new(script: &[&'static str]) -> Self {
        Self::boot(
            Log::default(),
            script.iter().copied().collect(),
            Seed::New("/".into()),
        )
        .await
    }

    /// Another process, on the log as it is at this instant.
    pub async fn crash(self) -> Self {
        let (log, script) = (
            Log(Arc::new(self.entries().into())),
            self.model.script.lock().clone(),
        );
        let seed = Seed::Resume(self.agent.id().clone());
        self.root.shutdown(Duration::from_secs(60)).await;
        Self::boot(log, script, seed).await
    }

    async fn boot(log: Log, script: VecDeque<&'static str>, seed: Seed) -> Self {
        let (root, mut catalog) = (Root::default(), Catalog::default());
        let ctx = root.ctx();
        ctx.provide(vocabulary()).unwrap();
        ctx.provide::<dyn SessionStore>(Arc::new(log.clone()))
            .unwrap();
        let crates = [
            dsh_agent::register,
            dsh_agent_loop::register,
            dsh_llm::register,
            dsh_tools::register,
            dsh_interaction::register,
            dsh_jobs::register,
            dsh_goal::register,
            dsh_goal_control::register,
            crate::register,
        ];
        crates.iter().for_each(|register| register(&mut catalog));
        for name in catalog.names() {
            ctx.mount(name, catalog.get(name).unwrap(), Value::Null)
                .unwrap();
        }
        ctx.settled().await;
        let model = Arc::new(Model {
            script: script.into(),
            log: log.clone(),
            requests: Mutex::default(),
        });
        ctx.get::<Llm>()
            .unwrap()
            .adapters
            .insert(ctx, "", model.clone())
            .unwrap();
        let agent = ctx
            .get::<Agents>()
            .unwrap()
            .create(seed.into())
            .await
            .unwrap();
        Self {
            goals: ctx.get().unwrap(),
            agent,
            model,
            log,
            root,
        }
    }

    pub fn ctx(&self) -> &Ctx {
        self.root.ctx()
    }

    pub fn row(&self, id: &str) -> Fiber {
        self.ctx()
            .fibers()
            .into_iter()
            .find(|fiber| fiber.id() == id)
            .unwrap()
    }

    /// Types a message or a command, and says whether it was taken.
    pub async fn enter(&self, line: &str) -> bool {
        let Some((name, args)) = parse_command(line) else {
            return self.agent.followup(Message::human(line)).is_ok();
        };
        let commands = self.ctx().get::<Commands>().unwrap();
        commands
            .run(&self.agent, name, args, CancellationToken::new())
            .await
            .is_ok()
    }

    pub fn goal(&self) -> Option<GoalView> {
        self.goals.get(&self.agent).unwrap()
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.log.0.lock().clone()
    }

    /// Waits until all is still, and tells what happened in a word for each event that matters.
    pub async fn story(&self) -> String {
        tokio::time::sleep(Duration::from_secs(1000)).await;
        Vec::from_iter(self.entries().iter().filter_map(word)).join(" ")
    }
}

fn word(entry: &Entry) -> Option<String> {
    if let Some(change) = entry.get::<GoalChange>() {
        return Some(match change {
            GoalChange::Set(Operation::Block, new) => {
                format!("block:{}", new.goal.blocked_reason.as_ref()?.code)
            }
            _ => change.operation().to_string(),
        });
    }
    if let Some(result) = entry.get::<ToolResult>() {
        return Some(format!("!{}", result.error.as_ref()?.code));
    }
    if entry.is::<EndSeed>() {
        return Some("restart".into());
    }
    let UserMessage(message) = entry.get()?;
    let round = message
        .source
        .parse::<Round>()
        .map(|round| format!("r{}", round.unwrap().round));
    round.or_else(|| message.is_human().then(|| format!(">{}", message.text())))
}

pub fn vocabulary() -> Arc<Vocabulary> {
    let mut vocabulary = Vocabulary::default();
    let crates = [
        dsh_agent::vocabulary,
        dsh_interaction::vocabulary,
        dsh_meter::vocabulary,
        dsh_goal::vocabulary,
        dsh_goal_control::vocabulary,
    ];
    crates.iter().for_each(|add| add(&mut vocabulary));
    Arc::new(vocabulary)
}

pub struct Model {
    /// Each is an action of `update_goal` on the latest revision, `stale` (a completion of the one
    /// before), `create`, `fail`, `cut` or `text`. After the last, every reply is text.
    pub script: Mutex<VecDeque<&'static str>>,
    pub requests: Mutex<Vec<Request>>,
    log: Log,
}

impl Model {
    fn block(&self, reply: &str) -> Block {
        let latest = self
            .log
            .0
            .lock()
            .iter()
            .rev()
            .find_map(|entry| match entry.get()? {
                GoalChange::Set(_, new) => Some(new.goal.reference()),
                GoalChange::Cleared { cleared, .. } => Some(cleared.clone()),
            });
        let GoalRef { id, revision } = latest.unwrap_or(GoalRef {
            id: "none".into(),
            revision: 1,
        });
        let update = |action, revision, key: &str| {
            (
                "update_goal",
                json!({ "goal_id": id, "revision": revision, "action": action, key: "words" }),
            )
        };
        let (name, arguments) = match reply {
            "text" | "cut" | "fail" => return Block::text("More to do."),
            "create" => ("create_goal", json!({ "objective": "words" })),
            "stale" => update("complete", revision - 1, "unused"),
            "edit" => update(reply, revision, "objective"),
            "blocked" => update(reply, revision, "blocked_reason"),
            _ => update(reply, revision, "unused"),
        };
        Block::ToolCall(ToolCall {
            id: (*MessageId::fresh()).into(),
            name: name.into(),
            arguments: arguments.to_string(),
        })
    }
}

#[async_trait]
impl Adapter for Model {
    async fn model(&self, _: &str) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ChunkStream {
        self.requests.lock().push(request);
        let reply = self.script.lock().pop_front().unwrap_or("text");
        let block = self.block(reply);
        let (block_type, reason) = match (reply, &block) {
            ("fail", _) => (
                BlockType::Text,
                Finish::Error {
                    failure: Failure::new("SERVER", "down"),
                },
            ),
            ("cut", _) => (BlockType::Text, Finish::MaxTokens),
            (_, Block::ToolCall(_)) => (BlockType::ToolCall, Finish::ToolCalls),
            _ => (BlockType::Text, Finish::Stop),
        };
        let chunks = [
            Chunk::BlockStart {
                index: 0,
                block_type,
            },
            Chunk::BlockEnd { index: 0, block },
            Chunk::Finish {
                reason,
                replay_state: None,
            },
        ];
        stream::once(tokio::time::sleep(LATENCY))
            .flat_map(move |()| stream::iter(chunks.clone()))
            .boxed()
    }
}

/// The one session's log.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Entry>>>);

#[async_trait]
impl Journal for Log {
    fn write(&self, entry: &Entry) {
        self.0.lock().push(entry.clone());
    }

    async fn flush(&self, _: Durability) -> Result {
        tokio::task::yield_now().await;
        Ok(())
    }

    fn describe(&self, _: Gist) {}

    fn is_read_only(&self) -> bool {
        false
    }

    fn path(&self) -> &Path {
        Path::new("memory")
    }
}

#[async_trait]
impl SessionStore for Log {
    fn create(&self, _: &SessionHeader) -> Box<dyn Journal> {
        Box::new(self.clone())
    }

    async fn open(&self, id: &SessionId) -> Result<Opened> {
        let header = SessionHeader {
            id: id.clone(),
            ..SessionHeader::new("/".into())
        };
        Ok(Opened {
            history: reread(&self.0.lock()),
            journal: Some(self.create(&header)),
            header,
        })
    }

    async fn read(
        &self,
        _: &SessionId,
        _: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader> {
        unreachable!()
    }

    async fn read_file(
        &self,
        _: &Path,
        _: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader> {
        unreachable!()
    }

    async fn find(&self, _: &str) -> Result<SessionId> {
        unreachable!()
    }

    async fn list(&self, _: Option<&Path>) -> Result<Vec<Summary>> {
        unreachable!()
    }

    async fn latest(&self, _: &Path) -> Result<Option<SessionId>> {
        unreachable!()
    }
}

/// Folds entries anew, with the goal's own taken through their JSON.
pub fn reread(entries: &[Entry]) -> History {
    let vocabulary = vocabulary();
    let mut history = History::new(vocabulary.clone());
    for mut entry in entries.iter().cloned() {
        if let Some(change) = entry.get::<GoalChange>() {
            let json = serde_json::to_string(change).unwrap();
            entry.data = vocabulary
                .decode(entry.data.kind(), &json)
                .unwrap()
                .unwrap();
        }
        history.push(&entry).unwrap();
    }
    history
}
