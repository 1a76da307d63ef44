//! The sandbox's backends, each really tried, and the policy that a session would get.

use dsh_runtime::{Ctx, Host, describe};
use dsh_sandbox::Sandbox;
use dsh_world::{Confinement, Enforcement, Mode, Processes};

use crate::{Finding, broken, good, weak};

pub async fn check(ctx: &Ctx, host: &Host) -> Vec<Finding> {
    let Some((sandbox, processes)) = Option::zip(ctx.get::<Sandbox>(), ctx.get::<dyn Processes>())
    else {
        return vec![broken(
            "sandbox",
            "its rows are disabled",
            "see --dump-config",
        )];
    };
    let backend = match processes.probe().await {
        Ok(backends) => backend(&backends),
        Err(error) => broken(
            "sandbox",
            describe(&error),
            "check that `dsh sandbox -- true` runs",
        ),
    };
    let policy = match sandbox.policy_in(&host.cwd).await {
        Ok(policy) if policy.mode == Mode::DangerFullAccess => weak(
            "permission",
            "commands are not confined",
            "use --permission workspace-write",
        ),
        Ok(policy) => {
            let network = if policy.network { "on" } else { "off" };
            good(
                "permission",
                format!(
                    "{} in {}, network {network}",
                    policy.mode,
                    policy.workspace.display()
                ),
            )
        }
        Err(fault) => broken(
            "permission",
            describe(&*fault),
            "correct the `sandbox-policy` row",
        ),
    };
    vec![backend, policy]
}

/// The first that works is the one in use. Those before it say what would make them work.
fn backend(backends: &[Confinement]) -> Finding {
    let failures = backends.iter().map_while(|it| {
        Some(format!(
            "{}: {}",
            it.backend,
            it.enforcement.as_ref().err()?
        ))
    });
    let failures = Vec::from_iter(failures);
    match backends.get(failures.len()) {
        None => broken(
            "sandbox",
            "no backend works, so no command will run",
            failures.join("\n"),
        ),
        Some(Confinement {
            backend,
            enforcement: Ok(Enforcement::Full),
            ..
        }) => good("sandbox", format!("{backend}, full enforcement")),
        Some(Confinement { backend, gaps, .. }) => {
            let text = format!(
                "{backend}, partial enforcement; it cannot stop:\n- {}",
                gaps.join("\n- ")
            );
            let fix = match &failures[..] {
                [] => "use a newer kernel, or another of the `backends` of the `world-local` row"
                    .to_owned(),
                _ => failures.join("\n"),
            };
            weak("sandbox", text, fix)
        }
    }
}
