use std::sync::Arc;

use dsh_llm::Message;
use dsh_session::{Entry, Fold, LogError, records};
use serde::{Deserialize, Serialize};

use crate::{
    Agent,
    event::{Change, InboxChanged},
};

/// When waiting input is taken up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Queue {
    NextTurn,
    NextStep,
}

/// The input that waits for an agent.
#[derive(Default)]
pub struct Inbox([Vec<Arc<Message>>; 2]);

impl Inbox {
    /// One queue, oldest first.
    pub fn queue(&self, queue: Queue) -> &[Arc<Message>] {
        &self.0[queue as usize]
    }
}

/// A change to a queue.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spliced {
    pub target: Queue,
    pub start: usize,
    pub removed_count: usize,
    pub inserted: Vec<Arc<Message>>,
    /// Whether what was removed was thrown away, not claimed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canceled: bool,
}

records!(Spliced = "agent/inbox/spliced");

impl Fold for Inbox {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        let Some(splice) = entry.get::<Spliced>() else {
            return Ok(());
        };
        if splice.start.saturating_add(splice.removed_count) > self.queue(splice.target).len() {
            return Err("it reaches past the end of the queue".into());
        }
        let mut waiting = self.0.iter().flatten();
        match waiting.find(|old| splice.inserted.iter().any(|new| new.id == old.id)) {
            Some(twin) => Err(format!("message {} is already waiting", twin.id)),
            None => Ok(()),
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(splice) = entry.get::<Spliced>() {
            let removed = splice.start..splice.start + splice.removed_count;
            self.0[splice.target as usize].splice(removed, splice.inserted.iter().cloned());
        }
    }
}

impl Agent {
    /// Queues a message for a turn of its own, and wakes the agent.
    pub fn followup(self: &Arc<Self>, message: Arc<Message>) -> Result<(), LogError> {
        self.push(Queue::NextTurn, message)?;
        self.wake();
        Ok(())
    }

    /// Queues a message for the next step, and wakes the agent.
    pub fn steer(self: &Arc<Self>, message: Arc<Message>) -> Result<(), LogError> {
        let queue = match self.is_cancelling() {
            true => Queue::NextTurn,
            false => Queue::NextStep,
        };
        self.push(queue, message)?;
        self.wake();
        Ok(())
    }

    /// Queues a message for the next step, whenever that comes.
    pub fn inject(self: &Arc<Self>, message: Arc<Message>) -> Result<(), LogError> {
        self.push(Queue::NextStep, message)
    }

    /// Returns claimed messages to the front of the next step's queue.
    pub fn put_back(self: &Arc<Self>, messages: Vec<Arc<Message>>) -> Result<(), LogError> {
        self.insert(Queue::NextStep, 0, messages)
    }

    /// What waits in a queue.
    pub fn waiting(&self, queue: Queue) -> Vec<Arc<Message>> {
        self.session
            .read(|inbox: &Inbox| inbox.queue(queue).to_vec())
    }

    /// Takes up to `count` messages from the front of a queue. This is for the loop.
    pub fn claim(
        self: &Arc<Self>,
        queue: Queue,
        count: usize,
    ) -> Result<Vec<Arc<Message>>, LogError> {
        let mut claimed = self.waiting(queue);
        claimed.truncate(count);
        self.remove(queue, 0, &claimed, Change::Claimed)?;
        Ok(claimed)
    }

    /// Throws away the waiting messages that match, and returns them in the order they would run.
    pub fn discard(
        self: &Arc<Self>,
        matches: impl Fn(&Message) -> bool,
    ) -> Result<Vec<Arc<Message>>, LogError> {
        let mut discarded = Vec::new();
        for queue in [Queue::NextStep, Queue::NextTurn] {
            while let Some((at, message)) = self
                .waiting(queue)
                .into_iter()
                .enumerate()
                .find(|(_, it)| matches(it))
            {
                self.remove(queue, at, std::slice::from_ref(&message), Change::Discarded)?;
                discarded.push(message);
            }
        }
        Ok(discarded)
    }

    fn push(self: &Arc<Self>, queue: Queue, message: Arc<Message>) -> Result<(), LogError> {
        self.insert(queue, self.waiting(queue).len(), vec![message])
    }

    fn insert(
        self: &Arc<Self>,
        target: Queue,
        start: usize,
        messages: Vec<Arc<Message>>,
    ) -> Result<(), LogError> {
        let splice = Spliced {
            target,
            start,
            removed_count: 0,
            inserted: messages.clone(),
            canceled: false,
        };
        self.splice(splice, &messages, Change::Inserted)
    }

    fn remove(
        self: &Arc<Self>,
        target: Queue,
        start: usize,
        messages: &[Arc<Message>],
        change: Change,
    ) -> Result<(), LogError> {
        let splice = Spliced {
            target,
            start,
            removed_count: messages.len(),
            inserted: Vec::new(),
            canceled: change == Change::Discarded,
        };
        self.splice(splice, messages, change)
    }

    fn splice(
        self: &Arc<Self>,
        splice: Spliced,
        messages: &[Arc<Message>],
        change: Change,
    ) -> Result<(), LogError> {
        let queue = splice.target;
        if !messages.is_empty() {
            self.session.append(splice)?;
        }
        for message in messages {
            self.host.emit(&InboxChanged {
                agent: self.clone(),
                queue,
                message: message.clone(),
                change,
            });
        }
        Ok(())
    }
}
