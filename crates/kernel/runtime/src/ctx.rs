use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Fiber, Name, Realm, RuntimeError, Scope,
    effect::Owner,
    event::{Listeners, Placement},
    service::{Activation, Provider},
};

/// Owns the plugin tree.
pub struct Root {
    ctx: Ctx,
    _tree: Arc<Tree>,
    owner: Arc<Owner>,
    _activation: Arc<Activation>,
}

impl Root {
    /// The context that everything else descends from.
    pub fn ctx(&self) -> &Ctx {
        &self.ctx
    }

    /// Unloads everything. Returns false if some cleanup was still running at the deadline.
    pub async fn shutdown(self, deadline: Duration) -> bool {
        tokio::time::timeout(deadline, self.owner.close())
            .await
            .is_ok()
    }
}

impl Default for Root {
    fn default() -> Self {
        let tree = Arc::new(Tree::default());
        let owner = Owner::new(Weak::new());
        let activation = Activation::root();
        let ctx = Ctx {
            tree: Arc::downgrade(&tree),
            owner: Arc::downgrade(&owner),
            activation: Arc::downgrade(&activation),
            scope: None,
            realms: Arc::default(),
            placement: Placement::default(),
        };
        Self {
            ctx,
            _tree: tree,
            owner,
            _activation: activation,
        }
    }
}

/// A plugin's handle on the runtime. It is weak, so a listener that captures one makes no cycle.
#[derive(Clone)]
pub struct Ctx {
    pub(crate) tree: Weak<Tree>,
    pub(crate) owner: Weak<Owner>,
    pub(crate) activation: Weak<Activation>,
    pub(crate) scope: Option<Scope>,
    pub(crate) realms: Arc<HashMap<Name, Realm>>,
    pub(crate) placement: Placement,
}

impl Ctx {
    /// A child context, which ends with this one or on its own [`Ctx::dispose`].
    pub fn fork(&self) -> Result<Ctx, RuntimeError> {
        let owner = Owner::new(self.owner.clone());
        let kept = owner.clone();
        let anchor = self.effect(async move { kept.close().await })?;
        _ = owner.anchor.set(anchor);
        Ok(Ctx {
            owner: Arc::downgrade(&owner),
            ..self.clone()
        })
    }

    /// Undoes all that was registered here. A task of this context may call it.
    pub async fn dispose(&self) {
        let Some(owner) = self.owner.upgrade() else {
            return;
        };
        // On a task of its own, or ending the caller's task would end the cleanup too.
        let closing = tokio::spawn(async move {
            owner.close().await;
            owner.anchor.get().map(crate::Effect::release);
        });
        _ = closing.await;
    }

    /// Whether this context still takes registrations.
    pub fn is_active(&self) -> bool {
        self.owner.upgrade().is_some_and(|owner| owner.is_open())
    }

    /// The scope that registrations go to; `None` is global.
    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }

    /// The same context, registering in `scope`.
    pub fn scoped(&self, scope: &Scope) -> Ctx {
        Ctx {
            scope: Some(scope.clone()),
            ..self.clone()
        }
    }

    pub(crate) fn tree(&self) -> Result<Arc<Tree>, RuntimeError> {
        self.tree.upgrade().ok_or(RuntimeError::Inactive)
    }
}

/// What all contexts of one root share.
#[derive(Default)]
pub(crate) struct Tree {
    pub services: Mutex<HashMap<(Realm, Name), Arc<Provider>>>,
    pub listeners: Mutex<Listeners>,
    pub fibers: Mutex<Vec<Fiber>>,
    /// Signalled whenever a fiber finishes a transition.
    pub changed: Notify,
}

impl Tree {
    pub async fn until(&self, done: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if done() {
                return;
            }
            changed.await;
        }
    }
}
