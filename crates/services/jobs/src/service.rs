use std::{collections::HashMap, mem, sync::Arc};

use dsh_agent::{
    Agent, PerAgent, Queue, agent_events,
    event::{Cancelled, Change, InboxChanged},
};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Emit, NoConfig, Plugin, Result, Serial, Service, contain};
use dsh_session::{Turns, record::Ending};
use dsh_tools::{ToolError, event::Finished};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{Finish, Job, Lifespan, Spec, Status};

const MAX_LIVE: usize = 10;
/// How many jobs an agent remembers. Past that, the oldest finished one is forgotten.
const MAX_KEPT: usize = 50;
/// How many turns notices may start before a human speaks again.
const MAX_WAKES: u32 = 3;
const MAX_LABEL_BYTES: usize = 200;

agent_events!(Changed = "jobs/changed", Waking = "jobs/waking");

/// One of an agent's jobs started or ended. The notice of an end is already in its inbox.
pub struct Changed {
    pub agent: Arc<Agent>,
}

impl Emit for Changed {}

/// A job's notice is about to start a turn for an idle agent. If a listener answers, it does not:
/// the notice waits for the agent's next step.
pub struct Waking {
    pub agent: Arc<Agent>,
}

impl Serial for Waking {
    type Output = ();
}

/// Every agent's jobs. An agent sees only its own.
#[derive(Default)]
pub struct Jobs(PerAgent<Owner>);

#[derive(Default)]
struct Owner {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    jobs: Vec<Arc<Job>>,
    started: HashMap<&'static str, u32>,
    wakes: u32,
}

impl Jobs {
    /// Whether the agent may start another job.
    pub fn check_room(&self, agent: &Agent) -> Result<(), ToolError> {
        if self.list(agent).iter().filter(|job| job.is_live()).count() < MAX_LIVE {
            return Ok(());
        }
        Err(ToolError::new(
            "JOB_LIMIT",
            format!("{MAX_LIVE} jobs are already running; wait for one, or stop one with job_kill"),
        ))
    }

    /// Runs `work` as a job. If the agent ends first, `work` is dropped.
    pub fn start(
        &self,
        agent: &Arc<Agent>,
        mut spec: Spec,
        work: impl Future<Output = Finish> + Send + 'static,
    ) -> Result<Arc<Job>, ToolError> {
        self.check_room(agent)?;
        spec.label =
            dsh_text::one_line(&spec.label[..spec.label.floor_char_boundary(MAX_LABEL_BYTES)]);
        let owner = self.0.get(agent);
        let job = owner.add(spec);
        let (owning, running) = (agent.clone(), job.clone());
        agent.ctx.spawn(async move {
            let crashed = |fault| Finish {
                failed: true,
                result: format!("{fault}"),
                detail: None,
            };
            let finish = contain(work).await.unwrap_or_else(crashed);
            if let Err(fault) = owner.conclude(&owning, &running, finish).await {
                tracing::warn!("the end of job {} was not delivered: {fault}", running.id);
            }
        })?;
        agent.ctx.emit(&Changed {
            agent: agent.clone(),
        });
        Ok(job)
    }

    /// The agent's jobs, oldest first.
    pub fn list(&self, agent: &Agent) -> Vec<Arc<Job>> {
        self.0.get(agent).state.lock().jobs.clone()
    }

    /// One of the agent's jobs.
    pub fn get(&self, agent: &Agent, id: &str) -> Result<Arc<Job>, ToolError> {
        let jobs = self.list(agent);
        if let Some(job) = jobs.iter().find(|job| *job.id == *id) {
            return Ok(job.clone());
        }
        let known = match &jobs.iter().map(|job| &*job.id).collect::<Vec<_>>()[..] {
            [] => "none; jobs do not survive a restart".into(),
            ids => ids.join(", "),
        };
        let message = format!("there is no job {id:?} (known: {known})");
        Err(ToolError::new("NO_JOB", message))
    }

    /// Takes a job's unread output for its owner, who then needs no notice of an end that has come.
    pub fn read(&self, agent: &Arc<Agent>, job: &Job) -> Result<String, ToolError> {
        job.attention.lock().patience.checked(Instant::now());
        let notice = job.attention.lock().notice.take();
        agent.discard(|message| Some(&message.id) == notice.as_ref())?;
        let mut text = job.spec.output.take();
        job.end.send_if_modified(|end| {
            if let Some((_, finish)) = end.as_mut().filter(|(_, finish)| !finish.result.is_empty())
            {
                if !text.is_empty() && !text.ends_with('\n') {
                    text.push('\n');
                }
                text += &mem::take(&mut finish.result);
            }
            false
        });
        Ok(text)
    }

    /// The jobs that the agent seems to be waiting for; see [`Lifespan`](crate::Lifespan).
    pub fn awaited(&self, agent: &Agent) -> Vec<Arc<Job>> {
        self.list(agent)
            .into_iter()
            .filter(|job| job.awaited_until().is_some())
            .collect()
    }

