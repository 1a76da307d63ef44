//! What each session may touch.
//!
//! [`Sandbox::policy`] makes a session's [`Policy`] from its log and the config; the world enforces
//! it. A person widens it with `/permission` and `/allow`, and the model can only ask, one call at
//! a time, through an [`Escalation`]. The model is told the policy as runtime context.

mod breach;
mod commands;
mod config;
mod context;
mod escalation;
mod record;
pub mod try_out;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_agent::event::Created;
use dsh_agent::{Agent, Prompt, agent_events};
use dsh_config::Layers;
use dsh_interaction::{ApprovalPolicy, Commands, Notice};
use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result, Serial, Service};
use dsh_world::{Fs, Mode, Policy, Processes, Remote};

pub use config::Config;
pub use escalation::{Escalation, denial_note, final_denial_note};
use record::WentRemote;
pub use record::{Permissions, preset, vocabulary};

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Sandbox>();
}

/// The source of every session's policy.
pub struct Sandbox {
    ctx: Ctx,
    host: Arc<Host>,
    config: Config,
    /// What `$DSH_PERMISSION_MODE` or the config asks for in new sessions.
    default_mode: Option<Mode>,
}

/// A person is about to change an agent's mode. A listener refuses by answering with the reason,
/// as one that holds a terminal opened under the present mode should.
pub struct ModeChanging {
    pub agent: Arc<Agent>,
}

agent_events!(ModeChanging = "sandbox/mode-changing");

impl Serial for ModeChanging {
    type Output = String;
}

impl Sandbox {
    /// The policy that an agent works under now.
    pub fn policy(&self, agent: &Agent) -> Policy {
        let mut policy = self.base(agent.cwd());
        agent.session.read(|logged: &Permissions| {
            policy.mode = logged.mode.unwrap_or(policy.mode);
            policy.grants.clone_from(&logged.grants);
        });
        // Its own log is no secret from it.
        policy.shown.extend(
            agent
                .session
                .path()
                .and_then(|log| Some(log.parent()?.to_owned())),
        );
        policy
    }

    /// The policy that a new session in `cwd` would get.
    pub async fn policy_in(&self, cwd: &Path) -> Result<Policy> {
        let mut policy = self.base(cwd);
        for folder in &self.config.add_dirs {
            policy
                .grants
                .push(self.locate(&policy.workspace, folder).await?);
        }
        Ok(policy)
    }

    fn base(&self, cwd: &Path) -> Policy {
        let Config {
            mode,
            network,
            hidden,
            extra_hidden,
            shown,
            protected,
            ..
        } = &self.config;
        let workspace = self
            .ctx
            .get::<Remote>()
            .map_or_else(|| cwd.to_owned(), |it| it.workspace.clone());
        let usual = || {
            if self.is_too_wide(&workspace) {
                Mode::ReadOnly
            } else {
                Mode::WorkspaceWrite
            }
        };
        Policy {
            mode: mode.or(self.default_mode).unwrap_or_else(usual),
            workspace,
            network: *network,
            grants: Vec::new(),
            hidden: [&hidden[..], extra_hidden].concat(),
            shown: shown.clone(),
            protected: config::PROJECT_CONFIG
                .map(PathBuf::from)
                .into_iter()
                .chain(protected.clone())
                .collect(),
        }
    }

    /// Nobody who starts in their home, or above it, means to put all of it at stake.
    fn is_too_wide(&self, workspace: &Path) -> bool {
        match self.ctx.get::<Remote>() {
            Some(remote) => remote.home.starts_with(workspace),
            None => dsh_world::real_path(&self.host.user_home).starts_with(workspace),
        }
    }

    /// The real path of something to grant. A link that is changed later does not move the grant.
    async fn locate(&self, workspace: &Path, path: &Path) -> Result<PathBuf> {
        let fs = self
            .ctx
            .get::<dyn Fs>()
            .ok_or("no row provides the file system")?;
        let found = fs.stat(&Policy::trusted(workspace), path).await;
        Ok(found
            .map_err(|error| format!("cannot grant access to {}: {error}", path.display()))?
            .real)
    }

