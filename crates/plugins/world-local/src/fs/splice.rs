//! Edits a stream of bytes in constant memory, copying everything that the edit does not name.

use std::borrow::Cow;
use std::io::{self, BufRead, Read, Write};

use memchr::{memchr_iter, memmem, memrchr};

use super::CHUNK;
use super::lines::BOM;

/// How far past a change to look for the ending of its line.
const LOOKAHEAD: usize = 4096;
/// How many occurrences are reported by line.
const MAX_REPORTED: usize = 10;
/// The most that one edit may add, which stops a careless `all` from filling the disk.
const MAX_GROWTH: u64 = 256 << 20;

/// Where the old text was.
#[derive(Debug, Default, PartialEq)]
pub struct Occurrences {
    pub count: u64,
    pub first_lines: Vec<u64>,
}

/// Replaces one text with another, treating LF and CRLF alike unless `old` spells out a CR.
pub struct Replacement<'a> {
    pub old: &'a str,
    pub new: &'a str,
    /// Without this, the output is of no use when there is a second occurrence.
    pub all: bool,
}

impl Replacement<'_> {
    /// Copies `source` to `out` with the replacement made, reading about `chunk` bytes at a time.
    pub fn apply(
        &self,
        mut source: impl Read,
        out: &mut impl Write,
        chunk: usize,
    ) -> io::Result<Occurrences> {
        let (old, new) = (self.old.as_bytes(), self.new.as_bytes());
        let literal = old.contains(&b'\r');
        // What both texts share is copied from the file, so those lines keep their own endings.
        let (prefix, suffix) = if new.contains(&b'\r') {
            (0, 0)
        } else {
            shared_ends(old, new)
        };
        let middle = &new[prefix..new.len() - suffix];
        let finder = memmem::Finder::new(old);
        // An occurrence is at most twice as long as `old`, when all of it is line endings.
        let overlap = 2 * old.len() + 1;
        let chunk = chunk.max(2 * overlap);

        let mut found = Occurrences::default();
        let (mut buffer, mut line, mut usual_ending) = (Vec::new(), 1, &b"\n"[..]);
        loop {
            let last = source
                .by_ref()
                .take(chunk as u64)
                .read_to_end(&mut buffer)?
                < chunk;
            if let Some(at @ 1..) = memrchr(b'\n', &buffer) {
                usual_ending = ending_at(&buffer, at);
            }
            let folded = Folded::new(&buffer, !literal && old.contains(&b'\n'));
            let mut done = 0;
            for at in finder.find_iter(&folded.text) {
                found.count += 1;
                if found.first_lines.len() < MAX_REPORTED {
                    found
                        .first_lines
                        .push(line + count_lines(&folded.text[..at]));
                }
                let (start, end) = (folded.raw(at + prefix), folded.raw(at + old.len() - suffix));
                let after = folded.raw(at + old.len());
                if self.all || found.count == 1 {
                    if found.count * new.len().saturating_sub(old.len()) as u64 > MAX_GROWTH {
                        return Err(io::Error::other("the edit would add more than 256 MiB"));
                    }
                    out.write_all(&buffer[done..start])?;
                    if literal {
                        out.write_all(middle)?;
                    } else {
                        let nearby = &buffer[start..buffer.len().min(end + LOOKAHEAD)];
                        write_lines(out, middle, nearby, end - start, usual_ending)?;
                    }
                    out.write_all(&buffer[end..after])?;
                }
                done = after;
            }
            let settled = if last {
                buffer.len()
            } else {
                done.max(buffer.len() - overlap)
            };
            out.write_all(&buffer[done..settled])?;
            if last {
                return Ok(found);
            }
            line += count_lines(&buffer[..settled]);
            buffer.drain(..settled);
        }
    }
}

/// Copies `source` to `out` with `text` as whole lines after line `after`. If there are fewer
/// lines than that, returns how many.
pub fn insert(
    mut source: impl BufRead,
    out: &mut impl Write,
    after: u64,
    text: &str,
) -> io::Result<Result<(), u64>> {
    if source.fill_buf()?.starts_with(BOM) {
        source.consume(BOM.len());
        out.write_all(BOM)?;
    }
    let (mut line, mut ending) = (Vec::new(), &b"\n"[..]);
    for number in 0..after {
        line.clear();
        // A long line goes through in pieces, each of which follows the last byte of the one before.
        while !line.ends_with(b"\n") {
            line.drain(..line.len().saturating_sub(1));
            let start = line.len();
            if source
                .by_ref()
                .take(CHUNK as u64)
                .read_until(b'\n', &mut line)?
                == 0
            {
                break;
            }
            out.write_all(&line[start..])?;
        }
        match line.last() {
            None => return Ok(Err(number)),
            Some(b'\n') => ending = ending_at(&line, line.len() - 1),
            Some(_) => {}
        }
    }
    let text = text.strip_suffix('\n').unwrap_or(text);
    let unfinished = !line.is_empty() && !line.ends_with(b"\n");
    let text = if unfinished {
        format!("\n{text}")
    } else {
        format!("{text}\n")
    };
    write_lines(out, text.as_bytes(), source.fill_buf()?, 0, ending)?;
    io::copy(&mut source, out).map(|_| Ok(()))
}

