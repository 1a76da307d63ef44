//! Tells a server from a command that will end, when the model has not said which it is.
//!
//! A server names its address and falls silent. A test may do so too, so each job is taken for one
//! only once: a wrong guess costs one round, after which the job is waited for like any other.

use std::{collections::HashSet, sync::Arc, time::Duration};

use dsh_jobs::{Job, JobId, Lifespan};
use parking_lot::Mutex;

const SILENCE: Duration = Duration::from_secs(2);
/// How many lines at the end of its output may hold the address.
const LINES: usize = 8;
const SIGNS: &[&str] = &[
    "localhost:",
    "127.0.0.1:",
    "0.0.0.0:",
    "[::]:",
    "[::1]:",
    "listening on",
    "listening at",
    "on port ",
];

/// One agent's jobs that look like servers.
#[derive(Default)]
pub struct Servers {
    /// Their address was in output that the model has taken.
    announced: Mutex<HashSet<JobId>>,
    guessed: Mutex<HashSet<JobId>>,
}

impl Servers {
    /// The model was shown this text about these jobs.
    pub fn overhear(&self, jobs: Vec<JobId>, text: &str) {
        if names_an_address(text) {
            self.announced.lock().extend(jobs);
        }
    }

    /// Waits until all these jobs look like servers, which may be never.
    pub async fn all_up(&self, jobs: &[Arc<Job>]) {
        let unread = || Vec::from_iter(jobs.iter().map(|job| job.spec.output.peek()));
        loop {
            let before = unread();
            tokio::time::sleep(SILENCE).await;
            let mut outputs = jobs.iter().zip(&before);
            if unread() == before && outputs.all(|(job, unread)| self.is_up(job, unread)) {
                return self
                    .guessed
                    .lock()
                    .extend(jobs.iter().map(|job| job.id.clone()));
            }
        }
    }

    fn is_up(&self, job: &Job, unread: &str) -> bool {
        let has_address = match unread {
            "" => self.announced.lock().contains(&job.id),
            text => names_an_address(text),
        };
        has_address
            && job.spec.lifespan == Lifespan::Unknown
            && !self.guessed.lock().contains(&job.id)
    }
}

fn names_an_address(text: &str) -> bool {
    let mut last_lines = text
        .trim_end()
        .lines()
        .rev()
        .take(LINES)
        .map(str::to_lowercase);
    last_lines.any(|line| SIGNS.iter().any(|sign| line.contains(sign)))
}
