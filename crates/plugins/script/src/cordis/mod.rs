//! The `cordis_*` tools, with which the model reads and extends its own harness.

mod catalog;
mod inspect;
mod install;
mod manage;
mod workshop;

use std::{collections::BTreeSet, sync::Arc};

use dsh_agent::{
    PerAgent,
    event::{Admission, PreStep},
};
use dsh_config::Layers;
use dsh_llm::Message;
use dsh_runtime::{Catalog, Ctx, Host, NoConfig, Plugin, Result, Service};
use dsh_tools::Tools;

use workshop::Workshop;

/// No script has a say in these calls, so none can keep itself from being stopped.
pub const WAYS_OUT: [&str; 2] = [STOP, UNDEFINE];
const STOP: &str = "cordis_stop";
const UNDEFINE: &str = "cordis_undefine";

type Workshops = PerAgent<Workshop>;

/// Offers the `cordis_*` tools and `propose_install`.
pub struct ToolCordis;

impl Plugin for ToolCordis {
    const NAME: &'static str = "tool-cordis";
    const INJECT: &'static [&'static str] = &[
        <Tools as Service>::NAME,
        Host::NAME,
        Catalog::NAME,
        Layers::NAME,
    ];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (tools, workshops) = (ctx.require::<Tools>()?, Workshops::default());
        tools.register(&ctx, inspect::List)?;
        tools.register(&ctx, inspect::Query(ctx.clone()))?;
        tools.register(&ctx, inspect::Own(workshops.clone()))?;
        tools.register(&ctx, manage::Define(workshops.clone()))?;
        tools.register(&ctx, manage::Run(workshops.clone()))?;
        tools.register(&ctx, manage::Stop(workshops.clone()))?;
        tools.register(&ctx, manage::Undefine(workshops.clone()))?;
        tools.register(
            &ctx,
            install::ProposeInstall {
                host: ctx.require()?,
                catalog: ctx.require()?,
                layers: ctx.require()?,
            },
        )?;
        ctx.around(move |event: PreStep, next| {
            let notes = mentioned(&workshops.get(&event.agent), &event.messages);
            async move {
                let mut admission = next.run(event).await?;
                if let Admission::Enter(messages) = &mut admission {
                    messages.extend(notes);
                }
                Ok(admission)
            }
        })?;
        Ok(())
    }
}

/// A note on each plugin that a human named as `@id`.
fn mentioned(workshop: &Workshop, messages: &[Arc<Message>]) -> Vec<Arc<Message>> {
    let said = Vec::from_iter(
        messages
            .iter()
            .filter(|it| it.is_human())
            .map(|it| it.text()),
    )
    .join("\n");
    let words = said.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '@' | '-'));
    let note = |id| {
        let about = workshop.with(id, |plugin| Ok(plugin.describe())).ok()?;
        let text =
            format!("<cordis_dynamic_plugin_context>\n{about}\n</cordis_dynamic_plugin_context>");
        Some(Message::context(ToolCordis::NAME, text))
    };
    BTreeSet::from_iter(words.filter_map(|word| word.strip_prefix('@')))
        .into_iter()
        .filter_map(note)
        .collect()
}
