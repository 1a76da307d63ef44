use std::io::{self, BufRead, IsTerminal, Read, Write};

use dsh_credentials::Credentials;
use dsh_frontend::{CancellationToken, Exit, Usage};
use dsh_llm::{DefaultModel, Llm, code, full_name, short_name};
use dsh_runtime::{Ctx, Result};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};

const MAX_KEY_BYTES: u64 = 16 << 10;

/// Check a provider's API key and store it; the key is read from the terminal or stdin
#[derive(Debug, clap::Args)]
pub struct Login {
    /// The provider [default: that of the default model]
    provider: Option<String>,

    /// Remove the stored key instead
    #[arg(long)]
    remove: bool,
}

impl Login {
    /// Runs `dsh login`.
    pub async fn run(self, ctx: &Ctx, stop: CancellationToken) -> Result<Exit> {
        let (llm, credentials) = ctx
            .get::<Llm>()
            .zip(ctx.get::<Credentials>())
            .ok_or("the `llm` or `credentials` row is disabled")?;
        let provider = self
            .provider
            .or_else(|| Some(ctx.get::<DefaultModel>()?.0.provider.clone()))
            .unwrap_or_default();
        // What was typed is not repeated, since it may be the key.
        let adapter = llm
            .adapters
            .get(None, full_name(&provider))
            .ok_or_else(|| {
                let known = Vec::from_iter(
                    llm.adapters
                        .list(None)
                        .keys()
                        .map(|name| short_name(name).to_owned()),
                );
                Usage(format!(
                    "name one of these providers, and give the key when asked: {}",
                    known.join(", ")
                ))
            })?;
        let keyed = adapter
            .account()
            .and_then(|account| Some((account.key_name.clone()?, account)));
        let (name, account) = keyed.ok_or_else(|| Usage(format!("{provider} takes no key")))?;
        let mut err = io::stderr();
        if self.remove {
            let path = credentials.store(&name, None).await?;
            writeln!(err, "{name} is not in {} any more.", path.display())?;
            return Ok(Exit::DONE);
        }
        credentials.may_store(&name)?;

        let silenced = Silenced::new();
        if io::stdin().is_terminal() {
            if let Some(url) = &account.key_url {
                writeln!(err, "Get a key at {url}. Setting {name} would also do.")?;
            }
            write!(err, "Key for {} (not shown): ", account.endpoint)?;
        }
        let read = tokio::task::spawn_blocking(|| {
            io::stdin()
                .lock()
                .take(MAX_KEY_BYTES)
                .lines()
                .find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
        });
        let line = stop
            .run_until_cancelled(read)
            .await
            .transpose()?
            .flatten()
            .transpose()?;
        drop(silenced);
        let key = name.admit(&line.ok_or_else(|| {
            Usage("no key was given; type it, or pipe it to `dsh login`".into())
        })?)?;

        match stop
            .run_until_cancelled(adapter.check_key(key.clone()))
            .await
            .ok_or("nothing was stored")?
        {
            Ok(()) => writeln!(err, "The key works.")?,
            Err(failure) if failure.code == code::AUTH => {
                return Err(format!("the key was rejected, and not stored: {failure}").into());
            }
            Err(failure) if failure.code == code::QUOTA => {
                writeln!(err, "The key is valid, but its account has no balance.")?
            }
            Err(failure) => writeln!(
                err,
                "The key could not be checked: {}",
                dsh_text::one_line(&failure.to_string())
            )?,
        }
        let path = credentials.store(&name, Some(key)).await?;
        writeln!(
            err,
            "Stored as {name} in {}, which only you can read.",
            path.display()
        )?;
        Ok(Exit::DONE)
    }
}

/// Keeps the terminal from echoing until it is dropped.
struct Silenced(Termios);

impl Silenced {
    fn new() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut quiet = before.clone();
        quiet.local_flags.remove(LocalFlags::ECHO);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &quiet).ok()?;
        Some(Self(before))
    }
}

impl Drop for Silenced {
    fn drop(&mut self) {
        _ = tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &self.0);
        // Ends the prompt's line, whether by Enter or by a signal.
        _ = writeln!(io::stderr());
    }
}
