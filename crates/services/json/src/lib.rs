//! Reads JSON that dsh did not write, in bounded memory.
//!
//! A limit on bytes is not enough: `0,` takes two as text and 72 as a [`Value`]. So whatever a
//! server, a model or a script sends is counted before any of it is built.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The most values in one text, at all levels together.
const MAX_VALUES: usize = 250_000;

/// Why a text was not read.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("it holds more than {MAX_VALUES} JSON values")]
    TooManyValues,
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
}

/// Parses a text, unless it holds too many values.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, JsonError> {
    check(json.as_bytes())?;
    Ok(serde_json::from_str(json)?)
}

/// Refuses a text with too many values, for one that a library will parse.
pub fn check(json: &[u8]) -> Result<(), JsonError> {
    if json.len() <= MAX_VALUES {
        return Ok(());
    }
    let (mut bytes, mut in_string, mut values) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            // One of these comes before each member of a list or an object.
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
        if values > MAX_VALUES {
            return Err(JsonError::TooManyValues);
        }
    }
    Ok(())
}

/// About how many bytes of memory a value takes, for those who keep many.
pub fn size(value: &Value) -> usize {
    let owned = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.iter().map(|(key, it)| key.len() + size(it)).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    size_of::<Value>() + owned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_and_punctuation_in_strings_is_not() {
        let fits = |json: String| check(json.as_bytes()).is_ok();
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        assert!(fits(list("0", MAX_VALUES)) && !fits(list("0", MAX_VALUES + 1)));
        assert!(!fits(list(r#"{"a":[0]}"#, MAX_VALUES / 2)));
        assert!(!fits(list(r#""\\""#, MAX_VALUES + 1)));
        assert!(fits(Value::from(r#"",[{\"#.repeat(MAX_VALUES)).to_string()));
    }
}
