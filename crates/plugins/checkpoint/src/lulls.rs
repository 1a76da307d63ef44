//! The times in which no call that can change anything runs: the model thinks, or an approval
//! waits. A file that changes then was edited by somebody else.

use std::time::Instant;

use dsh_llm::CallId;

/// Follows the calls of a root agent and of its subagents.
#[derive(Default)]
pub struct Lulls {
    running: Vec<CallId>,
    present: Option<Lull>,
}

#[derive(Clone, Copy)]
pub struct Lull {
    pub since: Instant,
    /// Whether it comes before all of a turn's calls.
    pub opens_turn: bool,
}

impl Lulls {
    pub fn turn_began(&mut self) {
        self.begin(true);
    }

    /// Gives the lull that this ends.
    pub fn turn_ended(&mut self) -> Option<Lull> {
        self.present.take()
    }

    /// Gives the lull that this ends.
    pub fn call_began(&mut self, id: &CallId) -> Option<Lull> {
        self.running.push(id.clone());
        self.present.take()
    }

    /// Says whether it was running.
    pub fn call_stopped(&mut self, id: &CallId) -> bool {
        let Some(at) = self.running.iter().position(|it| it == id) else {
            return false;
        };
        self.running.swap_remove(at);
        self.begin(false);
        true
    }

    fn begin(&mut self, opens_turn: bool) {
        let since = Instant::now();
        self.present = self
            .running
            .is_empty()
            .then_some(Lull { since, opens_turn });
    }
}
