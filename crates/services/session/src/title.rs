use crate::{Entry, Fold, Gist, record::Titled};

/// The session's title, once it has one.
#[derive(Default)]
pub struct Title(pub Option<Titled>);

impl Fold for Title {
    fn summarize(&self, gist: &mut Gist) {
        gist.title = self.0.as_ref().map(|titled| titled.title.clone());
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(titled) = entry.get::<Titled>() {
            self.0 = Some(titled.clone());
        }
    }
}
