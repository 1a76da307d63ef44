use std::{iter, sync::Arc};

use parking_lot::Mutex;

use crate::RuntimeError;

/// A place for registrations. Views inherit down a chain of scopes, and events travel up it.
///
/// Scopes compare by identity; clones are the same scope.
#[derive(Clone, Debug, Default)]
pub struct Scope(Arc<Mutex<Option<Scope>>>);

impl Scope {
    /// Puts this scope under `parent`, in place of any parent that it had.
    pub fn bind(&self, parent: &Scope) -> Result<(), RuntimeError> {
        if parent.is_within(self) {
            return Err(RuntimeError::ScopeCycle);
        }
        *self.0.lock() = Some(parent.clone());
        Ok(())
    }

    /// This scope, then its ancestors, nearest first.
    pub(crate) fn chain(&self) -> impl Iterator<Item = Scope> + use<> {
        iter::successors(Some(self.clone()), |scope| scope.0.lock().clone())
    }

    /// Whether this is `other` or one of its descendants.
    pub fn is_within(&self, other: &Scope) -> bool {
        self.chain().any(|scope| scope == *other)
    }

    pub(crate) fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
