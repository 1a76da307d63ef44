//! Entries as lines, and back. A run of streamed deltas shares one line.

use std::{
    borrow::Cow,
    io::Write,
    iter,
    sync::{Arc, LazyLock},
};

use dsh_llm::{CallId, Chunk};
use dsh_session::{
    Entry, Foreign, Record, Seq, Sources, SurfaceOp, Vocabulary,
    record::{AssistantChunk, Step},
};
use memchr::memmem::Finder;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error as _, IgnoredAny},
};
use serde_json::value::RawValue;

const DATA: &str = r#","data":"#;
/// Shorter runs of deltas keep a line each.
const MIN_RUN: usize = 3;
/// Bounds the length of a line, and what waits in memory.
const MAX_RUN: usize = 512;

/// Turns entries into lines.
#[derive(Default)]
pub struct Encoder {
    /// Whole lines, ready to be stored.
    pub lines: Vec<u8>,
    /// Deltas of one block, which the next entry may continue.
    run: Vec<Entry>,
}

impl Encoder {
    /// Takes the next entry.
    pub fn push(&mut self, entry: &Entry) -> serde_json::Result<()> {
        let block = delta(entry).map(|(block, _)| block);
        if self.run.len() == MAX_RUN
            || self.run.first().and_then(delta).map(|(block, _)| block) != block
        {
            self.end_run()?;
        }
        match block {
            Some(_) => self.run.push(entry.clone()),
            None => write_entry(&mut self.lines, entry)?,
        }
        Ok(())
    }

    /// Moves the deltas that wait into `lines`.
    pub fn end_run(&mut self) -> serde_json::Result<()> {
        match self.run.first().and_then(delta) {
            Some((block, _)) if self.run.len() >= MIN_RUN => {
                write_run(&mut self.lines, &block, &self.run)?
            }
            _ => self
                .run
                .iter()
                .try_for_each(|entry| write_entry(&mut self.lines, entry))?,
        }
        self.run.clear();
        Ok(())
    }
}

/// A line whose envelope has been read.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    #[serde(rename = "type", borrow)]
    pub kind: Cow<'a, str>,
    #[serde(alias = "seq0")]
    pub seq: Seq,
    #[serde(alias = "time0")]
    time: i64,
    #[serde(default, deserialize_with = "raw_json")]
    data: &'a str,
    #[serde(default)]
    ignorable: bool,
    surface_op: Option<SurfaceOp>,
    #[serde(default)]
    source_event_seqs: Sources,
}

fn raw_json<'a, D: Deserializer<'a>>(json: D) -> Result<&'a str, D::Error> {
    <&RawValue>::deserialize(json).map(RawValue::get)
}

