//! The JSON of messages. A resume encodes megabytes of it at once, so unlike a [`Value`] it borrows
//! its text, hashes no keys, and escapes with SIMD.

use std::borrow::Cow;

use bytes::Bytes;
use json_escape_simd::escape_into;
use serde_json::Value;

pub enum Json<'a> {
    Text(Cow<'a, str>),
    List(Vec<Self>),
    Object(Vec<(Cow<'a, str>, Self)>),
    /// A number, a boolean or null.
    Scalar(Value),
    Borrowed(&'a Value),
}

/// An object without those of its fields that are `None` or empty lists.
macro_rules! object {
    ($($key:literal: $value:expr),+ $(,)?) => {
        $crate::wire::json::Json::object(vec![$(($key.into(), $value.into())),+])
    };
}
pub(super) use object;

/// The items, each with a comma in front.
pub fn encode(items: &[Json]) -> Bytes {
    let mut out = Vec::with_capacity(1024);
    for item in items {
        out.push(b',');
        item.write(&mut out);
    }
    // Escaping reserves six times the text, and this is kept for as long as the message.
    Bytes::copy_from_slice(&out)
}

impl<'a> Json<'a> {
    /// See [`object`].
    pub fn object(mut fields: Vec<(Cow<'a, str>, Self)>) -> Self {
        fields.retain(|(_, value)| match value {
            Self::Scalar(scalar) => !scalar.is_null(),
            Self::List(items) => !items.is_empty(),
            Self::Text(_) | Self::Object(_) | Self::Borrowed(_) => true,
        });
        Self::Object(fields)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => escape_into(text, out),
            Self::List(items) => write_all(*b"[]", items, out, Self::write),
            Self::Object(fields) => write_all(*b"{}", fields, out, |(key, value), out| {
                escape_into(key, out);
                out.push(b':');
                value.write(out);
            }),
            Self::Scalar(value) => Json::Borrowed(value).write(out),
            Self::Borrowed(value) => serde_json::to_writer(out, value).expect("it is plain data"),
        }
    }
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<Cow<'a, str>> for Json<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Json<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Scalar(Value::Null), T::into)
    }
}

impl From<Value> for Json<'_> {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => text.into(),
            Value::Array(items) => items.into_iter().collect(),
            Value::Object(fields) => {
                let field = |(key, value): (String, Value)| (key.into(), value.into());
                Self::Object(fields.into_iter().map(field).collect())
            }
            scalar => Self::Scalar(scalar),
        }
    }
}

impl<T: Into<Self>> FromIterator<T> for Json<'_> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

fn write_all<T>(
    [open, close]: [u8; 2],
    members: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (position, member) in members.into_iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write(member, out);
    }
    out.push(close);
}

#[test]
fn the_bytes_are_those_that_serde_json_writes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in 0..300 {
        let pick = |_| match rng.u8(..4) {
            0 => rng.char(..),
            _ => rng.char('\0'..='\u{80}'),
        };
        let text = String::from_iter((0..length).map(pick));
        let value = serde_json::json!({ &text: [text, -1.5, null, true, [], {}], "n": length });
        assert_eq!(
            encode(&[value.clone().into(), "".into()]),
            format!(",{value},\"\"")
        );
    }
}
