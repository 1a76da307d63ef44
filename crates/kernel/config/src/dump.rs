//! Prints a tree as YAML that loads again, with each line's origin beside it.

use crate::{
    Origin, Tree,
    node::{Node, Value},
    row::Row,
    yaml,
};

const LABEL_COLUMN: usize = 46;

impl Tree {
    /// The rows, with variables left as written. A row's first line names the layer that inserted
    /// it; a line that another layer changed names that one.
    pub fn dump(&self) -> String {
        let mut out = Dump(String::new());
        self.rows.iter().for_each(|row| out.row("", row));
        out.0
    }
}

struct Dump(String);

impl Dump {
    fn row(&mut self, indent: &str, row: &Row) {
        self.line(
            &format!("{indent}- id: {}", key(&row.id)),
            Some(&row.origin),
        );
        let indent = format!("{indent}  ");
        if let Value::Map(fields) = &row.fields.0.value {
            fields.iter().for_each(|(name, node)| {
                self.node(&indent, &format!("{name}:"), node, &row.origin)
            });
        }
        if let Some(children) = &row.children {
            self.line(&format!("{indent}group: true"), None);
            self.line(&format!("{indent}config:"), None);
            children
                .iter()
                .for_each(|child| self.row(&format!("{indent}  "), child));
        }
    }

    /// `head` is `key:` or `-`.
    fn node(&mut self, indent: &str, head: &str, node: &Node, row: &Origin) {
        let label = Some(&node.origin).filter(|origin| origin.layer != row.layer);
        let value = match &node.value {
            Value::Plain(text) if text.is_empty() => " null".to_owned(),
            Value::Plain(text) if reads_back(text) => format!(" {text}"),
            Value::Plain(text) | Value::Text(text) => format!(" {}", quoted(text)),
            Value::List(items) if items.is_empty() => " []".to_owned(),
            Value::Map(map) if map.is_empty() => " {}".to_owned(),
            Value::List(_) | Value::Map(_) => String::new(),
        };
        self.line(&format!("{indent}{head}{value}"), label);
        let indent = format!("{indent}  ");
        match &node.value {
            Value::List(items) => items
                .iter()
                .for_each(|item| self.node(&indent, "-", item, row)),
            Value::Map(map) => map.iter().for_each(|(name, entry)| {
                self.node(&indent, &format!("{}:", key(name)), entry, row)
            }),
            Value::Plain(_) | Value::Text(_) => {}
        }
    }

    fn line(&mut self, text: &str, label: Option<&Origin>) {
        self.0 += &match label {
            Some(origin) => format!(
                "{text:LABEL_COLUMN$} # {}\n",
                origin.to_string().replace(char::is_control, "?")
            ),
            None => format!("{text}\n"),
        };
    }
}

fn key(text: &str) -> String {
    if reads_back(text) {
        text.to_owned()
    } else {
        quoted(text)
    }
}

/// Whether `text`, written bare, parses to itself.
fn reads_back(text: &str) -> bool {
    !text.is_empty()
        && yaml::parse("", text).is_ok_and(|node| node.value == Value::Plain(text.to_owned()))
}

/// A JSON string is a YAML one.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
