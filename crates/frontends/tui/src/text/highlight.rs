//! Syntax highlighting in the terminal's own colours. Grammars load when code is first shown.

use std::sync::LazyLock;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// Past either limit the rest of a block is plain, so that no block can stall the screen.
const MAX_LINE_BYTES: usize = 1_000;
const MAX_LINES: usize = 1_000;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The first prefix of the innermost scope that has one decides.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let plain = Style::new();
    [
        ("comment", plain.dim()),
        ("string", plain.green()),
        ("constant", plain.cyan()),
        ("keyword.operator", plain),
        ("keyword", plain.magenta()),
        ("storage", plain.magenta()),
        ("entity.name", plain.blue()),
        ("support", plain.cyan()),
        ("markup.inserted", plain.green()),
        ("markup.deleted", plain.red()),
        ("markup.heading", plain.bold()),
    ]
    .into_iter()
    .map(|(name, style)| {
        (
            Scope::new(name).expect("these scope names are short"),
            style,
        )
    })
    .collect()
});

/// Highlights one block of code, a line at a time.
#[derive(Debug)]
pub struct Highlighter {
    parser: Option<ParseState>,
    scopes: ScopeStack,
    lines: usize,
}

// SAFETY: the parser's only raw pointers are Oniguruma's match regions, which are heap arrays that
// it alone owns and that belong to no thread.
unsafe impl Send for Highlighter {}

impl Highlighter {
    /// `language` is a name or a file extension. An unknown one gives plain text.
    pub fn new(language: &str) -> Self {
        let language = match language {
            "shell" | "console" => "sh",
            other => other,
        };
        let grammar = (!language.is_empty()).then(|| GRAMMARS.find_syntax_by_token(language));
        Self {
            parser: grammar.flatten().map(ParseState::new),
            scopes: ScopeStack::new(),
            lines: 0,
        }
    }

    pub fn line(&mut self, text: &str) -> Line<'static> {
        self.lines += 1;
        self.styled(text).unwrap_or_else(|| {
            self.parser = None;
            text.to_owned().into()
        })
    }

    fn styled(&mut self, text: &str) -> Option<Line<'static>> {
        let within_limits = text.len() <= MAX_LINE_BYTES && self.lines <= MAX_LINES;
        let parser = self.parser.as_mut().filter(|_| within_limits)?;
        let text = format!("{text}\n");
        let changes = parser.parse_line(&text, &GRAMMARS).ok()?;
        let mut line = Line::default();
        for (piece, change) in ScopeRegionIterator::new(&changes, &text) {
            self.scopes.apply(change).ok()?;
            let style = self.scopes.as_slice().iter().rev().find_map(|scope| {
                STYLES
                    .iter()
                    .find(|(prefix, _)| prefix.is_prefix_of(*scope))
            });
            let (piece, style) = (
                piece.trim_end_matches('\n'),
                style.map_or(Style::new(), |found| found.1),
            );
            match line.spans.last_mut() {
                Some(last) if last.style == style => last.content.to_mut().push_str(piece),
                _ if piece.is_empty() => {}
                _ => line.push_span(Span::styled(piece.to_owned(), style)),
            }
        }
        Some(line)
    }
}
