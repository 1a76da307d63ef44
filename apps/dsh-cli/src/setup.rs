//! Gathers the config layers of one run.

use std::path::{Path, PathBuf};

use dsh_config::{ConfigError, Layer, Origin, Shelf, Stack, Tree, is_id, unknown};
use dsh_frontend::Launch;
use dsh_runtime::{Catalog, Host};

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
    profile: Option<String>,
    patches: Vec<PathBuf>,
}

impl Setup {
    pub fn new(host: Host, catalog: Catalog, args: &Args) -> Self {
        Self {
            catalog,
            launch: args.launch(&host.cwd),
            flags: args.flags.layers(&host.cwd),
            profile: args.config.profile.clone(),
            patches: args
                .config
                .patches
                .iter()
                .map(|patch| host.cwd.join(patch))
                .collect(),
            host,
        }
    }

    /// The shipped profile to run: the one that `--profile` names, else `usual`.
    pub fn shipped_profile<'a>(&'a self, usual: &'a str) -> &'a str {
        self.profile
            .as_deref()
            .filter(|name| is_shipped(name))
            .unwrap_or(usual)
    }

    /// The agent presets, shipped and the user's.
    pub fn presets(&self) -> Shelf {
        Shelf {
            kind: "preset",
            shipped: catalog::PRESETS,
            folder: Some(self.host.home.join("presets")),
        }
    }

    /// The rows of a shipped profile after all layers, and the layers for presets to use.
    pub fn compose(&self, profile: &str) -> Result<(Tree, Stack), ConfigError> {
        let stack = self.stack(profile)?;
        let tree = stack.compose(
            PROFILES.load(profile, &Origin::of("--profile"))?.tree,
            || self.every_tree(),
        )?;
        Ok((tree, stack))
    }

    /// The rows that would run.
    pub fn dump(&self, usual: &str) -> Result<String, ConfigError> {
        let profile = self.shipped_profile(usual);
        let (tree, stack) = self.compose(profile)?;
        tree.plan(&self.catalog, &self.host)?;
        self.dump_with_preset(profile, &tree, &stack)
    }

    /// The rows before any layer.
    pub fn dump_shipped(&self, usual: &str) -> Result<String, ConfigError> {
        let profile = self.profile.as_deref().unwrap_or(usual);
        self.dump_with_preset(
            profile,
            &PROFILES.load(profile, &Origin::of("--profile"))?.tree,
            &Stack::default(),
        )
    }

    /// The JSON Schema of a layer.
    pub fn schema(&self) -> serde_json::Value {
        dsh_config::schema(&self.catalog, &self.every_tree())
    }

    fn dump_with_preset(
        &self,
        profile: &str,
        tree: &Tree,
        stack: &Stack,
    ) -> Result<String, ConfigError> {
        let preset = self.launch.preset.as_deref().unwrap_or("standard");
        let agent = stack.overlay(self.presets().load(preset, &Origin::of("--preset"))?.tree)?;
        agent.plan(&self.catalog, &self.host)?;
        Ok(format!(
            "# == host profile {profile}\n{}\n# == agent preset {preset}\n{}",
            tree.dump(),
            agent.dump()
        ))
    }

    fn stack(&self, profile: &str) -> Result<Stack, ConfigError> {
        let mut stack = Stack::default();
        for (path, required) in self.files(profile)? {
            match Layer::read(&path)? {
                Some(layer) => stack.push(layer),
                None if required => {
                    return Err(Origin::of(&path.to_string_lossy()).error("there is no such file"));
                }
                None => {}
            }
        }
        self.flags
            .iter()
            .cloned()
            .for_each(|layer| stack.push(layer));
        Ok(stack)
    }

    /// Each layer's file, lowest first, and whether it must exist.
    fn files(&self, profile: &str) -> Result<Vec<(PathBuf, bool)>, ConfigError> {
        let folder = self.host.home.join("profiles");
        let layer = |name: &str| folder.join(format!("{name}.yml"));
        let mut files = vec![
            (self.host.home.join("config.yml"), false),
            (layer(profile), false),
        ];
        if let Some(own) = self.profile.as_deref().filter(|&name| name != profile) {
            let known = is_shipped(own) || (is_id(own) && layer(own).exists());
            if !known {
                return Err(unknown_profile(own, &folder));
            }
            files.push((layer(own), false));
        }
        files.extend(self.patches.iter().map(|patch| (patch.clone(), true)));
        Ok(files)
    }

    /// Every profile and preset that loads.
    fn every_tree(&self) -> Vec<Tree> {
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

fn is_shipped(profile: &str) -> bool {
    catalog::PROFILES.iter().any(|(id, _)| *id == profile)
}

fn unknown_profile(name: &str, folder: &Path) -> ConfigError {
    let known = Shelf {
        folder: Some(folder.to_owned()),
        ..PROFILES
    }
    .ids();
    Origin::of("--profile").error(unknown("profile", name, known.iter().map(String::as_str)))
}
