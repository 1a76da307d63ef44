//! One session's prompts, which run one at a time.

use std::sync::Arc;

use agent_client_protocol::{
    Error,
    v1::schema::{self as wire, ContentBlock, EmbeddedResourceResource, StopReason},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use dsh_agent::{Agent, CancellationToken};
use dsh_goal::Goals;
use dsh_images::Images;
use dsh_interaction::{Commands, parse_command};
use dsh_llm::{Block, Message, Role, Source};
use dsh_runtime::Result;
use dsh_session::{
    Turns,
    record::{Cause, Ending},
};
use parking_lot::Mutex;

use crate::{server::internal, update::Updates};

pub struct Conversation {
    pub agent: Arc<Agent>,
    pub updates: Arc<Updates>,
    commands: Arc<Commands>,
    /// Present while a prompt runs.
    running: Mutex<Option<CancellationToken>>,
}

/// The right to run the conversation's next prompt.
pub struct Prompt {
    conversation: Arc<Conversation>,
    cancel: CancellationToken,
}

impl Conversation {
    pub fn new(agent: Arc<Agent>, updates: Arc<Updates>, commands: Arc<Commands>) -> Self {
        Self {
            agent,
            updates,
            commands,
            running: Mutex::default(),
        }
    }

    pub fn claim(self: Arc<Self>) -> Result<Prompt, Error> {
        let cancel = match &mut *self.running.lock() {
            Some(_) => {
                return Err(Error::new(
                    wire::ErrorCode::InvalidRequest,
                    "a prompt is still running; wait for it, or cancel it",
                ));
            }
            free => free.insert(CancellationToken::new()).clone(),
        };
        Ok(Prompt {
            conversation: self,
            cancel,
        })
    }

    pub fn cancel(&self) {
        if let Some(prompt) = &*self.running.lock() {
            prompt.cancel();
        }
        self.agent.cancel(Cause::User);
    }
}

impl Drop for Prompt {
    fn drop(&mut self) {
        self.conversation.running.lock().take();
    }
}

impl Prompt {
    pub async fn run(self, blocks: Vec<ContentBlock>) -> Result<wire::PromptResponse, Error> {
        let ending = self.perform(blocks).await;
        // The protocol wants `cancelled` after a cancel, whatever the work made of it.
        let reason = if self.cancel.is_cancelled() {
            StopReason::Cancelled
        } else {
            self.stop_reason(ending?)?
        };
        Ok(wire::PromptResponse::new(reason))
    }

    /// Gives the ending of the last turn, if the prompt began any.
    async fn perform(&self, blocks: Vec<ContentBlock>) -> Result<Option<Ending>, Error> {
        let Conversation {
            agent,
            updates,
            commands,
            ..
        } = &*self.conversation;
        let Draft {
            text,
            embedded,
            pictures,
        } = Draft::of(blocks)?;
        let turns = || {
            agent
                .session
                .read(|turns: &Turns| (turns.count, turns.ending.clone()))
        };
        let (before, _) = turns();
        if let Some((name, args)) = parse_command(&text) {
            let answer = commands
                .run(agent, name, args, self.cancel.clone())
                .await
                .map_err(internal)?;
            updates.verbatim(&dsh_frontend::plain_text(answer));
        } else {
            let message = message(agent, text + &embedded, pictures)
                .await
                .map_err(internal)?;
            if !self.cancel.is_cancelled() {
                agent
                    .followup(message)
                    .map_err(|error| internal(error.into()))?;
            }
        }
        match agent.ctx.get::<Goals>() {
            Some(goals) => goals.settled(agent).await,
            None => agent.idle().await,
        }
        let (after, ending) = turns();
        Ok(ending.filter(|_| after > before))
    }

    fn stop_reason(&self, ending: Option<Ending>) -> Result<StopReason, Error> {
        let say = |text: &str| {
            self.conversation.updates.text(
                wire::SessionUpdate::AgentMessageChunk,
                &format!("\n\n{text}"),
            )
        };
        Ok(match ending {
            None | Some(Ending::Completed) => StopReason::EndTurn,
            Some(Ending::MaxTokens) => StopReason::MaxTokens,
            Some(Ending::Error { error }) => return Err(internal(error.into())),
            // Not `refusal`: that would tell the editor to drop the turn, which the log keeps.
            Some(Ending::Blocked(rejection)) => {
                say(&rejection.message);
                if rejection.limit.is_some() {
                    StopReason::MaxTurnRequests
                } else {
                    StopReason::EndTurn
                }
            }
            Some(Ending::Aborted {
                reason: Cause::Hook { reason },
            }) => {
                say(&reason);
                StopReason::EndTurn
            }
            Some(Ending::Aborted { .. } | Ending::Interrupted) => StopReason::Cancelled,
        })
    }
}

/// A prompt's parts. Mentions stay in the sentence, and what the editor embedded follows it.
#[derive(Default)]
struct Draft {
    text: String,
    embedded: String,
    /// In base64.
    pictures: Vec<String>,
}

impl Draft {
    fn of(blocks: Vec<ContentBlock>) -> Result<Self, Error> {
        let mut draft = Self::default();
        let refused = |why: &str| Err(Error::new(wire::ErrorCode::InvalidParams, why));
        for block in blocks {
            match block {
                ContentBlock::Text(piece) => draft.say(&piece.text),
                ContentBlock::ResourceLink(link) => draft.say(&place(&link.uri)),
                ContentBlock::Resource(wire::EmbeddedResource {
                    resource: EmbeddedResourceResource::TextResourceContents(file),
                    ..
                }) => {
                    let place = place(&file.uri);
                    draft.say(&place);
                    draft.embedded +=
                        &format!("\n\n<context of={place:?}>\n{}\n</context>", file.text);
                }
                ContentBlock::Image(picture) => draft.pictures.push(picture.data),
                _ => return refused("a prompt can hold text, links, text files and images"),
            }
        }
        if draft.text.trim().is_empty() && draft.pictures.is_empty() {
            return refused("the prompt is empty");
        }
        Ok(draft)
    }

    fn say(&mut self, piece: &str) {
        if self.text.ends_with(|c: char| !c.is_whitespace())
            && piece.starts_with(|c: char| c.is_alphanumeric() || c == '/')
        {
            self.text.push(' ');
        }
        self.text += piece;
    }
}

async fn message(agent: &Arc<Agent>, text: String, pictures: Vec<String>) -> Result<Arc<Message>> {
    let mut content = Vec::from_iter((!text.trim().is_empty()).then(|| Block::text(text)));
    for picture in pictures {
        let images = agent
            .ctx
            .get::<dyn Images>()
            .ok_or("pictures are turned off; enable the `images` row")?;
        let bytes = BASE64_STANDARD
            .decode(picture)
            .map_err(|error| format!("an image is not base64: {error}"))?;
        content.push(Block::Image {
            attachment: images.store(agent, bytes).await?,
        });
    }
    Ok(Message::new(Role::User, content, Source::User))
}

/// A file's path, which tools can use; any other address as it is.
fn place(uri: &str) -> String {
    let file = url::Url::parse(uri)
        .ok()
        .filter(|url| url.scheme() == "file");
    let path = file.and_then(|url| {
        Some((
            url.to_file_path().ok()?,
            url.fragment().map(|lines| format!("#{lines}")),
        ))
    });
    path.map_or_else(
        || uri.to_owned(),
        |(path, lines)| format!("{}{}", path.display(), lines.unwrap_or_default()),
    )
}
