//! When to compact, how far, and when to give up.

use std::{mem, pin::pin, sync::Arc};

use dsh_agent::{
    Agent, CancellationToken, PerAgent,
    event::{PreStep, Recovery, RequestFailed},
};
use dsh_interaction::{Answer, Command, Commands, Invocation, Notice};
use dsh_llm::{Llm, Role, code};
use dsh_meter::Meter;
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_session::{Durability, Surface, record::Step};
use parking_lot::Mutex;

use crate::{
    config::Config,
    prune::{Reach, prune},
    range,
    report::Filling,
    summary::{SummaryError, conversation, summarize},
};

/// How many summaries in a row may leave the window full before no more are tried.
const ATTEMPTS: u32 = 2;
/// The most steps to wait after a failure.
const LONGEST_WAIT: u32 = 64;

pub struct Compactor {
    ctx: Ctx,
    llm: Arc<Llm>,
    config: Arc<Config>,
    efforts: PerAgent<Mutex<Effort>>,
}

/// What has been tried for one agent since its window last had room.
#[derive(Default)]
struct Effort {
    summaries: u32,
    /// The steps that the last failure set to wait, and those that are left.
    backoff: u32,
    wait: u32,
    warned: bool,
    /// The last step that overflowed.
    overflow: Option<Step>,
}

/// What to do in a step that pruning has left too full.
enum Move {
    Summarize,
    Wait,
    /// Say that no more will be tried.
    GiveUp,
}

impl Effort {
    fn start_over(&mut self) {
        *self = Self {
            overflow: self.overflow,
            ..Self::default()
        };
    }

    fn next(&mut self) -> Move {
        self.wait = self.wait.saturating_sub(1);
        if self.summaries < ATTEMPTS && self.wait == 0 {
            Move::Summarize
        } else if self.summaries >= ATTEMPTS && !mem::replace(&mut self.warned, true) {
            Move::GiveUp
        } else {
            Move::Wait
        }
    }

    fn back_off(&mut self) {
        self.backoff = (self.backoff * 2).clamp(2, LONGEST_WAIT);
        self.wait = self.backoff + 1;
    }
}

impl Plugin for Compactor {
    const NAME: &'static str = "compaction-basic";
    const INJECT: &'static [&'static str] = &[<Llm as Service>::NAME, <Commands as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        config.check()?;
        let this = Arc::new(Self {
            ctx: ctx.clone(),
            llm: ctx.require()?,
            config: Arc::new(config),
            efforts: PerAgent::default(),
        });
        let manual = this.clone();
        let command = Command::new(
            "",
            "Summarise the conversation to free the window",
            move |call| manual.clone().command(call),
        );
        ctx.require::<Commands>()?
            .register(&ctx, "compact", command)?;
        if !this.config.auto {
            return Ok(());
        }
        let pressed = this.clone();
        ctx.around(move |event: PreStep, next| {
            let this = pressed.clone();
            async move {
                this.relieve(&event).await?;
                next.run(event).await
            }
        })?;
        ctx.around(move |mut event: RequestFailed, next| {
            let this = this.clone();
            async move {
                if event.failure.code == code::CONTEXT_WINDOW_EXCEEDED {
                    if this.recover(&event).await? {
                        return Ok(Recovery::NextStep);
                    }
                    event.failure.message += &format!("; {}", this.dead_end(&event.agent).await?);
                }
                next.run(event).await
            }
        })?;
        Ok(())
    }
}

impl Compactor {
    /// Before each step: acts if the request would reach the threshold.
    async fn relieve(&self, step: &PreStep) -> Result {
        let (agent, entering) = (&step.agent, range::tokens(&step.messages));
        let (window, effort) = (self.window(agent).await?, self.efforts.get(agent));
        let threshold = self.config.threshold(window);
        let total = || {
            Meter::context(&agent.session)
                .total
                .saturating_add(entering)
        };
        let had_room = total().saturating_sub(newest_tokens(agent) + entering) < threshold;
        if had_room || step.messages.iter().any(|message| message.is_human()) {
            effort.lock().start_over();
        }
        if total() < threshold {
            return Ok(());
        }
        prune(agent, &self.config, Reach::Read).await?;
        if total() < threshold {
            return Ok(());
        }
        let next = effort.lock().next();
        match next {
            Move::Summarize => {
                let length = range::oldest(&conversation(agent), self.retained(agent, window));
                self.attempt(agent, length, &step.cancel).await?;
            }
            Move::GiveUp => self.warn(agent, self.dead_end(agent).await?),
            Move::Wait => {}
        }
        if total() >= window {
            prune(agent, &self.config, Reach::All).await?;
        }
        Ok(())
    }

