use std::collections::HashSet;

use dsh_runtime::{Ctx, Emit, Event};
use parking_lot::Mutex;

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

/// Warnings about things that are looked at again and again, such as a broken file.
pub struct Warnings {
    ctx: Ctx,
    given: Mutex<HashSet<String>>,
}

impl Warnings {
    /// None has been given yet.
    pub fn new(ctx: &Ctx) -> Self {
        Self {
            ctx: ctx.clone(),
            given: Mutex::default(),
        }
    }

    /// Tells the user of a problem, unless they were told in the same words before.
    pub fn once(&self, text: &str) {
        let is_new = self.given.lock().insert(text.into());
        if is_new {
            Notice::warn(&self.ctx, text);
        }
    }
}
