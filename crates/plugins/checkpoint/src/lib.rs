//! Lets the user take work back. It snapshots the workspace around each turn that may change it,
//! provides the `workspace` service, and adds `/undo`, `/redo`, `/rewind`, `/recover` and `/diff`.
//!
//! The model is told only when its files and its conversation no longer go together. The snapshots
//! themselves lie in the execution world; the log holds their ids.

mod commands;
mod conversation;
mod files;
mod lulls;
mod snapshots;
mod timeline;
mod watch;
mod wish;
pub mod worktree;

use std::{num::NonZeroU32, sync::Arc};

use dsh_interaction::Commands;
use dsh_runtime::{Catalog, Ctx, Plugin, Result, Service};
use dsh_session::Vocabulary;
use dsh_workspace::Workspace;
use dsh_world::{Fs, snapshot::Quota};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    snapshots::Snapshots,
    timeline::{Began, Edited, Ended, Recovered, Redone, Replaced, Replacing, Timeline, Undone},
};

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Checkpoint>();
}

/// Lists this crate's records and fold.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<Began>()
        .record::<Edited>()
        .record::<Ended>()
        .record::<Replacing>()
        .record::<Replaced>()
        .record::<Undone>()
        .record::<Redone>()
        .record::<Recovered>()
        .fold::<Timeline>();
}

/// Snapshots for `/undo`, `/rewind` and `/diff`.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Checkpoint {
    /// Larger files are not covered. In MiB.
    max_file_mb: NonZeroU32,
    /// The disk that the snapshots of all projects may take. In MiB.
    max_store_mb: NonZeroU32,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            max_file_mb: const { NonZeroU32::new(16).unwrap() },
            max_store_mb: const { NonZeroU32::new(2048).unwrap() },
        }
    }
}

impl Plugin for Checkpoint {
    const NAME: &'static str = "checkpoint";
    const INJECT: &'static [&'static str] = &[<dyn Fs>::NAME, <Commands as Service>::NAME];
    type Config = Self;

    async fn apply(ctx: Ctx, config: Self) -> Result {
        let bytes = |mb: NonZeroU32| u64::from(mb.get()) << 20;
        let quota = Quota {
            file_bytes: bytes(config.max_file_mb),
            store_bytes: bytes(config.max_store_mb),
        };
        let snapshots = Arc::new(Snapshots::new(ctx.require()?, quota));
        ctx.provide::<dyn Workspace>(snapshots.clone())?;
        let watcher = watch::register(&ctx, snapshots)?;
        commands::register(&ctx, &watcher)
    }
}
