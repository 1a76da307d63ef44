use std::sync::Arc;

use dsh_agent::event::{Recovery, RequestFailed};
use dsh_llm::{
    Block, CallConfig, Failure, Finish, Message, Purpose, Reply, Request, Role, Source, code,
};
use dsh_session::{
    Durability, History, Requests, Sources, Surface,
    record::{AssistantChunk, AssistantMessage, RequestContext, RequestHeader, RequestSent, Step},
};
use futures::StreamExt;

use crate::turn::Turn;

/// How a step's request ended, when it did not fail.
pub(crate) enum Answered {
    Whole(Arc<Message>),
    /// The output limit cut its text.
    Truncated,
    /// The output limit cut it after a call had begun.
    CallCut,
    Cancelled,
    /// A listener wants it asked again in a new step.
    Deferred,
}

/// What one attempt has received.
#[derive(Default)]
struct Attempt {
    config: CallConfig,
    reply: Reply,
    chunks: Sources,
}

impl Turn<'_> {
    /// Asks the model until it answers, or no listener can recover from its failure.
    pub async fn reply(&self, at: Step) -> Result<Answered, Failure> {
        let Self { agent, cancel, .. } = *self;
        loop {
            let mut attempt = Attempt::default();
            let finish = cancel
                .run_until_cancelled(self.receive(at, &mut attempt))
                .await
                .transpose()?;
            let failure = match finish {
                None => return self.keep_partial(at, attempt),
                Some(Finish::Stop | Finish::ToolCalls) => {
                    let blocks = attempt.reply.take_blocks();
                    return self.keep(at, attempt, blocks).map(Answered::Whole);
                }
                Some(Finish::MaxTokens) => {
                    let (calls, prose) = split(&mut attempt.reply);
                    self.keep(at, attempt, prose)?;
                    return Ok(if calls.is_empty() {
                        Answered::Truncated
                    } else {
                        Answered::CallCut
                    });
                }
                Some(Finish::Error { failure } | Finish::Aborted { failure }) => failure,
            };
            let event = RequestFailed {
                agent: agent.clone(),
                at,
                provider: attempt.config.provider,
                failure,
                cancel: cancel.clone(),
            };
            match agent
                .ctx
                .waterfall(event, |event| async { Ok(Recovery::Fail(event.failure)) })
                .await?
            {
                Recovery::Retry => {}
                Recovery::NextStep => return Ok(Answered::Deferred),
                Recovery::Fail(failure) => return Err(failure),
            }
        }
    }

    /// Sends one request and logs its chunks.
    async fn receive(&self, at: Step, attempt: &mut Attempt) -> Result<Finish, Failure> {
        let request = self.prepare(at).await?;
        attempt.config = request.header.config.clone();
        let mut stream = self
            .engine
            .llm
            .stream(Some(self.agent.scope()), request)
            .await;
        while let Some(chunk) = stream.next().await {
            attempt.reply.push(&chunk)?;
            attempt
                .chunks
                .push(self.agent.session.append(AssistantChunk { at, chunk })?);
            // A burst of buffered chunks must not keep keys and signals waiting.
            tokio::task::consume_budget().await;
        }
        let unfinished = || Finish::Error {
            failure: Failure::new(code::STREAM_CLOSED, "the reply ended with no finish"),
        };
        Ok(attempt.reply.finish.clone().unwrap_or_else(unfinished))
    }

    /// Logs all that the request is made of, and then builds it from the log.
    async fn prepare(&self, at: Step) -> Result<Request, Failure> {
        let Self { engine, agent, .. } = *self;
        let session = &agent.session;
        let header = engine.prompt.assemble(agent).await?;
        let CallConfig {
            provider, model, ..
        } = header.config.clone();
        let context_window = engine
            .llm
            .adapter(Some(agent.scope()), &provider)?
            .model(&model)
            .await
            .context_window;
        let context = RequestContext {
            provider,
            model,
            context_window,
        };

        if let Some(reason) = session.read(|logged: &Requests| logged.reason_to_log(&header)) {
            session.append(RequestHeader {
                header: Arc::new(header),
                reason,
            })?;
        }
        if session.read(|logged: &Requests| logged.context.as_ref() != Some(&context)) {
            session.append(context)?;
        }
        session.append(RequestSent {
            at,
            digest: session.history(History::request_digest),
        })?;
        session.flush(Durability::Written).await?;
        Ok(Request {
            header: session
                .read(|logged: &Requests| logged.header.clone())
                .expect("a header was just logged"),
            messages: session.read(|surface: &Surface| surface.messages().cloned().collect()),
            session: Some(session.id().clone()),
            purpose: Purpose::Step,
        })
    }

    /// Keeps what a cancelled reply had said. Reasoning alone would be an empty message on the wire.
    fn keep_partial(&self, at: Step, mut attempt: Attempt) -> Result<Answered, Failure> {
        let (_, blocks) = split(&mut attempt.reply);
        if !dsh_llm::text_of(&blocks).trim().is_empty() {
            self.keep(at, attempt, blocks)?;
        }
        Ok(Answered::Cancelled)
    }

    fn keep(
        &self,
        at: Step,
        attempt: Attempt,
        blocks: Vec<Block>,
    ) -> Result<Arc<Message>, Failure> {
        let Attempt {
            config: CallConfig {
                provider, model, ..
            },
            reply,
            chunks,
        } = attempt;
        let message = Message::new(
            Role::Assistant,
            blocks,
            Source::Model {
                provider,
                model,
                replay_state: reply.replay_state,
            },
        );
        let record = AssistantMessage {
            at,
            message: message.clone(),
            usage: reply.usage,
            interrupted: reply.finish.is_none(),
        };
        self.agent.session.append_citing(record, chunks)?;
        Ok(message)
    }
}

/// The calls of a reply that was cut short, which must not run, and its other blocks.
fn split(reply: &mut Reply) -> (Vec<Block>, Vec<Block>) {
    reply
        .take_blocks()
        .into_iter()
        .partition(|block| matches!(block, Block::ToolCall(_)))
}
