//! Chooses the backend, and keeps one supervisor for each sandbox in use.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Host};
use dsh_world::{
    Access, Confinement, DenialSigns, Enforcement, Guard, Machine, Mode, Policy, ProcessError,
    Right,
};

use super::caches;
use crate::confine::{Backend, Layout, Runner, own_program};
use crate::supervisor::{Lifetime, Supervisor};
use crate::{Config, SUPERVISOR_ARG};

/// Older supervisors are retired: each lives on only as long as its processes.
const MAX_SUPERVISORS: usize = 16;

pub struct Pool {
    pub ctx: Ctx,
    host: Arc<Host>,
    pub machine: Arc<Machine>,
    pub lifetime: Lifetime,
    config: Config,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Once chosen it stays, so that no later failure can lead to a weaker one.
    backend: Option<Backend>,
    /// The most recently used is last.
    supervisors: Vec<Supervised>,
}

/// A supervisor and the sandbox around it.
#[derive(Clone)]
pub struct Supervised {
    pub supervisor: Arc<Supervisor>,
    pub sandbox: Option<Arc<Sandbox>>,
}

pub struct Sandbox {
    pub backend: Backend,
    pub enforcement: Enforcement,
    pub layout: Layout,
    pub denial_signs: DenialSigns,
}

impl Pool {
    pub fn new(ctx: Ctx, host: Arc<Host>, machine: Arc<Machine>, config: Config) -> Self {
        Self {
            ctx,
            host,
            machine,
            config,
            lifetime: Lifetime::default(),
            state: Default::default(),
        }
    }

    /// The supervisor for `policy`, which allows `access` now. It is started on first use.
    pub async fn get(&self, policy: &Policy, access: &Access) -> Result<Supervised, ProcessError> {
        let layout =
            (policy.mode != Mode::DangerFullAccess).then(|| Layout::new(access, policy.network));
        let mut state = self.state.lock().await;
        state.supervisors.retain(|it| it.supervisor.is_alive());
        let fits = |it: &Supervised| it.sandbox.as_ref().map(|it| &it.layout) == layout.as_ref();
        let supervised = match state.supervisors.iter().position(fits) {
            Some(index) => state.supervisors.remove(index),
            None if layout.is_some() => {
                self.start_confined(&mut state.backend, policy, access)
                    .await?
            }
            None => self
                .start_unconfined()
                .await
                .map_err(|error| ProcessError::NotStarted(error.to_string()))?,
        };
        if state.supervisors.len() == MAX_SUPERVISORS {
            state.supervisors.remove(0);
        }
        state.supervisors.push(supervised.clone());
        Ok(supervised)
    }

    /// Really starts a supervisor under each configured backend.
    pub async fn probe(&self) -> Vec<Confinement> {
        let mut found = Vec::new();
        for &backend in &self.config.backends {
            let runner = self.runner(backend);
            let enforcement = self
                .try_backend(backend)
                .await
                .map(|()| runner.enforcement());
            found.push(Confinement {
                backend: backend.to_string(),
                enforcement,
                gaps: runner.gaps(),
            });
        }
        found
    }

    /// Probes only where a backend is in doubt: a kernel with Landlock always has one.
    pub async fn check(&self) -> Result<(), ProcessError> {
        let is_sure = |backend: &Backend| match backend {
            Backend::Landlock => self.config.landlock_abi() > 0,
            Backend::Seatbelt => cfg!(target_os = "macos"),
            Backend::Namespaces | Backend::Bubblewrap => false,
        };
        if self.config.backends.iter().any(is_sure) {
            return Ok(());
        }
        let mut refusals = Vec::new();
        for &backend in &self.config.backends {
            match self.try_backend(backend).await {
                Ok(()) => return Ok(()),
                Err(refusal) => refusals.push((backend, refusal)),
            }
        }
        Err(no_backend(refusals))
    }

    async fn start_unconfined(&self) -> io::Result<Supervised> {
        let supervisor = self
            .start(&[own_program()?.into(), SUPERVISOR_ARG.into()], &[])
            .await?;
        Ok(Supervised {
            supervisor: Arc::new(supervisor),
            sandbox: None,
        })
    }

