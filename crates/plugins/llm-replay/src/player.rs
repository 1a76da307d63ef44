use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use dsh_agent::event::{SessionStarted, TurnStopping};
use dsh_interaction::{Commands, Notice, parse_command};
use dsh_llm::{
    Adapter, Block, BlockType, Chunk, ChunkStream, Failure, Finish, Message, ModelInfo, Price,
    Purpose, Request, SessionId, text_of,
};
use dsh_runtime::{Ctx, Host, Result};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use regex::Regex;

use crate::Config;
use crate::script::{LOG_NAME, Script};

/// A goal gets a new id in each run.
static GOAL_ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("goal-[0-9a-f-]{36}").expect("the pattern is valid"));

/// Answers each session from its script.
pub struct Player {
    config: Config,
    cwd: PathBuf,
    cast: Mutex<Cast>,
}

struct Cast {
    /// Until the first session opens.
    root: Option<Script>,
    subagents: Vec<Script>,
    playing: HashMap<SessionId, Script>,
}

impl Player {
    pub fn new(config: Config, host: &Host) -> Result<Self> {
        let mut root = config
            .log
            .as_deref()
            .map_or_else(|| Ok(Script::demo()), Script::read)?;
        // The front end was given this one.
        root.take_input();
        let sessions = config.log.as_deref().and_then(|log| log.ancestors().nth(2));
        let logs = root
            .subagents
            .iter()
            .filter_map(|id| Some(sessions?.join(Path::new(id).file_name()?).join(LOG_NAME)));
        let subagents = logs.filter_map(|log| Script::read(&log).ok()).collect();
        Ok(Self {
            config,
            cwd: host.cwd.clone(),
            cast: Mutex::new(Cast {
                root: Some(root),
                subagents,
                playing: HashMap::new(),
            }),
        })
    }

    /// Says that the model is scripted, and types the human's later inputs as turns end.
    pub fn prompt(self: Arc<Self>, ctx: &Ctx) -> Result {
        let player = self.clone();
        ctx.on(move |SessionStarted { agent, .. }: &SessionStarted| {
            let Some(script) = player.cast.lock().root.take() else {
                return;
            };
            player
                .cast
                .lock()
                .playing
                .insert(agent.id().clone(), script);
            let text = format!(
                "The model is scripted; the tools really run, in the scratch folder {}.",
                player.cwd.display()
            );
            Notice::warn(&agent.ctx, text);
        })?;
        ctx.on_serial(move |stopping: Arc<TurnStopping>| {
            let player = self.clone();
            async move {
                let TurnStopping { agent, cancel, .. } = &*stopping;
                let next = || player.cast.lock().playing.get_mut(agent.id())?.take_input();
                while let Some(input) = next() {
                    match parse_command(&input).zip(agent.ctx.get::<Commands>()) {
                        Some(((name, args), commands)) => {
                            _ = commands.run(agent, name, args, cancel.clone()).await
                        }
                        None => {
                            agent.followup(Message::human(input))?;
                            break;
                        }
                    }
                }
                Ok(None)
            }
        })?;
        Ok(())
    }

    fn reply(&self, request: &Request) -> Option<Vec<Block>> {
        let session = request
            .session
            .as_ref()
            .filter(|_| request.purpose == Purpose::Step)?;
        let Cast {
            subagents, playing, ..
        } = &mut *self.cast.lock();
        if !playing.contains_key(session) {
            let is_ours = |script: &Script| {
                let opening = script
                    .opening
                    .as_deref()
                    .map(|text| self.moved(text, script));
                request
                    .messages
                    .iter()
                    .any(|message| Some(message.text()) == opening)
            };
            playing.insert(
                session.clone(),
                subagents.remove(subagents.iter().position(is_ours)?),
            );
        }
        let script = playing.get_mut(session)?;
        let mut blocks = script.take_reply()?;
        for block in &mut blocks {
            let Block::ToolCall(call) = block else {
                continue;
            };
            call.arguments = self.moved(&call.arguments, script);
            if GOAL_ID.is_match(&call.arguments)
                && let Some(id) = request
                    .messages
                    .iter()
                    .rev()
                    .find_map(|message| goal_id(message))
            {
                call.arguments = GOAL_ID.replace_all(&call.arguments, id).into();
            }
        }
        Some(blocks)
    }

    /// Points the recording's absolute paths at the scratch folder.
    fn moved(&self, text: &str, script: &Script) -> String {
        match script.cwd.parent() {
            Some(_) => text.replace(&*script.cwd.to_string_lossy(), &self.cwd.to_string_lossy()),
            None => text.into(),
        }
    }
}

fn goal_id(message: &Message) -> Option<String> {
    let text = match &message.content[..] {
        [Block::ToolResult { content, .. }] => text_of(content),
        content => text_of(content),
    };
    Some(GOAL_ID.find(&text)?.as_str().into())
}

fn chunks(blocks: Vec<Block>) -> Vec<Chunk> {
    let (mut chunks, mut reason) = (Vec::new(), Finish::Stop);
    for (index, block) in (0..).zip(blocks) {
        let words =
            |text: &str| Vec::from_iter(text.split_inclusive(' ').map(String::from)).into_iter();
        let (block_type, deltas): (_, Vec<_>) = match &block {
            Block::Text { text } => (
                BlockType::Text,
                words(text)
                    .map(|text| Chunk::TextDelta { index, text })
                    .collect(),
            ),
            Block::Reasoning { text } => (
                BlockType::Reasoning,
                words(text)
                    .map(|text| Chunk::ReasoningDelta { index, text })
                    .collect(),
            ),
            Block::ToolCall(call) => {
                reason = Finish::ToolCalls;
                let (id, name, arguments_delta) = (
                    call.id.clone(),
                    Some(call.name.clone()),
                    call.arguments.clone(),
                );
                (
                    BlockType::ToolCall,
                    vec![Chunk::ToolCallDelta {
                        index,
                        id,
                        name,
                        arguments_delta,
                    }],
                )
            }
            Block::Image { .. } | Block::ToolResult { .. } => continue,
        };
        chunks.push(Chunk::BlockStart { index, block_type });
        chunks.extend(deltas);
        chunks.push(Chunk::BlockEnd { index, block });
    }
    chunks.push(Chunk::Finish {
        reason,
        replay_state: None,
    });
    chunks
}

#[async_trait]
impl Adapter for Player {
    async fn model(&self, _: &str) -> ModelInfo {
        // Free, rather than of unknown price, so that a configured cost limit does not refuse it.
        ModelInfo {
            price: Some(Price::default()),
            ..ModelInfo::default()
        }
    }

    fn stream(&self, request: Request) -> ChunkStream {
        let ended = || {
            vec![
                Failure::new(
                    "SCRIPT_ENDED",
                    "the scripted model has no more replies; run `dsh` for a real one",
                )
                .into(),
            ]
        };
        let pace = Duration::from_millis(self.config.pace_ms);
        let paced = stream::iter(self.reply(&request).map_or_else(ended, chunks)).then(
            move |chunk| async move {
                if !pace.is_zero() {
                    tokio::time::sleep(pace).await;
                }
                chunk
            },
        );
        paced.boxed()
    }
}
