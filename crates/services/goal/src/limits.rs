//! The limits that a human set, and how their values are read and shown.

use std::{collections::BTreeMap, time::Duration};

use dsh_session::{Entry, Fold};
use serde::{Deserialize, Serialize};

const DEFAULT_DOLLARS: f64 = 5.0;
const DEFAULT_TOKENS: f64 = 50e6;

/// What a limit counts. Cost is in dollars, and time in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Rounds,
    Cost,
    Tokens,
    Time,
}

impl Measure {
    /// Every measure.
    pub const ALL: [Self; 4] = [Self::Rounds, Self::Cost, Self::Tokens, Self::Time];

    /// Reads a limit as a human writes it. `off` gives `None`.
    pub fn parse(self, text: &str) -> Result<Option<f64>, String> {
        let tidy = text.trim().to_ascii_lowercase();
        if tidy == "off" && self != Self::Rounds {
            return Ok(None);
        }
        let (value, wanted) = match self {
            Self::Rounds => (
                tidy.parse::<u32>().ok().map(f64::from),
                "a whole number above 0",
            ),
            Self::Cost => (
                tidy.trim_start_matches('$').parse().ok(),
                "dollars above 0, as in 2.50, or off",
            ),
            Self::Tokens => (
                count(&tidy),
                "a count above 0, as in 80000, 500k or 2m, or off",
            ),
            Self::Time => (
                seconds(&tidy),
                "a time above 0, as in 90s, 45m or 2h, or off",
            ),
        };
        let value = value.filter(|value| value.is_finite() && *value > 0.0);
        value
            .map(Some)
            .ok_or_else(|| format!("{text:?} is not a {self} limit; give {wanted}"))
    }

    /// An amount as people see it. [`Measure::parse`] reads it back, rounded.
    pub fn show(self, amount: f64) -> String {
        match self {
            Self::Cost => dsh_meter::dollars(amount),
            Self::Tokens => dsh_meter::token_count(amount as u64),
            Self::Rounds => format!("{amount:.0}"),
            Self::Time if amount < 10.0 => format!("{}s", (amount * 10.0).round() / 10.0),
            Self::Time => {
                let whole = amount as u64;
                let seconds = if whole < 3600 { whole % 60 } else { 0 };
                let parts = [(whole / 3600, 'h'), (whole / 60 % 60, 'm'), (seconds, 's')];
                parts
                    .iter()
                    .filter(|(n, _)| *n > 0)
                    .map(|(n, unit)| format!("{n}{unit}"))
                    .collect()
            }
        }
    }
}

fn count(text: &str) -> Option<f64> {
    let units = [("k", 1e3), ("m", 1e6), ("b", 1e9), ("", 1.0)];
    let (number, unit) = units
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    Some((number.replace('_', "").parse::<f64>().ok()? * unit).round())
}

fn seconds(text: &str) -> Option<f64> {
    let with_units = || Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64());
    text.parse()
        .ok()
        .or_else(with_units)
        .filter(|&seconds| Duration::try_from_secs_f64(seconds).is_ok())
}

/// A human set a limit, or with no value turned it off.
#[derive(Debug, Serialize, Deserialize)]
pub struct LimitSet {
    pub measure: Measure,
    pub value: Option<f64>,
}

dsh_session::records!(LimitSet = "budget/change");

/// A session's limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits(BTreeMap<Measure, Option<f64>>);

impl Limits {
    /// One limit, if it is on.
    pub fn get(&self, measure: Measure) -> Option<f64> {
        self.0.get(&measure).copied().flatten()
    }

    /// The round cap for new goals.
    pub fn rounds(&self) -> Option<u64> {
        self.get(Measure::Rounds).map(|rounds| rounds as u64)
    }

    /// Adds the cap on unattended work, unless a human chose otherwise: on cost for a model with a
    /// known price, else on tokens.
    pub fn capped(mut self, is_priced: bool) -> Self {
        let (measure, cap) = if is_priced {
            (Measure::Cost, DEFAULT_DOLLARS)
        } else {
            (Measure::Tokens, DEFAULT_TOKENS)
        };
        self.0.entry(measure).or_insert(Some(cap));
        self
    }
}

impl Fold for Limits {
    fn apply(&mut self, entry: &Entry) {
        if let Some(LimitSet { measure, value }) = entry.get() {
            self.0.insert(*measure, *value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Measure::*;

    #[test]
    fn limits_are_read_as_people_write_them_and_shown_the_same_way() {
        let cases = [
            (Rounds, "40", 40.0, "40"),
            (Cost, "$2.5", 2.5, "$2.50"),
            (Tokens, "450000", 450e3, "450k"),
            (Tokens, " 1.5M ", 1.5e6, "1.5M"),
            (Time, "90", 90.0, "1m30s"),
            (Time, "1h30m", 5400.0, "1h30m"),
            (Time, "500ms", 0.5, "0.5s"),
        ];
        for (measure, text, value, shown) in cases {
            assert_eq!(
                (measure.parse(text), &*measure.show(value)),
                (Ok(Some(value)), shown)
            );
            assert_eq!(measure.parse(shown), Ok(Some(value)));
        }
        assert_eq!(Cost.parse("OFF"), Ok(None));
    }

    #[test]
    fn nonsense_is_refused() {
        for measure in super::Measure::ALL {
            for text in ["", "0", "-1", "nan", "inf", "1e999", "1,5", "lots"] {
                assert!(measure.parse(text).is_err(), "{measure} {text}");
            }
        }
        assert!(
            Rounds.parse("off").is_err()
                && Rounds.parse("1.5").is_err()
                && Time.parse("1e30").is_err()
        );
    }
}
