use std::sync::Arc;

use async_trait::async_trait;
use dsh_runtime::{Result, Scope, Service};
use dsh_session::{Entry, Fold, Turns, records};
use serde::{Deserialize, Serialize};

use crate::Agent;

/// Mounts presets: the sets of plugins that agents are made from.
#[async_trait]
pub trait Presets: Send + Sync {
    /// The present generation of a preset, or of the default one.
    async fn compose(&self, id: Option<&str>) -> Result<Arc<Composition>>;
}

impl Service for dyn Presets {
    const NAME: &'static str = "agentPresets";
}

/// One mounted generation of a preset. Its scope is the parent of every agent that uses it.
pub struct Composition {
    pub id: String,
    pub scope: Scope,
}

/// The session uses this preset from here on.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PresetSelected {
    pub agent_preset: String,
}

records!(PresetSelected = "agent-preset/selected");

/// The id of the preset that a session uses.
#[derive(Default)]
pub struct Preset(pub Option<String>);

impl Fold for Preset {
    fn apply(&mut self, entry: &Entry) {
        if let Some(PresetSelected { agent_preset }) = entry.get() {
            self.0 = Some(agent_preset.clone());
        }
    }
}

impl Agent {
    /// The generation of the preset that it runs on.
    pub fn composition(&self) -> Option<Arc<Composition>> {
        self.composition.lock().clone()
    }

    /// Joins a preset. Changing to another is allowed only before the first turn.
    pub fn compose_from(&self, composition: Arc<Composition>) -> Result {
        let logged = self.session.read(|preset: &Preset| preset.0.clone());
        if logged.as_ref() != Some(&composition.id) {
            if let Some(logged) =
                logged.filter(|_| self.session.read(|turns: &Turns| turns.count > 0))
            {
                let locked = format!(
                    "agent-preset-locked: this session has worked under `{logged}`; \
                     start a new one to use another preset"
                );
                return Err(locked.into());
            }
            self.session.append(PresetSelected {
                agent_preset: composition.id.clone(),
            })?;
        }
        self.scope().bind(&composition.scope)?;
        *self.composition.lock() = Some(composition);
        Ok(())
    }
}
