//! Parses a log's lines ahead of its reader. Parsing is most of a resume, and needs no order.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    mem,
    ops::Range,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender, TryRecvError},
    },
    thread::{self, ThreadId},
};

use dsh_session::{Entry, Seq, Vocabulary};
use parking_lot::{Mutex, MutexGuard};

use crate::codec::Line;

/// A batch ends with the line that takes it past this size.
const BATCH_BYTES: u64 = 64 << 10;
/// How many batches may wait for the reader.
const AHEAD: usize = 6;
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
#[derive(Clone)]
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

    fn parse(&self, bytes: Vec<u8>) -> Batch {
        let (mut envelope, mut lines, mut start) = (String::new(), Vec::new(), 0);
        while start < bytes.len() {
            let end =
                memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |at| start + at + 1);
            let parsed = Line::split(&bytes[start..end], &mut envelope)
                .and_then(|line| Some((line.seq, self.content(&line)?.ok()?)));
            lines.push((start..end, parsed));
            start = end;
        }
        Batch {
            is_last: is_last(&bytes),
            bytes,
            lines,
            maker: Some(thread::current().id()),
        }
    }
}

/// The lines of a log, in order.
#[derive(Default)]
pub struct Lines {
    /// Until the first line is asked for.
    input: Option<BufReader<File>>,
    batch: Batch,
    /// How many of its lines have been given out.
    taken: usize,
    ahead: Option<Ahead>,
}

/// The batches after the first. A second thread parses them, and so does the reader while it waits:
/// that keeps two cores busy, and neither thread has to be woken.
struct Ahead {
    source: Arc<Mutex<Source>>,
    /// One slot for each batch that has been begun. Dropping this ends the second thread.
    coming: Receiver<Slot>,
    /// Takes that thread's batches back. To free them here would contend for the lock on its heap.
    spent: Sender<Batch>,
}

/// What the threads take turns at, until the log has ended.
type Source = Option<(BufReader<File>, SyncSender<Slot>)>;
type Slot = Receiver<io::Result<Batch>>;

/// Lines that have been read and parsed.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    lines: Vec<(Range<usize>, Parsed)>,
    is_last: bool,
    maker: Option<ThreadId>,
}

impl Lines {
    /// The lines that are left in `input`.
    pub fn new(input: BufReader<File>) -> Self {
        Self {
            input: Some(input),
            ..Self::default()
        }
    }

    /// The next line, with its newline if it has one.
    pub fn next(&mut self, parser: &Parser) -> io::Result<Option<(&[u8], &Parsed)>> {
        if self.taken >= self.batch.lines.len() && !self.batch.is_last {
            let spent = mem::take(&mut self.batch);
            if let Some(ahead) = self
                .ahead
                .as_ref()
                .filter(|_| spent.maker != Some(thread::current().id()))
            {
                _ = ahead.spent.send(spent);
            }
            (self.batch, self.taken) = (self.next_batch(parser)?, 0);
        }
        let line = self.batch.lines.get(self.taken);
        self.taken += 1;
        Ok(line.map(|(span, parsed)| (&self.batch.bytes[span.clone()], parsed)))
    }

    fn next_batch(&mut self, parser: &Parser) -> io::Result<Batch> {
        let Some(mut input) = self.input.take() else {
            // Only a batch can say that the log has ended: what follows the end gets cut off.
            let batch = self.ahead.as_ref().and_then(|ahead| ahead.next(parser));
            return batch.ok_or_else(|| io::Error::other("its parser stopped"))?;
        };
        let bytes = read_batch(&mut input)?;
        if !is_last(&bytes) {
            self.ahead = Some(Ahead::start(input, parser.clone())?);
        }
        Ok(parser.parse(bytes))
    }
}

impl Ahead {
    fn start(input: BufReader<File>, parser: Parser) -> io::Result<Self> {
        let (slots, coming) = mpsc::sync_channel(AHEAD);
        let source = Arc::new(Mutex::new(Some((input, slots))));
        let shared = source.clone();
        let book = |slots: &SyncSender<Slot>, slot| slots.send(slot).is_ok();
        let (spent, returned) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            while work(shared.lock(), &parser, book) {
                returned.try_iter().for_each(drop);
            }
        })?;
        Ok(Self {
            source,
            coming,
            spent,
        })
    }

    fn next(&self, parser: &Parser) -> Option<io::Result<Batch>> {
        // The other thread may hold the source until there is room, which only this one can make.
        let book = |slots: &SyncSender<Slot>, slot| slots.try_send(slot).is_ok();
        let help = || {
            self.source
                .try_lock()
                .is_some_and(|source| work(source, parser, book))
        };
        receive(&receive(&self.coming, help)?, help)
    }
}

/// Waits for a message, but only once there is nothing to `help` with.
fn receive<T>(channel: &Receiver<T>, help: impl Fn() -> bool) -> Option<T> {
    loop {
        match channel.try_recv() {
            Err(TryRecvError::Empty) if help() => {}
            Err(_) => return channel.recv().ok(),
            Ok(message) => return Some(message),
        }
    }
}

/// Books a batch's place in the order, reads it, and then parses it beside the other thread.
fn work(
    mut source: MutexGuard<Source>,
    parser: &Parser,
    book: fn(&SyncSender<Slot>, Slot) -> bool,
) -> bool {
    let (done, slot) = mpsc::sync_channel(1);
    let Some((input, _)) = source.as_mut().filter(|(_, slots)| book(slots, slot)) else {
        return false;
    };
    let bytes = read_batch(input);
    source.take_if(|_| bytes.as_deref().map_or(true, is_last));
    drop(source);
    done.send(bytes.map(|bytes| parser.parse(bytes))).is_ok()
}

fn read_batch(input: &mut BufReader<File>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(BATCH_BYTES as usize * 3 / 2);
    input.take(BATCH_BYTES).read_to_end(&mut bytes)?;
    input.take(MAX_LINE).read_until(b'\n', &mut bytes)?;
    Ok(bytes)
}

/// Whether the file ended in these bytes, or a line had no end.
fn is_last(bytes: &[u8]) -> bool {
    bytes.len() as u64 <= BATCH_BYTES || !bytes.ends_with(b"\n")
}
