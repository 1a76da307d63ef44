//! Everything that runs JavaScript: code mode, workflows, the model's plugins and the user's.
//!
//! | Row | The model gets |
//! |---|---|
//! | `tool-presentation` | `run_code` and the declarations of its tools, unless `mode` is `native` |
//! | `tool-workflow` | `workflow` |
//! | `tool-cordis` | the seven `cordis_*` tools and `propose_install` |
//! | any `.js` file | whatever that plugin registers |
//!
//! Scripts have no files, network or environment. They act only through the agent's own tools, so
//! they can do what the session's policy allows and no more. No engine starts before its first use.

mod code;
mod cordis;
mod engine;
mod file;
mod plugin;
mod subcalls;
mod typescript;
mod workflow;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<code::ToolPresentation>()
        .add::<workflow::Workflow>()
        .add::<cordis::ToolCordis>();
    catalog.add_loader("js", file::load);
}

/// Lists this crate's records.
pub fn vocabulary(vocabulary: &mut dsh_session::Vocabulary) {
    use workflow::record::{AgentEnd, AgentStart, RunEnd, RunStart};
    vocabulary
        .record::<RunStart>()
        .record::<AgentStart>()
        .record::<AgentEnd>()
        .record::<RunEnd>();
}

/// A script's text on one line of at most `max` characters.
fn abridge(text: &str, max: usize) -> String {
    let line = dsh_text::one_line(&text[..text.floor_char_boundary(max * 8)]);
    if line.chars().count() <= max {
        return line;
    }
    line.chars().take(max - 1).chain(['…']).collect()
}
