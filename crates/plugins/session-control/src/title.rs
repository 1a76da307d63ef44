use std::{sync::Arc, time::Duration};

use dsh_agent::{
    Agent,
    event::{Admission, PreStep},
};
use dsh_goal::Goals;
use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_llm::{CallConfig, Finish, Header, Llm, Message, Purpose, Request, text_of};
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_session::{
    Durability, Title,
    record::{TitleSource, Titled},
};
use schemars::JsonSchema;
use serde::Deserialize;

const TITLE_BYTES: usize = 80;
const FALLBACK_WORDS: usize = 5;
const FALLBACK_BYTES: usize = 40;
/// How much of the first message the model is shown.
const INPUT_BYTES: usize = 4096;
const OUTPUT_TOKENS: u64 = 64;
const PATIENCE: Duration = Duration::from_secs(60);
const INSTRUCTION: &str = "Write a title for a coding session that begins with the user's \
    message. Do not answer the message. Reply with one plain line in its language: \
    about 5 words, or 10 characters of Chinese, Japanese or Korean.";

/// Titles each session after its first message, and adds `/rename`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Titles {
    /// Whether the model is asked for a better title than the message's first words.
    ask_model: bool,
}

impl Plugin for Titles {
    const NAME: &'static str = "session-title";
    const INJECT: &'static [&'static str] = &[<Commands as Service>::NAME];
    type Config = Self;

    async fn apply(ctx: Ctx, Self { ask_model }: Self) -> Result {
        let command = Command::new("TITLE", "Rename this session", rename).during_turn();
        ctx.require::<Commands>()?
            .register(&ctx, "rename", command)?;
        ctx.around(move |event: PreStep, next| async move {
            let agent = event.agent.clone();
            let admission = next.run(event).await?;
            if let Admission::Enter(messages) = &admission
                && agent.is_root()
                && source(&agent).is_none()
                && let Some(opening) = opening(&agent, messages)
            {
                let words =
                    Vec::from_iter(opening.split_whitespace().take(FALLBACK_WORDS)).join(" ");
                if set(&agent, &words, FALLBACK_BYTES, TitleSource::Fallback)?.is_some()
                    && ask_model
                {
                    agent.ctx.spawn(improve(agent.clone(), opening))?;
                }
            }
            Ok(admission)
        })?;
        Ok(())
    }
}

async fn rename(Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let title = set(&agent, &args, TITLE_BYTES, TitleSource::User)?
        .ok_or("give the new title, as in /rename Fix the parser")?;
    agent.session.flush(Durability::Written).await?;
    Ok(format!("Renamed to \"{title}\".").into())
}

/// What the session is about: the human's words, or the goal that they set.
fn opening(agent: &Arc<Agent>, messages: &[Arc<Message>]) -> Option<String> {
    let mut text = match messages.iter().find(|message| message.is_human()) {
        Some(message) => message.text(),
        None => {
            agent
                .ctx
                .get::<Goals>()?
                .armed(agent)?
                .projection
                .goal
                .objective
        }
    };
    text.truncate(text.floor_char_boundary(INPUT_BYTES));
    Some(text)
}

/// Logs a title, unless nothing is left of it once it is safe to show.
fn set(agent: &Agent, text: &str, max_bytes: usize, source: TitleSource) -> Result<Option<String>> {
    let line = Vec::from_iter(dsh_text::one_line(text).split_whitespace()).join(" ");
    let title = line[..line.floor_char_boundary(max_bytes)]
        .trim_end()
        .to_owned();
    if title.is_empty() {
        return Ok(None);
    }
    agent.session.append(Titled {
        title: title.clone(),
        source,
    })?;
    Ok(Some(title))
}

fn source(agent: &Agent) -> Option<TitleSource> {
    agent
        .session
        .read(|title: &Title| title.0.as_ref().map(|titled| titled.source))
}

/// Any failure keeps the fallback.
async fn improve(agent: Arc<Agent>, opening: String) {
    let outcome = async {
        let answer = tokio::time::timeout(PATIENCE, ask(&agent, opening)).await??;
        if source(&agent) == Some(TitleSource::Fallback) {
            let line = answer.trim().lines().next().unwrap_or_default();
            set(
                &agent,
                line.trim_matches(['"', '*', '#', '`']),
                TITLE_BYTES,
                TitleSource::Provider,
            )?;
        }
        Result::<()>::Ok(())
    };
    if let Err(fault) = outcome.await {
        tracing::debug!("no title from the model: {}", describe(&*fault));
    }
}

async fn ask(agent: &Arc<Agent>, opening: String) -> Result<String> {
    let config = CallConfig {
        max_tokens: Some(OUTPUT_TOKENS),
        ..agent.route().await?
    };
    let request = Request {
        header: Arc::new(Header {
            config,
            system: INSTRUCTION.into(),
            tools: Vec::new(),
        }),
        messages: vec![Message::context(Titles::NAME, opening)],
        session: Some(agent.id().clone()),
        purpose: Purpose::SessionTitle,
    };
    let llm = agent
        .ctx
        .get::<Llm>()
        .ok_or("the `llm` row is not running")?;
    let mut reply = llm.complete(Some(agent.scope()), request).await?;
    match reply.finish {
        Some(Finish::Stop) => Ok(text_of(&reply.take_blocks())),
        other => Err(format!("the reply ended with {other:?}").into()),
    }
}
