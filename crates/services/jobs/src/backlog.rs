use std::sync::Arc;

use dsh_world::Capture;
use parking_lot::Mutex;

/// Output that nobody has read yet, cut to its start and end. Clones share it.
#[derive(Clone)]
pub struct Backlog(Arc<Mutex<Capture>>);

impl Backlog {
    /// Keeps this many bytes of each end.
    pub fn new(head: usize, tail: usize) -> Self {
        Self(Arc::new(Capture::new(head, tail).into()))
    }

    /// Adds output, which may stop in the middle of a character.
    pub fn push(&self, bytes: &[u8]) {
        self.0.lock().push(bytes);
    }

    /// The unread text, which stays unread.
    pub fn peek(&self) -> String {
        self.0.lock().captured().text()
    }

    /// Takes the unread text. A character that is not whole yet is left for the next time.
    pub fn take(&self) -> String {
        self.0.lock().take_text()
    }
}

impl Default for Backlog {
    /// As much as fits in one tool result.
    fn default() -> Self {
        Self::new(8_000, 24_000)
    }
}