    /// After an overflow: does all it can, once, and says whether the request is smaller now.
    async fn recover(&self, failed: &RequestFailed) -> Result<bool> {
        let RequestFailed {
            agent, at, cancel, ..
        } = failed;
        let effort = self.efforts.get(agent);
        let last = effort.lock().overflow.replace(*at);
        if last.is_some_and(|last| (last.turn, last.step + 1) == (at.turn, at.step)) {
            return Ok(false);
        }
        let revision = || agent.session.read(Surface::revision);
        let before = revision();
        prune(agent, &self.config, Reach::Read).await?;
        if effort.lock().summaries < ATTEMPTS {
            let length = range::after_overflow(&conversation(agent));
            self.attempt(agent, length, cancel).await?;
        }
        let threshold = self.config.threshold(self.window(agent).await?);
        let size = Meter::context(&agent.session);
        // If nothing else gave way, or not enough, the newest results are the cause.
        if revision() == before || size.total >= threshold {
            prune(agent, &self.config, Reach::All).await?;
        }
        Ok(revision() != before && !cancel.is_cancelled())
    }

    async fn command(self: Arc<Self>, call: Invocation) -> Result<Answer> {
        if !call.args.is_empty() {
            return Err("/compact takes no arguments".into());
        }
        let agent = &call.agent;
        let held = agent.maintain()?;
        let length = range::oldest(&conversation(agent), 0);
        if length == 0 {
            return Ok("There is nothing to compact yet.".into());
        }
        let summary = summarize(&self.llm, &self.config, agent, length, &held.cancel);
        let mut summary = pin!(summary);
        let outcome = match call.cancel.run_until_cancelled(&mut summary).await {
            Some(outcome) => outcome,
            None => {
                // It is not dropped, so that it logs its end.
                held.cancel.cancel();
                summary.await
            }
        };
        let done =
            outcome.map_err(|error| format!("nothing was compacted: {}", describe(&error)))?;
        agent.session.flush(Durability::Synced).await?;
        Ok(format!("{done}.").into())
    }

    /// Summarises the first `length` messages. If the model fails, the turn goes on, and the next
    /// attempt waits.
    async fn attempt(
        &self,
        agent: &Arc<Agent>,
        length: usize,
        cancel: &CancellationToken,
    ) -> Result {
        if length == 0 {
            return Ok(());
        }
        if agent.is_root() {
            Notice::info(
                &self.ctx,
                "the context is full; summarising the earlier conversation",
            );
        }
        let outcome = summarize(&self.llm, &self.config, agent, length, cancel).await;
        let effort = self.efforts.get(agent);
        match outcome {
            Ok(_) | Err(SummaryError::NoShorter) => effort.lock().summaries += 1,
            Err(SummaryError::Cancelled) => {}
            Err(SummaryError::Log(error)) => return Err(error.into()),
            Err(SummaryError::Model(fault)) => {
                let why = describe(&*fault);
                self.warn(
                    agent,
                    format!("could not summarise the conversation: {why}"),
                );
                effort.lock().back_off();
            }
        }
        Ok(())
    }

    /// An unknown window is taken to be endless, until the provider says otherwise.
    async fn window(&self, agent: &Arc<Agent>) -> Result<u64> {
        let route = agent.route().await?;
        let model = self.llm.model(Some(agent.scope()), &route).await;
        Ok(model.context_window.unwrap_or(u64::MAX))
    }

    /// The estimated tokens to leave unsummarised: at most half of what the header leaves free.
    fn retained(&self, agent: &Agent, window: u64) -> u64 {
        let size = Meter::context(&agent.session);
        let threshold = self.config.threshold(window);
        let free = threshold.saturating_sub(size.system + size.tools);
        let tokens = self.config.retained(window).min(free / 2);
        (tokens as f64 * size.estimate() as f64 / size.total.max(1) as f64) as u64
    }

    async fn dead_end(&self, agent: &Arc<Agent>) -> Result<String> {
        let filling = Filling::of(&self.llm, agent).await?.in_words();
        Ok(format!(
            "compaction cannot free the window. {filling}. Shorten the largest part, \
             /rewind to before a huge message, or choose a model with a larger window"
        ))
    }

    fn warn(&self, agent: &Agent, text: String) {
        let whose = if agent.is_root() { "" } else { "a subagent: " };
        Notice::warn(&self.ctx, format!("{whose}{text}"));
    }
}

/// The size of the last reply and of what follows it, which no summary had the chance to shrink.
fn newest_tokens(agent: &Agent) -> u64 {
    agent.session.read(|surface: &Surface| {
        let mut total = 0;
        for message in surface.messages().rev() {
            total += message.tokens();
            if message.role == Role::Assistant {
                break;
            }
        }
        total
    })
}
