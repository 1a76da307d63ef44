//! Config rows that name a `.js` file.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_agent::{CancellationToken, Prompt, event::SessionStarted};
use dsh_config::Watch;
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Definition, Host, Result, Service, State};
use dsh_tools::Tools;
use dsh_trust::{Project, Status, Trust};
use parking_lot::Mutex;
use serde_json::Value;

use crate::plugin::{Running, Source};

/// The plugin in a file. It is loaded again whenever the file is saved.
pub fn load(path: &Path) -> Definition {
    let inject = [
        Host::NAME,
        Trust::NAME,
        <Tools as Service>::NAME,
        Prompt::NAME,
    ];
    let (name, path) = (path.to_string_lossy().into_owned(), path.to_owned());
    Definition::from_fn(name, inject.map(Into::into).into(), move |ctx, config| {
        let path = path.clone();
        async move {
            let (trust, host) = (ctx.require()?, ctx.require()?);
            File {
                ctx,
                trust,
                host,
                path,
                config,
            }
            .mount()
            .await
        }
    })
}

struct File {
    ctx: Ctx,
    trust: Arc<Trust>,
    host: Arc<Host>,
    path: PathBuf,
    config: Value,
}

type Current = Arc<Mutex<Running>>;

impl File {
    async fn mount(self) -> Result {
        let watch = self.watch();
        let source = self.read()?;
        let current = Arc::new(Mutex::new(self.start(&source).await?));
        // By now every row has had its chance to provide what this one waits for.
        let (ctx, name, running) = (self.ctx.clone(), source.name.clone(), current.clone());
        self.ctx.on(move |event: &SessionStarted| {
            let state = running.lock().state();
            if event.agent.is_root() && matches!(state, State::Pending(_) | State::Failed(_)) {
                Notice::warn(&ctx, format!("plugin {name} is not running: {state}"));
            }
        })?;
        self.ctx
            .clone()
            .spawn(self.follow(watch, source, current))?;
        Ok(())
    }

    async fn follow(self, mut watch: Option<Watch>, mut source: Source, current: Current) {
        while let Some(edit) = watch {
            edit.edited().await;
            watch = self.watch();
            match self.reload(&source, &current).await {
                Ok(new) => {
                    source = new;
                    Notice::info(&self.ctx, format!("plugin {} reloaded", source.name));
                }
                Err(why) => Notice::warn(
                    &self.ctx,
                    format!("plugin {} not reloaded: {why}", source.name),
                ),
            }
        }
    }

    /// If the new code does not start, the old code runs again.
    async fn reload(&self, old: &Source, current: &Current) -> Result<Source> {
        let new = self.read()?;
        let before = current.lock().clone();
        before.suspend().await;
        let (running, outcome) = match self.start(&new).await {
            Ok(running) => (running, Ok(new)),
            Err(why) => (self.start(old).await?, Err(why)),
        };
        *current.lock() = running.clone();
        running.succeed(before).await;
        outcome
    }

    async fn start(&self, source: &Source) -> Result<Running> {
        Running::start(
            &self.ctx,
            source,
            self.config.clone(),
            None,
            &CancellationToken::new(),
        )
        .await
    }

    /// Watches the file and, for a project's plugin, the trust that a changed one waits for.
    fn watch(&self) -> Option<Watch> {
        let mut files = vec![self.path.clone()];
        files.extend(self.project().map(|it| self.trust.record_path(&it)));
        let warn = |why: &_| {
            let path = self.path.display();
            Notice::warn(
                &self.ctx,
                format!("{path} cannot be watched, so edits need a restart: {why}"),
            );
        };
        Watch::new(files).inspect_err(warn).ok()
    }

    /// The project whose config names this file, if one does.
    fn project(&self) -> Option<Project> {
        let project = self.trust.project(&self.host.cwd);
        let is_this = |file: &String| project.root.join(file) == self.path;
        project.covered().iter().any(is_this).then_some(project)
    }

    fn read(&self) -> Result<Source> {
        let code = dsh_config::read_text(&self.path)?
            .ok_or_else(|| format!("there is no file {}", self.path.display()))?;
        // The agent can edit a project's plugin, so a changed one waits for the user's trust.
        if self
            .project()
            .is_some_and(|it| it.status != Status::Trusted)
        {
            return Err(dsh_trust::LAPSED.into());
        }
        let name = self
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Ok(Source { name, code })
    }
}
