//! What dsh sent to the model.

use std::{
    collections::HashMap,
    io::{self, BufRead},
    sync::OnceLock,
    time::Instant,
};

use serde_json::Value;

/// One HTTP request.
#[derive(Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub bytes: Vec<u8>,
    /// When the whole request had been read.
    pub arrived: Instant,
    /// When its reply began.
    pub answered: OnceLock<Instant>,
    body: OnceLock<Value>,
}

impl Request {
    /// The JSON body, or null.
    pub fn body(&self) -> &Value {
        self.body
            .get_or_init(|| serde_json::from_slice(&self.bytes).unwrap_or_default())
    }

    /// The conversation.
    pub fn messages(&self) -> &[Value] {
        list(self.body().get("input").unwrap_or(&self.body()["messages"]))
    }

    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        list(&self.body()["tools"])
            .iter()
            .filter_map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str())
            .collect()
    }

    /// The system prompt.
    pub fn system(&self) -> String {
        self.texts("system").join("\n")
    }

    /// All text in the user's role.
    pub fn said(&self) -> String {
        self.texts("user").join("\n")
    }

    /// Every tool result, in order.
    pub fn results(&self) -> Vec<String> {
        let entries = self
            .messages()
            .iter()
            .flat_map(|message| [message].into_iter().chain(list(&message["content"])));
        let results = entries.filter(|entry| {
            ["tool_call_id", "tool_use_id", "output"]
                .iter()
                .any(|key| entry.get(key).is_some())
        });
        results
            .map(|result| flatten(result.get("output").unwrap_or(&result["content"])))
            .collect()
    }

    fn texts(&self, role: &str) -> Vec<String> {
        let messages = self
            .messages()
            .iter()
            .filter(|message| message["role"] == role);
        messages
            .map(|message| flatten(&message["content"]))
            .collect()
    }

    /// The next request on a connection, or `None` once the client has closed it.
    pub(crate) fn read(stream: &mut impl BufRead) -> io::Result<Option<Self>> {
        let start = line(stream)?;
        let [method, path, _] = start.split(' ').collect::<Vec<_>>()[..] else {
            return Ok(None);
        };
        let mut headers = HashMap::new();
        while let Some((name, value)) = line(stream)?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let mut bytes = Vec::new();
        if let Some(length) = headers.get("content-length") {
            bytes.resize(length.parse().map_err(io::Error::other)?, 0);
            stream.read_exact(&mut bytes)?;
        } else if headers.contains_key("transfer-encoding") {
            loop {
                let size = usize::from_str_radix(&line(stream)?, 16).map_err(io::Error::other)?;
                let from = bytes.len();
                bytes.resize(from + size, 0);
                stream.read_exact(&mut bytes[from..])?;
                line(stream)?;
                if size == 0 {
                    break;
                }
            }
        }
        Ok(Some(Self {
            method: method.to_owned(),
            path: path.to_owned(),
            headers,
            bytes,
            arrived: Instant::now(),
            answered: OnceLock::new(),
            body: OnceLock::new(),
        }))
    }
}

fn line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    Ok(line.trim_end().to_owned())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, a content block or a list of blocks.
fn flatten(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().map(flatten).collect::<Vec<_>>().join("\n"),
        Value::Object(_) => flatten(&content["text"]),
        _ => content.as_str().unwrap_or_default().to_owned(),
    }
}
