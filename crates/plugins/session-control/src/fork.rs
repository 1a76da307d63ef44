use std::sync::Arc;

use dsh_agent::{Agents, Seed};
use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};
use dsh_session::{Durability, Turns};

/// The `/fork` command.
pub struct Fork;

impl Plugin for Fork {
    const NAME: &'static str = "session-fork";
    const INJECT: &'static [&'static str] =
        &[<Agents as Service>::NAME, <Commands as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let agents = ctx.require::<Agents>()?;
        let command = Command::new(
            "[TURN]",
            "Go on in a copy of this session, up to a finished turn",
            move |call| fork(agents.clone(), call),
        );
        ctx.require::<Commands>()?.register(&ctx, "fork", command)?;
        Ok(())
    }
}

async fn fork(agents: Arc<Agents>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let turn = (!args.is_empty())
        .then(|| args.parse())
        .transpose()
        .map_err(|_| "/fork takes a turn's number; /rewind lists them")?;
    if agent.session.read(|turns: &Turns| turns.count == 0) {
        return Err("there is nothing to fork yet".into());
    }
    let of = agent.id().clone();
    let copy = agents.create(Seed::Fork { of, turn }.into()).await?;
    let saved = copy.session.flush(Durability::Synced).await;
    // The front end opens it anew, as it does any stored session.
    copy.dispose().await;
    saved?;
    let session = copy.id().clone();
    let turn = copy.session.read(|turns: &Turns| turns.count);
    let text = format!(
        "Forked after turn {turn} into session {session}. \
         The files are shared, and stay as they are."
    );
    Ok(Answer::Switch { session, text })
}
