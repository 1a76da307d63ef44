//! The status line: one row, which drops whole fields when it must.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::text::{units, wrap};

/// From here on the context is close to being compacted.
const CONTEXT_WARNING: f64 = 0.7;

#[derive(Debug, Default, Clone)]
pub struct Status {
    pub model: String,
    pub effort: Option<String>,
    pub permission: Option<&'static str>,
    pub full_access: bool,
    pub planning: bool,
    /// The tokens that the next request would hold.
    pub context: Option<u64>,
    pub window: Option<u64>,
    /// The share of the last request that came from the cache.
    pub cache: Option<f64>,
    /// Money, or tokens if the price is not known.
    pub spend: Option<String>,
    pub jobs: usize,
}

impl Status {
    pub fn draw(&self, width: usize) -> Line<'static> {
        // Each level drops one more field: effort, cache, model, a safe preset, jobs.
        let mut lines = (0..=5).map(|level| fields(self.fields(level)));
        lines
            .find(|line| line.width() <= width)
            .unwrap_or_else(|| wrap::clip(fields(self.fields(5)), width))
    }

    fn fields(&self, level: u8) -> [Option<Span<'static>>; 7] {
        let model = match &self.effort {
            Some(effort) if level < 1 => format!("{} {effort}", self.model),
            _ => self.model.clone(),
        };
        let permission = self
            .permission
            .and_then(|name| match (self.full_access, level) {
                (true, ..4) => Some(name.red().bold()),
                (true, _) => Some("FULL ACCESS".red().bold()),
                (false, _) => (level < 4).then(|| name.dim()),
            });
        let context = self.context.map(|tokens| {
            match self.window.map(|window| tokens as f64 / window as f64) {
                Some(share @ CONTEXT_WARNING..) => format!("ctx {}", percent(share)).yellow(),
                Some(share) => format!("ctx {}", percent(share)).dim(),
                None => format!("ctx {}", dsh_meter::token_count(tokens)).dim(),
            }
        });
        [
            (level < 3 && !model.is_empty()).then(|| dsh_text::one_line(&model).dim()),
            permission,
            self.planning.then(|| "plan".magenta().bold()),
            context,
            self.cache
                .filter(|_| level < 2)
                .map(|share| format!("cache {}", percent(share)).dim()),
            self.spend.clone().map(Stylize::dim),
            (self.jobs > 0 && level < 5).then(|| units::count(self.jobs, "job").cyan()),
        ]
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The fields that are there, with a dot between each two.
pub fn fields<T: Into<Line<'static>>>(
    fields: impl IntoIterator<Item = Option<T>>,
) -> Line<'static> {
    let fields = fields.into_iter().flatten().map(Into::into);
    fields
        .reduce(|line, field| wrap::join(wrap::join(line, " · ".dim()), field))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_line_keeps_context_cost_and_the_warning() {
        let status = Status {
            model: "deepseek-flash".into(),
            effort: Some("high".into()),
            permission: Some("danger-full-access"),
            full_access: true,
            context: Some(120),
            window: Some(1000),
            cache: Some(0.94),
            spend: Some("$0.031".into()),
            ..Status::default()
        };
        assert_eq!(
            [80, 70, 60, 40, 30].map(|width| wrap::text_of(&status.draw(width))),
            [
                "deepseek-flash high · danger-full-access · ctx 12% · cache 94% · $0.031",
                "deepseek-flash · danger-full-access · ctx 12% · cache 94% · $0.031",
                "deepseek-flash · danger-full-access · ctx 12% · $0.031",
                "danger-full-access · ctx 12% · $0.031",
                "FULL ACCESS · ctx 12% · $0.031",
            ]
        );
    }
}
