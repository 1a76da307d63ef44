//! The real services around the loop, with a model and a tool that run on a paused clock.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use dsh_agent::{Agent, Agents, Seed};
use dsh_llm::{
    Adapter, Block, BlockType, Chunk, ChunkStream, Failure, Finish, Llm, ModelInfo, Request,
    ToolCall,
};
use dsh_runtime::{Ctx, Definition, Root};
use dsh_session::{
    Appended, Vocabulary,
    record::{AssistantMessage, ToolResult, TurnEnd, UserMessage},
};
use dsh_tools::{Call, Conduct, Output, Tool, ToolError, Tools};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;

pub struct Stage {
    _root: Root,
    pub ctx: Ctx,
    pub agent: Arc<Agent>,
    pub model: Arc<Model>,
    story: Arc<Mutex<Vec<String>>>,
}

impl Stage {
    /// A reply is text, `!CODE` for a failure, or calls such as `look 5,change 1`.
    pub async fn new(replies: &[&'static str]) -> Self {
        let root = Root::default();
        let ctx = root.ctx().clone();
        let mut vocabulary = Vocabulary::default();
        dsh_agent::vocabulary(&mut vocabulary);
        dsh_interaction::vocabulary(&mut vocabulary);
        ctx.provide(Arc::new(vocabulary)).unwrap();
        for plugin in [
            Definition::of::<crate::Loop>(),
            Definition::of::<Agents>(),
            Definition::of::<Llm>(),
            Definition::of::<Tools>(),
        ] {
            ctx.mount(plugin.name.clone(), plugin, Value::Null).unwrap();
        }
        ctx.settled().await;

        let model = Arc::new(Model {
            replies: Mutex::new(replies.iter().copied().collect()),
            requests: Mutex::default(),
        });
        ctx.get::<Llm>()
            .unwrap()
            .adapters
            .insert(&ctx, "", model.clone())
            .unwrap();
        for tool in [
            Sleep("look", Conduct::Reads),
            Sleep("change", Conduct::Changes),
        ] {
            ctx.get::<Tools>().unwrap().register(&ctx, tool).unwrap();
        }
        let story = Arc::new(Mutex::new(Vec::new()));
        let told = story.clone();
        ctx.on(move |event: &Appended| told.lock().extend(retell(event)))
            .unwrap();
        let agent = ctx
            .get::<Agents>()
            .unwrap()
            .create(Seed::New("/".into()).into())
            .await
            .unwrap();
        Self {
            _root: root,
            ctx,
            agent,
            model,
            story,
        }
    }

    /// Once the agent is idle: its messages, results and endings since the last call.
    pub async fn story(&self) -> String {
        self.agent.idle().await;
        std::mem::take(&mut *self.story.lock()).join(" ")
    }
}

fn retell(Appended { entry, .. }: &Appended) -> Option<String> {
    if let Some(result) = entry.get::<ToolResult>() {
        let text = dsh_llm::text_of(result.parts()?.1);
        Some(format!(
            "={}",
            result
                .error
                .as_ref()
                .map_or(text, |error| error.code.to_string())
        ))
    } else if let Some(TurnEnd { reason, .. }) = entry.get() {
        Some(format!(
            "[{}]",
            serde_json::to_value(reason).unwrap()["kind"].as_str()?
        ))
    } else if let Some(UserMessage(message)) = entry.get() {
        Some(format!(">{}", message.text()))
    } else {
        entry
            .get::<AssistantMessage>()
            .map(|reply| reply.message.text())
            .filter(|text| !text.is_empty())
    }
}

/// Streams each reply's blocks at once, and finishes a second later.
pub struct Model {
    replies: Mutex<VecDeque<&'static str>>,
    pub requests: Mutex<Vec<Request>>,
}

#[async_trait]
impl Adapter for Model {
    async fn model(&self, _: &str) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ChunkStream {
        self.requests.lock().push(request);
        let reply = self.replies.lock().pop_front().unwrap_or("done");
        let chunks = (0..).zip(reply.split(',')).flat_map(|(index, part)| {
            let (block_type, block) = match part.split_once(' ') {
                Some((name, seconds)) => {
                    let arguments = format!("{{\"seconds\":{seconds}}}");
                    (
                        BlockType::ToolCall,
                        Block::ToolCall(ToolCall {
                            id: format!("c{index}").into(),
                            name: name.into(),
                            arguments,
                        }),
                    )
                }
                None => (BlockType::Text, Block::text(part)),
            };
            [
                Chunk::BlockStart { index, block_type },
                Chunk::BlockEnd { index, block },
            ]
        });
        let finish = match reply.strip_prefix('!') {
            Some(code) => Failure::new(code, "scripted").into(),
            None if reply.starts_with("cut") => Chunk::Finish {
                reason: Finish::MaxTokens,
                replay_state: None,
            },
            None => Chunk::Finish {
                reason: Finish::Stop,
                replay_state: None,
            },
        };
        let later = async move {
            pass(1.0).await;
            finish
        };
        stream::iter(Vec::from_iter(chunks))
            .chain(stream::once(later))
            .boxed()
    }
}

pub struct Sleep(pub &'static str, pub Conduct);

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Args {
    seconds: f64,
}

impl Tool for Sleep {
    type Args = Args;

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> String {
        "Sleeps.".into()
    }

    fn guidance(&self) -> Option<(i32, String)> {
        Some((0, format!("Use {}.", self.0)))
    }

    fn conduct(&self) -> Conduct {
        self.1
    }

    fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }

    async fn run(&self, Args { seconds }: Args, call: &Call) -> Result<Output, ToolError> {
        call.cancel
            .run_until_cancelled(pass(seconds))
            .await
            .ok_or_else(ToolError::aborted)?;
        Ok(Output::text(seconds.to_string()))
    }
}

/// A negative time panics.
pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
