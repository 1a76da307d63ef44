//! Reads YAML text into nodes, within fixed limits.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::{
    ConfigError, Origin,
    node::{Node, Value},
};

const MAX_DEPTH: usize = 64;
/// Roughly the memory of the tree. Anchors and aliases count in full, so they cannot multiply it.
const MAX_WEIGHT: usize = 16 << 20;

/// Parses one document. An empty one is null.
pub(crate) fn parse(layer: &str, text: &str) -> Result<Node, ConfigError> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text.trim_start_matches('\u{feff}')),
        text,
        origin: Origin::of(layer),
        anchors: HashMap::new(),
        weight: 0,
    };
    let root = reader.node(0)?;
    match reader.node(0)? {
        Some(second) if !second.is_null() => Err(second
            .origin
            .error("a second YAML document starts here; remove the `---`")),
        _ => Ok(root.unwrap_or(Node {
            value: Value::Plain(String::new()),
            origin: reader.origin,
        })),
    }
}

/// Text copied from a web page has these, and they look just like the spaces that YAML wants.
fn no_break_space(text: &str) -> Option<String> {
    let line = text.lines().position(|line| line.contains('\u{a0}'))? + 1;
    Some(format!("; line {line} has a no-break space, so retype it"))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    /// The place of the latest event.
    origin: Origin,
    anchors: HashMap<usize, Node>,
    weight: usize,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of its list, mapping or stream.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, ConfigError> {
        while let Some(next) = self.parser.next() {
            let (event, span) = next.map_err(|error| {
                self.origin.line = Some(error.marker().line());
                let hint = no_break_space(self.text).unwrap_or_default();
                let message = format!("invalid YAML: {}{hint}", error.info());
                self.origin.error(message)
            })?;
            self.origin.line = Some(span.start.line());
            let origin = self.origin.clone();
            if let Some(tag) = event.tag() {
                let tag = tag.original();
                return Err(origin.error(format!(
                    "the tag `{tag}` is not supported; use ${{VAR}} or ${{VAR:-default}}"
                )));
            }
            let anchor = event.anchor_id();
            let value = match event {
                Event::Scalar {
                    style: ScalarStyle::Plain { implicit: true, .. },
                    ..
                } => Value::Plain(String::new()),
                Event::Scalar {
                    value,
                    style: ScalarStyle::Plain { .. },
                    ..
                } => Value::Plain(value.into()),
                Event::Scalar { value, .. } => Value::Text(value.into()),
                Event::SequenceStart { .. } => self.list(depth + 1)?,
                Event::MappingStart { .. } => self.map(depth + 1)?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Alias { anchor_id, .. } => {
                    let node = self.anchors.get(&anchor_id).cloned();
                    let node =
                        node.ok_or_else(|| origin.error("this alias is inside its own anchor"))?;
                    self.weigh_copy(&node, depth)?;
                    return Ok(Some(node));
                }
                _ => continue,
            };
            let node = Node { value, origin };
            self.weigh(0, depth)?;
            if let Some(anchor) = anchor {
                self.weigh_copy(&node, depth)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn list(&mut self, depth: usize) -> Result<Value, ConfigError> {
        self.weigh(0, depth)?;
        let items = std::iter::from_fn(|| self.node(depth).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn map(&mut self, depth: usize) -> Result<Value, ConfigError> {
        self.weigh(0, depth)?;
        let mut map = IndexMap::new();
        while let Some(Node { value: key, origin }) = self.node(depth)? {
            let (Value::Plain(key) | Value::Text(key)) = key else {
                return Err(origin.error("a key must be text"));
            };
            if map.contains_key(&key) {
                return Err(
                    origin.error(format!("`{}` appears twice; keep one", key.escape_debug()))
                );
            }
            let Some(Node { value, .. }) = self.node(depth)? else {
                break;
            };
            map.insert(key, Node { value, origin });
        }
        Ok(Value::Map(map))
    }

    fn weigh(&mut self, text_bytes: usize, depth: usize) -> Result<(), ConfigError> {
        self.weight += size_of::<Node>() + text_bytes;
        if depth > MAX_DEPTH {
            Err(self.origin.error(format!(
                "nested deeper than the limit of {MAX_DEPTH} levels"
            )))
        } else if self.weight > MAX_WEIGHT {
            Err(self
                .origin
                .error("the file expands past the limit of 16 MiB"))
        } else {
            Ok(())
        }
    }

    fn weigh_copy(&mut self, node: &Node, depth: usize) -> Result<(), ConfigError> {
        match &node.value {
            Value::Plain(text) | Value::Text(text) => self.weigh(text.len(), depth),
            Value::List(items) => {
                self.weigh(0, depth)?;
                items
                    .iter()
                    .try_for_each(|item| self.weigh_copy(item, depth + 1))
            }
            Value::Map(map) => {
                self.weigh(map.keys().map(String::len).sum(), depth)?;
                map.values()
                    .try_for_each(|entry| self.weigh_copy(entry, depth + 1))
            }
        }
    }
}
