//! How long an agent is taken to be waiting for a job that may never end.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_secs(45);
/// Jobs that end this close together cost one round.
const GRACE: Duration = Duration::from_secs(5);
pub const LONGEST: Duration = Duration::from_secs(15 * 60);

/// It grows while the agent does nothing but wait, so a long build costs few rounds. Other work
/// shows that the job was left running, as a server is.
pub struct Patience {
    started: Instant,
    end: Instant,
    span: Duration,
}

impl Patience {
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            end: started + FIRST,
            span: FIRST,
        }
    }

    /// When the agent stops waiting.
    pub fn end(&self) -> Instant {
        self.end
    }

    /// The agent looked at the job.
    pub fn checked(&mut self, now: Instant) {
        self.span = LONGEST.min(2 * self.span);
        self.end = now + self.span;
    }

    /// A wait ran out. The next is longer, but an agent that never looks is given up on at last.
    pub fn outlasted(&mut self, now: Instant) {
        if self.span < LONGEST {
            self.checked(now);
        }
    }

    /// Another job has a result, which this one must not hold up.
    pub fn cut_short(&mut self, now: Instant) {
        self.end = self.end.min(now + GRACE);
    }

    /// The agent did other work.
    pub fn neglected(&mut self) {
        *self = Self::new(self.started);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that each wait lasts, if `then` happens as it ends.
    fn waits(then: impl Fn(&mut Patience, Instant)) -> [u64; 8] {
        let mut now = Instant::now();
        let mut patience = Patience::new(now);
        std::array::from_fn(|_| {
            let wait = patience.end().saturating_duration_since(now);
            now += wait;
            patience.outlasted(now);
            then(&mut patience, now);
            wait.as_secs()
        })
    }

    #[test]
    fn f31_an_agent_that_only_waits_is_given_longer_each_time_but_not_for_ever() {
        assert_eq!(waits(|_, _| ()), [45, 90, 180, 360, 720, 900, 0, 0]);
    }

    #[test]
    fn f31_an_agent_that_checks_on_the_job_goes_on_waiting() {
        assert_eq!(
            waits(Patience::checked),
            [45, 180, 720, 900, 900, 900, 900, 900]
        );
    }

    #[test]
    fn f31_a_job_that_is_left_running_is_waited_for_once() {
        assert_eq!(waits(|it, _| it.neglected()), [45, 0, 0, 0, 0, 0, 0, 0]);
    }
}
