//! `dsh demo` and `dsh replay`: an ordinary run, in a scratch folder, with the scripted model.

use dsh_config::Layer;
use dsh_frontend::{Exit, Opening};
use dsh_llm_replay::{NAME, Stage};
use dsh_runtime::Result;
use serde_json::json;

use crate::setup::Setup;

impl Setup {
    pub fn run_scripted(mut self, stage: Stage, front_end: &str) -> Result<Exit> {
        let model = json!({ "thisRun": { "provider": NAME, "model": "scripted" } });
        self.flags.extend([
            Layer::parse(NAME, &format!("- insert: [{{ id: {NAME} }}]"))?,
            Layer::setting(NAME, NAME, json!(stage.config)),
            Layer::setting(NAME, "agent-default-model", model),
        ]);
        self.flags.extend(
            stage
                .check
                .map(|check| Layer::setting(NAME, "goal-verify", json!({ "command": check }))),
        );
        std::env::set_current_dir(&stage.folder)?;
        self.host.cwd = stage.folder;
        (self.launch.task, self.launch.opening) = (Some(stage.task), Opening::New);
        self.run_front_end(front_end)
    }
}
