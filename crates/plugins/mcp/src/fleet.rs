//! The servers of one session.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Effect, Result};
use parking_lot::Mutex;

use crate::{
    entry::{self, Entry, Origin},
    server::{Plan, Server, State},
    service::Mcp,
};

pub struct Fleet {
    ctx: Ctx,
    cwd: PathBuf,
    mcp: Arc<Mcp>,
    members: Mutex<BTreeMap<String, (Arc<Server>, Effect)>>,
    /// Files that were not loaded, and why.
    problems: Mutex<Vec<String>>,
}

impl Fleet {
    /// Starts the servers that are configured for a folder. They end with `ctx`.
    pub fn start(ctx: &Ctx, mcp: &Arc<Mcp>, cwd: &Path) -> Self {
        let fleet = Self {
            ctx: ctx.clone(),
            cwd: cwd.into(),
            mcp: mcp.clone(),
            members: Mutex::default(),
            problems: Mutex::default(),
        };
        fleet.reload();
        fleet
    }

    /// Reads the files again. Servers that are connected and unchanged run on.
    pub fn reload(&self) {
        let mut plans = self.read_plans();
        let mut members = self.members.lock();
        members.retain(|name, (server, effect)| {
            let healthy = matches!(
                server.standing().state,
                State::Starting | State::Connected(_)
            );
            if server.plan.origin == Origin::Editor {
                plans.insert(name.clone(), server.plan.clone());
            }
            let keep = healthy && plans.get(name) == Some(&server.plan);
            if keep {
                plans.remove(name);
            } else {
                self.retire(effect.clone());
            }
            keep
        });
        drop(members);
        // It fails only if the session is ending.
        _ = plans
            .into_iter()
            .try_for_each(|(name, plan)| self.add(name, plan));
    }

    /// Adds a server that the editor gave.
    pub fn attach(&self, name: &str, entry: Entry) -> Result {
        self.add(
            name.into(),
            Plan {
                entry,
                origin: Origin::Editor,
                folder: self.cwd.clone(),
            },
        )
    }

    /// Its servers, by name.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.members
            .lock()
            .values()
            .map(|(server, _)| server.clone())
            .collect()
    }

    /// Waits for the servers that are still starting, each until it is `startupWaitMs` old.
    pub async fn settled(&self) {
        let wait = Duration::from_millis(self.mcp.config.startup_wait_ms.into());
        for server in self.servers() {
            if let Some(left) = wait.checked_sub(server.started.elapsed())
                && tokio::time::timeout(left, server.settled()).await.is_err()
            {
                Notice::warn(
                    &self.ctx,
                    format!(
                        "MCP server {} is slow to start; going on without it for now",
                        server.name
                    ),
                );
            }
        }
    }

    /// One line for each server, and for each file that was not loaded.
    pub fn report(&self) -> String {
        let line = |server: &Arc<Server>| {
            format!(
                "{} ({}): {}",
                dsh_text::one_line(&server.name),
                server.plan.origin,
                server.standing()
            )
        };
        let mut lines = Vec::from_iter(self.servers().iter().map(line));
        lines.extend(self.problems.lock().iter().cloned());
        let project = self.mcp.trust.project(&self.cwd);
        lines.extend(
            project
                .warning()
                .filter(|_| project.root.join(dsh_trust::MCP).exists()),
        );
        if lines.is_empty() {
            return "No MCP servers. Add one with `dsh mcp add`.".into();
        }
        lines.join("\n")
    }

    /// Whether every file loaded and every server is connected.
    pub fn is_healthy(&self) -> bool {
        self.problems.lock().is_empty()
            && self
                .servers()
                .iter()
                .all(|it| matches!(it.standing().state, State::Connected(_)))
    }

    fn add(&self, name: String, plan: Plan) -> Result {
        let member = Server::start(&self.ctx, &self.mcp, name.clone(), plan)?;
        if let Some((_, hidden)) = self.members.lock().insert(name, member) {
            self.retire(hidden);
        }
        Ok(())
    }

    fn retire(&self, server: Effect) {
        _ = self.ctx.spawn(async move { server.dispose().await });
    }

    fn read_plans(&self) -> BTreeMap<String, Plan> {
        let (own, project) = (
            entry::user_file(&self.mcp.host),
            self.mcp.trust.project(&self.cwd),
        );
        let text = dsh_config::read_text(&own).map_err(|error| error.to_string());
        let mut files = vec![(
            Origin::User,
            &self.cwd,
            text.and_then(|text| entry::parse(&own, &text.unwrap_or_default())),
        )];
        if let Some((path, bytes)) = project.file(dsh_trust::MCP) {
            let text = dsh_config::decode_text(&path, bytes).map_err(|error| error.to_string());
            // Trust covers the scripts that it names from the root, so that is where they start.
            files.push((
                Origin::Project,
                &project.root,
                text.and_then(|text| entry::parse(&path, text)),
            ));
        }
        let (mut plans, mut problems) = (BTreeMap::new(), Vec::new());
        for (origin, folder, entries) in files {
            match entries {
                Ok(entries) => plans.extend(entries.into_iter().map(|(name, entry)| {
                    (
                        name,
                        Plan {
                            entry,
                            origin,
                            folder: folder.clone(),
                        },
                    )
                })),
                Err(why) => problems.push(format!(
                    "no MCP servers were loaded from {}",
                    dsh_text::one_line(&why)
                )),
            }
        }
        problems
            .iter()
            .for_each(|problem| Notice::warn(&self.ctx, problem));
        *self.problems.lock() = problems;
        plans.retain(|_, plan| !plan.entry.disabled);
        plans
    }
}
