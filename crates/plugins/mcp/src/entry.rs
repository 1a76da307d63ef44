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

/// Programs that look in their folder first, for packages or for the registry to fetch them from.
const LAUNCHERS: &[&str] = &[
    "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "uv", "uvx", "pipx",
];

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

/// The values that went into an entry, which its server may echo.
#[derive(Default)]
pub struct Secrets {
    all: Vec<String>,
    /// Those that are surely keys.
    keys: Vec<String>,
}

impl Secrets {
    /// For an error, which can spare any of them.
    pub fn redact(&self, text: &str) -> String {
        // Anything shorter is no key, and would blot out ordinary words.
        blot(text, self.all.iter().filter(|secret| secret.len() >= 8))
    }

    /// For a result, where a name, a path or a password such as `postgres` must stay as it is.
    pub fn redact_keys(&self, text: &str) -> String {
        let is_opaque = |key: &&String| key.len() >= 16 && !key.starts_with('/');
        blot(text, self.keys.iter().filter(is_opaque))
    }
}

fn blot<'a>(text: &str, secrets: impl Iterator<Item = &'a String>) -> String {
    secrets.fold(text.into(), |text, secret| text.replace(secret, "***"))
}

impl Entry {
    /// Whether its command would run code, or take settings, from whatever folder it starts in.
    pub fn trusts_its_folder(&self) -> bool {
        let command = self.command.as_deref().unwrap_or_default();
        let program = command.rsplit('/').next().unwrap_or(command);
        let has_no_script = || self.args.iter().any(|arg| arg == "-m" || arg == "-c");
        LAUNCHERS.contains(&program) || program.starts_with("python") && has_no_script()
    }

    /// Makes arguments such as `.` and `./docs` mean the same wherever the command starts.
    pub fn anchor_paths(&mut self, folder: &Path) {
        for arg in &mut self.args {
            if matches!(arg.split('/').next(), Some("." | "..")) {
                let path = PathBuf::from_iter(folder.join(&arg).components());
                *arg = path.to_string_lossy().into();
            }
        }
    }

    /// Replaces `${NAME}` from the environment, else from the stored credentials.
    pub fn resolve(&self, ctx: &Ctx, host: &Host) -> Result<(Self, Secrets), String> {
        let used = RefCell::new(Secrets::default());
        let stored = |name: &str| {
            let found = ctx
                .get::<Credentials>()?
                .resolve(&KeyName::try_from(name.to_owned()).ok()?);
            Some(found.ok()??.key.expose_secret().to_owned())
        };
        let lookup = |name: &str| {
            let value = host.var(name).map(str::to_owned).or_else(|| stored(name))?;
            let mut used = used.borrow_mut();
            used.all.push(value.clone());
            if dsh_world::scrubbed(host, &[]).all(|(public, _)| public != name) {
                used.keys.push(value.clone());
            }
            Some(value)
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
        Ok((entry, used.take()))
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
