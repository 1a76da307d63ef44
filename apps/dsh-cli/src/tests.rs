//! What needs a catalog other than the shipped one. All else is tested through the binary.

use std::sync::Arc;

use async_trait::async_trait;
use clap::Parser;
use dsh_agent::{Agent, AgentLoop, CancellationToken, Queue};
use dsh_frontend::{Exit, Launch};
use dsh_llm::{Failure, Message};
use dsh_runtime::{Ctx, Host, NoConfig, Plugin, Result};
use dsh_session::{
    Turns,
    record::{Ending, Rejection},
};

use crate::{args::Args, catalog, setup::Setup};

/// A loop that calls no model, and turns every input down.
struct Contrarian;

impl Plugin for Contrarian {
    const NAME: &'static str = "contrarian";
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.provide::<dyn AgentLoop>(Arc::new(Self))?;
        Ok(())
    }
}

#[async_trait]
impl AgentLoop for Contrarian {
    async fn turn(
        &self,
        agent: &Arc<Agent>,
        _: u32,
        _: &CancellationToken,
    ) -> Result<Ending, Failure> {
        let message = format!("I will not {}", agent.claim(Queue::NextTurn, 1)?[0].text());
        Ok(Ending::Blocked(Rejection {
            by: Self::NAME.into(),
            message,
            limit: None,
        }))
    }
}

#[test]
fn a_patch_swaps_the_loop_and_the_rest_runs_on() {
    let desk = dsh_support::Desk::new("dsh");
    desk.put("swap.yml", "- id: agent-loop\n  name: contrarian\n");
    let vars = desk
        .env
        .iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let host = Host {
        cwd: desk.work.clone(),
        home: desk.dsh_home.clone(),
        user_home: desk.home.clone(),
        vars,
    };
    let mut plugins = catalog::plugins();
    plugins.add::<Contrarian>();

    let setup = Setup::new(
        host,
        plugins,
        &Args::parse_from(["dsh", "--patch", "swap.yml"]),
    );
    let exit = setup.run("headless", async |ctx, _| {
        let agent = Launch::default().open(ctx).await?;
        agent.followup(Message::human("tidy up"))?;
        agent.idle().await;
        assert!(
            agent
                .session
                .read(|turns: &Turns| matches!(turns.ending, Some(Ending::Blocked(_))))
        );
        Ok(Exit::DONE)
    });
    assert_eq!(exit.unwrap(), Exit::DONE);
    assert_eq!(
        desk.logged("turn/end")[0]["reason"]["message"],
        "I will not tidy up"
    );
    assert!(desk.model.requests().is_empty());
}
