use std::{
    fmt, iter, mem,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    ConfigError, Ctx, Definition, Effect, Name, Result, RuntimeError, contain,
    ctx::Tree,
    describe,
    effect::Owner,
    service::{Activation, Provider},
};

/// Where a fiber is in its life.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Waiting for these services.
    Pending(Vec<Name>),
    Loading,
    Active,
    Unloading,
    /// `apply` failed and was undone. A new config or provider starts it again.
    Failed(String),
    Disposed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending(missing) => write!(f, "waiting for {}", missing.join(", ")),
            Self::Loading => f.write_str("loading"),
            Self::Active => f.write_str("active"),
            Self::Unloading => f.write_str("unloading"),
            Self::Failed(why) => write!(f, "failed: {why}"),
            Self::Disposed => f.write_str("disposed"),
        }
    }
}

impl Ctx {
    /// Mounts a plugin under this context. It starts once all that it injects is there.
    pub fn mount(
        &self,
        id: impl Into<Name>,
        plugin: Definition,
        config: Value,
    ) -> Result<Fiber, RuntimeError> {
        let tree = self.tree()?;
        let status = Status {
            state: State::Loading,
            config: Arc::new(config),
            running: Weak::new(),
            wanted: true,
            dirty: true,
            busy: true,
        };
        let fiber = Fiber(Arc::new(Inner {
            id: id.into(),
            plugin,
            parent: self.clone(),
            status: Mutex::new(status),
            wake: Notify::new(),
            anchor: OnceLock::new(),
        }));
        let child = fiber.clone();
        _ = fiber
            .0
            .anchor
            .set(self.effect(async move { child.dispose().await })?);
        tree.fibers.lock().push(fiber.clone());
        tokio::spawn(fiber.clone().reconcile(tree));
        Ok(fiber)
    }

    /// Runs `apply` in a child fiber that comes and goes with optional services.
    pub fn inject<F>(
        &self,
        services: &[&'static str],
        apply: impl Fn(Ctx) -> F + Send + Sync + 'static,
    ) -> Result<Fiber, RuntimeError>
    where
        F: Future<Output = Result> + Send + 'static,
    {
        let name = format!("with {}", services.join(", "));
        let services = services.iter().map(|&name| name.into()).collect();
        self.mount(
            name.clone(),
            Definition::from_fn(name, services, move |ctx, _| apply(ctx)),
            Value::Null,
        )
    }

    /// The fibers below this context, in the order that they were mounted.
    pub fn fibers(&self) -> Vec<Fiber> {
        let Ok(tree) = self.tree() else {
            return Vec::new();
        };
        let below = |fiber: &&Fiber| {
            iter::successors(fiber.0.parent.owner.upgrade(), |owner| {
                owner.parent.upgrade()
            })
            .any(|owner| Arc::as_ptr(&owner) == self.owner.as_ptr())
        };
        tree.fibers.lock().iter().filter(below).cloned().collect()
    }

    /// The fibers that serve this context's scope: the global ones, its own and its ancestors'.
    pub fn fibers_in_scope(&self) -> Vec<Fiber> {
        let mut fibers = self
            .tree()
            .map(|tree| tree.fibers.lock().clone())
            .unwrap_or_default();
        fibers.retain(|fiber| {
            let theirs = fiber.0.parent.scope();
            theirs.is_none_or(|theirs| self.scope().is_some_and(|ours| ours.is_within(theirs)))
        });
        fibers
    }

    /// Waits until no fiber below this context has a transition left to make.
    pub async fn settled(&self) {
        if let Ok(tree) = self.tree() {
            tree.until(|| {
                self.fibers()
                    .iter()
                    .all(|fiber| !fiber.0.status.lock().busy)
            })
            .await;
        }
    }
}

/// One mounted instance of a plugin.
#[derive(Clone)]
pub struct Fiber(Arc<Inner>);

struct Inner {
    id: Name,
    plugin: Definition,
    parent: Ctx,
    status: Mutex<Status>,
    wake: Notify,
    anchor: OnceLock<Effect>,
}

struct Status {
    state: State,
    config: Arc<Value>,
    running: Weak<Activation>,
    wanted: bool,
    /// Something changed that the reconciler has not looked at.
    dirty: bool,
    busy: bool,
}

/// What one run of a plugin is made from. When it changes, the plugin restarts.
struct Inputs {
    config: Arc<Value>,
    providers: Vec<Arc<Provider>>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b)| Arc::ptr_eq(a, b);
        Arc::ptr_eq(&self.config, &other.config)
            && iter::zip(&self.providers, &other.providers).all(same)
    }
}

type Run = (Arc<Activation>, Arc<Owner>);

impl Fiber {
    /// The id that it was mounted with.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The name of its plugin.
    pub fn plugin(&self) -> &str {
        &self.0.plugin.name
    }

    /// The services that it runs on.
    pub fn injects(&self) -> &[Name] {
        &self.0.plugin.inject
    }

