//! Lets a script call the agent's tools, on the same terms as the model.

use std::sync::Arc;

use dsh_agent::CancellationToken;
use dsh_llm::{Block, ToolCall};
use dsh_tools::{Call, Output, RUN_CODE, ToolError, Tools};
use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::engine::{Answer, Reply, ScriptError};

const MAX_OVERLAP: usize = 10;
/// A plugin's tool can call a plugin's tool, itself included.
const MAX_DEPTH: usize = 8;
const ID_MARK: &str = ":code:";

/// A call that a script asked for.
#[derive(Deserialize)]
pub struct SubCall {
    name: String,
    /// As JSON.
    arguments: String,
}

/// Where a script's calls queue up.
pub type Queue = mpsc::UnboundedSender<(SubCall, Reply)>;

/// What sub-calls leave for the model, apart from what the script chose to report.
#[derive(Default)]
pub struct Leftovers {
    carried: Output,
    abandoned: usize,
}

impl Leftovers {
    /// Adds images, added context and a word on abandoned calls to the script's own result.
    pub fn attach(self, mut output: Output) -> Output {
        if self.abandoned > 0 {
            let note = format!(
                "\n[{} unfinished tool call(s) cancelled; await every call]",
                self.abandoned
            );
            output.content.push(Block::text(note));
        }
        output.content.extend(self.carried.content);
        Output {
            content: output.content,
            value: output.value,
            error: output.error,
            ..self.carried
        }
    }

    fn keep(&mut self, output: Output) {
        let images = output
            .content
            .into_iter()
            .filter(|block| matches!(block, Block::Image { .. }));
        self.carried.content.extend(images);
        self.carried.contexts.extend(output.contexts);
        self.carried.concludes_turn |= output.concludes_turn;
    }
}

/// The names in a script's `tools` object.
pub fn names(tools: &Tools, call: &Call) -> Vec<Arc<str>> {
    tools
        .list(&call.agent)
        .into_keys()
        .filter(|name| &**name != RUN_CODE)
        .collect()
}

/// Runs `script` and the calls that it queues. Those that it leaves behind are cancelled and awaited.
pub async fn serve<T, F: Future<Output = Answer<T>>>(
    tools: &Arc<Tools>,
    parent: &Call,
    script: impl FnOnce(Queue) -> F,
) -> (Answer<T>, Leftovers) {
    let (queue, queued) = mpsc::unbounded_channel();
    let cancel = parent.cancel.child_token();
    let script = async {
        let _end = cancel.drop_guard_ref();
        let answer = cancel.run_until_cancelled(script(queue)).await;
        answer.unwrap_or_else(|| Err(ScriptError::interrupted()))
    };
    let (answer, mut leftovers) = tokio::join!(script, dispatch(tools, parent, queued, &cancel));
    if answer.is_err() {
        leftovers.abandoned = 0;
    }
    (answer, leftovers)
}

/// Starts calls in order. Those that may overlap do; any other runs alone.
async fn dispatch(
    tools: &Arc<Tools>,
    parent: &Call,
    mut queued: mpsc::UnboundedReceiver<(SubCall, Reply)>,
    cancel: &CancellationToken,
) -> Leftovers {
    let (mut running, mut next) = (FuturesUnordered::new(), None::<(Call, Reply)>);
    let (mut leftovers, mut count, mut shared) = (Leftovers::default(), 0, true);
    while !cancel.is_cancelled() {
        let room = shared && running.len() < MAX_OVERLAP;
        if let Some((call, reply)) =
            next.take_if(|(call, _)| running.is_empty() || room && call.conduct.overlaps())
        {
            shared = call.conduct.overlaps();
            running.push(run(tools, parent, call, reply));
        }
        tokio::select! {
            biased;
            () = cancel.cancelled() => {}
            Some(output) = running.next() => leftovers.keep(output),
            Some((SubCall { name, arguments }, reply)) = queued.recv(), if next.is_none() => {
                count += 1;
                let id = format!("{}{ID_MARK}{count}", parent.id).into();
                let asked = ToolCall { id, name, arguments };
                next = Some((tools.call(&parent.agent, &asked, cancel), reply));
            }
        }
    }
    leftovers.abandoned = running.len() + queued.len() + usize::from(next.is_some());
    while let Some(output) = running.next().await {
        leftovers.keep(output);
    }
    leftovers
}

async fn run(tools: &Arc<Tools>, parent: &Call, call: Call, reply: Reply) -> Output {
    let outcome = if call.name == RUN_CODE {
        Err(ToolError::unknown(RUN_CODE))
    } else if call.id.matches(ID_MARK).count() > MAX_DEPTH {
        Err(ToolError::new(
            "TOO_DEEP",
            format!("tools may call tools only {MAX_DEPTH} levels deep"),
        ))
    } else {
        tools
            .run_nested(&parent.id, call)
            .await
            .map_err(ToolError::from)
    };
    let mut output = outcome.unwrap_or_else(Output::from);
    reply.send(match output.error.take() {
        Some(error) => Err(error.into()),
        None => Ok(output
            .value
            .take()
            .unwrap_or_else(|| output.to_text().into())),
    });
    output
}
