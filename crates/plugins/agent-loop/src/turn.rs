use std::sync::Arc;

use dsh_agent::{
    Agent, CancellationToken, Queue,
    event::{Admission, CallCut, PreStep, TurnStopping},
};
use dsh_llm::{Failure, Message};
use dsh_session::record::{Ending, Step, StepEnd, StepStart, UserMessage};

use crate::{Loop, request::Answered};

/// One turn of one agent.
pub(crate) struct Turn<'a> {
    pub engine: &'a Loop,
    pub agent: &'a Arc<Agent>,
    pub cancel: &'a CancellationToken,
}

/// What a step leaves to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sequel {
    /// The model has results to read.
    Continue,
    Stop,
    /// The output limit cut the reply.
    Truncated,
}

impl Turn<'_> {
    /// On a cancel it just returns: the agent knows the cause, and logs that as the ending.
    pub async fn run(self, turn: u32) -> Result<Ending, Failure> {
        let Self { agent, cancel, .. } = self;
        let mut ending = Ending::Completed;
        for at in (1..).map(|step| Step { turn, step }) {
            let messages = match self.admit(at).await? {
                Admission::Reject(rejection) => return Ok(Ending::Blocked(rejection)),
                Admission::Enter(messages) if messages.is_empty() && at.step == 1 => break,
                Admission::Enter(messages) => messages,
            };
            let sequel = self.step(at, messages).await?;
            if sequel == Sequel::Truncated {
                ending = Ending::MaxTokens;
            }
            let is_done =
                || sequel != Sequel::Continue && agent.waiting(Queue::NextStep).is_empty();
            if is_done() && !cancel.is_cancelled() {
                agent
                    .ctx
                    .serial(TurnStopping {
                        agent: agent.clone(),
                        turn,
                        cancel: cancel.clone(),
                    })
                    .await?;
            }
            if is_done() || cancel.is_cancelled() {
                break;
            }
        }
        Ok(ending)
    }

    /// Claims the input that waits, and lets listeners decide what enters the step.
    async fn admit(&self, at: Step) -> Result<Admission, Failure> {
        let agent = self.agent;
        let mut claimed = agent.claim(Queue::NextStep, usize::MAX)?;
        claimed.extend(agent.claim(Queue::NextTurn, usize::from(at.step == 1))?);
        if claimed.is_empty() && at.step == 1 {
            return Ok(Admission::Enter(claimed));
        }
        let event = PreStep {
            agent: agent.clone(),
            messages: claimed.clone(),
            at,
            cancel: self.cancel.clone(),
        };
        let admission = agent
            .ctx
            .waterfall(event, |event| async {
                Ok(Admission::Enter(event.messages))
            })
            .await;
        if admission.is_err() {
            // A listener's failure must not cost what a person typed.
            claimed.retain(|message| message.is_human());
            agent.put_back(claimed)?;
        }
        Ok(admission?)
    }

    async fn step(&self, at: Step, messages: Vec<Arc<Message>>) -> Result<Sequel, Failure> {
        let session = &self.agent.session;
        session.append(StepStart(at))?;
        for message in messages {
            session.append(UserMessage(message))?;
        }
        let sequel = match self.reply(at).await? {
            Answered::Whole(reply) => self.run_calls(at, reply.calls().collect()).await?,
            Answered::Truncated => Sequel::Truncated,
            Answered::Deferred => Sequel::Continue,
            Answered::CallCut => self.after_cut_call(at).await?,
            Answered::Cancelled => Sequel::Stop,
        };
        session.append(StepEnd(at))?;
        Ok(sequel)
    }

    async fn after_cut_call(&self, at: Step) -> Result<Sequel, Failure> {
        let agent = self.agent.clone();
        let Some(advice) = self.agent.ctx.serial(CallCut { agent, at }).await? else {
            return Ok(Sequel::Truncated);
        };
        self.agent.inject(advice)?;
        Ok(Sequel::Continue)
    }
}
