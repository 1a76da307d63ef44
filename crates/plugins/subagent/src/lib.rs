//! Subagent providers, and the tools that delegate to them.
//!
//! | Row | Job |
//! |---|---|
//! | `subagent-in-process` | the providers `spawn` and `fork`, and `structured_output` |
//! | `tool-subagent` | one delegation tool, bound to one provider |
//! | `subagent-external` | Claude Code or Codex as a provider, with its tool |
//! | `tool-ralph` | `ralph`: one objective, a fresh subagent for each round |
//!
//! Nothing here passes on the sandbox policy or the budget: their owners follow an agent's parent.

mod external;
mod in_process;
mod ralph;
mod structured;
mod tool;
mod transcript;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<in_process::InProcess>()
        .add::<external::External>()
        .add::<tool::Delegate>()
        .add::<ralph::Ralph>();
}
