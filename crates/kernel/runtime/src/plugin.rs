use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Ctx, Name, Result};

/// A unit of behaviour that config can mount.
pub trait Plugin: 'static {
    /// What a config row's `name` says.
    const NAME: &'static str;
    /// The [`Service::NAME`](crate::Service::NAME)s that it runs on.
    const INJECT: &'static [&'static str] = &[];
    type Config: DeserializeOwned + JsonSchema + Send;

    /// Registers the plugin's effects. Slow work belongs in [`Ctx::spawn`] or at first use.
    fn apply(ctx: Ctx, config: Self::Config) -> impl Future<Output = Result> + Send;
}

/// This plugin takes no settings.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// A config value that its plugin does not accept.
#[derive(Debug, thiserror::Error)]
#[error("config{}: {message}", path.iter().map(|key| format!(".{key}")).collect::<String>())]
pub struct ConfigError {
    /// The keys and list positions that lead to the fault.
    pub path: Vec<String>,
    pub message: String,
}

type Start = dyn Fn(Ctx, &Value) -> BoxFuture<'static, Result> + Send + Sync;

/// A plugin with its types erased, ready to mount.
#[derive(Clone)]
pub struct Definition {
    pub name: Name,
    pub inject: Vec<Name>,
    /// The schema of its config.
    pub schema: fn() -> Schema,
    /// Checks a config without starting anything.
    pub check: fn(&Value) -> Result<(), ConfigError>,
    pub(crate) start: Arc<Start>,
}

impl Definition {
    /// The definition of a plugin written in Rust.
    pub fn of<P: Plugin>() -> Self {
        Self {
            name: P::NAME.into(),
            inject: P::INJECT.iter().map(|&name| name.into()).collect(),
            schema: || schemars::schema_for!(P::Config),
            check: |config| parse::<P::Config>(config).map(drop),
            start: Arc::new(|ctx, config| {
                let config = parse(config);
                async move { P::apply(ctx, config?).await }.boxed()
            }),
        }
    }

    /// A plugin made at run time. It takes any config.
    pub fn from_fn<F>(
        name: impl Into<Name>,
        inject: Vec<Name>,
        apply: impl Fn(Ctx, Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result> + Send + 'static,
    {
        Self {
            name: name.into(),
            inject,
            schema: || true.into(),
            check: |_| Ok(()),
            start: Arc::new(move |ctx, config| apply(ctx, config.clone()).boxed()),
        }
    }
}

type Loader = fn(&Path) -> Definition;

/// Every plugin that config can name.
#[derive(Clone, Default)]
pub struct Catalog {
    plugins: BTreeMap<&'static str, fn() -> Definition>,
    loaders: BTreeMap<&'static str, Loader>,
}

impl Catalog {
    /// Lists a plugin under its name.
    pub fn add<P: Plugin>(&mut self) -> &mut Self {
        let earlier = self.plugins.insert(P::NAME, Definition::of::<P>);
        assert!(earlier.is_none(), "two plugins are named {}", P::NAME);
        self
    }

    /// Lets a row name a file with this extension, which `loader` turns into a plugin.
    pub fn add_loader(&mut self, extension: &'static str, loader: Loader) -> &mut Self {
        self.loaders.insert(extension, loader);
        self
    }

    /// The plugin with this name, or the one in this file.
    pub fn get(&self, name: &str) -> Option<Definition> {
        let file = Path::new(name);
        let load = || Some(self.loaders.get(file.extension()?.to_str()?)?(file));
        self.plugins.get(name).map(|define| define()).or_else(load)
    }

    /// All names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.plugins.keys().copied()
    }
}

impl crate::Service for Catalog {
    const NAME: &'static str = "catalog";
}

fn parse<C: DeserializeOwned>(config: &Value) -> Result<C, ConfigError> {
    let empty = Value::Object(Default::default());
    serde_path_to_error::deserialize(if config.is_null() { &empty } else { config })
        .map_err(located)
}

fn located(error: serde_path_to_error::Error<serde_json::Error>) -> ConfigError {
    let key = |segment: &serde_path_to_error::Segment| match segment {
        serde_path_to_error::Segment::Seq { index } => index.to_string(),
        named => named.to_string(),
    };
    ConfigError {
        path: error.path().iter().map(key).collect(),
        message: error.into_inner().to_string(),
    }
}
