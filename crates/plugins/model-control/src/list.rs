use std::io::{self, Write};

use dsh_credentials::Credentials;
use dsh_frontend::Exit;
use dsh_llm::{DefaultModel, Llm, short_name};
use dsh_runtime::{Ctx, Result};
use dsh_text::one_line;

/// `dsh models`: each provider with its endpoint and key, and its models' windows and prices.
pub async fn list_models(ctx: &Ctx) -> Result<Exit> {
    let llm = ctx.get::<Llm>().ok_or("the `llm` row is disabled")?;
    let (default, credentials) = (ctx.get::<DefaultModel>(), ctx.get::<Credentials>());
    let models = llm.models(None).await;
    let width = models
        .iter()
        .map(|model| model.name().len())
        .max()
        .unwrap_or(0);
    let mut out = io::stdout().lock();
    for (provider, adapter) in llm.adapters.list(None) {
        let Some(account) = adapter.account() else {
            continue;
        };
        let key = match (&account.key_name, &credentials) {
            (Some(name), Some(credentials)) => match credentials.resolve(name) {
                Ok(Some(found)) => format!(", {name} from {}", found.source),
                Ok(None) if account.needs_key => format!(", needs {name}"),
                Ok(None) => String::new(),
                Err(error) => format!(", {error}"),
            },
            _ => String::new(),
        };
        writeln!(out, "{}: {}{key}", short_name(&provider), account.endpoint)?;
        for model in models.iter().filter(|model| model.provider == provider) {
            let is_default = default
                .as_ref()
                .is_some_and(|it| it.0.provider == *provider && it.0.model == model.id);
            writeln!(
                out,
                "  {} {:width$}  {}",
                if is_default { '*' } else { ' ' },
                one_line(&model.name()),
                model.info
            )?;
        }
    }
    writeln!(
        out,
        "\nPrices are for a million tokens. --model PROVIDER/NAME also takes names that are not listed."
    )?;
    Ok(Exit::DONE)
}
