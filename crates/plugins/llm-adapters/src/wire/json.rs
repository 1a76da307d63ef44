//! Writes a message's JSON. After a resume that is megabytes of text, so strings go through SIMD.

use bytes::Bytes;
use json_escape_simd::escape_into;
use serde_json::Value;

/// The items, each with a comma in front.
pub fn items(items: &[Value]) -> Bytes {
    let mut out = Vec::new();
    for item in items {
        out.push(b',');
        write(item, &mut out);
    }
    // Escaping reserves six times the text, and this is kept for as long as the message.
    Bytes::copy_from_slice(&out)
}

fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => escape_into(text, out),
        Value::Array(items) => write_all(*b"[]", items, out, write),
        Value::Object(fields) => write_all(*b"{}", fields, out, |(key, value), out| {
            escape_into(key, out);
            out.push(b':');
            write(value, out);
        }),
        plain => serde_json::to_writer(out, plain).expect("writing JSON to memory"),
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
        assert_eq!(items(&[value.clone(), 1.into()]), format!(",{value},1"));
    }
}
