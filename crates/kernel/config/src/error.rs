//! Where a setting came from, and what is wrong with it.

use std::{fmt, sync::Arc};

/// A place in a layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A file's path, a shipped file's name, or a command-line flag.
    pub layer: Arc<str>,
    /// Counted from 1. A flag has none.
    pub line: Option<usize>,
}

impl Origin {
    /// A layer as a whole.
    pub fn of(layer: &str) -> Self {
        Self {
            layer: layer.into(),
            line: None,
        }
    }

    /// A fault at this place.
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError {
            origin: self.clone(),
            message: message.to_string(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.layer),
            None => f.write_str(&self.layer),
        }
    }
}

/// A fault in the configuration, with the place to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct ConfigError {
    /// The file and line.
    pub origin: Origin,
    /// The fault and the way out.
    pub message: String,
}

/// Says that `name` is not a known `kind`, and offers the nearest name, or all of a short list.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const SHORT_LIST: usize = 12;
    let known: Vec<_> = known.into_iter().collect();
    // The cut keeps a pasted wall of text from costing quadratic time.
    let name: String = name.chars().take(100).collect();
    let lowered = name.to_lowercase();
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&lowered, &other.to_lowercase());
    let hint = match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        None => "there are none".to_owned(),
        Some(nearest) if likeness(nearest) >= 0.5 => format!("did you mean `{nearest}`?"),
        Some(nearest) if known.len() > SHORT_LIST => format!("the nearest is `{nearest}`"),
        Some(_) => format!("choose from `{}`", known.join("`, `")),
    };
    format!("unknown {kind} `{}`; {hint}", name.escape_debug())
}
