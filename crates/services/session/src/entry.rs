use std::{
    any::{Any, TypeId},
    ops::RangeInclusive,
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// An entry's position in its log, from 0.
pub type Seq = u64;

/// A kind of session event. Once released, its JSON must load for ever.
pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
    const TYPE: &'static str;
    /// Whether a reader that does not know this type may skip it.
    const IGNORABLE: bool = false;
    /// Whether it is too slight to be the only reason for keeping a session.
    const INCIDENTAL: bool = false;
}

/// Gives record types their names: `records! { TurnStart = "turn/start" }`.
#[macro_export]
macro_rules! records {
    ($($record:ty = $name:literal),+ $(,)?) => {
        $(impl $crate::Record for $record {
            const TYPE: &'static str = $name;
        })+
    };
}

/// One event in a log.
#[derive(Clone)]
pub struct Entry {
    pub seq: Seq,
    /// Milliseconds since the epoch.
    pub time: i64,
    pub data: Arc<dyn Payload>,
    /// Present exactly on messages and tool results.
    pub surface_op: Option<SurfaceOp>,
    pub sources: Sources,
    /// That of `data`. Each fold asks every entry for it several times.
    record: TypeId,
}

impl Entry {
    /// An entry that cites nothing. A message goes to the end of the surface.
    pub fn new(seq: Seq, time: i64, data: Arc<dyn Payload>) -> Self {
        let mut entry = Self {
            seq,
            time,
            record: (&*data as &dyn Any).type_id(),
            data,
            surface_op: None,
            sources: Sources::default(),
        };
        entry.surface_op = entry.message().map(|_| SurfaceOp::Append);
        entry
    }

    /// The record, if it is an `R`.
    #[inline]
    pub fn get<R: 'static>(&self) -> Option<&R> {
        let data = self.is::<R>().then_some(&*self.data as &dyn Any)?;
        data.downcast_ref()
    }

    /// Whether the record is an `R`.
    #[inline]
    pub fn is<R: 'static>(&self) -> bool {
        self.record == TypeId::of::<R>()
    }
}

/// How a message joins the surface.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SurfaceOp {
    Append,
    /// In place of the nodes from `start` to `end`, by position.
    Replace {
        start: Seq,
        end: Seq,
    },
}

/// The earlier entries that an entry was made from, as inclusive runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources(Vec<(Seq, Seq)>);

impl Sources {
    /// Cites one more entry.
    pub fn push(&mut self, seq: Seq) {
        match self.0.last_mut() {
            Some((_, end)) if *end + 1 == seq => *end = seq,
            _ => self.0.push((seq, seq)),
        }
    }

    /// The runs, in the order that they were cited.
    pub fn runs(&self) -> impl Iterator<Item = RangeInclusive<Seq>> {
        self.0.iter().map(|&(start, end)| start..=end)
    }

    /// Whether nothing is cited.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Seq> for Sources {
    fn from_iter<I: IntoIterator<Item = Seq>>(seqs: I) -> Self {
        let mut sources = Self::default();
        seqs.into_iter().for_each(|seq| sources.push(seq));
        sources
    }
}

/// A record of any type.
pub trait Payload: Any + Send + Sync {
    /// The event's `type`.
    fn kind(&self) -> &str;
    /// See [`Record::IGNORABLE`].
    fn ignorable(&self) -> bool;
    /// See [`Record::INCIDENTAL`].
    fn incidental(&self) -> bool {
        false
    }
    /// Appends the event's `data`.
    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()>;
}

impl<R: Record> Payload for R {
    fn kind(&self) -> &str {
        R::TYPE
    }

    fn ignorable(&self) -> bool {
        R::IGNORABLE
    }

    fn incidental(&self) -> bool {
        R::INCIDENTAL
    }

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, self)
    }
}

/// An ignorable event that this build has no type for: a script's, or a later release's.
pub struct Foreign {
    pub kind: String,
    pub data: Box<RawValue>,
}

impl Payload for Foreign {
    fn kind(&self) -> &str {
        &self.kind
    }

    fn ignorable(&self) -> bool {
        true
    }

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, &self.data)
    }
}
