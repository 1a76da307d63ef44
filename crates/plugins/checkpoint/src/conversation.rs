//! Takes the conversation to an earlier point of its log, by appending.

use std::{iter, sync::Arc};

use dsh_agent::Agent;
use dsh_plan::{Plan, TodosWritten};
use dsh_runtime::Result;
use dsh_session::{Entry, Fold, Seq, SessionStore, Surface, record::Rewound};

/// What the model had before it at some point.
#[derive(Default)]
pub struct Earlier {
    surface: Surface,
    plan: Plan,
}

impl Earlier {
    /// Folds a flushed log up to the entry before `end`. Memory holds only the live context, so
    /// what a compaction has hidden since must come from the file.
    pub async fn at(agent: &Agent, end: Seq) -> Result<Self> {
        let store = agent
            .ctx
            .get::<dyn SessionStore>()
            .ok_or("sessions are not stored, so only files can be taken back")?;
        let (mut earlier, mut read) = (Self::default(), 0);
        let mut visit = |entry: Entry| {
            read += 1;
            if entry.seq < end {
                earlier.surface.apply(&entry);
                earlier.plan.apply(&entry);
            }
        };
        store.read(agent.id(), &mut visit).await?;
        if read < end {
            return Err("the session's log has been cut short on disk".into());
        }
        Ok(earlier)
    }

    /// Makes it the present conversation, which hides some turns or shows them again.
    pub fn restore(self, agent: &Arc<Agent>, hidden: Vec<u32>, shown: Vec<u32>) -> Result {
        let (session, wanted) = (&agent.session, self.surface.nodes());
        let keep = session.read(|surface: &Surface| {
            iter::zip(surface.nodes(), wanted)
                .take_while(|(is, was)| is.seq == was.seq)
                .count()
        });
        let restored = wanted[keep..]
            .iter()
            .map(|node| (node.seq, node.message.clone()))
            .collect();
        session.append(Rewound {
            hidden,
            shown,
            keep,
            restored,
        })?;
        if session.read(|plan: &Plan| plan.todos != self.plan.todos) {
            session.append(TodosWritten {
                todos: self.plan.todos,
            })?;
        }
        Ok(())
    }
}
