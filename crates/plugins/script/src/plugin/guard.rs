//! Listeners that judge tool calls and their results. They fail closed.

use std::sync::Arc;

use dsh_llm::Block;
use dsh_runtime::{Event, Next, Result};
use dsh_tools::{
    Call, Output, ToolError,
    event::{Permission, PostExecute, PreExecute},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Callback, HUMAN_ANSWERS,
    bridge::Bridge,
    events::{Answered, CallPayload, ResultPayload},
};
use crate::cordis::WAYS_OUT;

/// A plugin that listens to one of these is a guard.
pub const EVENTS: [&str; 2] = [PreExecute::NAME, PostExecute::NAME];
const DENIED: &str = "TOOL_DENIED";

/// Stands in for a guard whose listeners have gone although nobody stopped it.
/// It looks last, since the guard may fail while others are being asked.
pub fn stand_in(bridge: &Arc<Bridge>) -> Result {
    let plugin = bridge.clone();
    bridge.life.around(move |event: PreExecute, next| {
        let (plugin, is_judged) = (plugin.clone(), is_judged(&event.call));
        async move {
            let permission = next.run(event).await?;
            Ok(match (permission, plugin.lapse().filter(|_| is_judged)) {
                (permission @ Permission::Deny(_), _) | (permission, None) => permission,
                (_, Some(why)) => nothing_ran(&why),
            })
        }
    })?;
    let plugin = bridge.clone();
    bridge.life.around(move |event: PostExecute, next| {
        let (plugin, is_reviewed) = (plugin.clone(), is_reviewed(&event.call));
        async move {
            let output = next.run(event).await?;
            match plugin.lapse() {
                Some(why) if is_reviewed && !is_denial(&output) => Err(withheld(why).into()),
                _ => Ok(output),
            }
        }
    })?;
    Ok(())
}

fn is_judged(call: &Call) -> bool {
    !WAYS_OUT.contains(&&*call.name)
}

fn is_reviewed(call: &Call) -> bool {
    is_judged(call) && !HUMAN_ANSWERS.contains(&&*call.name)
}

fn is_denial(output: &Output) -> bool {
    output
        .error
        .as_ref()
        .is_some_and(|error| error.code == DENIED)
}

fn deny(why: String) -> Permission {
    Permission::Deny(ToolError::new(DENIED, why))
}

fn nothing_ran(why: &str) -> Permission {
    deny(format!("nothing ran, because {why}"))
}

/// The listener may be there to hide something, so a result that it has not seen is not shown.
fn withheld(why: String) -> String {
    format!("the call ended, but its result is withheld, because {why}")
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    expecting = "nothing, or {kind, reason}"
)]
pub enum Verdict {
    Deny {
        reason: String,
    },
    Ask {
        reason: String,
    },
    // The same as no answer: it overrules nobody.
    #[schemars(skip)]
    Allow,
}

impl Answered for PreExecute {
    type Payload = CallPayload;
    type Answer = Verdict;

    async fn consult(self, next: Next<Self>, listener: Callback) -> Result<Permission> {
        if !is_judged(&self.call) {
            return next.run(self).await;
        }
        let verdict = listener
            .consult(CallPayload::from(&self.call), &self.call.cancel)
            .await;
        let name = &listener.bridge.name;
        Ok(match verdict {
            Err(why) => nothing_ran(&why),
            Ok(Some(Verdict::Deny { reason })) => {
                deny(format!("denied by plugin {name}: {reason}"))
            }
            Ok(verdict) => match (next.run(self).await?, verdict) {
                (Permission::Allow, Some(Verdict::Ask { reason })) => Permission::Ask {
                    reason: format!("plugin {name}: {reason}"),
                },
                (others, _) => others,
            },
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "nothing, or {text?, context?}")]
pub struct Revision {
    text: Option<String>,
    context: Option<String>,
}

impl Answered for PostExecute {
    type Payload = ResultPayload;
    type Answer = Revision;

    async fn consult(self, next: Next<Self>, listener: Callback) -> Result<Output> {
        let call = self.call.clone();
        let mut output = next.run(self).await?;
        if !is_reviewed(&call) || output.is_relayed {
            return Ok(output);
        }
        let revision = listener
            .consult(ResultPayload::new(&call, &output), &call.cancel)
            .await;
        let Some(Revision { text, context }) = revision.map_err(withheld)? else {
            return Ok(output);
        };
        if let Some(text) = text {
            output
                .content
                .retain(|block| matches!(block, Block::Image { .. }));
            output.content.insert(0, Block::text(&text));
            output.value = None;
            output
                .error
                .iter_mut()
                .for_each(|error| error.message.clone_from(&text));
        }
        output
            .contexts
            .extend(context.map(|text| listener.context(text)));
        Ok(output)
    }
}