    /// Keeps a session that is resumed from going on, unnoticed, with another machine's files.
    fn settle_machine(&self, agent: &Agent) -> Result {
        let (is_new, logged) = agent
            .session
            .read(|it: &Permissions| (it.mode.is_none(), it.remote.clone()));
        match (logged, self.ctx.get::<Remote>().as_deref()) {
            (None, Some(remote)) if is_new => {
                let Remote {
                    name, workspace, ..
                } = remote.clone();
                agent.session.append(WentRemote { name, workspace })?;
                Ok(())
            }
            (None, Some(_)) => Err(
                "this session works on this machine; leave out --remote, or start a new one".into(),
            ),
            (Some(name), None) => Err(format!(
                "this session works on {name}; pass --remote again to go on with it"
            )
            .into()),
            (None, None) | (Some(_), Some(_)) => Ok(()),
        }
    }

    /// Logs the permissions that an agent starts with, where they differ from those in its log.
    async fn set_up(&self, agent: &Agent) -> Result {
        self.settle_machine(agent)?;
        if let Some(parent) = agent.parent() {
            let Policy { mode, grants, .. } = self.policy(&parent);
            record::set(&agent.session, mode, ApprovalPolicy::Never)?;
            return Ok(record::grant(&agent.session, grants)?);
        }
        let fresh = self.policy_in(agent.cwd()).await?;
        let is_new = agent
            .session
            .read(|logged: &Permissions| logged.mode.is_none());
        if is_new || self.config.mode.is_some() {
            record::choose(&agent.session, fresh.mode)?;
        }
        record::grant(&agent.session, fresh.grants)?;

        if is_new
            && self.config.mode.or(self.default_mode).is_none()
            && fresh.mode == Mode::ReadOnly
        {
            let advice = "Start dsh in a project's folder, or use --permission workspace-write";
            Notice::warn(
                &self.ctx,
                format!(
                    "Read-only, because {} holds all your files. {advice}.",
                    fresh.workspace.display()
                ),
            );
        }
        if self.policy(agent).mode == Mode::DangerFullAccess {
            if !self.config.network {
                Notice::warn(
                    &self.ctx,
                    "Commands keep the network, because danger-full-access has no sandbox.",
                );
            }
        } else if let Some(processes) = self.ctx.get::<dyn Processes>()
            && let Err(error) = processes.check().await
        {
            Notice::warn(&self.ctx, error.to_string());
        }
        Ok(())
    }
}

impl Service for Sandbox {
    const NAME: &'static str = "sandbox";
}

impl Plugin for Sandbox {
    const NAME: &'static str = "sandbox-policy";
    const INJECT: &'static [&'static str] =
        &[Host::NAME, Prompt::NAME, <Commands as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, mut config: Config) -> Result {
        let host = ctx.require::<Host>()?;
        let layers = ctx.get::<Layers>().map(|layers| layers.source.files());
        config.protect_own(&host.home, layers.unwrap_or_default());
        let from_env = host.var("DSH_PERMISSION_MODE").map(str::parse).transpose();
        let default_mode = from_env
            .map_err(|error| format!("DSH_PERMISSION_MODE: {error}"))?
            .or(config.default_mode);
        let sandbox = Arc::new(Self {
            ctx: ctx.clone(),
            host,
            config,
            default_mode,
        });
        ctx.provide(sandbox.clone())?;
        context::register(&ctx, &sandbox)?;
        commands::register(&ctx, &sandbox)?;
        breach::register(&ctx)?;
        ctx.first().on_serial(move |created: Arc<Created>| {
            let sandbox = sandbox.clone();
            async move { sandbox.set_up(&created.agent).await.map(|()| None) }
        })?;
        Ok(())
    }
}