/// Writes `text` in place of the first `replaced` bytes of `nearby`. Its bare LFs take the endings
/// of the replaced lines in turn, and then that of the line where they stop.
fn write_lines(
    out: &mut impl Write,
    text: &[u8],
    nearby: &[u8],
    replaced: usize,
    mut ending: &'static [u8],
) -> io::Result<()> {
    let mut endings = memchr_iter(b'\n', nearby);
    let mut settled = false;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line
            .strip_suffix(b"\n")
            .filter(|body| !body.ends_with(b"\r"))
        {
            Some(body) => {
                if !settled && let Some(at) = endings.next() {
                    (ending, settled) = (ending_at(nearby, at), at >= replaced);
                }
                out.write_all(body)?;
                out.write_all(ending)?;
            }
            None => out.write_all(line)?,
        }
    }
    Ok(())
}

fn ending_at(text: &[u8], line_feed: usize) -> &'static [u8] {
    if text[..line_feed].ends_with(b"\r") {
        b"\r\n"
    } else {
        b"\n"
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

/// The lengths of the start and the end that two texts share, without overlap.
fn shared_ends(a: &[u8], b: &[u8]) -> (usize, usize) {
    let prefix = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let ends = a[prefix..].iter().rev().zip(b[prefix..].iter().rev());
    (prefix, ends.take_while(|(a, b)| a == b).count())
}

/// Text with each CRLF turned into LF, and the way back to the original offsets.
struct Folded<'a> {
    text: Cow<'a, [u8]>,
    /// Offsets in `text` of the LFs that lost a CR.
    folds: Vec<usize>,
}

impl<'a> Folded<'a> {
    fn new(raw: &'a [u8], fold: bool) -> Self {
        let (mut text, mut folds, mut done) = (Vec::new(), Vec::new(), 0);
        if fold {
            for at in memmem::find_iter(raw, b"\r\n") {
                text.extend_from_slice(&raw[done..at]);
                folds.push(text.len());
                done = at + 1;
            }
        }
        if folds.is_empty() {
            return Self {
                text: raw.into(),
                folds,
            };
        }
        text.extend_from_slice(&raw[done..]);
        Self {
            text: text.into(),
            folds,
        }
    }

    /// An offset at a folded LF maps to its CR, so that no range splits the pair.
    fn raw(&self, offset: usize) -> usize {
        offset + self.folds.partition_point(|&fold| fold < offset)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn replace(text: &str, old: &str, new: &str, chunk: usize) -> (String, Occurrences) {
        let mut out = Vec::new();
        let found = Replacement {
            old,
            new,
            all: true,
        }
        .apply(text.as_bytes(), &mut out, chunk)
        .unwrap();
        (String::from_utf8(out).unwrap(), found)
    }

    #[test]
    fn f8_new_lines_take_the_ending_of_their_neighbours() {
        for (text, old, new, expected) in [
            (
                "\u{feff}a\r\nb\r\nc\r\n",
                "a\nb",
                "1\n2\n3",
                "\u{feff}1\r\n2\r\n3\r\nc\r\n",
            ),
            ("a\r\nb\nc\r\nd", "a\nb\nc", "1\n2\n3", "1\r\n2\n3\r\nd"),
            (
                "a\r\nb\nc\r\nd",
                "a\nb\nc",
                "a\nb\nc\nx",
                "a\r\nb\nc\r\nx\r\nd",
            ),
            ("a\r\nb\nc\r\nd", "b", "1\n2\n3", "a\r\n1\n2\n3\nc\r\nd"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
            ("a\r\nb\r\n", "a\n", "x\r\n", "x\r\nb\r\n"),
        ] {
            assert_eq!(
                replace(text, old, new, 1000).0,
                expected,
                "{old:?} in {text:?}"
            );
        }
    }

    #[test]
    fn inserted_text_becomes_whole_lines() {
        let long = "a".repeat(2 * CHUNK - 1) + "\r\n";
        for (text, after, expected) in [
            ("", 0, Ok("x\n")),
            ("\u{feff}a\r\n", 0, Ok("\u{feff}x\r\na\r\n")),
            ("a\nb\n", 1, Ok("a\nx\nb\n")),
            ("a\r\nb", 2, Ok("a\r\nb\r\nx")),
            ("a\nb\n", 3, Err(2)),
            (&*long, 1, Ok(&*format!("{long}x\r\n"))),
        ] {
            let mut out = Vec::new();
            let result = insert(text.as_bytes(), &mut out, after, "x").unwrap();
            assert_eq!(result.map(|()| str::from_utf8(&out).unwrap()), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::fs::seeded())]

        #[test]
        fn any_chunking_and_either_ending_agree_with_str_replace(
            body in "[ab\n]{0,120}",
            old in "[ab\n]{1,4}",
            new in "[abc\n]{0,5}",
            ending in "\r?\n",
            chunk in 1..40usize,
        ) {
            let text = format!("x\n{body}");
            let (edited, found) = replace(&text.replace('\n', &ending), &old, &new, chunk);
            prop_assert_eq!(edited, text.replace(&old, &new).replace('\n', &ending));
            let line_of = |(at, _)| 1 + count_lines(&text.as_bytes()[..at]);
            let first_lines = text.match_indices(&old).map(line_of).take(MAX_REPORTED).collect();
            let count = text.matches(&old).count() as u64;
            prop_assert_eq!(found, Occurrences { count, first_lines });
        }
    }
}
