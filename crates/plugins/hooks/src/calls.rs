//! The hooks before and after a tool call.

use std::{collections::HashMap, sync::Arc};

use dsh_agent::PerAgent;
use dsh_llm::{Block, CallId};
use dsh_runtime::{Ctx, Next, Result};
use dsh_tools::{
    Call, Output, ToolError, Tools,
    event::{Permission, PostExecute, PreExecute},
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    book::Point,
    input::{rewritten, tool_fields, tool_names},
    runner::Hooks,
    verdict::{Decision, Verdict},
};

const CHANGED: &str = "\n[a hook changed this call's arguments]";

#[derive(Clone)]
struct Calls {
    hooks: Arc<Hooks>,
    /// The running calls that a hook has replaced, each with its reason to ask, if it has one.
    replaced: PerAgent<Mutex<HashMap<CallId, Option<String>>>>,
}

pub(crate) fn listen(ctx: &Ctx, hooks: &Arc<Hooks>) -> Result {
    let before = Calls {
        hooks: hooks.clone(),
        replaced: PerAgent::default(),
    };
    let after = before.clone();
    ctx.around(move |event, next| before.clone().before(event, next))?;
    ctx.around(move |event, next| after.clone().after(event, next))?;
    Ok(())
}

impl Calls {
    async fn before(self, event: PreExecute, next: Next<PreExecute>) -> Result<Permission> {
        let (call, replaced) = (&event.call, self.replaced.get(&event.call.agent));
        // The only child of a replaced call is its substitute, on which the hooks have spoken.
        let inherited = call
            .parent
            .as_ref()
            .and_then(|id| replaced.lock().get(id).cloned());
        if let Some(ask) = inherited {
            return Ok(asking(next.run(event).await?, ask));
        }
        // Each hook reads, and may change, the call as the one before it left it.
        let mut draft = Ok(call.clone());
        let fields = |so_far: &mut Verdict| {
            self.rewrite(&mut draft, so_far);
            let current = draft.as_ref().unwrap_or(call);
            tool_fields(current, &self.hooks.workspace(&call.agent), None)
        };
        let mut verdict = self.fire(Point::PreToolUse, call, fields).await?;
        self.rewrite(&mut draft, &mut verdict);
        let (decision, reason) = (verdict.decision, verdict.reason());
        for message in verdict.into_messages() {
            call.agent.inject(message)?;
        }
        if decision == Decision::Deny {
            return Ok(refusal(&reason));
        }
        let ask = (decision == Decision::Ask).then_some(reason);
        Ok(match draft {
            Err(why) => refusal(&why),
            Ok(same) if same.arguments == call.arguments => asking(next.run(event).await?, ask),
            Ok(changed) => {
                replaced.lock().insert(call.id.clone(), ask);
                Permission::Replace(changed.arguments)
            }
        })
    }

    async fn after(self, event: PostExecute, next: Next<PostExecute>) -> Result<Output> {
        let call = event.call.clone();
        let was_replaced = self
            .replaced
            .get(&call.agent)
            .lock()
            .remove(&call.id)
            .is_some();
        let mut output = next.run(event).await?;
        if was_replaced {
            output.content.push(Block::text(CHANGED));
            return Ok(output);
        }
        let point = match output.error {
            Some(_) => Point::PostToolUseFailure,
            None => Point::PostToolUse,
        };
        let workspace = || self.hooks.workspace(&call.agent);
        let fields = |_: &mut Verdict| tool_fields(&call, &workspace(), Some(&output));
        let verdict = self.fire(point, &call, fields).await?;
        if verdict.decision == Decision::Deny {
            let why = format!("the call ran, but a hook objects: {}", verdict.reason());
            output = Output {
                contexts: output.contexts,
                ..ToolError::new("HOOK_BLOCKED", why).into()
            };
        }
        output.contexts.extend(verdict.into_messages());
        Ok(output)
    }

    async fn fire(
        &self,
        point: Point,
        call: &Call,
        fields: impl FnMut(&mut Verdict) -> Value,
    ) -> Result<Verdict> {
        let names = tool_names(call);
        self.hooks
            .fire(&call.agent, point, &names, fields, &call.cancel)
            .await
    }

    /// Moves the verdict's `updatedInput` into the draft, or the reason why it cannot be applied.
    fn rewrite(&self, draft: &mut Result<Call, String>, verdict: &mut Verdict) {
        let (Ok(call), Some(input)) = (&mut *draft, verdict.input.take()) else {
            return;
        };
        let tools = call.agent.ctx.get::<Tools>();
        let tool = tools.and_then(|tools| tools.get(&call.agent, &call.name));
        let schema = tool
            .as_ref()
            .map_or(&Value::Null, |tool| &tool.spec().parameters);
        match rewritten(call, &self.hooks.workspace(&call.agent), schema, input) {
            Ok(Some(arguments)) => call.arguments = Arc::new(arguments),
            Ok(None) => {}
            Err(why) => *draft = Err(why),
        }
    }
}

fn asking(permission: Permission, ask: Option<String>) -> Permission {
    match (permission, ask) {
        (Permission::Allow, Some(reason)) => Permission::Ask { reason },
        (permission, _) => permission,
    }
}

fn refusal(why: &str) -> Permission {
    let why = format!("a hook refused this call: {why}");
    Permission::Deny(ToolError::new("HOOK_DENIED", why))
}
