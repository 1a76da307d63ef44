//! The API catalog. Events, tools and rows are generated from the types that serve them; what the
//! glue alone defines is read from `api.d.ts`.

use dsh_agent::Agent;
use dsh_config::{Layers, Origin};
use dsh_runtime::{Catalog, Ctx, Result};
use dsh_tools::Tools;
use serde_json::{Value, json};

use crate::plugin::events::EVENTS;

const API: &str = include_str!("../plugin/api.d.ts");

/// One method of `cordis_inspect_query`.
pub struct Listing {
    pub provider: &'static str,
    pub method: &'static str,
    /// The input field that picks one entry by its `name`, which also reveals its `schema`.
    pub key: &'static str,
    pub about: &'static str,
    pub entries: fn(&Ctx, &Agent) -> Result<Vec<Value>>,
}

pub const LISTINGS: &[Listing] = &[
    Listing {
        provider: "Builtin",
        method: "listBuiltins",
        key: "builtin",
        about: "`ctx` and the globals of plugin code",
        entries: |_, _| Ok(declared("builtin")),
    },
    Listing {
        provider: "Service",
        method: "listService",
        key: "service",
        about: "the services that dsh gives a plugin",
        entries: |_, _| Ok(declared("service")),
    },
    Listing {
        provider: "Event",
        method: "listEvents",
        key: "event",
        about: "the events for ctx.on",
        entries: events,
    },
    Listing {
        provider: "Tool",
        method: "listTools",
        key: "tool",
        about: "your tools, and the values that they give a script",
        entries: tools,
    },
    Listing {
        provider: "Plugin",
        method: "listPlugins",
        key: "plugin",
        about: "what a preset's row can name, and its config",
        entries: plugins,
    },
    Listing {
        provider: "Preset",
        method: "listPresets",
        key: "preset",
        about: "the presets and their rows",
        entries: presets,
    },
];

/// The declarations that follow a `// <kind> <name>` line.
fn declared(kind: &str) -> Vec<Value> {
    let blocks = API
        .split("\n\n// ")
        .filter_map(|block| block.strip_prefix(kind)?.split_once('\n'));
    blocks
        .map(|(name, types)| json!({ "name": name.trim(), "types": types.trim() }))
        .collect()
}

fn events(_: &Ctx, _: &Agent) -> Result<Vec<Value>> {
    Ok(EVENTS
        .iter()
        .map(|it| json!({ "name": it.name, "about": it.about, "listener": (it.signature)() }))
        .collect())
}

fn tools(ctx: &Ctx, agent: &Agent) -> Result<Vec<Value>> {
    let tools = ctx.require::<Tools>()?.list(agent);
    Ok(tools.iter().map(|(name, tool)| json!({ "name": name, "returns": tool.returns(), "schema": tool.spec().parameters })).collect())
}

fn plugins(ctx: &Ctx, _: &Agent) -> Result<Vec<Value>> {
    let catalog = ctx.require::<Catalog>()?;
    let plugins = catalog.names().filter_map(|name| catalog.get(name));
    Ok(plugins
        .map(|plugin| json!({ "name": plugin.name, "schema": (plugin.schema)() }))
        .collect())
}

fn presets(ctx: &Ctx, _: &Agent) -> Result<Vec<Value>> {
    let layers = ctx.require::<Layers>()?;
    let entry = |id: String| {
        let preset = layers.shelf.load(&id, &Origin::of(&id)).ok()?;
        Some(
            json!({ "name": id, "about": preset.description, "rows": Vec::from_iter(preset.tree.ids()) }),
        )
    };
    Ok(layers.shelf.ids().into_iter().filter_map(entry).collect())
}
