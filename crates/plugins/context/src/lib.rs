//! What the model is told besides the conversation.
//!
//! Only the persona is in the system prompt. Everything else enters a step as a logged message,
//! and only when the model cannot already see it: so history stays append-only, and whatever a
//! compaction hides comes back by itself.

mod cut_calls;
mod files;
mod instructions;
mod persona;
mod repeats;
mod runtime;
mod skills;
mod time;
mod tmux;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog
        .add::<persona::Persona>()
        .add::<runtime::RuntimeContext>()
        .add::<time::TimeContext>()
        .add::<tmux::TmuxContext>()
        .add::<instructions::Instructions>()
        .add::<skills::Skills>()
        .add::<repeats::RepeatReminder>()
        .add::<cut_calls::CutCallReminder>();
}

/// Wraps others' text as a system reminder, in such a way that it cannot close the wrapper.
fn reminder(body: &str) -> String {
    format!(
        "<system-reminder>\n{}\n</system-reminder>",
        body.replace("</system-reminder>", "<\\/system-reminder>")
    )
}
