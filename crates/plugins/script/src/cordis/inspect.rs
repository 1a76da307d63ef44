//! The tools that look at the running harness.

use dsh_runtime::Ctx;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Workshops, catalog::LISTINGS};

pub struct List;

#[derive(Deserialize, JsonSchema)]
pub struct NoArgs {}

impl Tool for List {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "cordis_inspect_list"
    }

    fn description(&self) -> String {
        "List the plugins that are running for this session, and what cordis_inspect_query can tell you.".into()
    }

    fn returns(&self) -> &str {
        "{plugins: {id: string; plugin?: string; state: string}[]; providers: {provider: string; method: string; input: object; about: string}[]}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    async fn run(&self, _: NoArgs, call: &Call) -> Result<Output, ToolError> {
        let plugins = call.agent.ctx.fibers_in_scope().into_iter().map(|fiber| {
            let mut about = json!({ "id": fiber.id(), "state": fiber.state().to_string() });
            if fiber.plugin() != fiber.id() {
                about["plugin"] = fiber.plugin().into();
            }
            about
        });
        let providers = LISTINGS.iter().map(|it| {
            json!({ "provider": it.provider, "method": it.method, "input": { it.key: "optional name" }, "about": it.about })
        });
        Ok(Output::json(
            json!({ "plugins": Vec::from_iter(plugins), "providers": Vec::from_iter(providers) }),
        ))
    }
}

pub struct Query(pub Ctx);

#[derive(Deserialize, JsonSchema)]
pub struct QueryArgs {
    provider: String,
    method: String,
    input: Option<Map<String, Value>>,
    // There is only the host; a browser's `client` has no place in a terminal.
    #[schemars(skip)]
    platform: Option<String>,
}

impl Tool for Query {
    type Args = QueryArgs;

    fn name(&self) -> &str {
        "cordis_inspect_query"
    }

    fn description(&self) -> String {
        let methods = Vec::from_iter(
            LISTINGS
                .iter()
                .map(|it| format!("{}.{} {{{}?}}", it.provider, it.method, it.key)),
        );
        format!(
            "Read the exact API instead of guessing it. As provider.method {{input}}: {}.",
            methods.join(", ")
        )
    }

    fn returns(&self) -> &str {
        "{platform: string; provider: string; method: string; data: unknown[]}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn preview(&self, args: &QueryArgs) -> Preview {
        Preview::new(Action::Read, format!("{}.{}", args.provider, args.method))
    }

    async fn run(
        &self,
        QueryArgs {
            provider,
            method,
            input,
            platform,
        }: QueryArgs,
        call: &Call,
    ) -> Result<Output, ToolError> {
        if platform.is_some_and(|platform| platform != "host") {
            return Err(ToolError::invalid("the only platform is `host`"));
        }
        let unknown = || {
            ToolError::invalid(format!(
                "there is no {provider}.{method}; cordis_inspect_list names the methods"
            ))
        };
        let listing = LISTINGS
            .iter()
            .find(|it| it.provider == provider && it.method == method)
            .ok_or_else(unknown)?;
        let mut data = (listing.entries)(&self.0, &call.agent)?;
        match input.as_ref().and_then(|input| input.get(listing.key)) {
            Some(name) if data.iter().all(|entry| entry["name"] != *name) => {
                return Err(ToolError::invalid(format!(
                    "there is no {} {name}; leave out `input` to list them",
                    listing.key
                )));
            }
            Some(name) => data.retain(|entry| entry["name"] == *name),
            // Schemas are long, so they come one at a time.
            None => data
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|entry| drop(entry.shift_remove("schema"))),
        }
        Ok(Output::json(
            json!({ "platform": "host", "provider": provider, "method": method, "data": data }),
        ))
    }
}

pub struct Own(pub Workshops);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OwnArgs {
    plugin_id: Option<String>,
    /// With `pluginId`: adds this package's code and the plugin's console.
    package_id: Option<String>,
}

impl Tool for Own {
    type Args = OwnArgs;

    fn name(&self) -> &str {
        "cordis_inspect_self"
    }

    fn description(&self) -> String {
        "Show the plugins that you defined in this session: state, errors and packages.".into()
    }

    fn returns(&self) -> &str {
        "object"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    async fn run(&self, args: OwnArgs, call: &Call) -> Result<Output, ToolError> {
        let workshop = self.0.get(&call.agent);
        Ok(Output::json(match (args.plugin_id, args.package_id) {
            (None, None) => json!({ "plugins": workshop.describe() }),
            (None, Some(_)) => return Err(ToolError::invalid("packageId needs its pluginId")),
            (Some(id), None) => workshop.with(&id, |plugin| Ok(plugin.describe()))?,
            (Some(id), Some(package)) => {
                workshop.with(&id, |plugin| plugin.describe_package(&package))?
            }
        }))
    }
}
