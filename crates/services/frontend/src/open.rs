//! Opens the session that the command line names.

use std::sync::Arc;

use dsh_agent::{Agent, Agents, Blueprint, Seed};
use dsh_runtime::{Ctx, Host, Result};
use dsh_session::SessionStore;

use crate::{Launch, Opening, Usage};

const START_ONE: &str = "leave out -c to start one";
const NEEDS_ID: &str =
    "--resume needs an id here; `dsh sessions list` shows them, and -c takes the latest";

impl Launch {
    /// Builds the agent for [`Launch::opening`] under [`Launch::preset`]. A front end that has a
    /// picker turns [`Opening::Pick`] into [`Opening::Resume`] first.
    pub async fn open(&self, ctx: &Ctx) -> Result<Arc<Agent>> {
        let (host, agents) = Option::zip(ctx.get::<Host>(), ctx.get::<Agents>())
            .ok_or("the `agents` row is not running")?;
        let store = || {
            ctx.get::<dyn SessionStore>().ok_or_else(|| {
                Usage("sessions are not stored, so there is none to continue".into())
            })
        };
        let seed = match &self.opening {
            Opening::New => Seed::New(host.cwd.clone()),
            Opening::Resume(id) => Seed::Resume(store()?.find(id).await?),
            Opening::Fork(id) => Seed::Fork {
                of: store()?.find(id).await?,
                turn: None,
            },
            Opening::Latest => {
                let cwd = host.cwd.display();
                let none = || {
                    Usage(format!(
                        "there is no session to continue in {cwd}; {START_ONE}"
                    ))
                };
                Seed::Resume(store()?.latest(&host.cwd).await?.ok_or_else(none)?)
            }
            Opening::Pick => return Err(Usage(NEEDS_ID.into()).into()),
        };
        agents
            .create(Blueprint {
                preset: self.preset.clone(),
                ..seed.into()
            })
            .await
    }
}
