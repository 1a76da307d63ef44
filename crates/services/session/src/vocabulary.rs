use std::{collections::BTreeMap, sync::Arc};

use dsh_runtime::Service;

use crate::{Fold, Payload, Record, Requests, Surface, Title, Turns, record::*};

type Decode = fn(&str) -> serde_json::Result<Arc<dyn Payload>>;

/// The records and folds that this build knows.
///
/// It does not depend on what is mounted, so disabling a plugin never makes a log unreadable.
pub struct Vocabulary {
    records: BTreeMap<&'static str, Decode>,
    pub(crate) folds: Vec<fn() -> Box<dyn Fold>>,
}

impl Vocabulary {
    /// Makes a record type readable.
    pub fn record<R: Record>(&mut self) -> &mut Self {
        let earlier = self.records.insert(R::TYPE, |json| {
            Ok(Arc::new(serde_json::from_str::<R>(json)?))
        });
        assert!(earlier.is_none(), "two records are named {}", R::TYPE);
        self
    }

    /// Keeps a fold for every session.
    pub fn fold<F: Fold + Default>(&mut self) -> &mut Self {
        self.folds.push(|| Box::<F>::default());
        self
    }

    /// Reads an event's `data`; `None` if its type is unknown.
    pub fn decode(&self, kind: &str, data: &str) -> Option<serde_json::Result<Arc<dyn Payload>>> {
        self.records.get(kind).map(|decode| decode(data))
    }

    pub(crate) fn knows(&self, kind: &str) -> bool {
        self.records.contains_key(kind)
    }
}

impl Default for Vocabulary {
    /// This crate's own records and folds.
    fn default() -> Self {
        let mut core = Self {
            records: BTreeMap::new(),
            folds: Vec::new(),
        };
        core.record::<TurnStart>()
            .record::<TurnEnd>()
            .record::<StepStart>()
            .record::<StepEnd>();
        core.record::<UserMessage>()
            .record::<AssistantChunk>()
            .record::<AssistantMessage>();
        core.record::<ToolCalled>()
            .record::<ToolResult>()
            .record::<EndSeed>();
        core.record::<RequestHeader>()
            .record::<RequestContext>()
            .record::<RequestSent>();
        core.record::<Retry>().record::<RetryStarted>();
        core.record::<Forked>()
            .record::<Rewound>()
            .record::<Titled>();
        core.fold::<Turns>()
            .fold::<Surface>()
            .fold::<Requests>()
            .fold::<Title>();
        core
    }
}

impl Service for Vocabulary {
    const NAME: &'static str = "vocabulary";
}
