use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use dsh_llm::{Message, Source};

use crate::{
    Entry, Fold, Seq, SurfaceOp,
    digest::Hash,
    history::require,
    record::{RequestSent, Rewound, ToolResult},
};

/// The messages that the model sees, in order.
#[derive(Default)]
pub struct Surface {
    nodes: Vec<Node>,
    revision: u64,
}

/// A message on the surface, and the entry that put it there.
#[derive(Clone)]
pub struct Node {
    pub seq: Seq,
    pub message: Arc<Message>,
    /// Covers this message and all before it.
    digest: OnceLock<Hash>,
}

impl Node {
    fn new(seq: Seq, message: &Arc<Message>) -> Self {
        Self {
            seq,
            message: message.clone(),
            digest: OnceLock::new(),
        }
    }
}

impl Surface {
    /// Every node, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The history of the next request. Providers refuse empty replies, so those are left out.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.nodes
            .iter()
            .map(|node| &node.message)
            .filter(|message| !message.content.is_empty())
    }

    /// Goes up whenever a message leaves. While it stands, the surface has only grown.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn digest(&self) -> Hash {
        let known = self
            .nodes
            .iter()
            .rposition(|node| node.digest.get().is_some())
            .unwrap_or(0);
        let extend =
            |so_far: Hash, node: &Node| *node.digest.get_or_init(|| so_far.chain(&node.message));
        self.nodes[known..].iter().fold(Hash::default(), extend)
    }

    fn span(&self, start: Seq, end: Seq) -> Option<RangeInclusive<usize>> {
        let position = |seq| self.nodes.iter().position(|node| node.seq == seq);
        Some(position(start)?..=position(end)?).filter(|span| !span.is_empty())
    }
}

impl Fold for Surface {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        require(
            entry.message().is_some() == entry.surface_op.is_some(),
            "exactly the messages have a surfaceOp",
        )?;
        require(
            entry.sources.runs().all(|run| *run.end() < entry.seq),
            "it cites a later event",
        )?;
        let (Some(SurfaceOp::Replace { start, end }), Some(message)) =
            (entry.surface_op, entry.message())
        else {
            return Ok(());
        };
        let replaced = &self.nodes[self
            .span(start, end)
            .ok_or("it replaces a span that is not on the surface")?];
        let mut runs = Vec::from_iter(entry.sources.runs());
        runs.sort_by_key(|run| *run.start());
        let cited = |node: &Node| {
            let begun = &runs[..runs.partition_point(|run| *run.start() <= node.seq)];
            begun.iter().rev().any(|run| run.contains(&node.seq))
        };
        require(
            replaced.iter().all(cited),
            "it does not cite all that it replaces",
        )?;
        let same_call = matches!(replaced, [old] if matches!(old.message.source, Source::Tool { .. }) && old.message.source == message.source);
        require(
            same_call || !entry.is::<ToolResult>(),
            "a result can replace only its own call's result",
        )
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(Rewound { keep, restored, .. }) = entry.get() {
            self.nodes.truncate(*keep);
            self.nodes.extend(
                restored
                    .iter()
                    .map(|(seq, message)| Node::new(*seq, message)),
            );
            self.revision += 1;
        } else if let (Some(RequestSent { digest, .. }), Some(last)) =
            (entry.get(), self.nodes.last())
        {
            // With this, a resume need not hash the history again.
            _ = last.digest.set(digest.messages);
        }
        let (Some(op), Some(message)) = (entry.surface_op, entry.message()) else {
            return;
        };
        let node = Node::new(entry.seq, message);
        match op {
            SurfaceOp::Append => self.nodes.push(node),
            SurfaceOp::Replace { start, end } => {
                let span = self.span(start, end).expect("the check found this span");
                self.nodes[*span.start()..]
                    .iter_mut()
                    .for_each(|later| _ = later.digest.take());
                self.nodes.splice(span, [node]);
                self.revision += 1;
            }
        }
    }
}
