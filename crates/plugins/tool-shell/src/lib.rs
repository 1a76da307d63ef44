//! The tools that run commands.
//!
//! | Row | Gives the model |
//! |---|---|
//! | `tool-bash` | `bash`: a fresh shell for each call, in the foreground or as a job |
//! | `tool-bash-persistent` | `bash`: one shell that keeps its state |
//! | `tool-jobs` | `job_output`, `job_list` and `job_kill`; the user gets `/jobs` |
//! | `tool-terminal` | `terminal_*`: interactive programs on a pseudo-terminal |
//!
//! They start processes only through the world's process seam, under the agent's sandbox policy.

mod bash;
mod jobs;
mod persistent;
mod shell;
mod terminal;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<bash::Bash>()
        .add::<persistent::PersistentBash>()
        .add::<jobs::JobTools>()
        .add::<terminal::TerminalTools>();
}
