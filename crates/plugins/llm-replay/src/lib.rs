//! A scripted model, behind `dsh replay` and `dsh demo`. Its replies are fixed; tools really run.
//!
//! From a log it takes only replies, what the human typed, and `/goal` and `/verify`. Permissions,
//! grants and folders in the log are ignored, so a log from elsewhere gets no more than any model.

mod player;
mod scratch;
mod script;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_frontend::Usage;
use dsh_llm::Llm;
use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::player::Player;
use crate::script::Script;

/// The name of the row, the provider and the model.
pub const NAME: &str = "replay";

/// What to play.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// A session's log. Without one, the demo is played.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<PathBuf>,
    /// The pause after each word, for a person to follow.
    pub pace_ms: u64,
}

/// A scratch folder that is ready for a scripted run.
pub struct Stage {
    pub folder: PathBuf,
    /// The run's first input.
    pub task: String,
    /// The command that checks its goal.
    pub check: Option<&'static str>,
    /// The config of the `replay` row.
    pub config: Config,
}

impl Stage {
    /// Writes the demo's project.
    pub fn demo(pace_ms: u64) -> Result<Self> {
        let folder = scratch::folder("dsh-demo-")?;
        std::fs::write(folder.join("leap.sh"), include_str!("../demo/leap.sh"))?;
        std::fs::write(folder.join("test.sh"), include_str!("../demo/test.sh"))?;
        let task = "/goal Make the tests pass without changing them".into();
        Ok(Self {
            folder,
            task,
            check: Some("sh test.sh"),
            config: Config { log: None, pace_ms },
        })
    }

    /// Copies the working folder for a replay of `log`, which may also be a session's folder.
    pub fn replay(host: &Host, log: &Path) -> Result<Self> {
        let log = host.cwd.join(log);
        let log = if log.is_dir() {
            log.join(script::LOG_NAME)
        } else {
            log
        };
        let task = Script::read(&log).map_err(Usage)?.take_input();
        let task = task.ok_or_else(|| {
            Usage(format!(
                "{} does not start with a task to replay",
                log.display()
            ))
        })?;
        Ok(Self {
            folder: scratch::copy(host)?,
            task,
            check: None,
            config: Config {
                log: Some(log),
                pace_ms: 0,
            },
        })
    }
}

impl Plugin for Player {
    const NAME: &'static str = NAME;
    const INJECT: &'static [&'static str] = &["llm", "host"];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let player = Arc::new(Self::new(config, &*ctx.require::<Host>()?)?);
        ctx.require::<Llm>()?
            .adapters
            .insert(&ctx, NAME, player.clone())?;
        player.prompt(&ctx)
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Player>();
}
