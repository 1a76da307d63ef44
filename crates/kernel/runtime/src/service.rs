use std::{
    any::Any,
    borrow::Cow,
    iter,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use crate::{Ctx, Effect, RuntimeError, ctx::Tree, effect::next_id};

/// The runtime name of a service or a fiber.
pub type Name = Cow<'static, str>;

/// A typed key for something that one plugin provides and others use; often a `dyn Trait`.
pub trait Service: Send + Sync + 'static {
    const NAME: &'static str;
}

/// Where a service name is looked up. Realms govern visibility, not security.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Realm {
    #[default]
    Root,
    Private(u64),
    /// Shared by all contexts that isolate the name under this label.
    Labelled(String),
}

impl Realm {
    /// A realm that nobody else has.
    pub fn private() -> Self {
        Self::Private(next_id())
    }
}

impl Ctx {
    /// Publishes a service. Others see it only while this plugin is active.
    pub fn provide<S: Service + ?Sized>(&self, service: Arc<S>) -> Result<Effect, RuntimeError> {
        self.provide_named(S::NAME.into(), Box::new(service))
    }

    /// A service that this plugin injects.
    pub fn require<S: Service + ?Sized>(&self) -> Result<Arc<S>, RuntimeError> {
        let activation = self.activation.upgrade().ok_or(RuntimeError::Inactive)?;
        iter::successors(Some(activation.clone()), |each| each.parent.upgrade())
            .find_map(|each| {
                each.injected
                    .iter()
                    .find_map(|provider| provider.value::<S>())
            })
            .ok_or_else(|| RuntimeError::Undeclared {
                plugin: activation.id.clone(),
                service: S::NAME.into(),
            })
    }

    /// A service that may be absent. Look it up at each use, since it can come and go.
    pub fn get<S: Service + ?Sized>(&self) -> Option<Arc<S>> {
        self.get_named(S::NAME)
    }

    /// [`Ctx::provide`] for a name that is known only at run time. `value` is an `Arc<S>`.
    pub fn provide_named(
        &self,
        name: Name,
        value: Box<dyn Any + Send + Sync>,
    ) -> Result<Effect, RuntimeError> {
        let tree = self.tree()?;
        let activation = self.activation.upgrade().ok_or(RuntimeError::Inactive)?;
        let key = (self.realm(&name), name.clone());
        if self.scope.is_some() && key.0 == Realm::Root {
            return Err(RuntimeError::Leaked(name));
        }
        if let Some(first) = tree.services.lock().get(&key) {
            return Err(RuntimeError::AlreadyProvided {
                service: name,
                by: first.by.clone(),
            });
        }
        let provider = Arc::new(Provider {
            name,
            by: activation.id.clone(),
            value,
            visible: false.into(),
        });
        let (weak, leaving, slot) = (self.tree.clone(), provider.clone(), key.clone());
        let effect = self.effect(async move {
            if let Some(tree) = weak.upgrade() {
                tree.withdraw(&[leaving]).await;
                tree.services.lock().remove(&slot);
            }
        })?;
        tree.services.lock().insert(key, provider.clone());
        activation.provided.lock().push(Arc::downgrade(&provider));
        if activation.active.load(SeqCst) {
            tree.show(&provider, true);
        }
        Ok(effect)
    }

    /// [`Ctx::get`] for a name that is known only at run time.
    pub fn get_named<S: ?Sized + 'static>(&self, name: &str) -> Option<Arc<S>> {
        self.provider(name)?.value()
    }

    /// The names of the services that this context can see.
    pub fn services(&self) -> Vec<Name> {
        let Ok(tree) = self.tree() else {
            return Vec::new();
        };
        let services = tree.services.lock();
        let seen = services
            .iter()
            .filter(|((realm, name), it)| *realm == self.realm(name) && it.visible.load(SeqCst));
        let mut names: Vec<_> = seen.map(|((_, name), _)| name.clone()).collect();
        names.sort();
        names
    }

    /// The same context, with `name` looked up and provided in `realm` and nowhere else.
    pub fn isolate(&self, name: impl Into<Name>, realm: Realm) -> Ctx {
        let mut ctx = self.clone();
        Arc::make_mut(&mut ctx.realms).insert(name.into(), realm);
        ctx
    }

    pub(crate) fn provider(&self, name: &str) -> Option<Arc<Provider>> {
        let key = (self.realm(name), Name::Owned(name.into()));
        let provider = self.tree.upgrade()?.services.lock().get(&key)?.clone();
        provider.visible.load(SeqCst).then_some(provider)
    }

    fn realm(&self, name: &str) -> Realm {
        self.realms.get(name).cloned().unwrap_or_default()
    }
}

pub(crate) struct Provider {
    pub name: Name,
    by: Name,
    value: Box<dyn Any + Send + Sync>,
    visible: AtomicBool,
}

impl Provider {
    fn value<S: ?Sized + 'static>(&self) -> Option<Arc<S>> {
        self.value.downcast_ref().cloned()
    }
}

/// One run of a fiber, from loading until it has unloaded.
pub(crate) struct Activation {
    id: Name,
    parent: Weak<Activation>,
    pub injected: Vec<Arc<Provider>>,
    provided: Mutex<Vec<Weak<Provider>>>,
    active: AtomicBool,
}

impl Activation {
    pub fn new(id: Name, parent: Weak<Self>, injected: Vec<Arc<Provider>>) -> Arc<Self> {
        Arc::new(Self {
            id,
            parent,
            injected,
            provided: Mutex::default(),
            active: false.into(),
        })
    }

    pub fn root() -> Arc<Self> {
        let root = Self::new("root".into(), Weak::new(), Vec::new());
        root.active.store(true, SeqCst);
        root
    }

    pub fn publish(&self, tree: &Tree) {
        self.active.store(true, SeqCst);
        self.providers()
            .iter()
            .for_each(|provider| tree.show(provider, true));
    }

    pub async fn retract(&self, tree: &Tree) {
        self.active.store(false, SeqCst);
        tree.withdraw(&self.providers()).await;
    }

    pub fn providers(&self) -> Vec<Arc<Provider>> {
        self.provided
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }
}

impl Tree {
    fn show(&self, provider: &Provider, visible: bool) {
        if provider.visible.swap(visible, SeqCst) != visible {
            let fibers = self.fibers.lock();
            fibers
                .iter()
                .filter(|fiber| fiber.injects().contains(&provider.name))
                .for_each(crate::Fiber::poke);
        }
    }

    /// Hides the services, and waits until nothing runs on them.
    async fn withdraw(&self, providers: &[Arc<Provider>]) {
        providers
            .iter()
            .for_each(|provider| self.show(provider, false));
        let in_use = |provider| {
            self.fibers
                .lock()
                .iter()
                .any(|fiber| fiber.runs_on(provider))
        };
        self.until(|| !providers.iter().any(in_use)).await;
    }
}
