use std::{pin::pin, sync::Arc};

use dsh_runtime::contain;
use dsh_session::Durability;
use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use crate::{
    AnyTool, Call, Conduct, Output, ToolError, Tools,
    event::{Execute, Finished, Permission, PostExecute, PreExecute},
    substitute_id,
};

/// What the first stage let through.
pub enum Admitted {
    AsAsked,
    /// See [`Permission::Replace`].
    Replaced(Arc<Value>),
}

impl Tools {
    /// Takes a call through all three stages.
    pub(crate) async fn run(self: &Arc<Self>, call: Call) -> Output {
        let admitted = self.admit(&call).await;
        let output = self.execute(&call, admitted).await;
        self.finish(call, output).await
    }

    /// The first stage: listeners, approval and guards, then the flush that lets the call act.
    pub async fn admit(&self, call: &Call) -> Result<Admitted, ToolError> {
        let agent = &call.agent;
        not_cancelled(call)?;
        let asked = agent
            .ctx
            .waterfall(PreExecute { call: call.clone() }, |_| async {
                Ok(Permission::Allow)
            });
        match asked.await? {
            Permission::Allow => {}
            Permission::Deny(error) => return Err(error),
            Permission::Ask { reason } => call.approve(reason).await?,
            Permission::Replace(arguments) => return Ok(Admitted::Replaced(arguments)),
        }
        self.guards
            .list(Some(agent.scope()))
            .values()
            .try_for_each(|guard| guard(call))?;
        let durability = if call.conduct.has_effects() {
            Durability::Synced
        } else {
            Durability::Written
        };
        agent.session.flush(durability).await?;
        Ok(Admitted::AsAsked)
    }

    /// The second stage: the body, if the call was admitted.
    pub async fn execute(
        self: &Arc<Self>,
        call: &Call,
        admitted: Result<Admitted, ToolError>,
    ) -> Output {
        let tools = self.clone();
        let body = |Execute { call }| async move {
            let tool = tools
                .get(&call.agent, &call.name)
                .ok_or_else(|| ToolError::unknown(&call.name))?;
            Ok(run_body(&*tool, call).await.unwrap_or_else(Output::from))
        };
        let outcome = match admitted {
            Err(error) => Err(error),
            Ok(Admitted::Replaced(arguments)) => self.replace(call, arguments).await,
            Ok(Admitted::AsAsked) => {
                let event = Execute { call: call.clone() };
                call.agent
                    .ctx
                    .waterfall(event, body)
                    .await
                    .map_err(ToolError::from)
            }
        };
        outcome.unwrap_or_else(Output::from)
    }

    /// Boxed, because the pipeline is entered again.
    fn replace<'a>(
        self: &'a Arc<Self>,
        call: &'a Call,
        arguments: Arc<Value>,
    ) -> BoxFuture<'a, Result<Output, ToolError>> {
        let substitute = Call {
            id: substitute_id(&call.id),
            arguments,
            ..call.clone()
        };
        async move {
            let output = self.run_nested(&call.id, substitute).await?;
            Ok(Output {
                is_relayed: true,
                ..output
            })
        }
        .boxed()
    }

    /// The last stage: listeners may change the result, and then observers see it.
    pub async fn finish(&self, call: Call, output: Output) -> Output {
        let ctx = call.agent.ctx.clone();
        let reviewed = ctx.waterfall(
            PostExecute {
                call: call.clone(),
                output,
            },
            |event| async { Ok(event.output) },
        );
        let finished = Finished {
            output: reviewed
                .await
                .unwrap_or_else(|fault| ToolError::from(fault).into()),
            call,
        };
        ctx.emit(&finished);
        finished.output
    }
}

async fn run_body(tool: &dyn AnyTool, mut call: Call) -> Result<Output, ToolError> {
    not_cancelled(&call)?;
    call.cancel = call.cancel.child_token();
    let mut body = pin!(async {
        let body = contain(tool.run(&call));
        match call.conduct {
            Conduct::Reads => call
                .cancel
                .run_until_cancelled(body)
                .await
                .ok_or_else(ToolError::aborted)??,
            _ => body.await?,
        }
    });
    let Some(limit) = tool.timeout() else {
        return body.await;
    };
    if let Ok(outcome) = tokio::time::timeout(limit, &mut body).await {
        return outcome;
    }
    call.cancel.cancel();
    _ = body.await;
    Err(ToolError::new(
        "TOOL_TIMEOUT",
        format!("timed out after {}ms", limit.as_millis()),
    ))
}

fn not_cancelled(call: &Call) -> Result<(), ToolError> {
    if call.cancel.is_cancelled() {
        return Err(ToolError::new(
            "ABORTED_BEFORE_DISPATCH",
            "interrupted before the call started; it never ran",
        ));
    }
    Ok(())
}
