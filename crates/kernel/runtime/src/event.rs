use std::{
    any::{Any, TypeId},
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    vec,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};

use crate::{
    Ctx, Effect, Result, RuntimeError, Scope, contain, describe, effect::next_id, error::panicked,
};

/// Something that plugins can listen to. A second trait fixes how it is dispatched.
pub trait Event: Send + Sync + 'static {
    const NAME: &'static str;

    /// Whom it is about. It reaches global listeners, that scope's and its ancestors'.
    fn scope(&self) -> Option<&Scope> {
        None
    }
}

/// A notification. Listeners run at once, and one that panics does not stop the others.
pub trait Emit: Event {}

/// All listeners run together and are awaited; their failures are reported as one.
pub trait Parallel: Event {}

/// Listeners are awaited in turn until one answers or fails.
pub trait Serial: Event {
    type Output: Send;
}

/// Middleware around built-in behaviour, first listener outermost.
pub trait Waterfall: Event + Sized {
    type Output: Send;
}

/// The rest of a waterfall. A listener that does not run it answers in its place.
pub struct Next<E: Waterfall> {
    listeners: vec::IntoIter<Arc<Around<E>>>,
    innermost: Box<dyn FnOnce(E) -> Pending<E::Output> + Send>,
}

impl<E: Waterfall> Next<E> {
    /// Passes the event on.
    pub async fn run(mut self, event: E) -> Result<E::Output> {
        let rest = async move {
            match self.listeners.next() {
                Some(listener) => listener.0(event, self).await,
                None => (self.innermost)(event).await,
            }
        };
        contain(rest).await?
    }
}

type Pending<T> = BoxFuture<'static, Result<T>>;
struct Observer<E>(Box<dyn Fn(&E) + Send + Sync>);
struct Awaited<E, T>(Box<dyn Fn(Arc<E>) -> Pending<T> + Send + Sync>);
struct Around<E: Waterfall>(Box<Middleware<E>>);
type Middleware<E> = dyn Fn(E, Next<E>) -> Pending<<E as Waterfall>::Output> + Send + Sync;

impl Ctx {
    /// The same context, whose listeners go before those already there.
    pub fn first(&self) -> Ctx {
        Ctx {
            placement: Placement {
                first: true,
                ..self.placement
            },
            ..self.clone()
        }
    }

    /// The same context, whose listeners hear every scope.
    pub fn everywhere(&self) -> Ctx {
        Ctx {
            placement: Placement {
                everywhere: true,
                ..self.placement
            },
            ..self.clone()
        }
    }

    /// Listens to a notification.
    pub fn on<E: Emit>(
        &self,
        listener: impl Fn(&E) + Send + Sync + 'static,
    ) -> Result<Effect, RuntimeError> {
        self.listen(Arc::new(Observer::<E>(Box::new(listener))))
    }

    /// Takes part in a [`Parallel`] event.
    pub fn on_parallel<E: Parallel, F>(
        &self,
        listener: impl Fn(Arc<E>) -> F + Send + Sync + 'static,
    ) -> Result<Effect, RuntimeError>
    where
        F: Future<Output = Result> + Send + 'static,
    {
        self.listen(Arc::new(Awaited::<E, ()>(Box::new(move |event| {
            listener(event).boxed()
        }))))
    }

    /// Takes part in a [`Serial`] event; `None` leaves it to the next listener.
    pub fn on_serial<E: Serial, F>(
        &self,
        listener: impl Fn(Arc<E>) -> F + Send + Sync + 'static,
    ) -> Result<Effect, RuntimeError>
    where
        F: Future<Output = Result<Option<E::Output>>> + Send + 'static,
    {
        self.listen(Arc::new(Awaited::<E, _>(Box::new(move |event| {
            listener(event).boxed()
        }))))
    }

    /// Wraps a [`Waterfall`]. A listener that only observes must still run `next`.
    pub fn around<E: Waterfall, F>(
        &self,
        listener: impl Fn(E, Next<E>) -> F + Send + Sync + 'static,
    ) -> Result<Effect, RuntimeError>
    where
        F: Future<Output = Result<E::Output>> + Send + 'static,
    {
        self.listen(Arc::new(Around::<E>(Box::new(move |event, next| {
            listener(event, next).boxed()
        }))))
    }

