//! `dsh sandbox -- CMD`: runs a command exactly as the agent's would run.

use dsh_agent::CancellationToken;
use dsh_runtime::{Ctx, Result};
use dsh_world::{Child, Command, Exit, Io, Processes};
use tokio::io::{copy, stderr, stdin, stdout};

use crate::{Sandbox, breach};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
}

/// Runs the command on this process's streams, and returns its exit status.
pub async fn run(Args { command }: Args, ctx: &Ctx, stop: CancellationToken) -> Result<u8> {
    let sandbox = ctx
        .get::<Sandbox>()
        .ok_or("the sandbox-policy row is disabled")?;
    let processes = ctx
        .get::<dyn Processes>()
        .ok_or("no row provides processes")?;
    let command = Command::new(command, sandbox.policy_in(&sandbox.host.cwd).await?);
    let started = processes.spawn(command, Io::Pipes).await;
    let Child {
        stdin: mut input,
        stdout: mut output,
        stderr: mut errors,
        control,
        ..
    } = started.map_err(|error| format!("{}: {error}", error.code()))?;

    ctx.spawn(async move { drop(copy(&mut stdin(), &mut input).await) })?;
    let passing = async {
        tokio::join!(
            async move { copy(&mut output, &mut stdout()).await.is_ok() },
            async move { copy(&mut errors, &mut stderr()).await.is_ok() },
        )
    };
    let ending = async {
        stop.run_until_cancelled(control.wait()).await;
        control.stop().await;
    };
    tokio::join!(passing, ending);

    let breaches = processes.breaches().await;
    if !breaches.is_empty() {
        return Err(breach::report(&breaches).into());
    }
    match control.wait().await? {
        Exit::Code(code) => Ok(code as u8),
        signal @ Exit::Signal(_) => Err(format!("the command was {signal}").into()),
    }
}
