//! The plugin: the shelf, the reader and the journal behind the `sessionStore` seam.

use std::{collections::HashSet, path::Path, sync::Arc};

use async_trait::async_trait;
use dsh_interaction::Notice;
use dsh_llm::SessionId;
use dsh_runtime::{Ctx, Host, NoConfig, Plugin, Result, Service};
use dsh_session::{Entry, Journal, Opened, SessionHeader, SessionStore, Summary, Vocabulary};
use parking_lot::Mutex;
use tokio::task::{coop, spawn_blocking};

use crate::{
    journal::FileJournal,
    reader::Reader,
    recovery::{Recovered, offer_fork, recover},
    shelf::Shelf,
};

pub struct Store {
    ctx: Ctx,
    shelf: Shelf,
    /// The sessions whose damage the user has heard of.
    reported: Mutex<HashSet<SessionId>>,
}

impl Plugin for Store {
    const NAME: &'static str = "session-store";
    const INJECT: &'static [&'static str] = &[Host::NAME, Vocabulary::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let shelf = Shelf::new(&*ctx.require()?, ctx.require()?);
        ctx.provide::<dyn SessionStore>(Arc::new(Self {
            ctx: ctx.clone(),
            shelf,
            reported: Mutex::default(),
        }))?;
        Ok(())
    }
}

impl Store {
    fn report_damage(&self, id: &SessionId, text: String) {
        if self.reported.lock().insert(id.clone()) {
            Notice::warn(&self.ctx, text);
        }
    }
}

#[async_trait]
impl SessionStore for Store {
    fn create(&self, header: &SessionHeader) -> Box<dyn Journal> {
        Box::new(FileJournal::begin(
            &self.ctx,
            self.shelf.place(header),
            header,
        ))
    }

    async fn open(&self, id: &SessionId) -> Result<Opened> {
        let path = self.shelf.locate(id)?;
        let (wanted, log, vocabulary) = (id.clone(), path.clone(), self.shelf.vocabulary.clone());
        let Recovered {
            reader,
            file,
            length,
            notes,
        } = spawn_blocking(move || recover(&wanted, &log, &vocabulary)).await??;
        notes
            .into_iter()
            .for_each(|note| Notice::warn(&self.ctx, note));
        let sealed = reader.damage.map(|damage| offer_fork(id, &damage));
        if let Some(offer) = &sealed {
            self.report_damage(id, offer.clone());
        }
        let journal = FileJournal::resume(&self.ctx, path, &reader.header, file, length, sealed);
        Ok(Opened {
            header: reader.header,
            history: reader.history,
            journal: Some(Box::new(journal)),
        })
    }

    async fn read(
        &self,
        id: &SessionId,
        visit: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader> {
        self.read_file(&self.shelf.locate(id)?, visit).await
    }

    async fn read_file(
        &self,
        path: &Path,
        visit: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader> {
        let mut reader = Reader::open(path, &self.shelf.vocabulary)?;
        while let Some(entry) = reader.next_entry()? {
            visit(entry);
            coop::consume_budget().await;
        }
        if let Some(damage) = reader.damage {
            let text = format!("{} is {damage}; what follows was left out", path.display());
            self.report_damage(&reader.header.id, text);
        }
        Ok(reader.header)
    }

    async fn find(&self, id: &str) -> Result<SessionId> {
        Ok(self.shelf.find(id)?)
    }

    async fn list(&self, cwd: Option<&Path>) -> Result<Vec<Summary>> {
        let (shelf, cwd) = (self.shelf.clone(), cwd.map(Path::to_owned));
        Ok(spawn_blocking(move || shelf.summaries(cwd.as_deref()).collect()).await?)
    }

    async fn latest(&self, cwd: &Path) -> Result<Option<SessionId>> {
        Ok(self
            .shelf
            .summaries(Some(cwd))
            .next()
            .map(|latest| latest.id))
    }
}
