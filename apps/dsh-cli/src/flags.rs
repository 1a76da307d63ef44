//! Flags that are short for a patch. Together they make the last config layer.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use dsh_config::Layer;
use dsh_model_control::Choice;
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The model, as NAME or PROVIDER/NAME; `dsh models` lists them
    #[arg(
        short,
        long,
        value_name = "NAME",
        global = true,
        help_heading = "Model"
    )]
    model: Option<String>,

    /// Send requests to this Chat Completions endpoint; its key, if any, is CUSTOM_API_KEY
    #[arg(long, value_name = "URL", global = true, help_heading = "Model")]
    base_url: Option<String>,

    /// How hard the model thinks
    #[arg(long, value_name = "LEVEL", help_heading = "Model")]
    effort: Option<String>,

    /// What commands and file tools may change
    #[arg(long, value_name = "MODE", global = true, help_heading = "Sandbox")]
    #[arg(value_parser = ["read-only", "workspace-write", "danger-full-access"])]
    permission: Option<String>,

    /// Make another folder writable; may be repeated
    #[arg(long, value_name = "DIR", global = true, help_heading = "Sandbox", value_hint = ValueHint::DirPath)]
    add_dir: Vec<PathBuf>,

    /// Cut commands and web tools off from the network
    #[arg(long, global = true, help_heading = "Sandbox")]
    no_network: bool,

    /// Work on another machine: ssh://HOST/PATH, or a command such as "docker exec -i NAME"
    #[arg(long, value_name = "TARGET", global = true, help_heading = "Sandbox")]
    remote: Option<String>,

    /// A command that must pass before a goal counts as complete
    #[arg(long, value_name = "CMD", help_heading = "Goals and limits")]
    verify: Option<String>,

    /// Stop a goal after this many rounds
    #[arg(long, value_name = "N", help_heading = "Goals and limits")]
    max_rounds: Option<u32>,

    /// Stop at this cost in dollars
    #[arg(long, value_name = "USD", help_heading = "Goals and limits")]
    max_cost: Option<String>,

    /// Stop after this many tokens
    #[arg(long, value_name = "N", help_heading = "Goals and limits")]
    max_tokens: Option<String>,

    /// Stop after this long, as in 90s, 45m or 2h
    #[arg(long, value_name = "TIME", help_heading = "Goals and limits")]
    max_time: Option<String>,
}

impl Flags {
    /// One layer for each flag that was given, so that errors and dumps name the flag.
    pub fn layers(&self, cwd: &Path) -> Vec<Layer> {
        let added = Vec::from_iter(
            self.add_dir
                .iter()
                .map(|dir| cwd.join(dir).to_string_lossy().into_owned()),
        );
        // The flag, the row that it configures, the key, and the value: null if it was not given.
        let settings = [
            (
                "--permission",
                "sandbox-policy",
                "mode",
                json!(self.permission),
            ),
            (
                "--add-dir",
                "sandbox-policy",
                "addDirs",
                json!((!added.is_empty()).then_some(added)),
            ),
            (
                "--no-network",
                "sandbox-policy",
                "network",
                json!(self.no_network.then_some(false)),
            ),
            ("--verify", "goal-verify", "command", json!(self.verify)),
            (
                "--max-rounds",
                "budget",
                "maxRounds",
                json!(self.max_rounds),
            ),
            ("--max-cost", "budget", "maxCost", json!(self.max_cost)),
            (
                "--max-tokens",
                "budget",
                "maxTokens",
                json!(self.max_tokens),
            ),
            ("--max-time", "budget", "maxTime", json!(self.max_time)),
        ];
        let given = settings
            .into_iter()
            .filter(|(.., value)| *value != Value::Null);
        given
            .map(|(flag, row, key, value)| Layer::setting(flag, row, json!({ key: value })))
            .chain(self.model_layers())
            .chain(self.remote.iter().flat_map(|target| remote_layers(target)))
            .collect()
    }

    fn model_layers(&self) -> Vec<Layer> {
        let this_run = |flag, choice| {
            Layer::setting(flag, "agent-default-model", json!({ "thisRun": choice }))
        };
        let mut choice = self.model.as_deref().map(Choice::named).unwrap_or_default();
        let mut layers = Vec::new();
        if let Some(url) = &self.base_url {
            // A provider with a key keeps its own endpoint, so any other prefix is part of the name.
            if !matches!(
                choice.provider.as_deref(),
                Some("ollama" | "llama-cpp" | "lmstudio")
            ) {
                choice = Choice {
                    model: self.model.clone(),
                    ..Choice::default()
                };
            }
            let provider = choice.provider.as_deref().unwrap_or("custom");
            layers.push(Layer::setting(
                "--base-url",
                &format!("llm-{provider}"),
                json!({ "baseURL": url }),
            ));
            layers.push(this_run("--base-url", json!({ "provider": provider })));
        }
        layers.extend(
            self.model
                .is_some()
                .then(|| this_run("--model", json!(choice))),
        );
        layers.extend(
            self.effort
                .as_ref()
                .map(|effort| this_run("--effort", json!({ "reasoningEffort": effort }))),
        );
        layers
    }
}

fn remote_layers(target: &str) -> [Layer; 2] {
    let swap = "[{ id: world-local, disabled: true }, { id: world-remote, disabled: false }]";
    [
        Layer::parse("--remote", swap).expect("the patch is well formed"),
        Layer::setting("--remote", "world-remote", json!({ "target": target })),
    ]
}
