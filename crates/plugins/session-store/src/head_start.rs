//! Loads the log of a resume while the config is still being read.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use dsh_runtime::{Host, Service};
use dsh_session::Vocabulary;
use parking_lot::Mutex;

use crate::{
    recovery::{Loaded, load},
    shelf::Shelf,
};

/// A log that is being loaded. Nothing is written until the store takes it.
pub struct HeadStart(Mutex<Option<(PathBuf, JoinHandle<Option<Loaded>>)>>);

impl HeadStart {
    /// Begins with the session that `id` names, or else with the folder's latest.
    /// Any fault is left for the store to meet again and report.
    pub fn begin(host: &Host, vocabulary: &Arc<Vocabulary>, id: Option<&str>) -> Option<Self> {
        let shelf = Shelf::new(host, vocabulary.clone());
        let id = match id {
            Some(id) => shelf.find(id).ok()?,
            None => shelf.summaries(Some(&host.cwd)).next()?.id,
        };
        let path = shelf.locate(&id).ok()?;
        let log = path.clone();
        let loading = thread::Builder::new().spawn(move || load(&id, &log, &shelf.vocabulary).ok());
        Some(Self(Some((path, loading.ok()?)).into()))
    }

    /// Waits for the log, once. It is let go if another one is wanted.
    pub(crate) fn take(&self, wanted: &Path) -> Option<Loaded> {
        let (path, loading) = self.0.lock().take()?;
        loading.join().ok()?.filter(|_| path == wanted)
    }
}

impl Service for HeadStart {
    const NAME: &'static str = "sessionHeadStart";
}
