//! The tools that define, run, stop and remove a session's plugins.

use dsh_runtime::State;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    STOP, UNDEFINE, Workshops,
    workshop::{Mode, Target},
};
use crate::plugin::Source;

pub struct Define(pub Workshops);

#[derive(Deserialize, JsonSchema)]
pub struct DefineArgs {
    plugin: Target,
    name: String,
    purpose: String,
    code: Code,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Code {
    /// The body of an async JavaScript function that returns `{inject?, apply(ctx)}`.
    host: String,
}

impl Tool for Define {
    type Args = DefineArgs;

    fn name(&self) -> &str {
        "cordis_define"
    }

    fn description(&self) -> String {
        "Store a new plugin, or a new version (package) of one. It checks the syntax and runs nothing.".into()
    }

    fn returns(&self) -> &str {
        "{pluginId: string; packageId: string}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &DefineArgs) -> Preview {
        Preview::new(Action::Other, format!("{}: {}", args.name, args.purpose))
            .with_source(&args.code.host)
    }

    async fn run(&self, args: DefineArgs, call: &Call) -> Result<Output, ToolError> {
        let source = Source {
            name: "code".into(),
            code: args.code.host,
        };
        let checked = call
            .cancel
            .run_until_cancelled(source.check())
            .await
            .ok_or_else(ToolError::aborted)?;
        checked.map_err(|error| ToolError::new("invalid-code", error.message))?;
        let (plugin, package) =
            self.0
                .get(&call.agent)
                .define(args.plugin, args.name, args.purpose, source.code)?;
        let text = format!("Defined {plugin}/{package}. Start it with cordis_run.");
        Ok(Output::text(text).with_value(json!({ "pluginId": plugin, "packageId": package })))
    }
}

pub struct Run(pub Workshops);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunArgs {
    plugin_id: String,
    package_id: String,
    /// `run` for the first start or the current package; `update` to move to another.
    mode: Mode,
}

impl Tool for Run {
    type Args = RunArgs;

    fn name(&self) -> &str {
        "cordis_run"
    }

    fn description(&self) -> String {
        "Start a package in this session, in place of the plugin's present run. Its tools are offered from your next step.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &RunArgs) -> Preview {
        Preview::new(
            Action::Other,
            format!("{}/{}", args.plugin_id, args.package_id),
        )
    }

    async fn run(
        &self,
        RunArgs {
            plugin_id,
            package_id,
            mode,
        }: RunArgs,
        call: &Call,
    ) -> Result<Output, ToolError> {
        let (run_id, state) = self
            .0
            .get(&call.agent)
            .run(&plugin_id, &package_id, mode, call)
            .await?;
        let state = if state == State::Active {
            "running".into()
        } else {
            state.to_string()
        };
        Ok(Output::text(format!(
            "{plugin_id}/{package_id} is {state} ({run_id})."
        )))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginArgs {
    plugin_id: String,
}

pub struct Stop(pub Workshops);

impl Tool for Stop {
    type Args = PluginArgs;

    fn name(&self) -> &str {
        STOP
    }

    fn description(&self) -> String {
        "Stop a plugin and undo all that it registered. Its packages stay.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &PluginArgs) -> Preview {
        Preview::new(Action::Other, &args.plugin_id)
    }

    async fn run(&self, args: PluginArgs, call: &Call) -> Result<Output, ToolError> {
        self.0.get(&call.agent).stop(&args.plugin_id).await?;
        Ok(Output::text(format!("{} is stopped.", args.plugin_id)))
    }
}

pub struct Undefine(pub Workshops);

impl Tool for Undefine {
    type Args = PluginArgs;

    fn name(&self) -> &str {
        UNDEFINE
    }

    fn description(&self) -> String {
        "Stop a plugin and delete all its packages.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &PluginArgs) -> Preview {
        Preview::new(Action::Other, &args.plugin_id)
    }

    async fn run(&self, args: PluginArgs, call: &Call) -> Result<Output, ToolError> {
        self.0.get(&call.agent).undefine(&args.plugin_id).await?;
        Ok(Output::text(format!("{} is deleted.", args.plugin_id)))
    }
}
