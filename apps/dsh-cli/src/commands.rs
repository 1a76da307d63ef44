//! Turns a command line into one thing to do.

use std::io::{self, IsTerminal, Write};

use clap::CommandFactory;
use dsh_config::Stack;
use dsh_frontend::{Exit, Usage};
use dsh_llm_replay::Stage;
use dsh_runtime::{Catalog, Result};
use dsh_trust::Trust;

use crate::{args::Args, process, setup::Setup};

/// A subcommand's arguments and logic live in the crate that owns its subject.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Let this project's config, hooks and MCP servers load
    Trust {
        /// Take trust back
        #[arg(long)]
        revoke: bool,
    },
    /// Watch a scripted model work on a small goal; needs no key
    Demo,
    /// Play a session's replies again, with real tools, in a scratch copy of this folder
    Replay {
        /// The session's session.jsonl
        log: std::path::PathBuf,
    },
    Sessions(dsh_session_store::audit::Sessions),
    Login(dsh_model_control::Login),
    /// List providers and models, with their windows and prices
    Models,
    /// Run a command in the sandbox, as the agent would
    Sandbox(dsh_sandbox::try_out::Args),
    /// Check the sandbox, key, endpoint and terminal, and say how to fix them
    Doctor,
    /// Be the far end of --remote
    #[command(hide = true, long_flag = "serve-world")]
    ServeWorld,
    Mcp(dsh_mcp::cli::Args),
    /// Serve an editor over the Agent Client Protocol on stdio
    Acp,
    /// Print a completion script for your shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

pub fn run(mut args: Args, catalog: Catalog) -> Result<Exit> {
    let host = process::host(args.directory.as_deref())?;
    let front_end = args.front_end(io::stdin().is_terminal() && io::stdout().is_terminal())?;
    let mut setup = Setup::new(host, catalog, &args);

    let Some(command) = args.command.take() else {
        if args.config.dump_config_schema {
            return print(format!(
                "{:#}\n",
                dsh_config::schema(&setup.catalog, &setup.every_tree())
            ));
        } else if !args.dumps() {
            if args.wants_worktree() {
                let worktree = dsh_checkpoint::worktree::create(&setup.host)
                    .map_err(|fault| Usage(fault.to_string()))?;
                writeln!(io::stderr(), "dsh: {}", dsh_text::clean(&worktree.note))?;
                std::env::set_current_dir(&worktree.cwd)?;
                setup.host.cwd = worktree.cwd;
            }
            return setup.run_front_end(front_end);
        }
        let id = setup.front_end(front_end);
        let profile = setup.profile(&id);
        let stack = if args.config.dump_config {
            profile.stack()?
        } else {
            Stack::default()
        };
        return print(profile.dump(&stack)?);
    };
    match command {
        Command::Trust { revoke } => {
            let report = if revoke {
                Trust::revoke_and_report
            } else {
                Trust::grant_and_report
            };
            print(dsh_text::reveal(&report(
                &Trust::new(&setup.host),
                &setup.host.cwd,
            )?))
        }
        Command::Demo => setup.run_scripted(
            Stage::demo(if front_end == "tui" { 40 } else { 0 })?,
            front_end,
        ),
        Command::Replay { log } => {
            let stage = Stage::replay(&setup.host, &log)?;
            setup.run_scripted(stage, front_end)
        }
        Command::Sessions(sessions) => setup.run("base", async |ctx, _| {
            let mut out = io::BufWriter::new(io::stdout());
            sessions.run(ctx, &mut out).await?;
            Ok(out.flush().map(|()| Exit::DONE)?)
        }),
        Command::Login(login) => setup.run("base", async |ctx, stop| login.run(ctx, stop).await),
        Command::Models => setup.run("base", async |ctx, _| {
            dsh_model_control::list_models(ctx).await
        }),
        Command::Sandbox(args) => setup.run("base", async |ctx, stop| {
            dsh_sandbox::try_out::run(args, ctx, stop).await.map(Exit)
        }),
        Command::Doctor => setup.run("base", async |ctx, stop| dsh_doctor::run(ctx, stop).await),
        Command::ServeWorld => setup.run("world", async |ctx, stop| {
            dsh_world_remote::serve(ctx, stop)
                .await
                .map(|()| Exit::DONE)
        }),
        Command::Mcp(args) => setup.run("base", async |ctx, stop| args.run(ctx, stop).await),
        Command::Acp => setup.run_front_end("acp"),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "dsh", &mut script);
            print(script)
        }
        Command::Man => {
            clap_mangen::Man::new(Args::command()).render(&mut io::stdout())?;
            Ok(Exit::DONE)
        }
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<Exit> {
    io::stdout().write_all(text.as_ref())?;
    Ok(Exit::DONE)
}
