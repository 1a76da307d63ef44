//! The configuration of a running process, which can be read again.

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use dsh_runtime::{Ctx, Event, Result, Serial, Service};
use parking_lot::Mutex;

use crate::{ConfigError, Mounted, Plan, Shelf, Stack};

/// Where a process gets its layers. The app decides that.
pub trait Source: Send + Sync {
    /// Reads every layer now. Gives the main plan, and the stack for the other trees.
    fn read(&self) -> Result<(Plan, Stack), ConfigError>;

    /// The files whose change may give another result. They need not exist.
    fn files(&self) -> Vec<PathBuf>;
}

/// The running main tree and the layers behind it.
pub struct Layers {
    /// The other trees: bundles that a plugin mounts when it needs them.
    pub shelf: Shelf,
    pub source: Box<dyn Source>,
    ctx: Ctx,
    stack: Mutex<Arc<Stack>>,
    main: tokio::sync::Mutex<Option<Mounted>>,
}

impl Service for Layers {
    const NAME: &'static str = "layers";
}

/// The layers were read again. A plugin that mounted other trees updates them, or fails the reload.
pub struct Restacked(pub Arc<Stack>);

impl Event for Restacked {
    const NAME: &'static str = "config/restacked";
}

impl Serial for Restacked {
    type Output = Infallible;
}

impl Layers {
    /// Provides this service on `ctx`, and mounts the main tree there.
    pub async fn start(ctx: &Ctx, source: Box<dyn Source>, shelf: Shelf) -> Result {
        let (plan, stack) = source.read()?;
        let layers = Arc::new(Self {
            shelf,
            source,
            ctx: ctx.clone(),
            stack: Mutex::new(Arc::new(stack)),
            main: Default::default(),
        });
        ctx.provide(layers.clone())?;
        let mut main = layers.main.lock().await;
        *main = Some(plan.mount(ctx).await?);
        Ok(())
    }

    /// The layers in force.
    pub fn stack(&self) -> Arc<Stack> {
        self.stack.lock().clone()
    }

    /// Whether the layers now say something else than those in force, or are broken.
    pub fn is_stale(&self) -> bool {
        !self
            .source
            .read()
            .is_ok_and(|(_, stack)| stack == *self.stack())
    }

    /// Reads the layers again and restarts the rows that changed, unless that would take one of the
    /// `pinned` services away. After an error, all runs as before.
    pub async fn reload(&self, pinned: &[&str]) -> Result {
        let mut main = self.main.lock().await;
        let Some(main) = main.as_mut() else {
            return Ok(());
        };
        let (plan, stack) = self.source.read()?;
        let (old_plan, old_stack, stack) = (main.plan().clone(), self.stack(), Arc::new(stack));
        if let Some(row) = old_plan
            .changes(&plan)
            .find(|row| main.upholds(row, pinned))
        {
            return Err(format!(
                "the row `{row}` cannot change while dsh runs; restart it to apply that"
            )
            .into());
        }
        main.update(plan).await?;
        if let Err(fault) = self.restack(stack).await {
            main.update(old_plan).await?;
            self.restack(old_stack).await?;
            return Err(fault);
        }
        Ok(())
    }

    async fn restack(&self, stack: Arc<Stack>) -> Result {
        *self.stack.lock() = stack.clone();
        self.ctx.serial(Restacked(stack)).await.map(drop)
    }
}
