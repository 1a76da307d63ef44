//! Where logs lie, and how they are found without being read.

use std::{
    fs::{self, File, OpenOptions},
    io::{BufReader, Read},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_llm::SessionId;
use dsh_runtime::Host;
use dsh_session::{Gist, SessionHeader, Summary, Vocabulary};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    error::StoreError,
    reader::{Reader, read_header},
};

const LOG: &str = "session.jsonl";
const CARD: &str = "summary.json";
/// Less than this is more likely a row number than the end of an id.
const SHORTEST_TAIL: usize = 4;

/// The folder of all sessions: `<project>/<id>/session.jsonl`.
#[derive(Clone)]
pub struct Shelf {
    root: PathBuf,
    /// The folder whose sessions are looked at first.
    cwd: PathBuf,
    pub vocabulary: Arc<Vocabulary>,
}

impl Shelf {
    pub fn new(host: &Host, vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            root: host.home.join("sessions"),
            cwd: host.cwd.clone(),
            vocabulary,
        }
    }

    /// Where a new session's log goes.
    pub fn place(&self, header: &SessionHeader) -> PathBuf {
        self.project(&header.cwd).join(&*header.id).join(LOG)
    }

    /// The log of the session with exactly this id.
    pub fn locate(&self, id: &str) -> Result<PathBuf, StoreError> {
        let is_name = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let log = |project: PathBuf| {
            Some(project.join(id).join(LOG)).filter(|log| is_name && log.exists())
        };
        let found = log(self.project(&self.cwd)).or_else(|| children(&self.root).find_map(log));
        found.ok_or_else(|| StoreError::NotFound(id.into()))
    }

    /// The one session whose id is `text`, or ends in it.
    pub fn find(&self, text: &str) -> Result<SessionId, StoreError> {
        let tail = text.trim().to_ascii_lowercase();
        if self.locate(&tail).is_ok() {
            return Ok(tail.into());
        }
        let mut ids = self
            .logs(None)
            .map(|log| id_of(&log))
            .filter(|id| tail.len() >= SHORTEST_TAIL && id.ends_with(&tail));
        match (ids.next(), ids.next()) {
            (Some(id), None) => Ok(id),
            (Some(_), Some(_)) => Err(StoreError::Ambiguous(text.into())),
            (None, _) => Err(StoreError::NotFound(text.into())),
        }
    }

    /// The logs of one folder's sessions or of all, subagents' included.
    pub fn logs(&self, cwd: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
        let projects = cwd.map_or_else(
            || children(&self.root).collect(),
            |cwd| vec![self.project(cwd)],
        );
        projects
            .into_iter()
            .flat_map(|project| children(&project))
            .map(|folder| folder.join(LOG))
    }

    /// Root sessions, the last used first. Each is looked into only when it is asked for.
    pub fn summaries(&self, cwd: Option<&Path>) -> impl Iterator<Item = Summary> {
        let mut logs = Vec::from_iter(
            self.logs(cwd)
                .filter_map(|log| Some((updated_at(&log)?, log))),
        );
        logs.sort_unstable_by(|a, b| b.cmp(a));
        logs.into_iter().filter_map(|(updated_at, log)| {
            let Card { cwd, gist } = Card::load(&log).or_else(|| self.rebuild_card(&log))?;
            Some(Summary {
                id: id_of(&log),
                cwd,
                updated_at,
                gist,
            })
        })
    }

    fn rebuild_card(&self, log: &Path) -> Option<Card> {
        let mut card = Card::of(&header_of(log)?, Gist::default())?;
        // A log that this build refuses is still listed, so that opening it can say why.
        if let Ok(reader) = Reader::open(log, &self.vocabulary).and_then(Reader::finish) {
            card.gist = reader.history.gist();
            card.save(log);
        }
        Some(card)
    }

    /// The name is for people; the hash keeps apart folders that are named alike.
    fn project(&self, cwd: &Path) -> PathBuf {
        let name = cwd.file_name().unwrap_or_default().to_string_lossy();
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
        let name = String::from_iter(name.chars().take(40).map(plain));
        let hash = hex::encode(&Sha256::digest(cwd.as_os_str().as_encoded_bytes())[..6]);
        self.root
            .join(format!("{name}-{hash}").trim_start_matches('-'))
    }
}

/// What lists need of a root session, kept beside its log. It is only a cache.
#[derive(Serialize, Deserialize)]
pub struct Card {
    cwd: PathBuf,
    pub gist: Gist,
}

impl Card {
    /// `None` for a subagent.
    pub fn of(header: &SessionHeader, gist: Gist) -> Option<Self> {
        header.origin.is_none().then(|| Self {
            cwd: header.cwd.clone(),
            gist,
        })
    }

    /// A failure only makes the next list slower.
    pub fn save(&self, log: &Path) {
        let save = || {
            let json = serde_json::to_vec(self)?;
            // Emptying it first would make ext4 write it out on close.
            let file = private_file().create(true).open(log.with_file_name(CARD))?;
            file.write_all_at(&json, 0)?;
            file.set_len(json.len() as u64)
        };
        if let Err(error) = save() {
            tracing::debug!("the summary of {} was not saved: {error}", log.display());
        }
    }

    fn load(log: &Path) -> Option<Self> {
        // One read, where `fs::read` takes three calls: a list loads thousands of these.
        let mut json = [0; 8192];
        let length = File::open(log.with_file_name(CARD))
            .ok()?
            .read(&mut json)
            .ok()?;
        serde_json::from_slice(&json[..length]).ok()
    }
}

/// Opens a file for writing, and keeps a new one from other users.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

/// A log's header, if it has one that this build reads.
pub fn header_of(log: &Path) -> Option<SessionHeader> {
    let input = BufReader::with_capacity(512, File::open(log).ok()?);
    read_header(input, log).ok().map(|(header, _)| header)
}

/// When a log was last written, in milliseconds since the epoch.
pub fn updated_at(log: &Path) -> Option<i64> {
    let about = log.metadata().ok()?;
    Some(about.mtime() * 1000 + about.mtime_nsec() / 1_000_000)
}

fn id_of(log: &Path) -> SessionId {
    let folder = log.parent().and_then(Path::file_name).unwrap_or_default();
    folder.to_string_lossy().as_ref().into()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
