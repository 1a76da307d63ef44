use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use dsh_llm::SessionId;
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service, describe};
use dsh_session::{
    Durability, Entry, History, Opened, Origin, Session, SessionHeader, SessionStore, Vocabulary,
    record::{Forked, TurnEnd, TurnStart},
};
use parking_lot::Mutex;

use crate::{
    Agent, Preset, Presets, Prompt,
    event::{Created, Disposed, SessionStarted, Start},
};

/// Builds agents, and knows the live ones.
pub struct Agents {
    ctx: Ctx,
    vocabulary: Arc<Vocabulary>,
    live: Mutex<BTreeMap<SessionId, Arc<Agent>>>,
}

/// What an agent is built from.
pub struct Blueprint {
    pub seed: Seed,
    /// Without one: the parent's running preset, else the session's, else the default.
    pub preset: Option<String>,
    /// Makes it a subagent, which ends no later than this one.
    pub parent: Option<Arc<Agent>>,
}

/// What an agent's log begins with.
pub enum Seed {
    /// Nothing, in this folder.
    New(PathBuf),
    /// A stored session, which goes on.
    Resume(SessionId),
    /// A copy of a session up to the end of `turn`, or of its last finished one.
    Fork { of: SessionId, turn: Option<u32> },
}

impl From<Seed> for Blueprint {
    fn from(seed: Seed) -> Self {
        Self {
            seed,
            preset: None,
            parent: None,
        }
    }
}

impl Agents {
    /// Builds an agent and publishes it.
    pub async fn create(self: &Arc<Self>, blueprint: Blueprint) -> Result<Arc<Agent>> {
        self.create_with(blueprint, |_| async { Ok(()) }).await
    }

    /// The same, with a setup window: nobody sees the agent until `setup` has succeeded, and if it
    /// fails or this future is dropped, all is undone.
    pub async fn create_with<F>(
        self: &Arc<Self>,
        blueprint: Blueprint,
        setup: impl FnOnce(Arc<Agent>) -> F,
    ) -> Result<Arc<Agent>>
    where
        F: Future<Output = Result>,
    {
        let (agent, start) = self.build(&blueprint).await?;
        let rollback = Rollback(Some(agent.clone()));
        let outcome = async {
            self.compose(&agent, &blueprint).await?;
            setup(agent.clone()).await?;
            self.publish(&agent, start).await
        };
        let outcome = outcome.await;
        rollback.defuse();
        if outcome.is_err() {
            agent.dispose().await;
        }
        outcome.map(|()| agent)
    }

    /// The live agent of a session.
    pub fn get(&self, id: &SessionId) -> Option<Arc<Agent>> {
        self.live.lock().get(id).cloned()
    }

    /// Every live agent, oldest session first.
    pub fn list(&self) -> Vec<Arc<Agent>> {
        self.live.lock().values().cloned().collect()
    }

    /// Whether this very instance is registered.
    pub fn is_live(&self, agent: &Arc<Agent>) -> bool {
        self.get(agent.id())
            .is_some_and(|live| Arc::ptr_eq(&live, agent))
    }

    async fn build(
        self: &Arc<Self>,
        Blueprint { seed, parent, .. }: &Blueprint,
    ) -> Result<(Arc<Agent>, Start)> {
        let (opened, start) = match seed {
            Seed::New(cwd) => (
                self.begin(SessionHeader::new(cwd.clone()), parent.as_deref(), &[])?,
                Start::Startup,
            ),
            Seed::Resume(id) => (self.store()?.open(id).await?, Start::Resume),
            Seed::Fork { of, turn } => {
                (self.fork(of, *turn, parent.as_deref()).await?, Start::Fork)
            }
        };
        let session = Session::start(&self.ctx, opened)?;
        // Undone in reverse: stop working, then undo the agent's own effects, then leave.
        let life = parent
            .as_ref()
            .map_or(&self.ctx, |parent| &parent.ctx)
            .fork()?;
        let agent = Agent::new(
            &self.ctx,
            &life,
            session,
            parent.as_ref().map_or_else(Weak::new, Arc::downgrade),
        );
        life.effect(self.clone().retire(agent.clone()))?;
        if let Seed::Fork { of, .. } = seed {
            agent.session.append(Forked { from: of.clone() })?;
            agent.discard(|_| true)?;
        }
        Ok((agent, start))
    }

