//! A cloned repository cannot act by itself.
//!
//! A project's config, hooks and server definitions are read only through [`Project::file`], which
//! gives them out once the user has trusted exactly those bytes and the scripts that they name.
//! The app provides [`Trust`] before any row mounts, since it decides which layers there are.

mod command;
mod scripts;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use dsh_runtime::{Emit, Event, Host, Service};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The project's config layer.
pub const CONFIG: &str = ".dsh/config.yml";
/// Its hooks, in our own file and in those of other agents.
pub const HOOKS: [&str; 3] = [
    ".dsh/hooks.json",
    ".claude/settings.json",
    ".codex/hooks.json",
];
/// Its MCP servers.
pub const MCP: &str = ".mcp.json";

/// Why something that was running does not start again.
pub const LAPSED: &str =
    "this project changed since you trusted it; review it, then run `dsh trust`";

/// A file is read one byte past this, so that its reader can refuse it as too large.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// The user's record of trusted projects, under `$DSH_HOME/trust`.
pub struct Trust {
    home: PathBuf,
    /// Script digests, so that a large program is hashed again only after it changes.
    digests: Mutex<HashMap<PathBuf, (Stamp, String)>>,
    /// The root that each working folder was first found trusted under. It no longer moves.
    roots: Mutex<HashMap<PathBuf, PathBuf>>,
}

impl Service for Trust {
    const NAME: &'static str = "trust";
}

/// A front end emits this after [`Trust::grant`], so that what waited for trust can load.
pub struct TrustChanged;

impl Event for TrustChanged {
    const NAME: &'static str = "trust/changed";
}

impl Emit for TrustChanged {}

/// A project's active files as they were at one moment.
#[derive(Debug)]
pub struct Project {
    /// The nearest folder with a `.git`, else the working directory. If it has no active file, a
    /// trusted repository around it takes its place.
    pub root: PathBuf,
    pub status: Status,
    files: BTreeMap<&'static str, Vec<u8>>,
}

/// Whether a project's files may load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has none.
    Plain,
    /// The user has not said so.
    Untrusted,
    /// These paths changed, came or went since the user said so.
    Lapsed(Vec<String>),
    Trusted,
}

/// Each covered path, relative to the root, and its SHA-256.
type Digests = BTreeMap<String, String>;
/// Inode, size and change time. Unlike the modification time, the last cannot be set back.
type Stamp = (u64, u64, i64, i64);

#[derive(Serialize, Deserialize)]
struct Record {
    root: String,
    files: Digests,
}

impl Trust {
    /// Reads nothing yet.
    pub fn new(host: &Host) -> Self {
        Self {
            home: host.home.clone(),
            digests: Mutex::default(),
            roots: Mutex::default(),
        }
    }

    /// Looks at the project around `cwd` now. This is cheap: ask again right before running
    /// anything of the project's, because the agent may have edited a script since.
    pub fn project(&self, cwd: &Path) -> Project {
        if let Some(root) = self.roots.lock().get(cwd) {
            return self.project_at(root);
        }
        // The agent can make a `.git`, and that must not rid it of a trusted project's guards.
        let is_known = |root: &&Path| self.record_of(root).exists();
        let mut checkouts = cwd.ancestors().filter(|it| it.join(".git").exists());
        let nearest = checkouts.next().unwrap_or(cwd);
        let here = Some(cwd).filter(|cwd| *cwd != nearest && is_known(cwd));
        let roots = here
            .into_iter()
            .chain([nearest])
            .chain(checkouts.filter(is_known));
        let mut projects = roots.map(|root| self.project_at(root));
        let Some(project) = projects.find(|it| it.status != Status::Plain) else {
            return Project {
                root: nearest.to_owned(),
                status: Status::Plain,
                files: BTreeMap::new(),
            };
        };
        if project.status == Status::Trusted {
            self.roots.lock().insert(cwd.into(), project.root.clone());
        }
        project
    }

    fn project_at(&self, root: &Path) -> Project {
        let names = [CONFIG, MCP].into_iter().chain(HOOKS);
        let files = names
            .filter_map(|name| Some((name, self.read_active(root, name)?)))
            .collect();
        let mut project = Project {
            root: root.to_owned(),
            status: Status::Plain,
            files,
        };
        if !project.files.is_empty() {
            project.status = self.status(&project);
        }
        project
    }

