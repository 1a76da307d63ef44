use dsh_runtime::{Ctx, Emit, Event};

/// A line for the user. It is not logged, and the model never sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

/// How much a notice matters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Info,
    Warning,
}

impl Notice {
    /// Tells the user something.
    pub fn info(ctx: &Ctx, text: impl Into<String>) {
        ctx.emit(&Self {
            level: Level::Info,
            text: text.into(),
        });
    }

    /// Tells the user of a problem.
    pub fn warn(ctx: &Ctx, text: impl Into<String>) {
        ctx.emit(&Self {
            level: Level::Warning,
            text: text.into(),
        });
    }
}

impl Event for Notice {
    const NAME: &'static str = "notice";
}

impl Emit for Notice {}
