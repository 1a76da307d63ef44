//! Which server takes a file, and starting it when it is first needed.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_agent::Agent;
use dsh_runtime::{Ctx, Result};
use dsh_sandbox::Sandbox;
use dsh_world::{Command, Fs, Io, Policy, Processes, file_text};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::{
    LspError, ServerConfig,
    server::{Server, Source, uri},
};

const MAX_SOURCE_BYTES: u64 = 4_000_000;

type Slot = Arc<Mutex<Option<Server>>>;

/// One server of each kind for each workspace, which its agents take turns to use.
pub struct Servers {
    ctx: Ctx,
    fs: Arc<dyn Fs>,
    processes: Arc<dyn Processes>,
    sandbox: Arc<Sandbox>,
    configs: BTreeMap<String, ServerConfig>,
    running: parking_lot::Mutex<HashMap<(String, PathBuf), Slot>>,
}

/// A file, and the server that takes it.
pub struct Subject<'a> {
    pub name: &'a str,
    config: &'a ServerConfig,
    pub policy: Policy,
    pub source: Source<'a>,
}

impl Servers {
    pub fn new(ctx: &Ctx, configs: BTreeMap<String, ServerConfig>) -> Result<Self> {
        let (fs, processes, sandbox) = (ctx.require()?, ctx.require()?, ctx.require()?);
        Ok(Self {
            ctx: ctx.clone(),
            fs,
            processes,
            sandbox,
            configs,
            running: Default::default(),
        })
    }

    /// Every extension that some server takes, without its dot.
    pub fn extensions(&self) -> impl Iterator<Item = &str> {
        self.configs
            .values()
            .flat_map(|config| config.extension_to_language.keys())
            .map(|key| key.trim_start_matches('.'))
    }

    /// Reads a file that some server takes.
    pub async fn subject(&self, agent: &Agent, path: &Path) -> Result<Subject<'_>, LspError> {
        let extension = path.extension().unwrap_or_default();
        let taker = self.configs.iter().find_map(|(name, config)| {
            let mut languages = config.extension_to_language.iter();
            let (_, language) = languages
                .find(|(key, _)| extension.eq_ignore_ascii_case(key.trim_start_matches('.')))?;
            Some((name, config, language))
        });
        let (name, config, language) =
            taker.ok_or_else(|| LspError::NoServer(path.display().to_string()))?;
        // What is shown to one session alone would keep its subagents from sharing the server.
        let policy = Policy {
            shown: Vec::new(),
            ..self.sandbox.policy(agent)
        };
        let file = self.fs.read(&policy, path, MAX_SOURCE_BYTES).await?;
        if !file.real.starts_with(&policy.workspace) {
            return Err(LspError::Outside);
        } else if file.truncated {
            return Err(LspError::TooLarge);
        }
        let text = without_bom(&file_text(&file.bytes)).into();
        Ok(Subject {
            name,
            config,
            policy,
            source: Source {
                uri: uri(&file.real)?,
                language,
                text,
            },
        })
    }

    /// The subject's server, started afresh if it has gone or the policy has changed.
    pub async fn borrow(
        &self,
        subject: &Subject<'_>,
    ) -> Result<OwnedMappedMutexGuard<Option<Server>, Server>, LspError> {
        let Subject {
            name,
            config,
            policy,
            ..
        } = subject;
        let slot = self
            .running
            .lock()
            .entry((name.to_string(), policy.workspace.clone()))
            .or_default()
            .clone();
        let mut slot = slot.lock_owned().await;
        let server = match slot
            .take()
            .filter(|server| server.policy == *policy && !server.connection.has_ended())
        {
            Some(server) => server,
            None => {
                let command = Command::new(
                    [&config.command].into_iter().chain(&config.args),
                    policy.clone(),
                );
                let command = config
                    .env
                    .iter()
                    .fold(command, |command, (name, value)| command.env(name, value));
                let child = self.processes.spawn(command, Io::Pipes).await;
                Server::greet(
                    &self.ctx,
                    child.map_err(|error| LspError::NotStarted(error.to_string()))?,
                    config,
                    policy.clone(),
                )?
            }
        };
        Ok(OwnedMutexGuard::map(slot, |slot| slot.insert(server)))
    }
}

/// Editors leave it out, and columns are counted without it.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}