    /// Trusts the project as it was seen, and returns the paths that this covers.
    pub fn grant(&self, project: &Project) -> io::Result<Vec<String>> {
        let record = Record {
            root: project.root.to_string_lossy().into_owned(),
            files: self.digests(project),
        };
        let folder = self.home.join("trust");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&draft, serde_json::to_vec_pretty(&record)?)?;
        draft.persist(self.record_path(project))?;
        Ok(record.files.into_keys().collect())
    }

    /// Forgets the project, and returns whether it was known.
    fn revoke(&self, project: &Project) -> io::Result<bool> {
        match fs::remove_file(self.record_path(project)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// The file that holds the user's word on this project.
    pub fn record_path(&self, project: &Project) -> PathBuf {
        self.record_of(&project.root)
    }

    fn record_of(&self, root: &Path) -> PathBuf {
        let name = hex::encode(Sha256::digest(root.as_os_str().as_encoded_bytes()));
        self.home.join("trust").join(name).with_extension("json")
    }

    fn status(&self, project: &Project) -> Status {
        let record = fs::read(self.record_path(project))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        let Some(Record { files: then, .. }) = record else {
            return Status::Untrusted;
        };
        let now = self.digests(project);
        let changed: BTreeSet<_> = now
            .keys()
            .chain(then.keys())
            .filter(|path| now.get(*path) != then.get(*path))
            .cloned()
            .collect();
        if changed.is_empty() {
            Status::Trusted
        } else {
            Status::Lapsed(changed.into_iter().collect())
        }
    }

    fn read_active(&self, root: &Path, name: &str) -> Option<Vec<u8>> {
        let path = root.join(name);
        // In the home folder, `.dsh` holds the user's own files. A pipe or device would never end.
        if !path.is_file() || path.parent()?.canonicalize().ok() == self.home.canonicalize().ok() {
            return None;
        }
        let mut bytes = Vec::new();
        File::open(path)
            .ok()?
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
            .ok()?;
        (active_part(name, &bytes) != Some(Value::Null)).then_some(bytes)
    }

    fn digests(&self, project: &Project) -> Digests {
        let scripts = project.scripts().into_iter().map(|script| {
            let digest = self
                .digest_script(&project.root.join(&script))
                .unwrap_or_else(|error| error.to_string());
            (script, digest)
        });
        let files = project
            .files
            .iter()
            .map(|(name, bytes)| (name.to_string(), hex::encode(Sha256::digest(bytes))));
        scripts.chain(files).collect()
    }

    fn digest_script(&self, path: &Path) -> io::Result<String> {
        let mut file = File::open(path)?;
        let about = file.metadata()?;
        let stamp = (about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        if let Some((_, digest)) = self
            .digests
            .lock()
            .get(path)
            .filter(|(seen, _)| *seen == stamp)
        {
            return Ok(digest.clone());
        }
        let mut hasher = Sha256::new();
        io::copy(&mut file, &mut hasher)?;
        let digest = hex::encode(hasher.finalize());
        // Two quick writes can share a change time, so small files are hashed every time.
        if about.len() > MAX_FILE_BYTES {
            self.digests
                .lock()
                .insert(path.to_owned(), (stamp, digest.clone()));
        }
        Ok(digest)
    }
}

impl Project {
    /// The trusted bytes of [`CONFIG`], [`MCP`] or one of [`HOOKS`], with the file's path.
    pub fn file(&self, name: &str) -> Option<(PathBuf, &[u8])> {
        let bytes = self
            .files
            .get(name)
            .filter(|_| self.status == Status::Trusted)?;
        Some((self.root.join(name), bytes))
    }

    /// All that trusting it covers, relative to the root: its files, then their scripts.
    pub fn covered(&self) -> Vec<String> {
        self.files
            .keys()
            .map(ToString::to_string)
            .chain(self.scripts())
            .collect()
    }

    /// What to tell the user if files are being held back.
    pub fn warning(&self) -> Option<String> {
        let held = Vec::from_iter(self.files.keys().copied()).join(", ");
        let why = match &self.status {
            Status::Plain | Status::Trusted => return None,
            Status::Untrusted => "this project is not trusted".to_owned(),
            Status::Lapsed(changed) => format!(
                "{} changed since you trusted this project",
                changed.join(", ")
            ),
        };
        Some(format!(
            "{held} not loaded: {why}; review it, then run `dsh trust`"
        ))
    }

    fn scripts(&self) -> BTreeSet<String> {
        let parsed = self
            .files
            .iter()
            .filter_map(|(name, bytes)| Some((name, active_part(name, bytes)?)));
        parsed
            .flat_map(|(name, value)| scripts::named_in(&value, &self.root, Path::new(name)))
            .collect()
    }
}

/// The part of a file that dsh would act on: null if there is none, `None` if it does not parse.
fn active_part(name: &str, bytes: &[u8]) -> Option<Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match name {
        CONFIG => serde_saphyr::from_slice(bytes).ok(),
        // The rest of this file is another agent's business.
        ".claude/settings.json" => serde_json::from_slice::<Value>(bytes)
            .ok()
            .map(|settings| settings["hooks"].clone()),
        _ => serde_json::from_slice(bytes).ok(),
    }
}
