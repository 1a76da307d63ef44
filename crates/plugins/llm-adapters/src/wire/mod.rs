//! The three protocols. Each encodes a request and decodes events; all else is shared.

mod body;
mod chat;
mod json;
mod messages;
mod responses;

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;

use bytes::Bytes;
use dsh_llm::{Attachment, Block, Failure, Header, Message, Request, Source, ToolCall, code};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::body::Body;
use self::json::Json;
use crate::config::{Config, WireName};
use crate::reply::{Reply, Sealed};

/// Images beyond this many give way to a placeholder, oldest first.
const MAX_IMAGES: usize = 16;
/// They go this many at a time, so that the cached prefix seldom changes.
const IMAGE_STEP: usize = 8;

/// A protocol.
pub trait Wire: Send + Sync {
    /// What follows the base URL.
    fn path(&self, base: &str) -> &'static str;

    /// The fields that depend on the header alone, as a JSON object, and the system message if
    /// this wire sends the prompt as one.
    fn preamble<'a>(&self, header: &'a Header) -> (Json<'a>, Option<Json<'a>>);

    /// The fields that may change from one request to the next, as a JSON object.
    fn settings(&self, call: &Call) -> Value;

    /// The field that lists the messages.
    fn list(&self) -> &'static str;

    /// Adds the items of that list.
    fn messages(&self, call: &Call, body: &mut Body);

    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Reads the events of one stream.
pub trait Decoder: Send {
    fn event(&mut self, data: &str, reply: &mut Reply) -> Result<(), Failure>;
}

impl WireName {
    pub fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Chat => &chat::Chat,
            Self::Messages => &messages::Messages,
            Self::Responses => &responses::Responses,
        }
    }
}

/// Fewer messages than this are encoded sooner than a thread starts.
const WORTH_A_THREAD: usize = 64;

/// Gives the bytes of an image, if they can still be found.
pub type ImageLoader = dyn Fn(&Attachment) -> Option<Vec<u8>> + Send + Sync;

/// A request, with all that its provider decides about it.
pub struct Call<'a> {
    pub request: &'a Request,
    pub config: &'a Config,
    pub effort: Option<&'a str>,
    pub max_tokens: Option<u64>,
    /// Absent if the model takes no images.
    pub images: Option<&'a ImageLoader>,
}

/// A header's share of every body, encoded once.
pub struct Preamble {
    /// From the opening brace to the first message.
    start: Bytes,
    has_message: bool,
}

impl Preamble {
    pub fn new(wire: &dyn Wire, header: &Header) -> Self {
        let (fields, system) = wire.preamble(header);
        let mut start = Vec::new();
        fields.write(&mut start);
        start.pop();
        start.extend(format!(",\"{}\":[", wire.list()).bytes());
        system.iter().for_each(|message| message.write(&mut start));
        start.shrink_to_fit();
        Self {
            start: start.into(),
            has_message: system.is_some(),
        }
    }
}

impl Call<'_> {
    /// The JSON to send. Only messages that are new to this model are encoded.
    pub fn body(&self, preamble: &Preamble) -> Body {
        let wire = self.config.wire.wire();
        let mut body = Body::new(preamble.start.clone(), preamble.has_message);
        thread::scope(|scope| {
            // After a resume nothing is encoded yet, so a second thread starts from the middle.
            let later = &self.request.messages[self.request.messages.len() / 2..];
            if later.iter().filter(|message| !message.is_encoded()).count() >= WORTH_A_THREAD {
                let request = Request {
                    messages: later.to_vec(),
                    ..self.request.clone()
                };
                let encode = move || {
                    wire.messages(
                        &Call {
                            request: &request,
                            ..*self
                        },
                        &mut Body::new(Bytes::new(), false),
                    )
                };
                _ = thread::Builder::new().spawn_scoped(scope, encode);
            }
            wire.messages(self, &mut body);
        });
        body.push(format!(
            "],{}",
            &without_nulls(wire.settings(self)).to_string()[1..]
        ));
        body
    }

    /// Each message, with what it may show of its images.
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let route = &self.request.header.config;
        let mut hasher = DefaultHasher::new();
        (
            &route.provider,
            &route.model,
            self.config.wire,
            self.config.dialect,
            self.images.is_some(),
        )
            .hash(&mut hasher);
        let dialect = hasher.finish() << 2;
        let total: usize = self
            .request
            .messages
            .iter()
            .map(|message| message.images().count())
            .sum();
        let mut to_drop = total
            .saturating_sub(MAX_IMAGES)
            .next_multiple_of(IMAGE_STEP);
        self.request.messages.iter().map(move |message| {
            let dropped = to_drop.min(message.images().count());
            to_drop -= dropped;
            Entry {
                call: self,
                message,
                dialect: dialect ^ (dropped as u64) << 1,
                dropped,
            }
        })
    }
}

