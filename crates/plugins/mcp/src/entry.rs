//! The `mcpServers` files, and the variables in them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use dsh_credentials::{Credentials, ExposeSecret, KeyName};
use dsh_runtime::{Ctx, Host, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// How to reach one server. Keys that belong to other agents are ignored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "a server, with a `command` or a `url`")]
pub struct Entry {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    pub disabled: bool,
}

/// Who named a server. A later one hides an earlier one of the same name.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    User,
    Project,
    Editor,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::User => "user",
            Self::Project => "project",
            Self::Editor => "editor",
        })
    }
}

/// The user's own file.
pub fn user_file(host: &Host) -> PathBuf {
    host.home.join("mcp.json")
}

/// The servers in a file's text. An error names the file and the line, and quotes no value.
pub fn parse(path: &Path, text: &str) -> Result<BTreeMap<String, Entry>, String> {
    #[derive(Deserialize)]
    struct File {
        #[serde(rename = "mcpServers")]
        servers: BTreeMap<String, Entry>,
    }

    let text = text.trim_start_matches('\u{feff}');
    if matches!(text.trim(), "" | "{}") {
        return Ok(BTreeMap::new());
    }
    let at = |error: &serde_json::Error| format!("{}:{}", path.display(), error.line());
    serde_json::from_str::<&RawValue>(text).map_err(|error| format!("{}: {error}", at(&error)))?;
    let file: File = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(
        text,
    ))
    .map_err(|error| {
        let message = error.inner().to_string();
        match message
            .rsplit_once(", expected ")
            .filter(|_| error.path().iter().next().is_some())
        {
            Some((_, wanted)) => {
                format!("{}: `{}` must be {wanted}", at(error.inner()), error.path())
            }
            None => format!(
                r#"{}: expected {{"mcpServers": {{...}}}}"#,
                at(error.inner())
            ),
        }
    })?;
    Ok(file.servers)
}

/// The values that went into an entry, so that no error shows them.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn redact(&self, text: &str) -> String {
        // Anything shorter is no key, and would blot out ordinary words.
        let long = self.0.iter().filter(|secret| secret.len() >= 8);
        long.fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

impl Entry {
    /// Replaces `${NAME}` from the environment, else from the stored credentials.
    pub fn resolve(&self, ctx: &Ctx, host: &Host) -> Result<(Self, Secrets), String> {
        let used = RefCell::new(Vec::new());
        let stored = |name: &str| {
            let found = ctx
                .get::<Credentials>()?
                .resolve(&KeyName::try_from(name.to_owned()).ok()?);
            Some(found.ok()??.key.expose_secret().to_owned())
        };
        let lookup = |name: &str| {
            let value = host.var(name).map(str::to_owned).or_else(|| stored(name));
            used.borrow_mut().extend(value.clone());
            value
        };
        let mut entry = self.clone();
        let single = [&mut entry.command, &mut entry.cwd, &mut entry.url]
            .into_iter()
            .flatten();
        for text in single
            .chain(&mut entry.args)
            .chain(entry.env.values_mut())
            .chain(entry.headers.values_mut())
        {
            *text = dsh_config::expand(text, &lookup)?;
        }
        Ok((entry, Secrets(used.take())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_has_its_line_and_none_of_the_text() {
        let check = |text, expected: &str| {
            assert_eq!(parse(Path::new("mcp.json"), text).err().unwrap(), expected)
        };
        check(
            "{\"mcpServers\": {\n\"a\": {},\n}}",
            "mcp.json:3: key must be a string at line 3 column 1",
        );
        check(
            "{\"mcpServers\": {\"a\":\n{\"headers\": \"Bearer sk-1\"}}}",
            "mcp.json:2: `mcpServers.a.headers` must be a map at line 2 column 25",
        );
        check(
            "{\"servers\": {}}",
            r#"mcp.json:1: expected {"mcpServers": {...}}"#,
        );
    }
}