    fn begin(
        &self,
        mut header: SessionHeader,
        parent: Option<&Agent>,
        seed: &[Entry],
    ) -> Result<Opened> {
        if let Some(parent) = parent {
            header.parent_session = Some(parent.id().clone());
            header.origin = Some(Origin::Subagent);
            header.delegation_depth = parent.session.header.delegation_depth + 1;
        }
        let journal = self
            .ctx
            .get::<dyn SessionStore>()
            .map(|store| store.create(&header));
        let mut history = History::new(self.vocabulary.clone());
        for entry in seed {
            history.push(entry)?;
            journal.iter().for_each(|journal| journal.write(entry));
        }
        Ok(Opened {
            header,
            history,
            journal,
        })
    }

    async fn fork(
        &self,
        of: &SessionId,
        turn: Option<u32>,
        parent: Option<&Agent>,
    ) -> Result<Opened> {
        if let Some(live) = self.get(of).filter(|live| !live.session.is_read_only()) {
            live.session.flush(Durability::Written).await?;
        }
        let mut seed = Vec::new();
        let source = self
            .store()?
            .read(of, &mut |entry| seed.push(entry))
            .await?;
        let ends = |entry: &Entry| {
            entry
                .get::<TurnEnd>()
                .is_some_and(|end| turn.is_none_or(|turn| turn == end.turn))
        };
        let end = match (seed.iter().rposition(ends), turn) {
            (None, Some(turn)) => {
                return Err(
                    format!("INVALID_BOUNDARY: session {of} has no finished turn {turn}").into(),
                );
            }
            (end, _) => end.unwrap_or(0),
        };
        // What happened between turns, such as a compaction or a change of model, comes along.
        let next_turn = seed[end..].iter().position(Entry::is::<TurnStart>);
        seed.truncate(next_turn.map_or(seed.len(), |offset| end + offset));
        let header = SessionHeader {
            parent_session: Some(source.id),
            seed_length: Some(seed.len() as u64),
            ..SessionHeader::new(source.cwd)
        };
        self.begin(header, parent, &seed)
    }

    async fn compose(&self, agent: &Agent, Blueprint { preset, parent, .. }: &Blueprint) -> Result {
        let inherited = parent
            .as_ref()
            .and_then(|parent| parent.composition())
            .filter(|_| preset.is_none());
        let id = preset
            .clone()
            .or_else(|| agent.session.read(|logged: &Preset| logged.0.clone()));
        match (inherited, self.ctx.get::<dyn Presets>()) {
            (Some(composition), _) => agent.compose_from(composition),
            (None, Some(presets)) => agent.compose_from(presets.compose(id.as_deref()).await?),
            (None, None) => Ok(()),
        }
    }

    async fn publish(&self, agent: &Arc<Agent>, start: Start) -> Result {
        self.ctx
            .serial(Created {
                agent: agent.clone(),
                start,
            })
            .await?;
        let closing = agent.clone();
        agent.ctx.effect(async move { closing.close().await })?;
        self.live.lock().insert(agent.id().clone(), agent.clone());
        agent.session.publish();
        self.ctx.emit(&SessionStarted {
            agent: agent.clone(),
            start,
        });
        Ok(())
    }

    async fn retire(self: Arc<Self>, agent: Arc<Agent>) {
        if self.is_live(&agent) {
            if !agent.session.is_read_only()
                && let Err(error) = agent.session.flush(Durability::Synced).await
            {
                tracing::error!("{}", describe(&error));
            }
            self.live.lock().remove(agent.id());
            self.ctx.emit(&Disposed {
                agent: agent.clone(),
            });
        }
        agent.session.close();
    }

    fn store(&self) -> Result<Arc<dyn SessionStore>> {
        let absent = "sessions are not stored, so none can be resumed or forked; \
            enable the session store's row";
        Ok(self.ctx.get().ok_or(absent)?)
    }
}

impl Agent {
    /// Cancels its work, undoes all that was registered for it, and saves and frees its session.
    pub async fn dispose(self: &Arc<Self>) {
        self.close().await;
        self.ctx.dispose().await;
    }
}

/// Undoes a creation that was dropped half way.
struct Rollback(Option<Arc<Agent>>);

impl Rollback {
    fn defuse(mut self) {
        self.0 = None;
    }
}

impl Drop for Rollback {
    fn drop(&mut self) {
        if let Some(agent) = self.0.take() {
            tokio::spawn(async move { agent.dispose().await });
        }
    }
}

impl Service for Agents {
    const NAME: &'static str = "agents";
}

impl Plugin for Agents {
    const NAME: &'static str = "agents";
    const INJECT: &'static [&'static str] = &[Vocabulary::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.provide(Arc::new(Self {
            ctx: ctx.clone(),
            vocabulary: ctx.require()?,
            live: Mutex::default(),
        }))?;
        ctx.provide(Arc::new(Prompt::default()))?;
        Ok(())
    }
}
