use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::{Ctx, RuntimeError, contain};

/// One registration. Dropping the handle leaves it in place until its context ends.
#[derive(Clone)]
pub struct Effect {
    owner: Weak<Owner>,
    id: u64,
}

impl Effect {
    /// Undoes the registration now. A second call does nothing.
    pub async fn dispose(&self) {
        if let Some(undo) = self.release() {
            run(undo).await;
        }
    }

    pub(crate) fn release(&self) -> Option<Undo> {
        self.owner
            .upgrade()?
            .effects
            .lock()
            .as_mut()?
            .remove(&self.id)
    }
}

impl Ctx {
    /// Awaits `undo` when this context ends. It is not polled before then.
    pub fn effect(
        &self,
        undo: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Effect, RuntimeError> {
        self.owner
            .upgrade()
            .ok_or(RuntimeError::Inactive)?
            .add(undo.boxed())
    }

    /// Runs a task that ends with this context: it is dropped at its next await, and waited for.
    pub fn spawn(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Effect, RuntimeError> {
        self.spawn_boxed(task.boxed())
    }

    fn spawn_boxed(&self, task: Undo) -> Result<Effect, RuntimeError> {
        let handle = Arc::new(Mutex::new(None::<tokio::task::JoinHandle<()>>));
        let running = handle.clone();
        let effect = self.effect(async move {
            let task = running.lock().take();
            if let Some(task) = task {
                task.abort();
                _ = task.await;
            }
        })?;
        let own = effect.clone();
        *handle.lock() = Some(tokio::spawn(async move {
            task.await;
            own.release();
        }));
        Ok(effect)
    }
}

type Undo = BoxFuture<'static, ()>;

/// The effects of one context, in the order that they were made.
pub(crate) struct Owner {
    /// `None` once closing has begun.
    effects: Mutex<Option<BTreeMap<u64, Undo>>>,
    closing: tokio::sync::Mutex<()>,
    pub parent: Weak<Owner>,
    /// The parent's effect that keeps this owner alive.
    pub anchor: OnceLock<Effect>,
}

impl Owner {
    pub fn new(parent: Weak<Owner>) -> Arc<Self> {
        Arc::new(Self {
            effects: Mutex::new(Some(BTreeMap::new())),
            closing: tokio::sync::Mutex::default(),
            parent,
            anchor: OnceLock::new(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.effects.lock().is_some()
    }

    /// Undoes every effect, last to first. A second caller waits for the first.
    pub async fn close(&self) {
        let _closing = self.closing.lock().await;
        let effects = self.effects.lock().take().unwrap_or_default();
        for undo in effects.into_values().rev() {
            run(undo).await;
        }
    }

    fn add(self: Arc<Self>, undo: Undo) -> Result<Effect, RuntimeError> {
        let id = next_id();
        self.effects
            .lock()
            .as_mut()
            .ok_or(RuntimeError::Inactive)?
            .insert(id, undo);
        Ok(Effect {
            owner: Arc::downgrade(&self),
            id,
        })
    }
}

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

async fn run(undo: Undo) {
    if let Err(fault) = contain(undo).await {
        tracing::error!("a cleanup failed: {fault}");
    }
}
