//! The JSON Schema of a layer, for editors.

use std::collections::BTreeMap;

use dsh_runtime::Catalog;
use serde_json::{Map, Value as Json, json};

use crate::{Tree, row::Row};

/// Describes a layer over `trees`. Each plugin's config is in `$defs`, under the plugin's name.
pub fn schema(catalog: &Catalog, trees: &[Tree]) -> Json {
    let mut defs = Map::new();
    for plugin in catalog.names().filter_map(|name| catalog.get(name)) {
        let mut config = (plugin.schema)();
        // An id makes the plugin's own references resolve inside it.
        config.insert("$id".into(), format!("urn:dsh:{}", plugin.name).into());
        // A patch need not repeat what a lower layer set.
        config.remove("required");
        defs.insert(plugin.name.into_owned(), config.to_value());
    }
    let rows: BTreeMap<_, _> = trees.iter().flat_map(Tree::plugins).collect();
    let rule = |key: &str, properties: Json, plugin: &str| {
        let config = json!({ "$ref": format!("urn:dsh:{plugin}") });
        json!({
            "if": { "required": [key], "properties": properties },
            "then": { "properties": { "config": config } },
        })
    };
    let by_name = catalog
        .names()
        .map(|name| rule("name", json!({ "name": { "const": name } }), name));
    let by_id = rows
        .iter()
        .filter(|(_, plugin)| defs.contains_key(**plugin))
        .map(|(id, plugin)| {
            rule(
                "id",
                json!({ "id": { "const": id }, "name": false }),
                plugin,
            )
        });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": ["array", "null"],
        "items": {
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "id": {
                    "type": "string",
                    "description": "The row to change, or the id of a new row.",
                    "examples": Vec::from_iter(rows.keys()),
                },
                "name": {
                    "type": "string",
                    "description": "The plugin, or the path of its file. Defaults to the id.",
                },
                "config": { "description": "The plugin's settings, or a group's rows." },
                "disabled": { "type": ["boolean", "null"] },
                "inject": {
                    "type": ["array", "null"],
                    "items": { "type": "string" },
                    "description": "More services to wait for.",
                },
                "isolate": {
                    "type": ["object", "null"],
                    "description": "Services that get a private realm (true) or a shared one (a label).",
                },
                "group": { "type": "boolean" },
                "insert": {
                    "$ref": "#",
                    "description": "New rows: inside the group `id`, or at the top level.",
                },
            },
            "allOf": Vec::from_iter(by_name.chain(by_id)),
        },
        "$defs": defs,
    })
}

impl Tree {
    /// The id and plugin name of every row that is not a group, enabled or not.
    fn plugins(&self) -> impl Iterator<Item = (&str, &str)> {
        let rows = self
            .rows
            .iter()
            .flat_map(Row::walk)
            .filter(|row| row.children.is_none());
        rows.map(|row| (row.id.as_str(), row.plugin().0))
    }
}
