//! `/model` and `/effort`.

use std::sync::Arc;

use dsh_agent::Agent;
use dsh_credentials::Credentials;
use dsh_interaction::{Answer, Choice as Row, Command, Commands, Invocation};
use dsh_llm::{CallConfig, Llm, short_name};
use dsh_runtime::{Ctx, Result};
use dsh_session::Requests;

use crate::selection::{Choice, Selected};

/// Offered for a provider that does not list its own.
const USUAL_EFFORTS: [&str; 4] = ["off", "low", "medium", "high"];

pub fn register(ctx: &Ctx) -> Result {
    let (commands, llm) = (ctx.require::<Commands>()?, ctx.require::<Llm>()?);
    let for_model = llm.clone();
    let command = Command::new("[PROVIDER/NAME]", "Show or switch the model", move |call| {
        model(for_model.clone(), call)
    });
    commands.register(ctx, "model", command.during_turn())?;
    let command = Command::new("[LEVEL]", "Set how hard the model thinks", move |call| {
        effort(llm.clone(), call)
    });
    commands.register(ctx, "effort", command.during_turn())?;
    Ok(())
}

async fn model(llm: Arc<Llm>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let (scope, mut config) = (Some(agent.scope()), agent.route().await?);
    if args.is_empty() {
        let rows = llm.models(scope).await.into_iter().map(|model| Row {
            label: model.name(),
            detail: model.info.to_string(),
            line: format!("/model {}", model.name()),
            current: *model.provider == config.provider && model.id == config.model,
        });
        let title = format!(
            "Now {}. Prices are for a million tokens; a switch loses the prompt cache.",
            name(&config)
        );
        return Ok(Answer::Choose {
            title,
            choices: rows.collect(),
        });
    }
    if args.contains(char::is_whitespace) || args.ends_with('/') {
        return Err("usage: /model [PROVIDER/]NAME".into());
    }
    Choice::named(&args).apply(&mut config);
    let adapter = llm.adapter(scope, &config.provider)?;
    if !args.contains('/')
        && !adapter.models().await.iter().any(|(id, _)| *id == args)
        && let Some(other) = llm
            .models(scope)
            .await
            .iter()
            .find(|model| model.id == args)
    {
        // The conversation goes to another provider only when the user names it.
        let (other, here) = (other.name(), name(&config));
        return Err(format!("did you mean `/model {other}`? If not, write `/model {here}`").into());
    }
    if let (Some(account), Some(credentials)) = (adapter.account(), agent.ctx.get::<Credentials>())
        && let Some(key) = account.key_name.filter(|_| account.needs_key)
        && credentials.resolve(&key)?.is_none()
    {
        let login = format!("dsh login {}", short_name(&config.provider));
        return Err(format!("{} needs a key: set {key} or run `{login}`", name(&config)).into());
    }
    let text = format!(
        "Now using {} ({}).",
        name(&config),
        adapter.model(&config.model).await
    );
    select(&agent, config, text)
}

async fn effort(llm: Arc<Llm>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let mut config = agent.route().await?;
    let known = llm
        .adapter(Some(agent.scope()), &config.provider)?
        .account()
        .map(|account| account.efforts)
        .unwrap_or_default();
    let level = args.to_lowercase();
    if level.is_empty() {
        let levels = if known.is_empty() {
            USUAL_EFFORTS.map(String::from).into()
        } else {
            known
        };
        let rows = levels.into_iter().map(|level| Row {
            line: format!("/effort {level}"),
            detail: String::new(),
            current: config.reasoning_effort.as_ref() == Some(&level),
            label: level,
        });
        return Ok(Answer::Choose {
            choices: rows.collect(),
            title: format!("How hard should {} think?", name(&config)),
        });
    }
    if !known.is_empty() && !known.contains(&level) {
        return Err(format!("{} takes one of: {}", name(&config), known.join(", ")).into());
    }
    let text = format!("The effort is now {level}.");
    config.reasoning_effort = Some(level);
    select(&agent, config, text)
}

fn select(agent: &Agent, config: CallConfig, mut text: String) -> Result<Answer> {
    if agent.session.read(|last: &Requests| {
        last.header
            .as_ref()
            .is_some_and(|header| header.config != config)
    }) {
        text += " The next request will miss the prompt cache.";
    }
    let CallConfig {
        provider,
        model,
        reasoning_effort,
        ..
    } = config;
    agent.session.append(Selected {
        provider,
        model,
        reasoning_effort,
    })?;
    Ok(text.into())
}

fn name(config: &CallConfig) -> String {
    format!("{}/{}", short_name(&config.provider), config.model)
}
