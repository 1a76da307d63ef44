use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_agent::Agent;
use dsh_config::{MAX_TEXT_BYTES, TextError, decode_lossily, read_bytes};
use dsh_interaction::Warnings;
use dsh_runtime::{Ctx, Host, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_world::{
    Fs, FsError, Policy,
    fs::{Contents, FileKind},
};

/// Whose a file is, which decides how it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// On this machine, and put there by the user.
    User,
    /// In the world and under the agent's policy, since it may be a link to a secret.
    Project,
}

/// Reads the text files that steer an agent.
pub(crate) struct Files {
    pub host: Arc<Host>,
    pub warnings: Warnings,
    fs: Arc<dyn Fs>,
    sandbox: Arc<Sandbox>,
}

impl Files {
    pub const HOST: &str = Host::NAME;
    pub const FS: &str = <dyn Fs>::NAME;
    pub const SANDBOX: &str = <Sandbox as Service>::NAME;

    pub fn new(ctx: &Ctx) -> Result<Self> {
        Ok(Self {
            host: ctx.require()?,
            warnings: Warnings::new(ctx),
            fs: ctx.require()?,
            sandbox: ctx.require()?,
        })
    }

    /// The nearest folder with a `.git`, else the agent's own.
    pub async fn project_root(&self, agent: &Agent) -> PathBuf {
        let workspace = self.workspace(agent);
        let marks = workspace.ancestors().map(|folder| folder.join(".git"));
        let marks = self.existing(marks.collect()).await;
        let root = marks.first().and_then(|mark| mark.parent());
        root.map_or(workspace, Path::to_path_buf)
    }

    /// Those of the project's `paths` that exist. Most do not, so they are tried in one trip, and
    /// without the cost of working out the agent's policy.
    pub async fn existing(&self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let (policy, root) = (Policy::trusted("/"), Path::new("/"));
        self.fs
            .existing(&policy, root, paths)
            .await
            .unwrap_or_default()
    }

    /// The agent's folder as the world knows it, which may be on another machine.
    pub fn workspace(&self, agent: &Agent) -> PathBuf {
        self.sandbox.policy(agent).workspace
    }

    /// A folder's names in order, each with whether it is a folder. One that cannot be read has none.
    pub async fn list(&self, agent: &Agent, owner: Owner, folder: &Path) -> Vec<(String, bool)> {
        match owner {
            Owner::Project => {
                let entries = self
                    .fs
                    .list(&self.sandbox.policy(agent), folder)
                    .await
                    .unwrap_or_default();
                entries
                    .into_iter()
                    .map(|entry| (entry.name, entry.kind == FileKind::Dir))
                    .collect()
            }
            Owner::User => {
                let entries = folder.read_dir().into_iter().flatten().flatten();
                let mut names = Vec::from_iter(entries.map(|it| {
                    (
                        it.file_name().to_string_lossy().into_owned(),
                        it.path().is_dir(),
                    )
                }));
                names.sort();
                names
            }
        }
    }

    /// A file's text, without a BOM or carriage returns; `None` if it is not there.
    pub async fn read(&self, agent: &Agent, owner: Owner, path: &Path) -> Result<Option<String>> {
        let mut texts = self.read_each(agent, owner, &[path.into()]).await;
        texts.pop().ok_or("it was not read")?
    }

    /// The same for each of `paths`, in one trip.
    pub async fn read_each(
        &self,
        agent: &Agent,
        owner: Owner,
        paths: &[PathBuf],
    ) -> Vec<Result<Option<String>>> {
        let files = match owner {
            Owner::User => Vec::from_iter(
                paths
                    .iter()
                    .map(|it| Ok(read_bytes(it).map_err(|error| error.fault)?)),
            ),
            Owner::Project => {
                let (policy, limit) = (self.sandbox.policy(agent), MAX_TEXT_BYTES + 1);
                let files = self
                    .fs
                    .read_each(&policy, Path::new("."), paths.into(), limit)
                    .await;
                let files = files.unwrap_or_else(|error| vec![Err(error); paths.len()]);
                let bytes = |file: Result<Contents, _>| match file {
                    Err(FsError::NotFound(_)) => Ok(None),
                    file => Ok(Some(file?.bytes.into())),
                };
                files.into_iter().map(bytes).collect()
            }
        };
        let text = |(path, bytes): (&PathBuf, Result<Option<Vec<u8>>>)| {
            bytes?.map(|it| self.text(path, &it)).transpose()
        };
        paths.iter().zip(files).map(text).collect()
    }

    fn text(&self, path: &Path, bytes: &[u8]) -> Result<String> {
        let warn = |stray: TextError| self.warnings.once(&stray.to_string());
        let text = decode_lossily(path, bytes, warn).map_err(|error| error.fault)?;
        Ok(text.trim().replace("\r\n", "\n").replace('\r', "\n"))
    }
}
