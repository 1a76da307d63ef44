//! Tells when files have been edited.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

/// An editor saves in several steps; a file counts as saved once it has been left alone this long.
const QUIET: Duration = Duration::from_millis(100);

/// Waits for one edit. Watching anew after each finds folders that have appeared and links that have moved.
pub struct Watch {
    touched: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Watch {
    /// Watches the nearest existing folder of each file, since editors replace files and may create them.
    pub fn new(mut files: Vec<PathBuf>) -> notify::Result<Self> {
        files.extend(Vec::from_iter(
            files.iter().filter_map(|file| file.canonicalize().ok()),
        ));
        let folders = files
            .iter()
            .filter_map(|file| file.ancestors().skip(1).find(|folder| folder.is_dir()));
        let folders = BTreeSet::from_iter(folders.map(Path::to_owned));
        let touched = Arc::new(Notify::new());
        let toucher = touched.clone();
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                let Ok(event) = event else { return };
                let concerns = |path: &PathBuf| files.iter().any(|file| file.starts_with(path));
                if !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(concerns) {
                    toucher.notify_one();
                }
            })?;
        folders
            .iter()
            .try_for_each(|folder| watcher.watch(folder, RecursiveMode::NonRecursive))?;
        Ok(Self {
            touched,
            _watcher: watcher,
        })
    }

    /// Returns once a file has been saved since the watch began.
    pub async fn edited(self) {
        self.touched.notified().await;
        while timeout(QUIET, self.touched.notified()).await.is_ok() {}
    }
}
