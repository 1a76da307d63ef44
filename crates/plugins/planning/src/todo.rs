use std::{collections::HashSet, sync::Arc};

use dsh_agent::{Agent, event::PreStep};
use dsh_llm::Message;
use dsh_plan::{Plan, Progress, TodosWritten};
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_session::Surface;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;

const TOOL: &str = "todo_write";

/// The `todo_write` tool.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct TodoWrite {
    /// Whether several items may be in progress at once.
    allow_parallel_in_progress: bool,
}

impl Default for TodoWrite {
    fn default() -> Self {
        Self {
            allow_parallel_in_progress: true,
        }
    }
}

impl Plugin for TodoWrite {
    const NAME: &'static str = "tool-todo";
    const INJECT: &'static [&'static str] = &[<Tools as Service>::NAME];
    type Config = Self;

    async fn apply(ctx: Ctx, tool: Self) -> Result {
        ctx.require::<Tools>()?.register(&ctx, tool)?;
        ctx.around(|event: PreStep, next| async move {
            let agent = event.agent.clone();
            Ok(next.run(event).await?.with(reminder(&agent)))
        })?;
        Ok(())
    }
}

impl Tool for TodoWrite {
    type Args = TodosWritten;

    fn name(&self) -> &str {
        TOOL
    }

    fn description(&self) -> String {
        "Replace your to-do list, which the user sees. Use it for work of three or more steps, \
         and update it as each starts and ends."
            .into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, list: &TodosWritten) -> Preview {
        let in_hand = list
            .todos
            .iter()
            .find(|todo| todo.status == Progress::InProgress);
        let done = list
            .todos
            .iter()
            .filter(|todo| todo.status == Progress::Completed);
        Preview::new(
            Action::Other,
            in_hand.map_or_else(
                || format!("{} of {} done", done.count(), list.todos.len()),
                |todo| todo.content.clone(),
            ),
        )
    }

    async fn run(&self, mut list: TodosWritten, call: &Call) -> Result<Output, ToolError> {
        let mut seen = HashSet::new();
        for todo in &mut list.todos {
            todo.content = todo.content.trim().into();
            if todo.content.is_empty() || !seen.insert(todo.content.clone()) {
                return Err(ToolError::invalid(format!(
                    "each item needs content of its own, but {:?} is blank or repeated",
                    todo.content
                )));
            }
        }
        let count = |status| {
            list.todos
                .iter()
                .filter(|todo| todo.status == status)
                .count()
        };
        let [pending, started, completed] =
            [Progress::Pending, Progress::InProgress, Progress::Completed].map(count);
        if started > 1 && !self.allow_parallel_in_progress {
            return Err(ToolError::invalid("only one item may be in_progress"));
        }
        call.agent.session.append(list)?;
        Ok(Output::text(format!(
            "Updated todo list: {pending} pending, {started} in progress, {completed} completed."
        )))
    }
}

/// The list, word for word, if it has open items and the model can no longer see it.
fn reminder(agent: &Agent) -> Option<Arc<Message>> {
    agent.session.history(|history| {
        let (plan, surface) = (history.fold::<Plan>(), history.fold::<Surface>());
        let shows_list = |message: &Arc<Message>| {
            message.is_from(TodoWrite::NAME) || message.calls().any(|call| call.name == TOOL)
        };
        if surface.revision() == 0
            || plan.count(Progress::Completed) == plan.todos.len()
            || surface.messages().rev().any(shows_list)
        {
            return None;
        }
        let lines = plan.todos.iter().map(|todo| {
            let status = match todo.status {
                Progress::Pending => "pending",
                Progress::InProgress => "in_progress",
                Progress::Completed => "completed",
            };
            format!("\n- [{status}] {}", todo.content)
        });
        Some(Message::context(
            TodoWrite::NAME,
            format!("Your to-do list:{}", lines.collect::<String>()),
        ))
    })
}
