use std::collections::BTreeMap;

use dsh_llm::ToolCall;
use dsh_session::{
    LogError, Seq,
    record::{ErrorInfo, Step, ToolCalled, ToolResult},
};
use dsh_tools::{Call, Output};
use futures::{StreamExt, TryStreamExt, stream};

use crate::turn::{Sequel, Turn};

impl Turn<'_> {
    /// Runs a reply's calls. Neighbours that may overlap do; any other call runs alone.
    pub async fn run_calls(&self, at: Step, asked: Vec<&ToolCall>) -> Result<Sequel, LogError> {
        let mut sequel = if asked.is_empty() {
            Sequel::Stop
        } else {
            Sequel::Continue
        };
        let mut rest = &asked[..];
        // One batch at a time, since a call can add or remove the tools of those after it.
        while !rest.is_empty() {
            let batch = self.next_batch(rest);
            rest = &rest[batch.len()..];
            if self.run_batch(at, batch).await? {
                sequel = Sequel::Stop;
            }
        }
        Ok(sequel)
    }

    /// Each call comes with its arguments as the model sent them.
    fn next_batch(&self, asked: &[&ToolCall]) -> Vec<(String, Call)> {
        let mut calls = asked.iter().map(|it| {
            (
                it.arguments.clone(),
                self.engine.tools.call(self.agent, it, self.cancel),
            )
        });
        match calls.next() {
            Some(first) if first.1.conduct.overlaps() => [first]
                .into_iter()
                .chain(calls.take_while(|(_, it)| it.conduct.overlaps()))
                .collect(),
            first => first.into_iter().collect(),
        }
    }

    /// Admits calls and logs results in the model's order, whichever order they finish in.
    /// Returns whether one of them concludes the turn.
    async fn run_batch(&self, at: Step, batch: Vec<(String, Call)>) -> Result<bool, LogError> {
        let tools = &self.engine.tools;
        let admit = |(position, (arguments, call)): (usize, (String, Call))| async move {
            let seq = self.agent.session.append(ToolCalled {
                at,
                call_id: call.id.clone(),
                name: call.name.clone(),
                arguments,
            })?;
            let admitted = tools.admit(&call).await;
            Ok::<_, LogError>(async move {
                Ok((position, (seq, tools.execute(&call, admitted).await, call)))
            })
        };
        let admitted = stream::iter(batch.into_iter().enumerate()).then(admit);
        let mut running = admitted
            .try_buffer_unordered(self.engine.config.max_parallel_tool_calls.get())
            .boxed();
        let (mut finished, mut logged, mut concluded) = (BTreeMap::new(), 0, false);
        while let Some((position, outcome)) = running.try_next().await? {
            finished.insert(position, outcome);
            while let Some((seq, output, call)) = finished.remove(&logged) {
                concluded |= self.settle(at, seq, call, output).await?;
                logged += 1;
            }
        }
        Ok(concluded)
    }

    async fn settle(
        &self,
        at: Step,
        called: Seq,
        call: Call,
        output: Output,
    ) -> Result<bool, LogError> {
        let id = call.id.clone();
        let Output {
            content,
            view,
            error,
            contexts,
            concludes_turn,
            ..
        } = self.engine.tools.finish(call, output).await;
        let error = error.map(|error| ErrorInfo { code: error.code });
        self.agent.session.append_citing(
            ToolResult {
                view,
                ..ToolResult::new(at, id, content, error)
            },
            [called].into_iter().collect(),
        )?;
        contexts
            .into_iter()
            .try_for_each(|message| self.agent.inject(message))?;
        Ok(concludes_turn)
    }
}
