//! Gathers the config layers of one run.

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dsh_config::{ConfigError, Layer, Origin, Plan, Shelf, Source, Stack, Tree, is_id, unknown};
use dsh_frontend::Launch;
use dsh_runtime::{Catalog, Host};
use dsh_trust::{Status, Trust};

use crate::{args::Args, catalog};

const PROFILES: Shelf = Shelf {
    kind: "profile",
    shipped: catalog::PROFILES,
    folder: None,
};

/// All that a run is made from. A subcommand may change it before it boots.
pub struct Setup {
    pub host: Host,
    pub catalog: Catalog,
    pub launch: Launch,
    /// The topmost layers.
    pub flags: Vec<Layer>,
    /// What `--profile` says: a shipped profile, or only a layer of the user's.
    named: Option<String>,
    patches: Vec<PatchFile>,
}

/// What one `--patch` names.
struct PatchFile {
    path: PathBuf,
    /// What it held, if it is a pipe, which a reload would find empty.
    piped: OnceLock<Layer>,
}

impl PatchFile {
    fn read(&self) -> Result<Layer, ConfigError> {
        if let Some(layer) = self.piped.get() {
            return Ok(layer.clone());
        }
        let layer = Layer::read_named(&self.path)?;
        if !self.path.is_file() {
            self.piped.get_or_init(|| layer.clone());
        }
        Ok(layer)
    }
}

/// A shipped profile under the layers of one run.
pub struct Profile {
    pub id: String,
    pub setup: Setup,
    pub trust: Arc<Trust>,
    has_project_layer: AtomicBool,
}

impl Setup {
    pub fn new(host: Host, catalog: Catalog, args: &Args) -> Self {
        Self {
            catalog,
            launch: args.launch(&host.cwd),
            flags: args.flags.layers(&host.cwd),
            named: args.config.profile.clone(),
            patches: args
                .config
                .patches
                .iter()
                .map(|patch| PatchFile {
                    path: host.cwd.join(patch),
                    piped: OnceLock::new(),
                })
                .collect(),
            host,
        }
    }

    /// The shipped profile that `--profile` names, else `usual`.
    pub fn front_end(&self, usual: &str) -> String {
        self.named
            .as_deref()
            .filter(|name| is_shipped(name))
            .unwrap_or(usual)
            .to_owned()
    }

    pub fn profile(self, id: &str) -> Profile {
        Profile {
            id: id.to_owned(),
            trust: Arc::new(Trust::new(&self.host)),
            setup: self,
            has_project_layer: false.into(),
        }
    }

    /// The agent presets, shipped and the user's.
    pub fn presets(&self) -> Shelf {
        Shelf {
            kind: "preset",
            shipped: catalog::PRESETS,
            folder: Some(self.host.home.join("presets")),
        }
    }

    /// Every profile and preset that loads.
    pub fn every_tree(&self) -> Vec<Tree> {
        let trees = |shelf: Shelf| {
            shelf
                .ids()
                .into_iter()
                .filter_map(move |id| shelf.load(&id, &Origin::of(&id)).ok())
        };
        trees(PROFILES)
            .chain(trees(self.presets()))
            .map(|bundle| bundle.tree)
            .collect()
    }
}

impl Profile {
    /// The profile's rows and those of the session's preset, under `stack`.
    pub fn dump(&self, stack: &Stack) -> Result<String, ConfigError> {
        let Setup {
            catalog,
            host,
            launch,
            ..
        } = &self.setup;
        let tree = self.tree(stack)?;
        let mut dump = format!("# == host profile {}\n{}", self.id, tree.dump());
        if let Some(presets) = tree.plan(catalog, host)?.config("agent-presets") {
            let id = launch
                .preset
                .as_deref()
                .or(presets["default"].as_str())
                .unwrap_or_default();
            let preset =
                stack.overlay(self.setup.presets().load(id, &Origin::of("--preset"))?.tree)?;
            preset.plan(catalog, host)?;
            dump += &format!("\n# == agent preset {id}\n{}", preset.dump());
        }
        Ok(dump)
    }

    /// Every layer, as it is on disk now.
    pub fn stack(&self) -> Result<Stack, ConfigError> {
        self.check_name()?;
        let mut stack = Stack::default();
        for path in self.user_files() {
            stack.push(Layer::read(&path)?.unwrap_or_default());
        }
        stack.push(self.project_layer()?);
        for patch in &self.setup.patches {
            stack.push(patch.read()?);
        }
        self.setup
            .flags
            .iter()
            .cloned()
            .for_each(|layer| stack.push(layer));
        Ok(stack)
    }

    fn tree(&self, stack: &Stack) -> Result<Tree, ConfigError> {
        stack.compose(
            PROFILES.load(&self.id, &Origin::of("--profile"))?.tree,
            || self.setup.every_tree(),
        )
    }

    fn user_files(&self) -> Vec<PathBuf> {
        let names = [&self.id]
            .into_iter()
            .chain(self.setup.named.iter().filter(|&name| *name != self.id));
        [self.setup.host.home.join("config.yml")]
            .into_iter()
            .chain(names.map(|name| self.layer_file(name)))
            .collect()
    }

    fn layer_file(&self, profile: &str) -> PathBuf {
        self.setup.host.home.join(format!("profiles/{profile}.yml"))
    }

    fn check_name(&self) -> Result<(), ConfigError> {
        let exists =
            |name: &str| is_shipped(name) || (is_id(name) && self.layer_file(name).exists());
        let Some(name) = self.setup.named.as_deref().filter(|name| !exists(name)) else {
            return Ok(());
        };
        let known = Shelf {
            folder: Some(self.setup.host.home.join("profiles")),
            ..PROFILES
        }
        .ids();
        Err(Origin::of("--profile").error(unknown(
            "profile",
            name,
            known.iter().map(String::as_str),
        )))
    }

    fn project_layer(&self) -> Result<Layer, ConfigError> {
        let project = self.trust.project(&self.setup.host.cwd);
        if let Some((path, bytes)) = project.file(dsh_trust::CONFIG) {
            self.has_project_layer.store(true, Relaxed);
            return Layer::from_bytes(&path, bytes);
        }
        // The agent can make trust lapse by editing a script. That must not shed the project's limits.
        match (&project.status, project.warning()) {
            (Status::Lapsed(_), Some(why)) if self.has_project_layer.load(Relaxed) => {
                Err(Origin::of(&project.root.to_string_lossy()).error(why))
            }
            _ => Ok(Layer::default()),
        }
    }
}

impl Source for Profile {
    fn read(&self) -> Result<(Plan, Stack), ConfigError> {
        let stack = self.stack()?;
        Ok((
            self.tree(&stack)?
                .plan(&self.setup.catalog, &self.setup.host)?,
            stack,
        ))
    }

    fn files(&self) -> Vec<PathBuf> {
        let project = self.trust.project(&self.setup.host.cwd);
        let of_project = [
            project.root.join(dsh_trust::CONFIG),
            self.trust.record_path(&project),
        ];
        let rereadable = self
            .setup
            .patches
            .iter()
            .filter(|patch| patch.piped.get().is_none());
        self.user_files()
            .into_iter()
            .chain(of_project)
            .chain(rereadable.map(|patch| patch.path.clone()))
            .collect()
    }
}

fn is_shipped(profile: &str) -> bool {
    catalog::PROFILES.iter().any(|(id, _)| *id == profile)
}