    /// The services that it provides while it runs.
    pub fn provides(&self) -> Vec<Name> {
        let running = self.0.status.lock().running.upgrade();
        running
            .iter()
            .flat_map(|run| run.providers())
            .map(|provider| provider.name.clone())
            .collect()
    }

    /// Its state at this moment; see [`Ctx::settled`].
    pub fn state(&self) -> State {
        self.0.status.lock().state.clone()
    }

    /// Restarts the plugin with a new config, unless that is invalid.
    pub fn update(&self, config: Value) -> Result<(), ConfigError> {
        (self.0.plugin.check)(&config)?;
        self.0.status.lock().config = Arc::new(config);
        self.poke();
        Ok(())
    }

    /// Removes the fiber. That begins at once; await the result to know that it has ended.
    pub fn dispose(&self) -> impl Future<Output = ()> + use<> {
        if mem::replace(&mut self.0.status.lock().wanted, false) {
            self.poke();
        }
        let fiber = self.clone();
        async move {
            if let Ok(tree) = fiber.0.parent.tree() {
                tree.until(|| fiber.state() == State::Disposed).await;
            }
        }
    }

    pub(crate) fn poke(&self) {
        let mut status = self.0.status.lock();
        (status.dirty, status.busy) = (true, true);
        self.0.wake.notify_one();
    }

    pub(crate) fn runs_on(&self, provider: &Arc<Provider>) -> bool {
        let running = self.0.status.lock().running.upgrade();
        running.is_some_and(|run| run.injected.iter().any(|each| Arc::ptr_eq(each, provider)))
    }

    /// Makes this fiber's transitions, one at a time, until it is disposed.
    async fn reconcile(self, tree: Arc<Tree>) {
        let (mut run, mut tried) = (None, None);
        loop {
            self.next_change(&tree).await;
            let inputs = self.inputs();
            if inputs.as_ref().is_ok_and(|now| Some(now) == tried.as_ref()) {
                continue;
            }
            tried = None;
            if let Some(run) = run.take() {
                self.unload(&tree, run).await;
                self.poke();
                continue;
            }
            match inputs {
                Ok(inputs) => {
                    run = self.load(&tree, &inputs).await;
                    tried = Some(inputs);
                }
                Err(State::Disposed) => break,
                Err(waiting) => self.enter(waiting),
            }
        }
        self.enter(State::Disposed);
        tree.fibers
            .lock()
            .retain(|fiber| !Arc::ptr_eq(&fiber.0, &self.0));
        self.0.anchor.get().map(Effect::release);
        tree.changed.notify_waiters();
    }

    async fn next_change(&self, tree: &Tree) {
        loop {
            {
                let mut status = self.0.status.lock();
                status.busy = mem::take(&mut status.dirty);
                if status.busy {
                    return;
                }
            }
            tree.changed.notify_waiters();
            self.0.wake.notified().await;
        }
    }

    /// What the plugin should run on now, or the state to rest in.
    fn inputs(&self) -> Result<Inputs, State> {
        let config = {
            let status = self.0.status.lock();
            status
                .wanted
                .then(|| status.config.clone())
                .ok_or(State::Disposed)?
        };
        let (mut providers, mut missing) = (Vec::new(), Vec::new());
        for name in self.injects() {
            match self.0.parent.provider(name) {
                Some(provider) => providers.push(provider),
                None => missing.push(name.clone()),
            }
        }
        if missing.is_empty() {
            Ok(Inputs { config, providers })
        } else {
            Err(State::Pending(missing))
        }
    }

    async fn load(&self, tree: &Tree, inputs: &Inputs) -> Option<Run> {
        let Inner {
            id, plugin, parent, ..
        } = &*self.0;
        let activation = Activation::new(
            id.clone(),
            parent.activation.clone(),
            inputs.providers.clone(),
        );
        let owner = Owner::new(parent.owner.clone());
        let ctx = Ctx {
            owner: Arc::downgrade(&owner),
            activation: Arc::downgrade(&activation),
            ..parent.clone()
        };
        self.0.status.lock().running = Arc::downgrade(&activation);
        self.enter(State::Loading);
        match contain(async { (plugin.start)(ctx, &inputs.config).await })
            .await
            .flatten()
        {
            Ok(()) => {
                self.enter(State::Active);
                activation.publish(tree);
                Some((activation, owner))
            }
            Err(fault) => {
                self.unload(tree, (activation, owner)).await;
                self.enter(State::Failed(describe(&*fault)));
                None
            }
        }
    }

    async fn unload(&self, tree: &Tree, (activation, owner): Run) {
        self.enter(State::Unloading);
        activation.retract(tree).await;
        owner.close().await;
        self.0.status.lock().running = Weak::new();
        tree.changed.notify_waiters();
    }

    fn enter(&self, state: State) {
        tracing::trace!(fiber = self.id(), %state);
        self.0.status.lock().state = state;
    }
}
