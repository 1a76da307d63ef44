//! The one place that names concrete plugins and shipped YAML.

use dsh_runtime::Catalog;

/// Host profiles, by id.
pub const PROFILES: &[(&str, &str)] = &[
    ("tui", include_str!("../../../presets/tui.yml")),
    ("headless", include_str!("../../../presets/headless.yml")),
    ("acp", include_str!("../../../presets/acp.yml")),
    ("base", include_str!("../../../presets/base.yml")),
];

/// Agent presets, by id.
pub const PRESETS: &[(&str, &str)] = &[
    (
        "standard",
        include_str!("../../../presets/agents/standard.yml"),
    ),
    // Each further preset takes a line here.
];

/// Each crate's `register`.
const PLUGINS: &[fn(&mut Catalog)] = &[
    // One line for each crate.
    dsh_jobs::register,
];

/// Every plugin that a row can name.
pub fn plugins() -> Catalog {
    let mut catalog = Catalog::default();
    PLUGINS.iter().for_each(|register| register(&mut catalog));
    catalog
}
