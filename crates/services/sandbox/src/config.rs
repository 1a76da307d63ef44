//! The settings, and the shipped lists of paths.

use std::path::{Path, PathBuf};

use dsh_world::{Mode, real_path};
use schemars::JsonSchema;
use serde::Deserialize;

/// The files of a project from which dsh would run something. No config unprotects them.
pub(crate) const PROJECT_CONFIG: [&str; 5] = [
    ".dsh",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/hooks.json",
];

/// What dsh runs from its home, beside the config layers.
const USER_CONFIG: [&str; 3] = ["mcp.json", "hooks.json", "presets"];

const HIDDEN: &[&str] = &[
    "$DSH_HOME",
    "~/.dsh",
    "~/.ssh",
    "~/.gnupg",
    "~/.aws",
    "~/.azure",
    "~/.kube",
    "~/.oci",
    "~/.s3cfg",
    "~/.config/gcloud",
    "~/.config/doctl",
    "~/.config/rclone",
    "~/.config/op",
    "~/.config/hub",
    "~/.config/gh",
    "~/.config/glab-cli",
    "~/.config/git/credentials",
    "~/.docker/config.json",
    "~/.config/containers/auth.json",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.git-credentials",
    "~/.netrc",
    "~/.pgpass",
    "~/.my.cnf",
    "~/.npmrc",
    "~/.pypirc",
    "~/.gem/credentials",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.cache/huggingface/token",
    "~/.claude/.credentials.json",
    "~/.codex/auth.json",
    "~/.password-store",
    "~/.local/share/keyrings",
    "~/.mozilla",
    "~/.config/google-chrome",
    "~/.config/chromium",
    "~/Library/Keychains",
];

const SHOWN: &[&str] = &["$DSH_HOME/AGENTS.md", "$DSH_HOME/skills", "$DSH_HOME/hooks"];

/// They matter only where the home is writable.
const PROTECTED: &[&str] = &[
    "~/.gitconfig",
    "~/.config/git",
    "~/.profile",
    "~/.bash_profile",
    "~/.bashrc",
    "~/.zshenv",
    "~/.zshrc",
];

/// The `sandbox-policy` row. Listed paths may start with `~` or `$DSH_HOME`, and relative ones
/// start at the workspace.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The mode of every session that this run opens, resumed ones too.
    pub mode: Option<Mode>,
    /// The mode of new sessions. Without it: `workspace-write`, or `read-only` in or above the home.
    pub default_mode: Option<Mode>,
    /// More folders that sessions may write.
    pub add_dirs: Vec<PathBuf>,
    /// Whether commands and web tools may use the network.
    pub network: bool,
    /// Paths that cannot be read. Setting this replaces the shipped list.
    pub hidden: Vec<PathBuf>,
    /// More paths that cannot be read.
    pub extra_hidden: Vec<PathBuf>,
    /// Paths inside hidden folders that can be read after all.
    pub shown: Vec<PathBuf>,
    /// Paths that cannot be written, beside git's hooks and config and the project's dsh config.
    pub protected: Vec<PathBuf>,
}

impl Config {
    /// Protects the config that the hidden `home` does not hold, such as a `--patch` file or the
    /// target of a link. Writing it would change this very policy.
    pub(crate) fn protect_own(&mut self, home: &Path, mut layers: Vec<PathBuf>) {
        layers.extend(USER_CONFIG.map(|name| home.join(name)));
        layers.retain(|path| path.is_file() || path.is_dir());
        layers.retain(|path| !real_path(path).starts_with(real_path(home)));
        self.protected.extend(layers);
    }
}

impl Default for Config {
    fn default() -> Self {
        let paths = |list: &[&str]| list.iter().map(PathBuf::from).collect();
        Self {
            mode: None,
            default_mode: None,
            add_dirs: Vec::new(),
            network: true,
            hidden: paths(HIDDEN),
            extra_hidden: Vec::new(),
            shown: paths(SHOWN),
            protected: paths(PROTECTED),
        }
    }
}
