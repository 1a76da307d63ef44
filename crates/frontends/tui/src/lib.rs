//! The terminal interface: a front end that prints finished work once into the terminal's own
//! scrollback, and redraws only a live region below it.
//!
//! Keys and session events are folded into a `state`, which is pure. `view` turns that into rows
//! with the `widgets`, `terminal` sends them, and `app` is the loop that joins all this to the
//! services. It knows no tool by name, and shows the model nothing but what the user sends.

mod app;
mod state;
mod terminal;
mod text;
mod theme;
mod view;
mod widgets;

use std::sync::Arc;

use async_trait::async_trait;
use dsh_agent::Agents;
use dsh_frontend::{CancellationToken, Exit, Frontend, Launch};
use dsh_interaction::Commands;
use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result, Service};
use dsh_tools::Tools;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::{App, Mailbox};

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Tui>();
}

/// The terminal interface.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// The background that diffs are tinted for.
    theme: theme::Choice,
    /// Whether the spinner turns.
    spinner: bool,
    /// Whether to notify you when dsh needs you, or has finished long work.
    notify: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            theme: theme::Choice::Auto,
            spinner: true,
            notify: true,
        }
    }
}

struct Tui {
    ctx: Ctx,
    config: Config,
    mailbox: Mutex<Option<Mailbox>>,
}

impl Plugin for Tui {
    const NAME: &'static str = "tui";
    // Other services are looked up at each use, so that reloading one does not restart the screen.
    const INJECT: &'static [&'static str] = &[
        Host::NAME,
        Launch::NAME,
        <Agents as Service>::NAME,
        <Commands as Service>::NAME,
        <Tools as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let mailbox = Mutex::new(Some(Mailbox::listen(&ctx)?));
        ctx.provide::<dyn Frontend>(Arc::new(Self {
            ctx: ctx.clone(),
            config,
            mailbox,
        }))?;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Frontend for Tui {
    async fn run(&self, stop: CancellationToken) -> Result<Exit> {
        let mailbox = self
            .mailbox
            .lock()
            .take()
            .ok_or("the terminal interface runs only once")?;
        App::run(&self.ctx, self.config, mailbox, stop).await?;
        Ok(Exit::DONE)
    }
}
