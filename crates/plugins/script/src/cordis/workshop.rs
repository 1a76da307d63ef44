//! The plugins that one session has defined. They live in memory only.

use dsh_runtime::{Realm, State};
use dsh_tools::{Call, ToolError};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plugin::{Running, Source};

/// Each has a thread and a heap.
const MAX_RUNNING: usize = 16;

#[derive(Default)]
pub struct Workshop(Mutex<Bench>);

#[derive(Default)]
struct Bench {
    plugins: Vec<Plugin>,
    plugins_made: u32,
    packages_made: u32,
    runs_made: u32,
}

pub struct Plugin {
    id: String,
    packages: Vec<Package>,
    /// The last package that started.
    current: Option<String>,
    /// A later package that failed to.
    next: Option<String>,
    phase: Phase,
}

/// One version of a plugin. It never changes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Package {
    package_id: String,
    name: String,
    purpose: String,
    #[serde(skip)]
    code: String,
}

enum Phase {
    Defined,
    Started { run_id: String, running: Running },
    Stopped,
    Failed(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
#[schemars(extend("type" = "object"))]
pub enum Target {
    New {
        /// 3 to 6 lower-case letters.
        id_prefix: String,
    },
    Existing {
        plugin_id: String,
    },
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Run,
    Update,
}

impl Workshop {
    /// Stores a package, and gives the ids of its plugin and of itself.
    pub fn define(
        &self,
        target: Target,
        name: String,
        purpose: String,
        code: String,
    ) -> Result<(String, String), ToolError> {
        let mut bench = self.0.lock();
        let id = match target {
            Target::Existing { plugin_id } => bench.find(&plugin_id)?.id.clone(),
            Target::New { id_prefix } => {
                if !(3..=6).contains(&id_prefix.len())
                    || !id_prefix.bytes().all(|b| b.is_ascii_lowercase())
                {
                    return Err(ToolError::invalid(
                        "idPrefix must be 3 to 6 lower-case letters",
                    ));
                }
                let id = next_id(&id_prefix, &mut bench.plugins_made);
                bench.plugins.push(Plugin {
                    id: id.clone(),
                    packages: Vec::new(),
                    current: None,
                    next: None,
                    phase: Phase::Defined,
                });
                id
            }
        };
        let package_id = next_id("pkg", &mut bench.packages_made);
        bench.find(&id)?.packages.push(Package {
            package_id: package_id.clone(),
            name,
            purpose,
            code,
        });
        Ok((id, package_id))
    }

    /// Stops the plugin, then starts this package of it. Gives the run's id and state.
    pub async fn run(
        &self,
        id: &str,
        package_id: &str,
        mode: Mode,
        call: &Call,
    ) -> Result<(String, State), ToolError> {
        let source = self.with(id, |plugin| plugin.source_for(package_id, mode))?;
        let is_other = |it: &&Plugin| it.id != id && it.running().is_some();
        if self.0.lock().plugins.iter().filter(is_other).count() >= MAX_RUNNING {
            return Err(ToolError::new(
                "too-many-plugins",
                format!("at most {MAX_RUNNING} plugins may run; stop one first"),
            ));
        }
        self.stop(id).await?;
        let realm = Realm::Labelled(call.agent.id().to_string());
        let started = Running::start(
            &call.agent.ctx,
            &source,
            Value::Null,
            Some(realm),
            &call.cancel,
        )
        .await;
        // Those that waited for one of its services get to start before the next step.
        call.cancel
            .run_until_cancelled(call.agent.ctx.settled())
            .await;
        let run_id = next_id("run", &mut self.0.lock().runs_made);
        self.with(id, |plugin| match started {
            Ok(running) => {
                let state = running.state();
                (plugin.current, plugin.next) = (Some(package_id.into()), None);
                plugin.phase = Phase::Started {
                    run_id: run_id.clone(),
                    running,
                };
                Ok((run_id, state))
            }
            Err(why) => {
                (plugin.next, plugin.phase) =
                    (Some(package_id.into()), Phase::Failed(why.to_string()));
                let mut message = format!("{id}/{package_id} did not start: {why}");
                if let Some(current) = plugin.current.as_ref().filter(|_| mode == Mode::Update) {
                    message += &format!(
                        "\n{id} is stopped. To roll back, start {current} with mode \"run\"."
                    );
                }
                Err(ToolError::new("plugin-failed", message))
            }
        })
    }

    pub async fn stop(&self, id: &str) -> Result<(), ToolError> {
        let running = self.with(id, |plugin| {
            Ok(plugin
                .running()
                .cloned()
                .inspect(|_| plugin.phase = Phase::Stopped))
        })?;
        if let Some(running) = running {
            running.stop().await;
        }
        Ok(())
    }

    pub async fn undefine(&self, id: &str) -> Result<(), ToolError> {
        self.stop(id).await?;
        self.0.lock().plugins.retain(|plugin| plugin.id != id);
        Ok(())
    }

    pub fn describe(&self) -> Vec<Value> {
        self.0.lock().plugins.iter().map(Plugin::describe).collect()
    }

    pub fn with<T>(
        &self,
        id: &str,
        work: impl FnOnce(&mut Plugin) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        work(self.0.lock().find(id)?)
    }
}

impl Bench {
    fn find(&mut self, id: &str) -> Result<&mut Plugin, ToolError> {
        let unknown = || {
            ToolError::new(
                "unknown-plugin",
                format!("this session has no plugin `{id}`; plugins do not survive a restart"),
            )
        };
        self.plugins
            .iter_mut()
            .find(|plugin| plugin.id == id)
            .ok_or_else(unknown)
    }
}

impl Plugin {
    /// Its state and its versions.
    pub fn describe(&self) -> Value {
        let (state, problem, run_id) = match &self.phase {
            Phase::Defined => ("defined", None, None),
            Phase::Stopped => ("stopped", None, None),
            Phase::Failed(why) => ("failed", Some(why.clone()), None),
            Phase::Started { run_id, running } => match running.state() {
                State::Failed(why) => ("failed", Some(why), Some(run_id)),
                waiting @ State::Pending(_) => ("waiting", Some(waiting.to_string()), Some(run_id)),
                _ => ("running", None, Some(run_id)),
            },
        };
        let mut about = json!({
            "pluginId": self.id, "state": state, "problem": problem, "runId": run_id,
            "currentPackageId": self.current, "nextPackageId": self.next, "packages": self.packages,
        });
        about
            .as_object_mut()
            .expect("it is an object")
            .retain(|_, value| !value.is_null());
        about
    }

    /// The same, with one version's code and the plugin's log.
    pub fn describe_package(&self, package_id: &str) -> Result<Value, ToolError> {
        let mut about = self.describe();
        about["code"] = self.package(package_id)?.code.as_str().into();
        about["console"] = self
            .running()
            .map(Running::console)
            .unwrap_or_default()
            .into();
        Ok(about)
    }

    fn running(&self) -> Option<&Running> {
        match &self.phase {
            Phase::Started { running, .. } => Some(running),
            Phase::Defined | Phase::Stopped | Phase::Failed(_) => None,
        }
    }

    fn package(&self, package_id: &str) -> Result<&Package, ToolError> {
        let unknown = || {
            ToolError::new(
                "unknown-package",
                format!(
                    "{} has no package `{package_id}`; cordis_inspect_self lists them",
                    self.id
                ),
            )
        };
        self.packages
            .iter()
            .find(|it| it.package_id == package_id)
            .ok_or_else(unknown)
    }

    fn source_for(&self, package_id: &str, mode: Mode) -> Result<Source, ToolError> {
        let code = self.package(package_id)?.code.clone();
        let wrong = |why: String| Err(ToolError::new("invalid-mode", why));
        match (
            self.current
                .as_ref()
                .filter(|&current| current != package_id),
            mode,
        ) {
            (Some(current), Mode::Run) => wrong(format!(
                "the current package is {current}; use mode \"update\" to replace it"
            )),
            (None, Mode::Update) => {
                wrong("there is no other package to replace; use mode \"run\"".into())
            }
            _ => Ok(Source {
                name: self.id.clone(),
                code,
            }),
        }
    }
}

fn next_id(prefix: &str, made: &mut u32) -> String {
    *made += 1;
    format!("{prefix}-{made}")
}