    /// Notifies listeners.
    pub fn emit<E: Emit>(&self, event: &E) {
        for listener in self.audience::<Observer<E>>(event.scope()) {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| listener.0(event))) {
                tracing::error!("a listener of {} {}", E::NAME, panicked(payload));
            }
        }
    }

    /// Dispatches a [`Parallel`] event.
    pub async fn parallel<E: Parallel>(&self, event: E) -> Result {
        let event = Arc::new(event);
        let listeners = self.audience::<Awaited<E, ()>>(event.scope());
        let outcomes = join_all(
            listeners
                .iter()
                .map(|each| contain(async { each.0(event.clone()).await })),
        )
        .await;
        let faults: Vec<_> = outcomes
            .into_iter()
            .filter_map(|it| Some(describe(&*it.flatten().err()?)))
            .collect();
        if faults.is_empty() {
            Ok(())
        } else {
            Err(faults.join("; ").into())
        }
    }

    /// Dispatches a [`Serial`] event.
    pub async fn serial<E: Serial>(&self, event: E) -> Result<Option<E::Output>> {
        let event = Arc::new(event);
        for listener in self.audience::<Awaited<E, Option<E::Output>>>(event.scope()) {
            if let Some(answer) = contain(async { listener.0(event.clone()).await }).await?? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    /// Dispatches a [`Waterfall`] around `innermost`.
    pub async fn waterfall<E: Waterfall, F>(
        &self,
        event: E,
        innermost: impl FnOnce(E) -> F + Send + 'static,
    ) -> Result<E::Output>
    where
        F: Future<Output = Result<E::Output>> + Send + 'static,
    {
        let listeners = self.audience::<Around<E>>(event.scope()).into_iter();
        Next {
            listeners,
            innermost: Box::new(|event| innermost(event).boxed()),
        }
        .run(event)
        .await
    }

    fn listen(&self, handler: Handler) -> Result<Effect, RuntimeError> {
        let (tree, kind, id) = (self.tree.clone(), (*handler).type_id(), next_id());
        let effect = self.effect(async move {
            if let Some(tree) = tree.upgrade() {
                tree.listeners
                    .lock()
                    .entry(kind)
                    .or_default()
                    .retain(|each| each.id != id);
            }
        })?;
        let scope = self.scope.clone().filter(|_| !self.placement.everywhere);
        let tree = self.tree()?;
        let mut listeners = tree.listeners.lock();
        let list = listeners.entry(kind).or_default();
        list.insert(
            if self.placement.first { 0 } else { list.len() },
            Listener { id, scope, handler },
        );
        Ok(effect)
    }

    /// A copy of the list, so that listeners can register and leave during a dispatch.
    fn audience<H: Any + Send + Sync>(&self, subject: Option<&Scope>) -> Vec<Arc<H>> {
        let handlers = self.handlers(TypeId::of::<H>(), subject);
        handlers
            .into_iter()
            .filter_map(|handler| handler.downcast().ok())
            .collect()
    }

    fn handlers(&self, kind: TypeId, subject: Option<&Scope>) -> Vec<Handler> {
        let Ok(tree) = self.tree() else {
            return Vec::new();
        };
        let hears = |scope: &Scope| subject.is_some_and(|subject| subject.is_within(scope));
        let listeners = tree.listeners.lock();
        let audience = listeners
            .get(&kind)
            .into_iter()
            .flatten()
            .filter(|it| it.scope.as_ref().is_none_or(hears));
        audience.map(|listener| listener.handler.clone()).collect()
    }
}

type Handler = Arc<dyn Any + Send + Sync>;
pub(crate) type Listeners = HashMap<TypeId, Vec<Listener>>;

pub(crate) struct Listener {
    id: u64,
    scope: Option<Scope>,
    handler: Handler,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    first: bool,
    everywhere: bool,
}
