//! The tools that read, change and search files, and the policy for results too long to show.
//!
//! | Row | Gives the model |
//! |---|---|
//! | `tool-fs` | `read`, `write`, `edit` |
//! | `tool-fs-search` | `glob`, `grep` |
//! | `tool-str-replace-editor` | `str_replace_editor` |
//! | `spill-policy` | the ends of any long result, and a file with all of it |
//!
//! They reach files only through the world's file seam, under the agent's sandbox policy.

mod change;
mod editor;
mod files;
mod read;
mod results;
mod search;
mod spill;

use std::sync::Arc;

use dsh_runtime::{Catalog, Ctx, NoConfig, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::Tools;
use dsh_world::Fs;

use files::Files;

const INJECT: &[&str] = &[
    <Tools as Service>::NAME,
    <dyn Fs>::NAME,
    <Sandbox as Service>::NAME,
];

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog
        .add::<FileTools>()
        .add::<SearchTools>()
        .add::<EditorTool>()
        .add::<spill::SpillPolicy>();
}

struct FileTools;

impl Plugin for FileTools {
    const NAME: &'static str = "tool-fs";
    const INJECT: &'static [&'static str] = INJECT;
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (tools, files) = services(&ctx)?;
        tools.register(&ctx, read::Read(files.clone()))?;
        tools.register(&ctx, change::Write(files.clone()))?;
        tools.register(&ctx, change::Edit(files))?;
        Ok(())
    }
}

struct SearchTools;

impl Plugin for SearchTools {
    const NAME: &'static str = "tool-fs-search";
    const INJECT: &'static [&'static str] = INJECT;
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (tools, files) = services(&ctx)?;
        tools.register(&ctx, search::Glob(files.clone()))?;
        tools.register(&ctx, search::Grep(files))?;
        Ok(())
    }
}

struct EditorTool;

impl Plugin for EditorTool {
    const NAME: &'static str = "tool-str-replace-editor";
    const INJECT: &'static [&'static str] = INJECT;
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (tools, mut files) = services(&ctx)?;
        files.denial_note = dsh_sandbox::final_denial_note;
        tools.register(&ctx, editor::Editor(files))?;
        Ok(())
    }
}

fn services(ctx: &Ctx) -> Result<(Arc<Tools>, Files)> {
    Ok((ctx.require()?, Files::new(ctx.require()?, ctx.require()?)))
}
