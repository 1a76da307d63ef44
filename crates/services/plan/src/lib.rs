//! A session's to-do list and plan mode, for the tools that write them and the front ends that
//! show them. It shares nothing with goals.

use dsh_session::{Entry, Fold, Vocabulary, record::TurnStart, records};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lists this crate's records and fold.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<TodosWritten>()
        .record::<PlanMode>()
        .fold::<Plan>();
}

/// What the log says of planning.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Whether plan mode is on.
    pub active: bool,
    /// The last list that was written.
    pub todos: Vec<Todo>,
    written_this_turn: bool,
}

impl Plan {
    /// The item in hand. A list from an earlier turn has none.
    pub fn current(&self) -> Option<&Todo> {
        self.todos
            .iter()
            .find(|todo| self.written_this_turn && todo.status == Progress::InProgress)
    }

    /// How many items stand at `status`.
    pub fn count(&self, status: Progress) -> usize {
        self.todos
            .iter()
            .filter(|todo| todo.status == status)
            .count()
    }
}

impl Fold for Plan {
    fn apply(&mut self, entry: &Entry) {
        if let Some(TodosWritten { todos }) = entry.get() {
            (self.todos, self.written_this_turn) = (todos.clone(), true);
        } else if let Some(PlanMode { active }) = entry.get() {
            self.active = *active;
        } else if entry.is::<TurnStart>() {
            self.written_this_turn = false;
        }
    }
}

// These three are also `todo_write`'s arguments, so doc comments would be sent with every request.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TodosWritten {
    pub todos: Vec<Todo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Todo {
    pub content: String,
    pub status: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Pending,
    InProgress,
    Completed,
}

/// Plan mode was switched.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlanMode {
    pub active: bool,
}

records!(TodosWritten = "todo/write", PlanMode = "plan/mode");
