//! The one way for the model to make a plugin or a preset last: a person reads it and approves.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_config::{Layer, Layers, is_id, read_text};
use dsh_runtime::{Catalog, Host, Realm, Result, Scope};
use dsh_tools::{Action, Call, FileDiff, Output, Preview, Tool, ToolError, View};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::plugin::{Running, Source};

/// Nobody would read more than this before approving it.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub struct ProposeInstall {
    pub host: Arc<Host>,
    pub catalog: Arc<Catalog>,
    pub layers: Arc<Layers>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Proposal {
    kind: Kind,
    /// Lower-case letters, digits and dashes.
    name: String,
    /// The whole file: a plugin's JavaScript, or a preset's YAML.
    text: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Plugin,
    Preset,
}

impl Tool for ProposeInstall {
    type Args = Proposal;

    fn name(&self) -> &str {
        "propose_install"
    }

    fn description(&self) -> String {
        "Ask the user to save a plugin or a new preset for future sessions. It is checked, then shown whole for approval. Nothing is overwritten.".into()
    }

    fn preview(&self, proposal: &Proposal) -> Preview {
        let diff = self.diff(proposal);
        Preview {
            action: Action::Edit,
            subject: diff.path.clone(),
            diff: Some(diff),
            source: None,
        }
    }

    async fn run(&self, proposal: Proposal, call: &Call) -> Result<Output, ToolError> {
        let Proposal { kind, name, text } = &proposal;
        let path = self.path(&proposal);
        check_text(name, text, &path).map_err(ToolError::invalid)?;
        let (reason, advice) = match kind {
            Kind::Plugin => {
                try_plugin(&proposal, call).await?;
                self.new_row(name)?;
                (
                    "install this plugin for every session, and list it in config.yml",
                    "New sessions will load it.".into(),
                )
            }
            Kind::Preset => {
                self.check_preset(name, text)?;
                (
                    "save this preset, for the sessions that choose it",
                    format!("Start it with `dsh --preset {name}`."),
                )
            }
        };
        call.approve(reason).await?;
        self.save(&proposal).map_err(|why| {
            ToolError::new(
                "INSTALL_FAILED",
                format!("could not save {}: {why}", path.display()),
            )
        })?;
        Ok(Output::text(format!("Saved {}. {advice}", path.display()))
            .with_view(View::Diff(self.diff(&proposal))))
    }
}

impl ProposeInstall {
    fn path(&self, Proposal { kind, name, .. }: &Proposal) -> PathBuf {
        self.host.home.join(match kind {
            Kind::Plugin => format!("plugins/{name}.js"),
            Kind::Preset => format!("presets/{name}.yml"),
        })
    }

    fn config_path(&self) -> PathBuf {
        self.host.home.join("config.yml")
    }

    fn diff(&self, proposal: &Proposal) -> FileDiff {
        let path = self.path(proposal).to_string_lossy().into();
        FileDiff::between(path, "", &proposal.text, usize::MAX)
    }

    /// Checks every row, and mounts none.
    fn check_preset(&self, name: &str, text: &str) -> Result {
        if self.layers.shelf.ids().iter().any(|id| id == name) {
            return Err(format!("there is already a preset `{name}`; choose another name").into());
        }
        // With no variables, so that an error cannot quote a key to the model.
        let host = Host {
            vars: Default::default(),
            ..Host::clone(&self.host)
        };
        self.layers
            .shelf
            .draft(name, text)?
            .tree
            .plan(&self.catalog, &host)?;
        Ok(())
    }

    /// The text to append to the user's config, if that leaves it valid.
    fn new_row(&self, name: &str) -> Result<String> {
        let unfit = "config.yml cannot take another row as it is written; ask the user to install the plugin";
        let config = read_text(&self.config_path())
            .map_err(|_| unfit)?
            .unwrap_or_default();
        if config.contains(&format!("plugins/{name}.js")) {
            return Err(
                format!("config.yml already lists a plugin `{name}`; choose another name").into(),
            );
        }
        let gap = if config.is_empty() || config.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        let row = format!("{gap}- insert:\n    - name: ./plugins/{name}.js\n");
        Layer::parse("config.yml", &(config + &row)).map_err(|_| unfit)?;
        Ok(row)
    }

    fn save(&self, proposal: &Proposal) -> Result {
        let row = match proposal.kind {
            Kind::Plugin => Some(self.new_row(&proposal.name)?),
            Kind::Preset => None,
        };
        let path = self.path(proposal);
        fs::create_dir_all(path.with_file_name(""))?;
        File::create_new(&path)?.write_all(proposal.text.as_bytes())?;
        if let Some(row) = row {
            let config = File::options()
                .append(true)
                .create(true)
                .open(self.config_path());
            config
                .and_then(|mut config| config.write_all(row.as_bytes()))
                .inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        Ok(())
    }
}

fn check_text(name: &str, text: &str, path: &Path) -> Result<(), String> {
    let lines = text.replace("\r\n", "\n");
    if !is_id(name) || name.len() > 64 {
        Err("name must be 1 to 64 lower-case letters, digits and dashes".into())
    } else if text.len() > MAX_TEXT_BYTES {
        Err(format!("text is larger than {} KiB", MAX_TEXT_BYTES >> 10))
    } else if dsh_text::reveal(&lines) != lines {
        Err(
            "text has control or invisible characters, which the user could not see; escape them"
                .into(),
        )
    } else if path.symlink_metadata().is_ok() {
        Err(format!(
            "{} exists; choose another name, or ask the user to remove it",
            path.display()
        ))
    } else {
        Ok(())
    }
}

/// A row that fails keeps dsh from starting, so the plugin must first start in a scope that nobody is in.
async fn try_plugin(Proposal { name, text, .. }: &Proposal, call: &Call) -> Result {
    let (scope, source) = (
        Scope::default(),
        Source {
            name: format!("{name}.js"),
            code: text.clone(),
        },
    );
    if let Some(preset) = call.agent.composition() {
        scope.bind(&preset.scope)?;
    }
    let trial = Running::start(
        &call.agent.ctx.scoped(&scope),
        &source,
        Value::Null,
        Some(Realm::private()),
        &call.cancel,
    )
    .await;
    trial
        .map_err(|why| format!("the plugin does not start: {why}"))?
        .stop()
        .await;
    Ok(())
}
