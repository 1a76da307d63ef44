//! `AGENTS.md` and its kin: finding them, and noticing when they change.

mod message;

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_agent::{Agent, PerAgent, event::PreStep};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_session::Surface;
use dsh_tools::event::FileUsed;
use schemars::JsonSchema;
use serde::Deserialize;

use self::message::{File, Told};
use crate::files::{Files, Owner};

const NAMES: [&str; 4] = [
    "AGENTS.md",
    "CLAUDE.md",
    "AGENTS.local.md",
    "CLAUDE.local.md",
];

/// Gives the model the user's and the project's `AGENTS.md` and `CLAUDE.md` files.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    /// The most instruction text in one message. The broadest files are left out first.
    max_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_bytes: 65_536 }
    }
}

pub(crate) struct Instructions {
    config: Config,
    files: Files,
    states: PerAgent<tokio::sync::Mutex<State>>,
}

#[derive(Clone, Default)]
struct State {
    workspace: PathBuf,
    /// From the project's root to the agent's folder, and on to the files that it has used.
    folders: BTreeSet<PathBuf>,
    /// The folders that were searched in this turn.
    searched: HashSet<PathBuf>,
    /// The project's files, broadest first: each with its folder and its rank in [`NAMES`].
    found: BTreeSet<(PathBuf, usize, PathBuf)>,
    own: Option<PathBuf>,
    /// What the files said at the last step.
    loaded: Arc<[File]>,
}

impl Plugin for Instructions {
    const NAME: &'static str = "agent-instructions";
    const INJECT: &'static [&'static str] = &[Files::HOST, Files::FS, Files::SANDBOX];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let files = Files::new(&ctx)?;
        let this = Arc::new(Self {
            config,
            files,
            states: PerAgent::default(),
        });
        let states = this.states.clone();
        ctx.around(move |event: FileUsed, next| {
            let state = states.get(&event.call.agent);
            async move {
                state.lock().await.used(&event.path);
                next.run(event).await
            }
        })?;
        ctx.around(move |event: PreStep, next| {
            let (this, agent, is_first) = (this.clone(), event.agent.clone(), event.at.step == 1);
            async move {
                Ok(next
                    .run(event)
                    .await?
                    .with(this.news(&agent, is_first).await))
            }
        })?;
        Ok(())
    }
}

impl State {
    fn used(&mut self, file: &Path) {
        self.folders.extend(
            file.ancestors()
                .skip(1)
                .take_while(|folder| folder.starts_with(&self.workspace))
                .map(Path::to_path_buf),
        );
        if let Some((folder, name)) = file.parent().zip(file.file_name())
            && rank(&name.to_string_lossy()).is_some()
        {
            self.searched.remove(folder);
        }
    }
}

impl Instructions {
    /// Known files are read again at each step; folders are searched for new ones once a turn.
    async fn news(&self, agent: &Agent, is_first_step: bool) -> Option<Arc<Message>> {
        let state = self.states.get(agent);
        let mut state = state.lock().await;
        let told = agent
            .session
            .read(|surface: &Surface| Told::by(surface.messages()));
        // A subagent starts with its parent's view, and looks for itself from its second step.
        if let Some(parent) = agent.parent().filter(|_| state.folders.is_empty()) {
            *state = self.states.get(&parent).lock().await.clone();
            state.searched.clear();
            if !state.folders.is_empty() {
                return told.update(&state.loaded, self.config.max_bytes);
            }
        }
        if state.folders.is_empty() {
            let root = self.files.project_root(agent).await;
            state.workspace = self.files.workspace(agent);
            state.folders = state
                .workspace
                .ancestors()
                .take_while(|it| it.starts_with(&root))
                .map(Path::to_path_buf)
                .collect();
            // After a resume, the deeper files that the model was told of still apply.
            told.paths()
                .filter(|path| !path.starts_with(&self.files.host.home))
                .for_each(|path| state.used(path));
        }
        if is_first_step {
            state.searched.clear();
            let home = &self.files.host.home;
            let names = self.files.list(agent, Owner::User, home).await;
            state.own = names
                .into_iter()
                .find(|(name, _)| rank(name) == Some(0))
                .map(|(name, _)| home.join(name));
        }
        self.search(agent, &mut state).await;
        state.loaded = self.load(agent, &state).await.into();
        told.update(&state.loaded, self.config.max_bytes)
    }

    async fn search(
        &self,
        agent: &Agent,
        State {
            folders,
            searched,
            found,
            ..
        }: &mut State,
    ) {
        for folder in folders.iter() {
            if searched.insert(folder.clone()) {
                let names = self.files.list(agent, Owner::Project, folder).await;
                let files = names.into_iter().filter(|(_, is_folder)| !is_folder);
                found.extend(files.filter_map(|(name, _)| {
                    Some((folder.clone(), rank(&name)?, folder.join(name)))
                }));
            }
        }
    }

    async fn load(&self, agent: &Agent, state: &State) -> Vec<File> {
        let mut paths = Vec::from_iter(state.own.iter().map(|path| (Owner::User, path)));
        paths.extend(state.found.iter().map(|(.., path)| (Owner::Project, path)));
        let mut files = Vec::<File>::new();
        for (owner, path) in paths {
            match self.files.read(agent, owner, path).await {
                Ok(text) => {
                    let is_new = |text: &String| {
                        !text.is_empty()
                            && !files
                                .iter()
                                .any(|it| it.text == *text && it.path.parent() == path.parent())
                    };
                    let file = text.filter(is_new).map(|text| File {
                        path: path.clone(),
                        text,
                    });
                    files.extend(file);
                }
                Err(why) => self
                    .files
                    .warnings
                    .once(&format!("{} was not loaded: {why}", path.display())),
            }
        }
        files
    }
}

fn rank(name: &str) -> Option<usize> {
    NAMES
        .iter()
        .position(|known| known.eq_ignore_ascii_case(name))
}
