use dsh_agent::{Prompt, event::PreStep};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};

/// Tells the model its sandbox, approval policy and mode, whenever they change.
pub(crate) struct RuntimeContext;

impl Plugin for RuntimeContext {
    const NAME: &'static str = "runtime-context";
    const INJECT: &'static [&'static str] = &[Prompt::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let prompt = ctx.require::<Prompt>()?;
        ctx.around(move |event: PreStep, next| {
            let (prompt, agent) = (prompt.clone(), event.agent.clone());
            async move {
                let admission = next.run(event).await?;
                let context = match prompt.context(&agent, &agent.route().await?) {
                    none if none.is_empty() && agent.last_heard(Self::NAME).is_none() => {
                        return Ok(admission);
                    }
                    none if none.is_empty() => "(none)".into(),
                    context => context,
                };
                Ok(admission.with(agent.news(
                    Self::NAME,
                    format!("Runtime context; it replaces any earlier one.\n\n{context}"),
                )))
            }
        })?;
        Ok(())
    }
}
