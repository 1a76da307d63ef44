//! API keys, looked up by name at each use. Config holds names and never values.
//!
//! The first of these that has the name wins: the launch environment, `.credentials.yaml` in dsh's
//! home, `.env` in the working folder, `.env` in dsh's home. A `.env` file is read for that one
//! name alone, and nothing from any file enters the environment. No error quotes a value.

mod file;
mod filter;

use std::borrow::Borrow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use dsh_config::{TextError, TextFault};
use dsh_runtime::{Catalog, Ctx, Host, NoConfig, Plugin, Result, Service};
pub use filter::KeyFilter;
use schemars::JsonSchema;
pub use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

/// What [`Credentials::mask`] puts in place of a key.
pub const KEY_MASK: &str = "[key hidden by dsh]";
/// Anything shorter is a placeholder such as `ollama`, and hiding it would spoil ordinary words.
pub const MIN_KEY_IN_TEXT: usize = 16;

/// The name of a key, spelled like an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct KeyName(String);

/// A key, and where it was found.
#[derive(Debug)]
pub struct Credential {
    pub key: SecretString,
    pub source: Source,
}

/// Where a key was found.
#[derive(Debug, PartialEq)]
pub enum Source {
    Environment,
    File(PathBuf),
}

/// Why a key could not be read or stored.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("{} has mode {mode:o}; run `chmod 600 {}`", path.display(), path.display())]
    Mode { path: PathBuf, mode: u32 },
    #[error("{} is not valid at {place}; it takes `version: 1` and a map `refs:` of names to keys", path.display())]
    Invalid { path: PathBuf, place: String },
    #[error(transparent)]
    Unreadable(#[from] TextError),
    #[error("cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{0} is not a usable key: it must be printable ASCII with no spaces")]
    Malformed(KeyName),
    #[error("{0} is set in the environment, which wins over a stored key; unset it first")]
    Shadowed(KeyName),
}

/// Finds and stores keys.
pub struct Credentials {
    host: Arc<Host>,
    /// What the store held when it was last readable, so that a bad edit does not end a run.
    last_good: parking_lot::Mutex<file::Refs>,
    /// The keys that are stored or were handed out, the longest first, since one may hold another.
    resolved: parking_lot::Mutex<Vec<SecretString>>,
}

impl Credentials {
    /// The key with this name, if any source has it.
    pub fn resolve(&self, name: &KeyName) -> Result<Option<Credential>, CredentialsError> {
        let in_dotenv = |path: PathBuf| Some((dotenv(&path, name)?, Source::File(path)));
        let in_environment = self.host.var(&name.0);
        let found = in_environment
            .map(|value| (value.to_owned(), Source::Environment))
            .or_else(|| Some((self.stored(name)?, Source::File(self.path()))))
            .or_else(|| self.dotenvs().into_iter().find_map(in_dotenv));
        let Some((value, source)) = found else {
            return Ok(None);
        };
        let key = name.admit(&value)?;
        self.remember(&key);
        Ok(Some(Credential { key, source }))
    }

    /// The `.env` files that may hold a key but cannot be read. A folder of that name is not one.
    pub fn unread(&self) -> impl Iterator<Item = TextError> {
        let errors = self
            .dotenvs()
            .map(|path| dsh_config::read_text(&path).err());
        errors
            .into_iter()
            .flatten()
            .filter(|error| !matches!(error.fault, TextFault::NotAFile | TextFault::NotUtf8(_)))
    }

    /// Hides every key that is stored, or has been resolved so far.
    pub fn mask(&self, text: &mut String) {
        for key in self.resolved.lock().iter().map(ExposeSecret::expose_secret) {
            if text.contains(key) {
                *text = text.replace(key, KEY_MASK);
            }
        }
    }

    /// Refuses a name that the environment sets, since storing it would change nothing.
    pub fn may_store(&self, name: &KeyName) -> Result<(), CredentialsError> {
        self.host
            .var(&name.0)
            .map_or(Ok(()), |_| Err(CredentialsError::Shadowed(name.clone())))
    }

    /// Stores a key, or with `None` removes it, and returns the store's path.
    pub async fn store(
        &self,
        name: &KeyName,
        key: Option<SecretString>,
    ) -> Result<PathBuf, CredentialsError> {
        self.may_store(name)?;
        let (path, name) = (self.path(), name.clone());
        let write = move || {
            file::update(&path, &name, key.as_ref().map(|key| key.expose_secret())).map(|()| path)
        };
        tokio::task::spawn_blocking(write)
            .await
            .expect("storing a key does not panic")
    }

    fn remember(&self, key: &SecretString) {
        let (mut resolved, text) = (self.resolved.lock(), key.expose_secret());
        let is_new = resolved.iter().all(|known| known.expose_secret() != text);
        if is_new && text.len() >= MIN_KEY_IN_TEXT {
            let place = resolved.partition_point(|known| known.expose_secret().len() > text.len());
            resolved.insert(place, key.clone());
        }
    }

    fn path(&self) -> PathBuf {
        self.host.home.join(".credentials.yaml")
    }

    fn dotenvs(&self) -> [PathBuf; 2] {
        [&self.host.cwd, &self.host.home].map(|folder| folder.join(".env"))
    }

    fn stored(&self, name: &KeyName) -> Option<String> {
        if let Err(error) = self.load() {
            tracing::warn!("{error}; using the keys that it held before");
        }
        self.last_good.lock().get(name).cloned()
    }

    fn load(&self) -> Result<(), CredentialsError> {
        let refs = file::load(&self.path())?;
        for key in refs.values() {
            self.remember(&key.trim().into());
        }
        *self.last_good.lock() = refs;
        Ok(())
    }
}

/// One name's value in a `.env` file. Other lines are not parsed, so they cannot get in the way.
fn dotenv(path: &Path, name: &KeyName) -> Option<String> {
    let bytes = dsh_config::read_bytes(path).ok()??;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.rsplit(['\n', '\r', '\u{feff}']).find(|line| {
        line.split_once('=')
            .is_some_and(|(key, _)| key.trim().trim_start_matches("export ").trim() == name.0)
    })?;
    // `$NAME` would let a project's file pass off one of the user's other secrets as this key.
    if line.split(" #").next()?.contains('$') {
        return None;
    }
    let (_, value) = dotenvy::from_read_iter(line.trim().as_bytes())
        .next()?
        .ok()?;
    (!value.is_empty()).then_some(value)
}

impl KeyName {
    /// Trims a value for this name, and checks that it can be sent in a header.
    pub fn admit(&self, value: &str) -> Result<SecretString, CredentialsError> {
        match value.trim() {
            key if !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(key.into())
            }
            _ => Err(CredentialsError::Malformed(self.clone())),
        }
    }
}

impl TryFrom<String> for KeyName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let fits = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        fits.then_some(Self(name))
            .ok_or("expected the name of a variable, such as MY_API_KEY, and not the key itself")
    }
}

impl Borrow<str> for KeyName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the environment"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

impl Service for Credentials {
    const NAME: &'static str = "credentials";
}

impl Plugin for Credentials {
    const NAME: &'static str = "credentials";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let credentials = Self {
            host: ctx.require()?,
            last_good: Default::default(),
            resolved: Default::default(),
        };
        credentials.load()?;
        ctx.provide(Arc::new(credentials))?;
        Ok(())
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Credentials>();
}
