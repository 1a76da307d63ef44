//! What an operation may touch, as plain data that means the same on any machine.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much of the file system may be changed. Later modes are wider.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Nothing is writable.
    ReadOnly,
    /// The workspace, temporary folders and private caches are writable.
    WorkspaceWrite,
    /// No confinement at all.
    DangerFullAccess,
}

impl Mode {
    /// Every mode, narrowest first.
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::WorkspaceWrite, Self::DangerFullAccess];

    /// The name used in config, logs and commands.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::WorkspaceWrite => "workspace-write",
            Self::DangerFullAccess => "danger-full-access",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|mode| mode.name() == name);
        known.ok_or_else(|| {
            format!("unknown mode {name:?}; use read-only, workspace-write or danger-full-access")
        })
    }
}

/// The one policy for commands, terminals, file tools, search and scripts.
///
/// Listed paths may start with `~` or `$DSH_HOME`, and relative ones start at the workspace. They
/// are expanded where the operation runs. Where entries nest, the deepest wins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// How much may be changed.
    pub mode: Mode,
    /// The session's folder.
    pub workspace: PathBuf,
    /// Whether commands may use the network.
    pub network: bool,
    /// Folders, files and sockets that a person opened for reading and writing, as real paths.
    pub grants: Vec<PathBuf>,
    /// Neither readable nor writable.
    pub hidden: Vec<PathBuf>,
    /// Readable although they lie in a hidden folder.
    pub shown: Vec<PathBuf>,
    /// Not writable although they lie in a writable folder. Git's hooks and config always are.
    pub protected: Vec<PathBuf>,
}

impl Policy {
    /// No confinement: for programs that dsh or the user chose, never for the model's commands.
    pub fn trusted(workspace: impl Into<PathBuf>) -> Self {
        Self {
            mode: Mode::DangerFullAccess,
            workspace: workspace.into(),
            network: true,
            grants: Vec::new(),
            hidden: Vec::new(),
            shown: Vec::new(),
            protected: Vec::new(),
        }
    }

    /// Whether this came from [`Policy::trusted`], and not from a session that has full access.
    pub fn is_trusted(&self) -> bool {
        self.mode == Mode::DangerFullAccess && self.protected.is_empty()
    }
}
