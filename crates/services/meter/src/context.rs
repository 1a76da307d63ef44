use std::sync::OnceLock;

use dsh_llm::tokens;
use dsh_session::record::{RequestHeader, Rewound};
use dsh_session::{Entry, Fold, History, Requests, Seq, SurfaceOp};

use crate::Spent;

/// The size of a session's next request, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ContextSize {
    /// The sum of the three estimates below, corrected by the provider's last count.
    pub total: u64,
    pub system: u64,
    pub tools: u64,
    pub messages: u64,
    /// The window of the last request's model.
    pub window: Option<u64>,
}

impl ContextSize {
    /// The size at the end of a history.
    pub fn of(history: &History) -> Self {
        let (sizes, requests) = (history.fold::<Sizes>(), history.fold::<Requests>());
        let measure = || {
            requests.header.as_ref().map_or((0, 0), |header| {
                (tokens::system(header), tokens::tools(header))
            })
        };
        let (system, tools) = *sizes.header.get_or_init(measure);
        let estimate = system + tools + sizes.messages;
        Self {
            total: sizes
                .anchor
                .as_ref()
                .map_or(estimate, |anchor| anchor.correct(estimate)),
            system,
            tools,
            messages: sizes.messages,
            window: requests
                .context
                .as_ref()
                .and_then(|context| context.context_window),
        }
    }

    /// The size before any correction.
    pub fn estimate(&self) -> u64 {
        self.system + self.tools + self.messages
    }
}

#[derive(Default)]
pub(crate) struct Sizes {
    nodes: Vec<(Seq, u64)>,
    messages: u64,
    /// The system prompt and the tools, measured when first asked for.
    header: OnceLock<(u64, u64)>,
    anchor: Option<Anchor>,
}

/// One prompt, as a model counted it and as we estimated it.
struct Anchor {
    model: String,
    counted: u64,
    estimated: u64,
}

impl Anchor {
    /// What was added since is taken at its estimate; what was removed took its error with it. A
    /// count below our own is not trusted, since a server that drops context reports one.
    fn correct(&self, estimate: u64) -> u64 {
        let error = self.counted.saturating_sub(self.estimated) as f64;
        let kept = (estimate as f64 / self.estimated.max(1) as f64).min(1.0);
        estimate.saturating_add((error * kept) as u64)
    }
}

impl Fold for Sizes {
    fn apply(&mut self, entry: &Entry) {
        if let Some(op) = entry.surface_op {
            let position = |seq| {
                self.nodes
                    .iter()
                    .position(|node| node.0 == seq)
                    .expect("the surface checked this span")
            };
            let span = match op {
                SurfaceOp::Append => self.nodes.len()..self.nodes.len(),
                SurfaceOp::Replace { start, end } => position(start)..position(end) + 1,
            };
            let added = entry.message().map_or(0, |message| message.tokens());
            let removed: u64 = self
                .nodes
                .splice(span, [(entry.seq, added)])
                .map(|node| node.1)
                .sum();
            self.messages = self.messages + added - removed;
        } else if let Some(Rewound { keep, restored, .. }) = entry.get() {
            self.nodes.truncate(*keep);
            self.nodes.extend(
                restored
                    .iter()
                    .map(|(seq, message)| (*seq, message.tokens())),
            );
            self.messages = self.nodes.iter().map(|node| node.1).sum();
        } else if let Some(RequestHeader { header, .. }) = entry.get() {
            self.header.take();
            self.anchor
                .take_if(|anchor| anchor.model != header.config.model);
        } else if let Some(spent) = entry.get::<Spent>().filter(|spent| spent.measures_a_step()) {
            self.anchor = Some(Anchor {
                model: spent.model.clone(),
                counted: spent.usage.prompt_tokens(),
                estimated: spent.prompt_estimate,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_providers_count_corrects_the_estimate() {
        let anchor = |counted| Anchor {
            model: String::new(),
            counted,
            estimated: 1000,
        };
        assert_eq!(
            [1000, 1100, 200].map(|estimate| anchor(1500).correct(estimate)),
            [1500, 1600, 300]
        );
        assert_eq!(anchor(400).correct(1100), 1100);
    }
}
