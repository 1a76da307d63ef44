//! Ways for the model to plan its work with the user: `todo_write`, `ask_user_question`, and plan
//! mode with `exit_plan_mode`.
//!
//! Plan mode is guidance only. It changes no tool and no permission, and knows nothing of goals.

mod ask;
mod plan_mode;
mod todo;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<todo::TodoWrite>()
        .add::<ask::AskUser>()
        .add::<plan_mode::PlanModePlugin>();
}