    /// Waits until the agent is idle for good: no job that is sure to end is left to wake it.
    pub async fn drained(&self, agent: &Agent) {
        let owner = self.0.get(agent);
        loop {
            agent.idle().await;
            // A job that ended during the turn has also been waiting for this moment.
            tokio::task::yield_now().await;
            if agent.status() == dsh_agent::Status::Running {
                continue;
            }
            let changed = owner.changed.notified();
            let will_end = |job: &Arc<Job>| job.is_live() && job.spec.lifespan == Lifespan::Finite;
            let finished_well = agent
                .session
                .read(|turns: &Turns| turns.ending == Some(Ending::Completed));
            if !finished_well || !self.list(agent).iter().any(will_end) {
                return;
            }
            changed.await;
        }
    }

    /// Waits until the agent is waiting for no job. If none has ended by then, they are awaited
    /// again, unless the agent turns to other work.
    pub async fn settled(&self, agent: &Agent) {
        let owner = self.0.get(agent);
        let at_first = self.awaited(agent);
        let has_result = || at_first.iter().any(|job| !job.is_live());
        loop {
            let changed = owner.changed.notified();
            let ends = self
                .list(agent)
                .into_iter()
                .filter_map(|job| job.awaited_until());
            let Some(until) = ends.min() else { break };
            if timeout_at(until, changed).await.is_ok() && has_result() {
                for job in &at_first {
                    job.attention.lock().patience.cut_short(Instant::now());
                }
            }
        }
        if !has_result() {
            for job in &at_first {
                job.attention.lock().patience.outlasted(Instant::now());
            }
        }
    }
}

impl Owner {
    fn add(&self, spec: Spec) -> Arc<Job> {
        let State { jobs, started, .. } = &mut *self.state.lock();
        if jobs.len() >= MAX_KEPT
            && let Some(oldest) = jobs.iter().position(|job| !job.is_live())
        {
            jobs.remove(oldest);
        }
        let number = started.entry(spec.kind).or_default();
        *number += 1;
        let job = Arc::new(Job::new(format!("{}-{number}", spec.kind).into(), spec));
        jobs.push(job.clone());
        job
    }

    /// Records a job's end and tells its owner.
    async fn conclude(&self, agent: &Arc<Agent>, job: &Job, finish: Finish) -> Result {
        let status = match (job.spec.cancel.is_cancelled(), finish.failed) {
            (true, _) => Status::Killed,
            (false, true) => Status::Failed,
            (false, false) => Status::Completed,
        };
        let unobserved = job.end.receiver_count() == 0 && !job.attention.lock().dismissed;
        job.end.send_replace(Some((status, finish)));
        let summary = format!("Job {} ended ({}): {}", job.id, job.state(), job.spec.label);
        let notice = Message::notice(
            <Jobs as Plugin>::NAME,
            &summary,
            format!("{summary}\nRead its output with job_output."),
        );
        let mut told = Ok(());
        if unobserved {
            job.attention.lock().notice = Some(notice.id.clone());
            told = agent.inject(notice.clone());
        }
        self.changed.notify_waiters();
        agent.ctx.emit(&Changed {
            agent: agent.clone(),
        });
        told?;

        // A turn in progress takes the notice at its next step, unless it is just ending.
        agent.idle().await;
        let wanted = || {
            let unread = agent
                .waiting(Queue::NextStep)
                .iter()
                .any(|message| message.id == notice.id);
            // A guard or a budget that stopped the last turn has the last word.
            let was_stopped = |turns: &Turns| matches!(turns.ending, Some(Ending::Blocked(_)));
            unread
                && !agent.session.read(was_stopped)
                && agent.status() == dsh_agent::Status::Idle
                && self.state.lock().wakes < MAX_WAKES
        };
        if status == Status::Killed || !wanted() {
            return Ok(());
        }
        let waking = Waking {
            agent: agent.clone(),
        };
        if agent.ctx.serial(waking).await?.is_none() && wanted() {
            self.state.lock().wakes += 1;
            agent.wake();
        }
        Ok(())
    }
}

impl Service for Jobs {
    const NAME: &'static str = "jobs";
}

impl Plugin for Jobs {
    const NAME: &'static str = "jobs";
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let owners = PerAgent::<Owner>::default();
        ctx.provide(Arc::new(Self(owners.clone())))?;

        let (spoken_to, stopped) = (owners.clone(), owners.clone());
        ctx.on(move |event: &InboxChanged| {
            if event.change == Change::Claimed && event.message.is_human() {
                spoken_to.get(&event.agent).state.lock().wakes = 0;
            }
        })?;
        // An agent that was told to stop stays stopped until a human speaks.
        ctx.on(move |event: &Cancelled| stopped.get(&event.agent).state.lock().wakes = MAX_WAKES)?;
        ctx.on(move |event: &Finished| {
            if event.call.conduct.has_effects() {
                for job in &owners.get(&event.call.agent).state.lock().jobs {
                    job.attention.lock().patience.neglected();
                }
            }
        })?;
        Ok(())
    }
}
