//! `dsh doctor`: checks what dsh needs from this machine, and gives the fix for each problem.
//!
//! It asks the running services, so it reports what a session would really get. It sends at most
//! one tiny request, to the configured model, and never prints a key.

mod machine;
mod model;
mod sandbox;

use std::io::{self, Write};

use dsh_frontend::{CancellationToken, Exit};
use dsh_runtime::{Ctx, Host, Result};

/// Prints every finding. Fails if any of them would stop a session from working.
pub async fn run(ctx: &Ctx, stop: CancellationToken) -> Result<Exit> {
    let host = ctx.get::<Host>().ok_or("the app provides no host")?;
    writeln!(io::stdout(), "dsh {}", env!("CARGO_PKG_VERSION"))?;
    let mut findings = machine::check(ctx, &host);
    let slow = async { tokio::join!(sandbox::check(ctx, &host), model::check(ctx)) };
    if let Some((sandbox, model)) = stop.run_until_cancelled(slow).await {
        findings.extend(sandbox.into_iter().chain(model));
    }
    for Finding {
        health,
        subject,
        text,
        fix,
    } in &findings
    {
        let health = match health {
            Health::Good => "ok",
            Health::Weak => "warn",
            Health::Broken => "FAIL",
        };
        let fix = fix
            .iter()
            .map(|fix| format!("\nfix: {fix}"))
            .collect::<String>();
        let text = dsh_text::clean(&format!("{text}{fix}")).replace('\n', &format!("\n{:17}", ""));
        writeln!(io::stdout(), "{health:4} {subject:11} {text}")?;
    }
    Ok(if findings.iter().any(|it| it.health == Health::Broken) {
        Exit::FAILED
    } else {
        Exit::DONE
    })
}

struct Finding {
    health: Health,
    subject: &'static str,
    text: String,
    fix: Option<String>,
}

#[derive(PartialEq)]
enum Health {
    Good,
    /// dsh works, with less than it could offer.
    Weak,
    Broken,
}

fn good(subject: &'static str, text: impl ToString) -> Finding {
    Finding {
        health: Health::Good,
        subject,
        text: text.to_string(),
        fix: None,
    }
}

fn weak(subject: &'static str, text: impl ToString, fix: impl ToString) -> Finding {
    Finding {
        health: Health::Weak,
        fix: Some(fix.to_string()),
        ..good(subject, text)
    }
}

fn broken(subject: &'static str, text: impl ToString, fix: impl ToString) -> Finding {
    Finding {
        health: Health::Broken,
        ..weak(subject, text, fix)
    }
}
