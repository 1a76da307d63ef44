use jiff::{Timestamp, civil::Weekday, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Usage;

/// What is known of a model.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ModelInfo {
    /// Tokens that input and output may take together.
    pub context_window: Option<u64>,
    /// The most output to ask for.
    pub max_tokens: Option<u64>,
    /// Whether it is sent images, rather than a placeholder for each.
    #[serde(rename = "images")]
    pub takes_images: bool,
    /// Without one, spending is counted in tokens only.
    pub price: Option<Price>,
}

/// US dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Price {
    /// Input that is not in the cache.
    pub input: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// As `input` if left out.
    pub cache_read: Option<f64>,
    /// As `input` if left out.
    pub cache_write: Option<f64>,
    /// Hours in which these prices are higher.
    pub peak: Option<Peak>,
}

/// Hours from Monday to Friday in which everything costs more.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Peak {
    /// What every price is multiplied by.
    pub factor: f64,
    /// Each span runs from its first hour up to its second.
    pub hours_utc: Vec<(i8, i8)>,
}

impl Price {
    /// The dollars that a request made at this time costs.
    pub fn cost(&self, usage: &Usage, at: Timestamp) -> f64 {
        let parts = [
            (usage.input_tokens, self.input),
            (usage.output_tokens, self.output),
            (
                usage.cache_read_tokens,
                self.cache_read.unwrap_or(self.input),
            ),
            (
                usage.cache_write_tokens,
                self.cache_write.unwrap_or(self.input),
            ),
        ];
        let factor = self
            .peak
            .as_ref()
            .filter(|peak| peak.holds(at))
            .map_or(1.0, |peak| peak.factor);
        parts
            .iter()
            .map(|&(tokens, price)| tokens as f64 * price)
            .sum::<f64>()
            * factor
            / 1e6
    }
}

impl Peak {
    fn holds(&self, at: Timestamp) -> bool {
        let at = TimeZone::UTC.to_datetime(at);
        !matches!(at.weekday(), Weekday::Saturday | Weekday::Sunday)
            && self
                .hours_utc
                .iter()
                .any(|&(from, to)| (from..to).contains(&at.hour()))
    }
}

impl std::fmt::Display for ModelInfo {
    /// The window and the price, for lists of models.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.context_window {
            Some(window @ 1_000_000..) => write!(f, "{}M window", window / 1_000_000)?,
            Some(window) => write!(f, "{}k window", window / 1000)?,
            None => write!(f, "window unknown")?,
        }
        if let Some(Price {
            input,
            output,
            cache_read,
            peak,
            ..
        }) = &self.price
        {
            write!(
                f,
                ", ${input} in, ${} cached, ${output} out",
                cache_read.unwrap_or(*input)
            )?;
            if let Some(peak) = peak {
                write!(f, " (x{} at peak)", peak.factor)?;
            }
        }
        f.write_str(if self.takes_images { ", images" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_prices_hold_only_in_their_hours_on_weekdays() {
        let peak = Some(Peak {
            factor: 2.0,
            hours_utc: vec![(1, 4), (6, 10)],
        });
        let price = Price {
            input: 1.0,
            output: 4.0,
            cache_read: Some(0.25),
            peak,
            ..Price::default()
        };
        let million = 1_000_000;
        let usage = Usage {
            input_tokens: million,
            output_tokens: million,
            cache_read_tokens: million,
            ..Usage::default()
        };
        let times = [
            "01-04T00:59",
            "01-04T01:00",
            "01-04T04:00",
            "01-08T09:59",
            "01-09T07:00",
        ];
        let costs = times.map(|time| price.cost(&usage, format!("2027-{time}Z").parse().unwrap()));
        assert_eq!(costs, [5.25, 10.5, 5.25, 10.5, 5.25]);
    }
}
