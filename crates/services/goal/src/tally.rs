//! The time, tokens and money that a goal and its session have used.

use std::fmt;

use dsh_llm::Usage;
use dsh_meter::Spent;
use dsh_session::{
    Entry, Fold, History, now,
    record::{EndSeed, Rewound, TurnEnd, TurnStart, UserMessage},
};
use serde::{Deserialize, Serialize};

use crate::{GoalChange, Measure, Operation, Report, Round};

/// What some stretch of work used, subagents and summaries included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Used {
    pub duration_ms: u64,
    pub usage: Usage,
    /// Dollars for the requests that had a price; absent if none had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl Used {
    /// The amount that a limit is compared with. Rounds are the goal's own to count.
    pub fn of(&self, measure: Measure) -> Option<f64> {
        match measure {
            Measure::Rounds => None,
            Measure::Cost => self.cost,
            Measure::Tokens => Some(self.usage.total_tokens() as f64),
            Measure::Time => Some(self.duration_ms as f64 / 1e3),
        }
    }

    /// One amount as people see it.
    pub fn show(&self, measure: Measure) -> Option<String> {
        self.of(measure).map(|amount| measure.show(amount))
    }

    fn charge(&mut self, spent: &Spent) {
        self.usage += spent.usage;
        if let Some(cost) = spent.cost {
            *self.cost.get_or_insert(0.0) += cost;
        }
    }
}

impl fmt::Display for Used {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.show(Measure::Time),
            self.show(Measure::Tokens)
                .map(|tokens| format!("{tokens} tokens")),
            self.usage
                .cache_hit_rate()
                .map(|rate| format!("cache {:.0}%", rate * 100.0)),
            self.show(Measure::Cost),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" | "))
    }
}

/// A stretch of work that is counted by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    /// All since this process opened the session.
    Run,
    /// The latest turn.
    Turn,
    /// The latest goal, through pauses and restarts.
    Goal,
    /// That goal's latest round.
    Round,
}

/// What each [`Account`] has used. Time passes during turns, and between a running goal's rounds.
#[derive(Default)]
pub struct Tally {
    used: [Used; 4],
    in_turn: bool,
    goal_runs: bool,
    /// It stays set after a goal stops, for its closing message and stray subagents, until a human
    /// speaks.
    goal_pays: bool,
    last_time: i64,
}

impl Tally {
    /// What an account has used up to this moment.
    pub fn used(&self, account: Account) -> Used {
        let mut used = self.used[account as usize];
        if self.open().contains(&account) {
            used.duration_ms += self.worked_until(now());
        }
        used
    }

    /// The account that is held to the limits now.
    pub fn payer(&self) -> Account {
        if self.goal_pays {
            Account::Goal
        } else {
            Account::Run
        }
    }

    /// Whether the session's model seems to have a known price.
    pub(crate) fn is_priced(history: &History) -> bool {
        let spend = history.fold::<dsh_meter::Spend>();
        spend.cost.is_some() || spend.unpriced_tokens == 0
    }

    fn open(&self) -> &'static [Account] {
        use Account::*;
        if self.goal_pays {
            &[Run, Turn, Goal, Round]
        } else {
            &[Run, Turn]
        }
    }

    fn worked_until(&self, time: i64) -> u64 {
        let elapsed = u64::try_from(time.saturating_sub(self.last_time)).unwrap_or(0);
        if self.in_turn || self.goal_runs {
            elapsed
        } else {
            0
        }
    }

    fn restart(&mut self, account: Account) {
        self.used[account as usize] = Used::default();
    }

    fn follow(&mut self, operation: Operation) {
        match operation {
            Operation::Create => {
                // Else the model could get a fresh budget by setting one goal after another.
                let so_far = self.in_turn.then(|| self.used[Account::Turn as usize]);
                self.used[Account::Goal as usize] = so_far.unwrap_or_default();
                (self.goal_runs, self.goal_pays) = (true, true);
            }
            Operation::Resume => (self.goal_runs, self.goal_pays) = (true, true),
            Operation::Edit => {}
            Operation::Pause | Operation::Complete | Operation::Block | Operation::Clear => {
                self.goal_runs = false
            }
        }
    }
}

impl Fold for Tally {
    fn apply(&mut self, entry: &Entry) {
        if entry.is::<EndSeed>() {
            (self.goal_runs, self.goal_pays) = (false, false);
            return self.restart(Account::Run);
        }
        let (worked, spent) = (self.worked_until(entry.time), entry.get::<Spent>());
        self.last_time = entry.time;
        for &account in self.open() {
            let used = &mut self.used[account as usize];
            used.duration_ms = used.duration_ms.saturating_add(worked);
            spent.inspect(|spent| used.charge(spent));
        }
        if let Some(change) = entry.get::<GoalChange>() {
            self.follow(change.operation());
        } else if let Some(UserMessage(message)) = entry.get() {
            self.goal_pays &= self.goal_runs || !message.is_human();
            if message.source.parse::<Round>().is_some() {
                self.restart(Account::Round);
            }
        } else if entry.is::<TurnStart>() {
            self.in_turn = true;
            self.restart(Account::Turn);
        } else if entry.is::<TurnEnd>() {
            self.in_turn = false;
        } else if entry.is::<Report>() || entry.is::<Rewound>() {
            self.goal_runs = false;
        }
    }
}
