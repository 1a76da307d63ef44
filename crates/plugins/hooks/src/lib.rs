//! Runs the user's hooks, in the formats of Claude Code and Codex, at the loop's extension points.
//!
//! They come from `$DSH_HOME/hooks.json` and from a trusted project. A hook can block, ask, change
//! a call or add context; it can never grant what the sandbox or an approval would refuse.

mod book;
mod calls;
mod input;
mod points;
mod runner;
mod verdict;

use std::sync::Arc;

use dsh_agent::Agents;
use dsh_interaction::{Command, Commands};
use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_session::Vocabulary;
use dsh_trust::Trust;
use dsh_world::Processes;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::runner::{HookInvoked, HookResult, Hooks};

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Hooks>();
}

/// Lists this crate's records.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary.record::<HookInvoked>().record::<HookResult>();
}

/// Runs hooks written for Claude Code or Codex.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// Whether hooks run in the sandbox. They often run project code that the model has edited.
    sandbox: bool,
    /// How many times in one turn a Stop hook may send the model back to work.
    max_continuations: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            sandbox: true,
            max_continuations: 8,
        }
    }
}

impl Plugin for Hooks {
    const NAME: &'static str = "hooks";
    const INJECT: &'static [&'static str] = &[
        Host::NAME,
        Trust::NAME,
        <dyn Processes>::NAME,
        <Agents as Service>::NAME,
        <Commands as Service>::NAME,
        <Sandbox as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let hooks = Arc::new(Self::new(&ctx, config)?);
        points::listen(&ctx, &hooks)?;
        calls::listen(&ctx, &hooks)?;
        let list = Command::new("", "List the hooks and where they come from", move |call| {
            let listing = hooks.reload(&call.agent).to_string();
            async move { Ok(listing.into()) }
        });
        ctx.require::<Commands>()?
            .register(&ctx, "hooks", list.during_turn())?;
        Ok(())
    }
}
