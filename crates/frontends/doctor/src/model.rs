//! The default model, its key and its endpoint.

use std::time::Duration;

use dsh_credentials::Credentials;
use dsh_llm::{Account, Adapter, DefaultModel, Llm, code, short_name};
use dsh_runtime::{Ctx, describe};
use secrecy::SecretString;

use crate::{Finding, broken, good};

const PATIENCE: Duration = Duration::from_secs(15);

pub async fn check(ctx: &Ctx) -> Vec<Finding> {
    let Some((llm, default)) = Option::zip(ctx.get::<Llm>(), ctx.get::<DefaultModel>()) else {
        return vec![broken(
            "model",
            "none is configured",
            "enable the `agent-default-model` row",
        )];
    };
    let adapter = match llm.adapter(None, &default.0.provider) {
        Ok(adapter) => adapter,
        Err(failure) => {
            return vec![broken(
                "model",
                failure.message,
                "pick one that `dsh models` lists",
            )];
        }
    };
    let mut findings = vec![good(
        "model",
        format!("{}/{}", short_name(&default.0.provider), default.0.model),
    )];
    let Some(account) = adapter.account() else {
        return findings;
    };
    let (finding, key) = key(ctx, &account);
    findings.push(finding);
    findings.push(if key.is_none() && account.needs_key {
        good(
            "endpoint",
            format!("{} (not tried without a key)", account.endpoint),
        )
    } else {
        let silent = |_| {
            broken(
                "endpoint",
                format!("{} gave no answer in {PATIENCE:?}", account.endpoint),
                UNREACHABLE,
            )
        };
        tokio::time::timeout(PATIENCE, endpoint(&*adapter, &account.endpoint, key))
            .await
            .unwrap_or_else(silent)
    });
    findings
}

const UNREACHABLE: &str = "check the provider's base URL, that its server runs, and HTTPS_PROXY";

fn key(ctx: &Ctx, account: &Account) -> (Finding, Option<SecretString>) {
    let Some((name, credentials)) = account.key_name.as_ref().zip(ctx.get::<Credentials>()) else {
        return (good("key", "none needed"), None);
    };
    match credentials.resolve(name) {
        Ok(Some(found)) => (
            good("key", format!("{name} from {}", found.source)),
            Some(found.key),
        ),
        Ok(None) if account.needs_key => (
            broken(
                "key",
                format!("{name} is not set"),
                format!("run `dsh login`, or export {name}"),
            ),
            None,
        ),
        Ok(None) => (good("key", format!("none; {name} is optional")), None),
        Err(error) => (broken("key", describe(&error), "run `dsh login`"), None),
    }
}

async fn endpoint(adapter: &dyn Adapter, url: &str, key: Option<SecretString>) -> Finding {
    let Some(key) = key else {
        return match adapter.models().await.len() {
            0 => broken("endpoint", format!("{url} lists no models"), UNREACHABLE),
            1 => good("endpoint", format!("{url}, 1 model")),
            count => good("endpoint", format!("{url}, {count} models")),
        };
    };
    let Err(failure) = adapter.check_key(key).await else {
        return good("endpoint", format!("{url} accepts the key"));
    };
    let fix = match &*failure.code {
        code::AUTH => "run `dsh login` with a valid key",
        code::QUOTA => "add credit to the account",
        _ => UNREACHABLE,
    };
    broken("endpoint", format!("{url}: {failure}"), fix)
}
