//! The times in which no call that can change anything runs: the model thinks, or an approval
//! waits. A file that changes then was edited by somebody else.

use std::time::Instant;

/// Follows the calls of a root agent and of its subagents.
#[derive(Default)]
pub struct Lulls {
    running: u32,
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
    pub fn call_began(&mut self) -> Option<Lull> {
        self.running += 1;
        self.present.take()
    }

    pub fn call_ended(&mut self) {
        self.running -= 1;
        self.begin(false);
    }

    fn begin(&mut self, opens_turn: bool) {
        let since = Instant::now();
        self.present = (self.running == 0).then_some(Lull { since, opens_turn });
    }
}
