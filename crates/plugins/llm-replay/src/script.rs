use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use dsh_interaction::CommandRun;
use dsh_llm::{Block, Chunk, Finish, ToolCall};
use dsh_session::Record;
use dsh_session::record::{AssistantChunk, AssistantMessage, Step, UserMessage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub const LOG_NAME: &str = "session.jsonl";
/// These only set work that stays inside the sandbox.
const REPLAYED_COMMANDS: [&str; 2] = ["goal", "verify"];

/// One session's side of a conversation.
#[derive(Default)]
pub struct Script {
    /// The folder that its absolute paths refer to.
    pub cwd: PathBuf,
    /// The first message that it was given, by which a subagent's script is recognised.
    pub opening: Option<String>,
    /// The ids of the subagents that it ran.
    pub subagents: Vec<String>,
    items: VecDeque<Item>,
    /// The latest step whose reply the output limit cut.
    cut: Option<Step>,
}

enum Item {
    Input(String),
    Reply(Vec<Block>),
}

/// A log's header or one of its events, as far as a replay needs it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    cwd: Option<PathBuf>,
    origin: Option<String>,
    seed_length: Option<u64>,
    seq: Option<u64>,
}

impl Script {
    /// Reads a log. It may end in half a line, as a crash leaves it.
    pub fn read(path: &Path) -> Result<Self, String> {
        let refuse =
            |why: &dyn std::fmt::Display| format!("cannot replay {}: {why}", path.display());
        let mut lines = BufReader::new(File::open(path).map_err(|error| refuse(&error))?)
            .split(b'\n')
            .peekable();
        let (mut script, mut inherited, mut number) = (Self::default(), 0, 0);
        while let Some(line) = lines.next() {
            let line = line.map_err(|error| refuse(&error))?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            number += 1;
            let added = serde_json::from_slice(line).and_then(|line: Line| match line.data {
                None => {
                    script.cwd = line.cwd.unwrap_or_default();
                    // A forked subagent starts with its parent's history, which it did not say.
                    inherited = line.origin.and(line.seed_length).unwrap_or(0);
                    Ok(())
                }
                Some(_) if line.seq.unwrap_or(0) < inherited => Ok(()),
                Some(data) => script.add(&line.kind, data.get()),
            });
            if added.is_err()
                && !line.trim_ascii().is_empty()
                && (number == 1 || lines.peek().is_some())
            {
                return Err(refuse(&format_args!(
                    "line {number} is not a session event"
                )));
            }
        }
        Ok(script)
    }

    fn add(&mut self, kind: &str, data: &str) -> serde_json::Result<()> {
        match kind {
            UserMessage::TYPE => {
                let UserMessage(message) = serde_json::from_str(data)?;
                self.opening.get_or_insert_with(|| message.text());
                self.items
                    .extend(message.is_human().then(|| Item::Input(message.text())));
            }
            AssistantChunk::TYPE => {
                let AssistantChunk { at, chunk } = serde_json::from_str(data)?;
                if matches!(
                    chunk,
                    Chunk::Finish {
                        reason: Finish::MaxTokens,
                        ..
                    }
                ) {
                    self.cut = Some(at);
                }
            }
            AssistantMessage::TYPE => {
                let AssistantMessage { at, message, .. } = serde_json::from_str(data)?;
                // A cut reply has no calls, so it would end a turn that in fact went on.
                if self
                    .cut
                    .take_if(|cut| *cut != at)
                    .is_some_and(|cut| cut.turn == at.turn)
                {
                    self.items
                        .pop_back_if(|item| matches!(item, Item::Reply(_)));
                }
                self.items.push_back(Item::Reply(message.content.clone()));
            }
            CommandRun::TYPE => {
                let CommandRun { name, args, .. } = serde_json::from_str(data)?;
                self.items.push_back(Item::Input(format!("/{name} {args}")));
            }
            dsh_meter::Spent::TYPE => {
                let subagent = serde_json::from_str::<dsh_meter::Spent>(data)?
                    .subagent
                    .map(|id| id.to_string());
                self.subagents
                    .extend(subagent.filter(|id| !self.subagents.contains(id)));
            }
            _ => {}
        }
        // A front end would run a message that reads like a command, so both are sifted alike.
        let is_barred = |text: &str| {
            dsh_interaction::parse_command(text)
                .is_some_and(|(name, args)| args.is_empty() || !REPLAYED_COMMANDS.contains(&name))
        };
        self.items
            .pop_back_if(|item| matches!(item, Item::Input(text) if is_barred(text)));
        Ok(())
    }

    pub fn demo() -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Entry {
            reasoning: Option<String>,
            text: Option<String>,
            calls: Vec<BTreeMap<String, Value>>,
        }
        let entries: Vec<Entry> = serde_saphyr::from_str(include_str!("../demo/replies.yml"))
            .expect("the demo's script is valid");
        let mut ids = (1..).map(|number| format!("call_{number}").into());
        let items = entries.into_iter().map(
            |Entry {
                 reasoning,
                 text,
                 calls,
             }| {
                let calls = calls.into_iter().flatten().zip(&mut ids);
                let calls = calls.map(|((name, arguments), id)| {
                    Block::ToolCall(ToolCall {
                        id,
                        name,
                        arguments: arguments.to_string(),
                    })
                });
                let prose = reasoning
                    .map(|text| Block::Reasoning { text })
                    .into_iter()
                    .chain(text.map(Block::text));
                Item::Reply(prose.chain(calls).collect())
            },
        );
        Self {
            items: items.collect(),
            ..Self::default()
        }
    }

    /// What the human typed next, if that comes before the next reply.
    pub fn take_input(&mut self) -> Option<String> {
        match self
            .items
            .pop_front_if(|item| matches!(item, Item::Input(_)))?
        {
            Item::Input(text) => Some(text),
            Item::Reply(_) => None,
        }
    }

    pub fn take_reply(&mut self) -> Option<Vec<Block>> {
        std::iter::from_fn(|| self.items.pop_front()).find_map(|item| match item {
            Item::Reply(blocks) => Some(blocks),
            Item::Input(_) => None,
        })
    }
}
