//! Text as Windows often saves it: UTF-16, after a byte order mark.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A file's text: UTF-16 if it is marked so, and otherwise UTF-8 with `�` for stray bytes.
pub fn file_text(bytes: &[u8]) -> Cow<'_, str> {
    let converted = Utf16::of(bytes).and_then(|encoding| encoding.decode(bytes));
    converted.map_or_else(|| String::from_utf8_lossy(bytes), Into::into)
}

/// The two byte orders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Utf16 {
    Little,
    Big,
}

impl Utf16 {
    /// The largest file that is converted, which happens in memory.
    pub const MAX_BYTES: u64 = 16 << 20;

    /// The encoding that the start of a file announces.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0xff, 0xfe, ..] => Some(Self::Little),
            [0xfe, 0xff, ..] => Some(Self::Big),
            _ => None,
        }
    }

    /// The text, with its mark, if encoding it again gives the very same bytes.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        let units = pairs.iter().map(|&pair| match self {
            Self::Little => u16::from_le_bytes(pair),
            Self::Big => u16::from_be_bytes(pair),
        });
        char::decode_utf16(units).collect::<Result<_, _>>().ok()
    }

    /// The bytes of `text`, which brings its own mark.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let pair = match self {
            Self::Little => u16::to_le_bytes,
            Self::Big => u16::to_be_bytes,
        };
        text.encode_utf16().flat_map(pair).collect()
    }
}
