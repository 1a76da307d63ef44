//! Walks a log, holding one batch of lines at a time, and tells junk from lost events.

use std::{
    collections::VecDeque,
    fmt,
    fs::File,
    io::{BufRead, BufReader, Read},
    mem,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_session::{Entry, FORMAT_VERSION, History, SessionHeader, Vocabulary};
use serde_json::Value;

use crate::{
    batch::{Content, Lines, MAX_LINE, Parsed, Parser},
    codec::Line,
    error::{StoreError, at},
};

/// A first line longer than this is no header.
const MAX_HEADER: u64 = 64 << 10;

/// A log that is being read. Every entry that it gives has passed the folds' checks.
pub struct Reader {
    pub header: SessionHeader,
    /// The folds, up to the entry that was given last.
    pub history: History,
    /// The bytes that hold no event.
    pub junk: Vec<Range<u64>>,
    /// Why the walk stopped short, if it did.
    pub damage: Option<Damage>,
    /// Where the last good line ends.
    pub end: u64,
    /// Whether that line has its newline.
    pub terminated: bool,
    path: PathBuf,
    lines: Lines,
    offset: u64,
    number: u64,
    parser: Parser,
    decoded: VecDeque<Entry>,
}

/// The place from which a log cannot be trusted.
#[derive(Clone, Debug)]
pub struct Damage {
    line: u64,
    reason: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "damaged at line {} ({})", self.line, self.reason)
    }
}

impl Reader {
    /// Reads the header of the log at `path`.
    pub fn open(path: &Path, vocabulary: &Arc<Vocabulary>) -> Result<Self, StoreError> {
        let mut input = BufReader::new(File::open(path).map_err(at(path))?);
        let (header, line) = read_header(&mut input, path)?;
        Ok(Self {
            header,
            history: History::new(vocabulary.clone()),
            junk: Vec::new(),
            damage: None,
            end: line.len() as u64,
            terminated: line.ends_with(b"\n"),
            path: path.into(),
            lines: Lines::new(input),
            offset: line.len() as u64,
            number: 1,
            parser: Parser {
                vocabulary: vocabulary.clone(),
                skips_chunks: false,
            },
            decoded: VecDeque::new(),
        })
    }

    /// The next entry; `None` at the end, or at damage.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, StoreError> {
        while self.damage.is_none() {
            if let Some(entry) = self.decoded.pop_front() {
                match self.history.push(&entry) {
                    Ok(()) => return Ok(Some(entry)),
                    Err(violation) => self.stop(violation.to_string()),
                }
            } else if !self.next_line()? {
                break;
            }
        }
        Ok(None)
    }

    /// Folds in all that is left.
    pub fn finish(mut self) -> Result<Self, StoreError> {
        self.parser.skips_chunks = true;
        while self.next_entry()?.is_some() {}
        Ok(self)
    }

    fn next_line(&mut self) -> Result<bool, StoreError> {
        let mut lines = mem::take(&mut self.lines);
        let next = lines.next(&self.parser).map_err(at(&self.path))?;
        let is_more = match next {
            Some((line, parsed)) => self.take_line(line, parsed).map(|()| true)?,
            None => false,
        };
        self.lines = lines;
        Ok(is_more)
    }

    fn take_line(&mut self, line: &[u8], parsed: &Parsed) -> Result<(), StoreError> {
        let span = self.offset..self.offset + line.len() as u64;
        (self.offset, self.number) = (span.end, self.number + 1);
        if line.len() as u64 >= MAX_LINE {
            self.stop("a line is longer than 256 MiB".into());
            return Ok(());
        }
        let is_good = match parsed {
            Some((seq, content)) if *seq == self.history.next_seq() => {
                self.take(content);
                true
            }
            _ => self.examine(line, span)?,
        };
        if is_good {
            (self.end, self.terminated) = (self.offset, line.ends_with(b"\n"));
        }
        Ok(())
    }

    /// Takes in a line of any shape, and says whether it held the next events.
    fn examine(&mut self, bytes: &[u8], span: Range<u64>) -> Result<bool, StoreError> {
        // After a power cut, some file systems leave zeros in front of what is written next.
        let padding = bytes.iter().take_while(|byte| **byte == 0).count();
        let expected = self.history.next_seq();
        match serde_json::from_slice::<Line>(&bytes[padding..]) {
            Ok(line) if line.seq == expected => match self.parser.content(&line) {
                Some(Ok(content)) => {
                    self.take(&content);
                    return Ok(true);
                }
                Some(Err(error)) => self.stop(format!("event {expected} is malformed: {error}")),
                None => {
                    return Err(StoreError::UnknownEvent {
                        path: self.path.clone(),
                        line: self.number,
                        kind: line.kind.into(),
                    });
                }
            },
            Ok(line) if line.seq > expected => {
                self.stop(format!("events {expected} to {} are missing", line.seq - 1))
            }
            _ if bytes.trim_ascii().is_empty() => {}
            // No event at all, or one that was written twice.
            Ok(_) | Err(_) => match self.junk.last_mut() {
                Some(last) if last.start >= self.end => last.end = span.end,
                _ => self.junk.push(span),
            },
        }
        Ok(false)
    }

    fn take(&mut self, content: &Content) {
        match content {
            Content::Entries(entries) => self.decoded.extend(entries.iter().cloned()),
            Content::Chunks { count, time } => self.history.skip_chunks(*count, *time),
        }
    }

    fn stop(&mut self, reason: String) {
        self.damage = Some(Damage {
            line: self.number,
            reason,
        });
    }
}

/// The header of a log, and the line that held it.
pub fn read_header(
    input: impl BufRead,
    path: &Path,
) -> Result<(SessionHeader, Vec<u8>), StoreError> {
    let mut line = Vec::new();
    Read::take(input, MAX_HEADER)
        .read_until(b'\n', &mut line)
        .map_err(at(path))?;
    let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
    // The version comes first: another version's header may have any shape.
    let json = serde_json::from_slice::<Value>(json).unwrap_or_default();
    match json["version"]
        .as_u64()
        .filter(|_| json["type"] == "session")
    {
        Some(version) if version != u64::from(FORMAT_VERSION) => Err(StoreError::Version {
            path: path.into(),
            version,
        }),
        version => {
            let header = version.and_then(|_| serde_json::from_value(json).ok());
            Ok((
                header.ok_or_else(|| StoreError::NoHeader(path.into()))?,
                line,
            ))
        }
    }
}
