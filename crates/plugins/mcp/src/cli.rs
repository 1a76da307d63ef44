//! `dsh mcp`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use dsh_frontend::{CancellationToken, Exit, Usage};
use dsh_runtime::{Ctx, Result};
use serde_json::{Map, Value, json};

use crate::{
    entry::{self, Entry},
    fleet::Fleet,
    service::Mcp,
};

/// Add, list or remove MCP servers
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add a server: `add NAME URL`, or `add NAME -- COMMAND [ARG]...`
    Add(Add),
    /// Start each server, and say whether it works
    List,
    /// Remove a server
    Remove {
        name: String,
        /// From this project's .mcp.json instead of your own file
        #[arg(long)]
        project: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Add {
    /// Up to 32 letters, digits, `_` or `-`
    name: String,
    /// Its address, or its command and arguments
    #[arg(required = true, value_name = "URL|COMMAND")]
    target: Vec<String>,
    /// A variable for the command, as NAME=VALUE; the value may be '${KEY_NAME}'
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the address, as in 'Authorization: Bearer ${KEY_NAME}'
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// To this project's .mcp.json instead of your own file
    #[arg(long)]
    project: bool,
}

impl Args {
    /// Runs `dsh mcp`.
    pub async fn run(self, ctx: &Ctx, stop: CancellationToken) -> Result<Exit> {
        let mcp = ctx.get::<Mcp>().ok_or("the `mcp` row is disabled")?;
        let file = |project| match project {
            true => mcp.trust.project(&mcp.host.cwd).root.join(dsh_trust::MCP),
            false => entry::user_file(&mcp.host),
        };
        let (text, exit) = match self.action {
            Action::List => {
                let fleet = Fleet::start(ctx, &mcp, &mcp.host.cwd);
                stop.run_until_cancelled(fleet.settled()).await;
                (
                    fleet.report(),
                    if fleet.is_healthy() {
                        Exit::DONE
                    } else {
                        Exit::FAILED
                    },
                )
            }
            Action::Add(add) => {
                let (path, entry, name) = (file(add.project), add.entry()?, &add.name);
                edit(&path, |servers| {
                    match servers.insert(name.clone(), json!(entry)) {
                        Some(_) => Err(format!(
                            "{} already has a server `{name}`; remove it first",
                            path.display()
                        )),
                        None => Ok(()),
                    }
                })?;
                let next = if add.project {
                    "Run `dsh trust` to let it load."
                } else {
                    "`dsh mcp list` tries it."
                };
                (
                    format!("Added {name} to {}. {next}", path.display()),
                    Exit::DONE,
                )
            }
            Action::Remove { name, project } => {
                let path = file(project);
                let missing = || {
                    format!(
                        "{} has no server `{name}`; `dsh mcp list` shows where each is from",
                        path.display()
                    )
                };
                edit(&path, |servers| {
                    servers.shift_remove(&name).map(drop).ok_or_else(missing)
                })?;
                (
                    format!("Removed {name} from {}.", path.display()),
                    Exit::DONE,
                )
            }
        };
        writeln!(io::stdout(), "{}", dsh_text::clean(&text))?;
        Ok(exit)
    }
}

impl Add {
    fn entry(&self) -> Result<Entry, Usage> {
        let refuse = |why: &str| Err(Usage(why.into()));
        if !(1..=32).contains(&self.name.len())
            || !self
                .name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
        {
            return refuse("a server's name is 1 to 32 letters, digits, `_` or `-`");
        }
        // What was typed is not repeated, since it may be a key.
        let pairs = |given: &[String], mark: char| {
            let split = |pair: &String| {
                pair.split_once(mark)
                    .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
            };
            given
                .iter()
                .map(split)
                .collect::<Option<_>>()
                .ok_or_else(|| Usage(format!("write it as NAME{mark}VALUE")))
        };
        let entry = Entry {
            env: pairs(&self.env, '=')?,
            headers: pairs(&self.header, ':')?,
            ..Entry::default()
        };
        let is_literal_key = |(name, value): (&String, &String)| {
            ["auth", "key", "token", "secret", "cookie"]
                .iter()
                .any(|word| name.to_lowercase().contains(word))
                && !value.contains("${")
        };
        let (first, args) = self.target.split_first().expect("clap requires a target");
        let is_url = first.starts_with("http://") || first.starts_with("https://");
        match is_url {
            _ if entry.headers.iter().any(is_literal_key) => refuse(
                "give the key by name, in single quotes, as in -H 'Authorization: Bearer ${MY_TOKEN}'; then set MY_TOKEN",
            ),
            true if args.is_empty() && entry.env.is_empty() => Ok(Entry {
                kind: Some("http".into()),
                url: Some(first.clone()),
                ..entry
            }),
            true => refuse("an address takes no arguments and no --env"),
            false if entry.headers.is_empty() => Ok(Entry {
                command: Some(first.clone()),
                args: args.to_vec(),
                ..entry
            }),
            false => refuse("--header is for an address that starts with http:// or https://"),
        }
    }
}

/// Changes a file's servers and keeps all else. A file that does not parse is left alone.
fn edit(path: &Path, change: impl FnOnce(&mut Map<String, Value>) -> Result<(), String>) -> Result {
    let path = path.canonicalize().unwrap_or_else(|_| PathBuf::from(path));
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    let lock = fs::File::open(&folder)?;
    lock.lock()?;
    let text = dsh_config::read_text(&path)?.unwrap_or_default();
    entry::parse(&path, &text).map_err(Usage)?;
    let mut file: Map<String, Value> = match text.trim() {
        "" => Map::new(),
        text => serde_json::from_str(text)?,
    };
    let servers = file.entry("mcpServers").or_insert_with(|| json!({}));
    change(servers.as_object_mut().expect("the file was checked")).map_err(Usage)?;
    Ok(dsh_config::replace_text(
        &path,
        &format!("{:#}\n", Value::from(file)),
    )?)
}
