//! Reads a window of lines in constant memory, wherever in the file it lies.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use dsh_world::fs::{Line, Quirks, Window};
use memchr::memchr_iter;

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// How much is read after the window only to count lines.
const MAX_COUNTED_BYTES: u64 = 64 << 20;

/// The lines in `window`, the file's line count if it was cheap to find, and what the lines hide.
pub fn read(
    mut file: impl BufRead,
    window: Window,
) -> io::Result<(Vec<Line>, Option<u64>, Quirks)> {
    let mut quirks = Quirks {
        bom: file.fill_buf()?.starts_with(BOM),
        ..Quirks::default()
    };
    if quirks.bom {
        file.consume(BOM.len());
    }
    let mut number = skip(&mut file, window.first.get() - 1)?;
    let (mut lines, mut raw, mut size, mut all_crlf) = (Vec::new(), Vec::new(), 0, None);
    // Room for the widest characters, one more of them to notice a cut, and a line ending.
    let room = 4 * (window.max_line_chars as u64 + 1) + 2;
    while lines.len() < window.max_lines {
        raw.clear();
        if file.by_ref().take(room).read_until(b'\n', &mut raw)? == 0 {
            break;
        }
        number += 1;
        if raw.pop_if(|end| *end == b'\n').is_some() {
            *all_crlf.get_or_insert(true) &= raw.pop_if(|end| *end == b'\r').is_some();
        } else {
            file.skip_until(b'\n')?;
        }
        let text = String::from_utf8_lossy(&raw);
        let end = text
            .char_indices()
            .nth(window.max_line_chars)
            .map_or(text.len(), |(at, _)| at);
        size += end + 1;
        if size > window.max_bytes && !lines.is_empty() {
            break;
        }
        quirks.lossy |=
            matches!(text, Cow::Owned(_)) && text[..end].contains(char::REPLACEMENT_CHARACTER);
        lines.push(Line {
            number,
            text: text[..end].into(),
            cut: end < text.len(),
        });
    }
    quirks.crlf = all_crlf == Some(true);
    let rest = skip(file.by_ref().take(MAX_COUNTED_BYTES), u64::MAX)?;
    let total = file.fill_buf()?.is_empty().then_some(number + rest);
    Ok((lines, total, quirks))
}

/// Passes over up to `lines` lines and returns how many there were.
fn skip(mut file: impl BufRead, lines: u64) -> io::Result<u64> {
    let (mut left, mut unfinished) = (lines, false);
    while left > 0 {
        let buffer = file.fill_buf()?;
        let Some(&last) = buffer.last() else {
            return Ok(lines - left + u64::from(unfinished));
        };
        // Counting is several times faster than finding, so only the last buffer is searched.
        let count = memchr_iter(b'\n', buffer).count() as u64;
        let found = (count >= left).then(|| memchr_iter(b'\n', buffer).nth(left as usize - 1));
        let used = found.flatten().map_or(buffer.len(), |at| at + 1);
        (left, unfinished) = (left.saturating_sub(count), last != b'\n');
        file.consume(used);
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fs::seeded())]

        #[test]
        fn a_window_agrees_with_splitting_the_whole_text(
            text in "(a|é|😀|\n|\r\n){0,60}",
            first in 1..20u64,
            max_lines in 1..8usize,
            max_line_chars in 1..6usize,
            buffer in 3..20usize,
        ) {
            let (start, max_bytes) = (first.try_into()?, 1000);
            let window = Window { first: start, max_lines, max_bytes, max_line_chars };
            let file = BufReader::with_capacity(buffer, text.as_bytes());
            let (lines, total, quirks) = read(file, window)?;
            let expected = (1..).zip(text.lines()).skip(first as usize - 1).take(max_lines);
            let expected = expected.map(|(number, line)| Line {
                number,
                text: line.chars().take(max_line_chars).collect(),
                cut: line.chars().count() > max_line_chars,
            });
            prop_assert_eq!(lines, expected.collect::<Vec<_>>());
            prop_assert_eq!(total, Some(text.lines().count() as u64));
            prop_assert!(!quirks.lossy);
        }
    }
}
