//! Keeps the start and end of a stream in flat memory, and counts what lay between.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A stream that is still arriving.
#[derive(Debug)]
pub struct Capture {
    head: usize,
    tail: usize,
    /// The head, then the bytes that follow the gap.
    kept: Vec<u8>,
    total: u64,
}

/// The start and end of a stream. If nothing was omitted, all of it is in `head`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Captured {
    /// The first bytes.
    pub head: Vec<u8>,
    /// How many bytes lay between the two parts. No cut splits a UTF-8 character.
    pub omitted: u64,
    /// The last bytes.
    pub tail: Vec<u8>,
    /// The file in the world that holds the stream, if it was cut and could be saved.
    pub spill: Option<PathBuf>,
}

impl Capture {
    /// Keeps this many bytes of each end.
    pub fn new(head: usize, tail: usize) -> Self {
        Self {
            head,
            tail,
            kept: Vec::new(),
            total: 0,
        }
    }

    /// Adds bytes, which may stop in the middle of a character.
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.kept.extend_from_slice(bytes);
        // Trimming only at twice the size moves each byte at most once.
        if self.kept.len() > self.size().saturating_add(self.tail) {
            self.kept.drain(self.head..self.kept.len() - self.tail);
        }
    }

    /// Adds all that `source` gives, until it ends or fails. Dropping the future loses nothing.
    pub async fn read(&mut self, mut source: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 8 << 10];
        while let Ok(size @ 1..) = source.read(&mut chunk).await {
            self.push(&chunk[..size]);
        }
    }

    /// The whole stream so far, if `more` bytes would be the first to cause a cut.
    pub fn about_to_cut(&self, more: usize) -> Option<&[u8]> {
        (!self.is_cut() && self.kept.len() + more > self.size()).then_some(&self.kept)
    }

    /// What it holds now.
    pub fn captured(&self) -> Captured {
        if !self.is_cut() {
            return Captured {
                head: self.kept.clone(),
                ..Captured::default()
            };
        }
        let (head, _) = split_unfinished(&self.kept[..self.head]);
        let tail = &self.kept[self.kept.len() - self.tail..];
        let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
        let tail = &tail[tail.iter().take(3).take_while(is_continuation).count()..];
        Captured {
            head: head.into(),
            omitted: self.total - (head.len() + tail.len()) as u64,
            tail: tail.into(),
            spill: None,
        }
    }

    /// Takes its text, and starts anew. A character that is not whole yet is left for the next time.
    pub fn take_text(&mut self) -> String {
        let unfinished = split_unfinished(&self.kept).1.to_vec();
        let mut captured = self.captured();
        let end = match captured.omitted {
            0 => &mut captured.head,
            _ => &mut captured.tail,
        };
        end.truncate(end.len().saturating_sub(unfinished.len()));
        (self.total, self.kept) = (unfinished.len() as u64, unfinished);
        captured.text()
    }

    fn size(&self) -> usize {
        self.head.saturating_add(self.tail)
    }

    fn is_cut(&self) -> bool {
        self.total > self.size() as u64
    }
}

impl Captured {
    /// The stream as text, with a line in place of what was cut.
    pub fn text(&self) -> String {
        let [head, tail] = [&self.head, &self.tail].map(|part| String::from_utf8_lossy(part));
        match self.omitted {
            0 => head.into_owned(),
            omitted => format!("{head}\n[{omitted} bytes omitted]\n{tail}"),
        }
    }
}

/// Splits off the start of a character at the end.
fn split_unfinished(bytes: &[u8]) -> (&[u8], &[u8]) {
    let invalid = bytes
        .utf8_chunks()
        .last()
        .map_or(&[][..], |it| it.invalid());
    let may_go_on = str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    bytes.split_at(bytes.len() - if may_go_on { invalid.len() } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_read_splits_a_character() {
        let mut capture = Capture::new(4, 4);
        capture.push("一二三四五".as_bytes());
        assert_eq!(capture.take_text(), "一\n[9 bytes omitted]\n五");

        let (start, end) = "a😀".as_bytes().split_at(3);
        capture.push(start);
        assert_eq!(capture.take_text(), "a");
        capture.push(end);
        assert_eq!([capture.take_text(), capture.take_text()], ["😀", ""]);

        capture.push(b"a\xff");
        assert_eq!(capture.take_text(), "a\u{fffd}");
    }
}