/// One message of a call.
struct Entry<'a> {
    call: &'a Call<'a>,
    message: &'a Message,
    dialect: u64,
    /// How many of its images are too old to send.
    dropped: usize,
}

/// What a user message or a tool result holds, ready for any wire.
enum Part<'a> {
    Text(Cow<'a, str>),
    Image { media_type: &'a str, base64: String },
}

impl Entry<'_> {
    /// The message's items, joined by commas and with one in front. `variant` tells apart two
    /// encodings for the same model.
    fn encoded<'a>(&self, variant: bool, items: impl FnOnce() -> Vec<Json<'a>>) -> Bytes {
        self.message
            .encoded(self.dialect ^ u64::from(variant), || json::encode(&items()))
    }

    /// Whether the model of this call wrote the message.
    fn is_own(&self) -> bool {
        let route = &self.call.request.header.config;
        match &self.message.source {
            Source::Model {
                provider, model, ..
            } => (provider, model) == (&route.provider, &route.model),
            _ => false,
        }
    }

    /// What the model of this call sealed in the message. No other model can read it.
    fn sealed(&self) -> Vec<Sealed> {
        match &self.message.source {
            Source::Model {
                replay_state: Some(state),
                ..
            } if self.is_own() => Vec::deserialize(state).unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// The text and images among `blocks`, with neighbouring text joined.
    fn parts<'a>(&self, blocks: &'a [Block]) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        for block in blocks {
            let part = match block {
                Block::Text { text } => Part::Text(text.into()),
                Block::Image { attachment } => self.image(attachment),
                _ => continue,
            };
            match (parts.last_mut(), part) {
                (Some(Part::Text(text)), Part::Text(more)) => *text += more,
                (_, part) => parts.push(part),
            }
        }
        parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        parts
    }

    /// Like [`Entry::parts`], but never empty: some servers refuse an empty result.
    fn result<'a>(&self, blocks: &'a [Block]) -> Vec<Part<'a>> {
        let parts = self.parts(blocks);
        if parts.is_empty() {
            vec![Part::Text("(no output)".into())]
        } else {
            parts
        }
    }

    fn image<'a>(&self, image: &'a Attachment) -> Part<'a> {
        let is_old = self
            .message
            .images()
            .take(self.dropped)
            .any(|old| std::ptr::eq(old, image));
        let why = match self.call.images {
            None => "this model takes no images",
            Some(_) if is_old => "newer images took its place",
            Some(load) => match load(image) {
                Some(bytes) => {
                    let base64 = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes);
                    return Part::Image {
                        media_type: &image.media_type,
                        base64,
                    };
                }
                None => "its stored copy is gone",
            },
        };
        let (width, height) = (image.width, image.height);
        Part::Text(format!("\n[{width}x{height} image left out: {why}]\n").into())
    }
}

/// A plain string if the parts are one text, since not every server takes a list.
fn text_or_list<'a>(mut parts: Vec<Part<'a>>, encode: fn(Part<'a>) -> Json<'a>) -> Json<'a> {
    match &mut parts[..] {
        [Part::Text(text)] => std::mem::take(text).into(),
        _ => parts.into_iter().map(encode).collect(),
    }
}

/// A call's arguments, or `{}` if they are not an object: servers refuse a history that holds such.
fn valid_arguments(call: &ToolCall) -> &str {
    if is_object(&call.arguments) {
        &call.arguments
    } else {
        "{}"
    }
}

fn is_object(json: &str) -> bool {
    let json = json.trim();
    json.starts_with('{')
        && json.ends_with('}')
        && serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok()
}

/// A call's id, or a digest of one that another provider made and this wire would refuse.
fn portable_id(id: &str) -> Cow<'_, str> {
    use sha2::Digest;
    if id.len() <= 64
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return id.into();
    }
    format!("call_{}", hex::encode(&sha2::Sha256::digest(id)[..12])).into()
}

/// Settings that are not set are left out, never sent as null.
fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        });
    }
    object
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T, Failure> {
    dsh_json::parse(data).map_err(|error| {
        Failure::new(
            code::MALFORMED_RESPONSE,
            format!("the server sent an unreadable event: {error}"),
        )
    })
}
