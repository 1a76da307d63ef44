use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use crate::Service;

/// The surroundings of this process, frozen at launch. Plugins read these, not `std::env`.
#[derive(Clone, Default)]
pub struct Host {
    /// The real path of the folder that dsh works in.
    pub cwd: PathBuf,
    /// Where dsh keeps its own files: `$DSH_HOME`, else `~/.dsh`.
    pub home: PathBuf,
    /// The user's home folder.
    pub user_home: PathBuf,
    /// The launch environment. It holds secrets, so `Host` is not `Debug`.
    pub vars: BTreeMap<OsString, OsString>,
}

impl Host {
    /// A variable's value. An empty one counts as absent.
    pub fn var(&self, name: &str) -> Option<&str> {
        let value = self.vars.get(std::ffi::OsStr::new(name))?.to_str()?;
        (!value.is_empty()).then_some(value)
    }
}

impl Service for Host {
    const NAME: &'static str = "host";
}
