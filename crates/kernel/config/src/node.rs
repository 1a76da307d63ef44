//! A YAML value that remembers where each part of it was written.

use indexmap::IndexMap;
use serde_json::Value as Json;

use crate::{ConfigError, Origin, unknown};

/// Looks up an environment variable.
pub(crate) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    /// For a mapping's entry, the line of its key.
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    /// Written bare. Its type is read after `${VAR}` is replaced, so a variable can give a number.
    Plain(String),
    /// Quoted, or a block: always a string.
    Text(String),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Node {
    /// Takes a value as it is: a `${` in it names no variable.
    pub fn literal(json: Json, origin: &Origin) -> Self {
        let child = |json| Self::literal(json, origin);
        let value = match json {
            Json::String(text) => Value::Text(text.replace("${", "$${")),
            Json::Array(items) => Value::List(items.into_iter().map(child).collect()),
            Json::Object(map) => Value::Map(
                map.into_iter()
                    .map(|(key, json)| (key, child(json)))
                    .collect(),
            ),
            Json::Null | Json::Bool(_) | Json::Number(_) => Value::Plain(json.to_string()),
        };
        Self {
            value,
            origin: origin.clone(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if typed(text).is_null())
    }

    pub fn text(&self, key: &str) -> Result<&str, ConfigError> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) if !self.is_null() => Ok(text),
            _ => Err(self.origin.error(format!("`{key}` must be text"))),
        }
    }

    pub fn flag(&self, key: &str) -> Result<bool, ConfigError> {
        match &self.value {
            Value::Plain(text) => typed(text).as_bool(),
            _ => None,
        }
        .ok_or_else(|| self.origin.error(format!("`{key}` must be true or false")))
    }

    /// Null counts as empty, so that commenting out every item leaves a valid file.
    pub fn items(&self, what: &str) -> Result<&[Node], ConfigError> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self
                .origin
                .error(format!("{what} must be a list, with `- ` before each item"))),
        }
    }

    pub fn entries(&self, what: &str) -> Result<&IndexMap<String, Node>, ConfigError> {
        match &self.value {
            Value::Map(map) => Ok(map),
            _ => Err(self
                .origin
                .error(format!("{what} must be a mapping of `key: value` lines"))),
        }
    }

    /// A mapping that may hold only the `known` keys.
    pub fn fields(
        &self,
        what: &str,
        known: &[&str],
    ) -> Result<&IndexMap<String, Node>, ConfigError> {
        let map = self.entries(what)?;
        match map.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            Some((key, node)) => Err(node
                .origin
                .error(unknown("key", key, known.iter().copied()))),
            None => Ok(map),
        }
    }

    /// The entry or item that one step of a path names.
    pub fn child(&self, step: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(map) => map.get(step),
            Value::List(items) => items.get(step.parse::<usize>().ok()?),
            Value::Plain(_) | Value::Text(_) => None,
        }
    }

    /// Mappings merge by key, `null` removes a key, and anything else is replaced whole.
    /// A value that does not change keeps its origin.
    pub fn merge(&mut self, patch: &Node) {
        match (&mut self.value, &patch.value) {
            (Value::Map(map), Value::Map(changes)) => {
                // In one pass, since each removal by itself would shift all the keys behind it.
                if changes.values().any(Node::is_null) {
                    map.retain(|key, _| !changes.get(key).is_some_and(Node::is_null));
                }
                for (key, change) in changes.iter().filter(|(_, change)| !change.is_null()) {
                    match map.get_mut(key) {
                        Some(old) => old.merge(change),
                        None => drop(map.insert(key.clone(), change.clone())),
                    }
                }
            }
            (old, new) if old == new => {}
            _ => *self = patch.clone(),
        }
    }

    /// Replaces variables, and drops null entries so that a plugin's defaults apply.
    pub fn evaluate(&self, env: Env) -> Result<Json, ConfigError> {
        let expand = |text| expand(text, env).map_err(|fault| self.origin.error(fault));
        Ok(match &self.value {
            Value::Plain(text) => typed(&expand(text)?),
            Value::Text(text) => expand(text)?.into(),
            Value::List(items) => items
                .iter()
                .map(|item| item.evaluate(env))
                .collect::<Result<_, _>>()?,
            Value::Map(map) => {
                let mut object = serde_json::Map::new();
                for (key, node) in map {
                    match node.evaluate(env)? {
                        Json::Null => {}
                        json => drop(object.insert(key.clone(), json)),
                    }
                }
                object.into()
            }
        })
    }
}

/// YAML 1.2's core types, so `no` and `on` stay words.
fn typed(text: &str) -> Json {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => text.parse().map_or_else(|_| text.into(), Json::Number),
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`. `$${` is a literal `${`.
pub fn expand(mut rest: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        out += before;
        if before.ends_with('$') {
            out.push('{');
            rest = after;
            continue;
        }
        let malformed = || {
            "write a variable as ${NAME} or ${NAME:-default}, and a literal `${` as `$${`"
                .to_owned()
        };
        let (inside, tail) = after.split_once('}').ok_or_else(malformed)?;
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty()
            || inside.contains("${")
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(malformed());
        }
        match (env(name), default) {
            (Some(value), _) => out += &value,
            (None, Some(default)) => out += default,
            (None, None) => {
                return Err(format!(
                    "the variable {name} is empty or not set; set it, or write ${{{name}:-default}}"
                ));
            }
        }
        rest = tail;
    }
    Ok(out + rest)
}
