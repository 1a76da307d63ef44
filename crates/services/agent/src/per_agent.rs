use std::{collections::HashMap, sync::Arc};

use dsh_llm::SessionId;
use parking_lot::Mutex;

use crate::Agent;

/// A plugin's in-memory state for each agent, dropped with that agent. Clones share it.
pub struct PerAgent<T>(Arc<Mutex<HashMap<SessionId, Arc<T>>>>);

impl<T: Default + Send + Sync + 'static> PerAgent<T> {
    /// This agent's state, made on first use.
    pub fn get(&self, agent: &Agent) -> Arc<T> {
        if let Some(state) = self.0.lock().get(agent.id()) {
            return state.clone();
        }
        let (states, id) = (Arc::downgrade(&self.0), agent.id().clone());
        let forget = async move {
            // Dropped after the lock, since its drop may look for another agent's state.
            let state = states.upgrade().and_then(|all| all.lock().remove(&id));
            drop(state);
        };
        let state = Arc::<T>::default();
        if agent.ctx.effect(forget).is_ok() {
            self.0.lock().insert(agent.id().clone(), state.clone());
        }
        state
    }
}

impl<T> Default for PerAgent<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for PerAgent<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