impl<'a> Line<'a> {
    /// A short cut for lines as we write them, with `data` last, which saves a pass over it. Such a
    /// line is known to be whole only once its data has been read.
    pub fn split(line: &'a [u8], envelope: &'a mut String) -> Option<Self> {
        static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(DATA));
        let line = simdutf8::basic::from_utf8(line).ok()?;
        let (head, data) = line.split_at(FINDER.find(line.as_bytes())?);
        let data = data[DATA.len()..].strip_suffix("}\n")?;
        if let Some(plain) = Self::plain(head) {
            return Some(Self { data, ..plain });
        }
        envelope.clear();
        envelope.extend([head, "}"]);
        Some(Self {
            data,
            ..serde_json::from_str(envelope).ok()?
        })
    }

    /// Most envelopes have only a type, a seq and a time, and need no JSON parser.
    fn plain(head: &'a str) -> Option<Self> {
        let (kind, rest) = head.strip_prefix(r#"{"type":""#)?.split_once(['"', '\\'])?;
        let (seq, rest) = rest.strip_prefix(r#","seq":"#)?.split_once(',')?;
        Some(Self {
            kind: kind.into(),
            seq: seq.parse().ok()?,
            time: rest.strip_prefix(r#""time":"#)?.parse().ok()?,
            ..Self::default()
        })
    }

    /// If it holds chunks: how many, and the time of the last, without decoding them.
    pub fn skim(&self) -> Option<serde_json::Result<(u64, i64)>> {
        if self.kind == AssistantChunk::TYPE {
            return Some(serde_json::from_str(self.data).map(|IgnoredAny| (1, self.time)));
        }
        self.packing()?;
        let measure = |Run::<IgnoredAny> { dt, .. }| {
            (
                dt.len() as u64 + 1,
                dt.into_iter().fold(self.time, i64::wrapping_add),
            )
        };
        Some(serde_json::from_str(self.data).map(measure))
    }

    /// Adds its entries to `out`. `None` if its type is unknown and may not be skipped.
    pub fn decode(
        &self,
        vocabulary: &Vocabulary,
        out: &mut impl Extend<Entry>,
    ) -> Option<serde_json::Result<()>> {
        if let Some(kind) = self.packing() {
            return Some(self.unpack(kind, out));
        }
        let data = match vocabulary.decode(&self.kind, self.data) {
            Some(decoded) => decoded,
            None if self.ignorable => serde_json::from_str(self.data).map(|data| {
                Arc::new(Foreign {
                    kind: self.kind.to_string(),
                    data,
                }) as _
            }),
            None => return None,
        };
        Some(data.map(|data| {
            let mut entry = Entry::new(self.seq, self.time, data);
            (entry.surface_op, entry.sources) = (self.surface_op, self.source_event_seqs.clone());
            out.extend([entry]);
        }))
    }

    fn packing(&self) -> Option<Packing> {
        Packing::ALL
            .into_iter()
            .find(|kind| kind.name() == self.kind)
    }

    fn unpack(&self, kind: Packing, out: &mut impl Extend<Entry>) -> serde_json::Result<()> {
        let Run {
            turn,
            step,
            index,
            dt,
            id,
            name,
            texts,
            args,
        } = serde_json::from_str::<Run<String>>(self.data)?;
        let pieces = if kind == Packing::ToolCall {
            args
        } else {
            texts
        };
        if pieces.len() != dt.len() + 1 {
            return Err(serde_json::Error::custom(
                "the pieces and their times differ in number",
            ));
        }
        let mut time = self.time;
        for ((seq, gap), text) in (self.seq..).zip(iter::once(0).chain(dt)).zip(pieces) {
            let chunk = match kind {
                Packing::Text => Chunk::TextDelta { index, text },
                Packing::Reasoning => Chunk::ReasoningDelta { index, text },
                Packing::ToolCall => {
                    let id = id
                        .clone()
                        .ok_or_else(|| serde_json::Error::missing_field("id"))?;
                    Chunk::ToolCallDelta {
                        index,
                        id,
                        name: name.clone(),
                        arguments_delta: text,
                    }
                }
            };
            time = time.wrapping_add(gap);
            let data = Arc::new(AssistantChunk {
                at: Step { turn, step },
                chunk,
            });
            out.extend([Entry::new(seq, time, data)]);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Text,
    Reasoning,
    ToolCall,
}

impl Packing {
    const ALL: [Self; 3] = [Self::Text, Self::Reasoning, Self::ToolCall];

    fn name(self) -> &'static str {
        match self {
            Self::Text => "text-chunks",
            Self::Reasoning => "reasoning-chunks",
            Self::ToolCall => "tool-call-chunks",
        }
    }
}

/// What the deltas of one run have in common.
#[derive(PartialEq)]
struct Block<'a> {
    kind: Packing,
    at: Step,
    index: u32,
    id: Option<&'a CallId>,
    name: Option<&'a String>,
}

/// The `data` of a packed line.
#[derive(Serialize, Deserialize)]
struct Run<Text> {
    turn: u32,
    step: u32,
    index: u32,
    /// The time from each piece to the next.
    dt: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Text>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    texts: Vec<Text>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    args: Vec<Text>,
}

fn delta(entry: &Entry) -> Option<(Block<'_>, &String)> {
    let AssistantChunk { at, chunk } = entry.get().filter(|_| entry.sources.is_empty())?;
    let (kind, index, id, name, text) = match chunk {
        Chunk::TextDelta { index, text } => (Packing::Text, index, None, None, text),
        Chunk::ReasoningDelta { index, text } => (Packing::Reasoning, index, None, None, text),
        Chunk::ToolCallDelta {
            index,
            id,
            name,
            arguments_delta,
        } => (
            Packing::ToolCall,
            index,
            Some(id),
            name.as_ref(),
            arguments_delta,
        ),
        _ => return None,
    };
    Some((
        Block {
            kind,
            at: *at,
            index: *index,
            id,
            name,
        },
        text,
    ))
}

fn write_run(out: &mut Vec<u8>, block: &Block, entries: &[Entry]) -> serde_json::Result<()> {
    let pieces = entries
        .iter()
        .filter_map(delta)
        .map(|(_, text)| text)
        .collect();
    let (texts, args) = match block.kind {
        Packing::ToolCall => (Vec::new(), pieces),
        Packing::Text | Packing::Reasoning => (pieces, Vec::new()),
    };
    let dt = entries
        .array_windows()
        .map(|[a, b]| b.time.wrapping_sub(a.time))
        .collect();
    let (Step { turn, step }, Entry { seq, time, .. }) = (block.at, &entries[0]);
    let run = Run {
        turn,
        step,
        index: block.index,
        dt,
        id: block.id.cloned(),
        name: block.name,
        texts,
        args,
    };
    _ = write!(
        out,
        r#"{{"type":"{}","seq0":{seq},"time0":{time}"#,
        block.kind.name()
    );
    write_field(out, "data", &run)?;
    out.extend(b"}\n");
    Ok(())
}

fn write_entry(out: &mut Vec<u8>, entry: &Entry) -> serde_json::Result<()> {
    out.extend(br#"{"type":"#);
    serde_json::to_writer(&mut *out, entry.data.kind())?;
    write_field(out, "seq", &entry.seq)?;
    write_field(out, "time", &entry.time)?;
    if let Some(op) = &entry.surface_op {
        write_field(out, "surfaceOp", op)?;
    }
    if !entry.sources.is_empty() {
        write_field(out, "sourceEventSeqs", &entry.sources)?;
    }
    if entry.data.ignorable() {
        write_field(out, "ignorable", &true)?;
    }
    out.extend(DATA.as_bytes());
    let start = out.len();
    entry.data.write_json(out)?;
    if entry.is::<Foreign>() {
        // Its JSON is kept as it came, which may have been over several lines.
        out[start..]
            .iter_mut()
            .filter(|byte| **byte == b'\n')
            .for_each(|byte| *byte = b' ');
    }
    out.extend(b"}\n");
    Ok(())
}

fn write_field(out: &mut Vec<u8>, name: &str, value: &impl Serialize) -> serde_json::Result<()> {
    out.extend([",\"", name, "\":"].into_iter().flat_map(str::bytes));
    serde_json::to_writer(out, value)
}