    /// The start doubles as the probe, so a backend that works costs no second process.
    async fn start_confined(
        &self,
        chosen: &mut Option<Backend>,
        policy: &Policy,
        access: &Access,
    ) -> Result<Supervised, ProcessError> {
        let vars = self.prepare(policy, access);
        let layout = Layout::new(access, policy.network);
        let mut refusals = Vec::new();
        for backend in chosen.map_or_else(|| self.config.backends.clone(), |backend| vec![backend])
        {
            let runner = self.runner(backend);
            let mut vars = vars.clone();
            vars.extend(self.private_temp(backend, &layout, policy));
            let error = match self.start_under(backend, &layout, &vars).await {
                Ok(supervisor) => {
                    if chosen.replace(backend).is_none() && backend == Backend::Landlock {
                        Notice::warn(
                            &self.ctx,
                            format!(
                                "The sandbox is partial here (Landlock alone): {}.",
                                runner.gaps().join("; ")
                            ),
                        );
                    }
                    let sandbox = Sandbox {
                        backend,
                        enforcement: runner.enforcement(),
                        denial_signs: backend.denial_signs(&layout),
                        layout,
                    };
                    return Ok(Supervised {
                        supervisor: Arc::new(supervisor),
                        sandbox: Some(Arc::new(sandbox)),
                    });
                }
                Err(error) => error,
            };
            // A backend that works in itself is not given up over one workspace.
            match self.try_backend(backend).await {
                Ok(()) => return Err(ProcessError::SandboxUnavailable(error.to_string())),
                Err(refusal) => refusals.push((backend, refusal)),
            }
        }
        Err(no_backend(refusals))
    }

    async fn try_backend(&self, backend: Backend) -> Result<(), String> {
        match self.start_under(backend, &Layout::default(), &[]).await {
            Ok(_) => Ok(()),
            Err(error) => Err(format!("{error} ({})", backend.remedy())),
        }
    }

    async fn start_under(
        &self,
        backend: Backend,
        layout: &Layout,
        vars: &[(&str, PathBuf)],
    ) -> io::Result<Supervisor> {
        let argv = self.runner(backend).confine(layout, SUPERVISOR_ARG)?;
        self.start(&argv, vars).await
    }

    async fn start(&self, argv: &[OsString], vars: &[(&str, PathBuf)]) -> io::Result<Supervisor> {
        let mut command = tokio::process::Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .env_clear()
            .envs(dsh_world::scrubbed(&self.host, &self.config.pass_env));
        for (name, value) in vars {
            // npm reads its variables in either case.
            command
                .env_remove(name.to_uppercase())
                .env_remove(name.to_lowercase())
                .env(name, value);
        }
        Supervisor::start(command, &self.lifetime).await
    }

    /// Makes the folders that must exist to be mounted. One that cannot be made is done without.
    fn prepare(&self, policy: &Policy, access: &Access) -> Vec<(&'static str, PathBuf)> {
        let _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.machine.spill_dir(&policy.workspace));
        for guarded in access.guarded() {
            if guarded.guard == Guard::GitHooks && guarded.removable_with.is_none() {
                let _ = fs::create_dir(&guarded.path);
            }
        }
        if policy.mode != Mode::WorkspaceWrite {
            return Vec::new();
        }
        let root = self.machine.cache_dir(&policy.workspace);
        caches::prepare(&root, access, policy.network, &self.host, &self.machine).unwrap_or_else(
            |error| {
                Notice::warn(
                    &self.ctx,
                    format!(
                        "Commands have no package caches: {}: {error}.",
                        root.display()
                    ),
                );
                Vec::new()
            },
        )
    }

    /// Under Landlock alone, a temporary folder that holds a hidden path takes no new entries.
    fn private_temp(
        &self,
        backend: Backend,
        layout: &Layout,
        policy: &Policy,
    ) -> Option<(&'static str, PathBuf)> {
        let in_temp = |path: &PathBuf| self.machine.temp.iter().any(|temp| path.starts_with(temp));
        let needed = backend == Backend::Landlock && layout.paths(Right::Hidden).any(in_temp);
        let folder = || self.machine.cache_dir(&policy.workspace).join("tools");
        needed.then(|| ("TMPDIR", folder()))
    }

    fn runner(&self, backend: Backend) -> Runner<'_> {
        Runner {
            backend,
            config: &self.config,
            host: &self.host,
        }
    }
}

/// Says why each backend is unusable, and what the user can do.
fn no_backend(refusals: Vec<(Backend, String)>) -> ProcessError {
    let reasons: String = refusals
        .into_iter()
        .map(|(backend, reason)| format!("\n  {backend}: {reason}"))
        .collect();
    ProcessError::SandboxUnavailable(format!(
        "no backend works on this machine.{reasons}\nMake one of them work, or run commands \
         unconfined with --permission danger-full-access"
    ))
}
