//! Parses a log's lines ahead of its reader. Parsing is most of a resume, and needs no order.

use std::{
    collections::VecDeque,
    io::{self, BufRead, Read},
    ops::Range,
    sync::Arc,
    thread,
};

use dsh_session::{Entry, Seq, Vocabulary};

use crate::codec::Line;

/// A batch ends with the line that takes it past this size.
const BATCH_BYTES: usize = 512 << 10;
/// Room for the largest reply with every character escaped.
pub const MAX_LINE: u64 = 256 << 20;

/// What a line holds.
pub enum Content {
    Entries(Vec<Entry>),
    /// Streamed chunks that were only counted, and the time of the last.
    Chunks {
        count: u64,
        time: i64,
    },
}

/// A line's first seq and its content, if it is whole and just as we write it.
pub type Parsed = Option<(Seq, Content)>;

/// Turns lines into their content.
pub struct Parser {
    pub vocabulary: Arc<Vocabulary>,
    pub skips_chunks: bool,
}

impl Parser {
    /// `None` if the line's type is unknown.
    pub fn content(&self, line: &Line) -> Option<serde_json::Result<Content>> {
        if let Some(chunks) = self.skips_chunks.then(|| line.skim()).flatten() {
            return Some(chunks.map(|(count, time)| Content::Chunks { count, time }));
        }
        let mut entries = Vec::with_capacity(1);
        Some(
            line.decode(&self.vocabulary, &mut entries)?
                .map(|()| Content::Entries(entries)),
        )
    }

    fn parse_all(&self, bytes: &[u8], lines: &[Range<usize>]) -> Vec<Parsed> {
        let mut envelope = Vec::new();
        let parse = |span: &Range<usize>| {
            let line = Line::split(&bytes[span.clone()], &mut envelope)?;
            Some((line.seq, self.content(&line)?.ok()?))
        };
        lines.iter().map(parse).collect()
    }
}

/// Lines that have been read and parsed, but not yet taken.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    lines: VecDeque<(Range<usize>, Parsed)>,
}

impl Batch {
    /// The next line of `input`, with its newline if it has one.
    pub fn next(
        &mut self,
        input: &mut impl BufRead,
        parser: &Parser,
    ) -> io::Result<Option<(&[u8], Parsed)>> {
        if self.lines.is_empty() {
            self.fill(input, parser)?;
        }
        Ok(self
            .lines
            .pop_front()
            .map(|(span, parsed)| (&self.bytes[span], parsed)))
    }

    fn fill(&mut self, input: &mut impl BufRead, parser: &Parser) -> io::Result<()> {
        self.bytes.clear();
        let mut spans = Vec::new();
        while self.bytes.len() < BATCH_BYTES {
            let start = self.bytes.len();
            if Read::take(&mut *input, MAX_LINE).read_until(b'\n', &mut self.bytes)? == 0 {
                break;
            }
            spans.push(start..self.bytes.len());
        }
        let (first, second) =
            spans.split_at(spans.partition_point(|span| span.start < BATCH_BYTES / 2));
        let parse = |spans| parser.parse_all(&self.bytes, spans);
        let parsed = thread::scope(|scope| {
            let helper = (!second.is_empty()).then(|| scope.spawn(|| parse(second)));
            let mut parsed = parse(first);
            parsed.extend(
                helper
                    .into_iter()
                    .flat_map(|it| it.join().expect("parsing does not panic")),
            );
            parsed
        });
        self.lines.extend(spans.into_iter().zip(parsed));
        Ok(())
    }
}
