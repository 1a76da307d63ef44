use std::sync::{Arc, OnceLock};

use dsh_llm::Header;

use crate::{
    Entry, Fold,
    digest::Hash,
    record::{EndSeed, HeaderReason, RequestContext, RequestHeader},
};

/// What the last request was made with, apart from its messages.
#[derive(Default)]
pub struct Requests {
    pub header: Option<Arc<Header>>,
    pub context: Option<RequestContext>,
    resumed: bool,
    digest: OnceLock<Hash>,
}

impl Requests {
    /// Why `header` has to be logged before it is used, if it has to be.
    pub fn reason_to_log(&self, header: &Header) -> Option<HeaderReason> {
        match &self.header {
            None => Some(HeaderReason::Initial),
            Some(_) if self.resumed => Some(HeaderReason::Resume),
            Some(last) => (**last != *header).then_some(HeaderReason::Change),
        }
    }

    pub(crate) fn digest(&self) -> Hash {
        *self
            .digest
            .get_or_init(|| Hash::default().chain(&self.header))
    }
}

impl Fold for Requests {
    fn apply(&mut self, entry: &Entry) {
        if let Some(RequestHeader { header, .. }) = entry.get() {
            *self = Self {
                header: Some(header.clone()),
                context: self.context.take(),
                ..Self::default()
            };
        } else if let Some(context) = entry.get::<RequestContext>() {
            self.context = Some(context.clone());
        } else if entry.is::<EndSeed>() {
            self.resumed = true;
        }
    }
}
