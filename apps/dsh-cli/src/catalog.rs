//! The one place that names concrete plugins and shipped YAML.

use dsh_runtime::Catalog;
use dsh_session::Vocabulary;

/// Host profiles, by id.
pub const PROFILES: &[(&str, &str)] = &[
    ("tui", include_str!("../../../presets/tui.yml")),
    ("headless", include_str!("../../../presets/headless.yml")),
    ("acp", include_str!("../../../presets/acp.yml")),
    ("base", include_str!("../../../presets/base.yml")),
    ("world", include_str!("../../../presets/world.yml")),
];

/// Agent presets, by id.
pub const PRESETS: &[(&str, &str)] = &[
    (
        "standard",
        include_str!("../../../presets/agents/standard.yml"),
    ),
    (
        "minimal",
        include_str!("../../../presets/agents/minimal.yml"),
    ),
    ("code", include_str!("../../../presets/agents/code.yml")),
    ("cordis", include_str!("../../../presets/agents/cordis.yml")),
];

/// Each crate's `register`.
const PLUGINS: &[fn(&mut Catalog)] = &[
    dsh_acp::register,
    dsh_agent::register,
    dsh_agent_loop::register,
    dsh_checkpoint::register,
    dsh_compaction_basic::register,
    dsh_context::register,
    dsh_credentials::register,
    dsh_delegation::register,
    dsh_goal::register,
    dsh_goal_control::register,
    dsh_goal_round_driver::register,
    dsh_headless::register,
    dsh_hooks::register,
    dsh_interaction::register,
    dsh_jobs::register,
    dsh_llm::register,
    dsh_llm_adapters::register,
    dsh_llm_replay::register,
    dsh_llm_retry::register,
    dsh_lsp::register,
    dsh_mcp::register,
    dsh_meter::register,
    dsh_model_control::register,
    dsh_planning::register,
    dsh_presets::register,
    dsh_reload::register,
    dsh_sandbox::register,
    dsh_script::register,
    dsh_session_control::register,
    dsh_session_store::register,
    dsh_subagent::register,
    dsh_tool_fs::register,
    dsh_tool_image::register,
    dsh_tool_shell::register,
    dsh_tool_web::register,
    dsh_tools::register,
    dsh_tui::register,
    dsh_world_local::register,
    dsh_world_remote::register,
];

/// Each crate's `vocabulary`.
const VOCABULARIES: &[fn(&mut Vocabulary)] = &[
    // It is the same whatever is mounted, so that every log stays readable.
    dsh_agent::vocabulary,
    dsh_checkpoint::vocabulary,
    dsh_compaction::vocabulary,
    dsh_delegation::vocabulary,
    dsh_goal::vocabulary,
    dsh_goal_control::vocabulary,
    dsh_hooks::vocabulary,
    dsh_interaction::vocabulary,
    dsh_llm_retry::vocabulary,
    dsh_meter::vocabulary,
    dsh_model_control::vocabulary,
    dsh_plan::vocabulary,
    dsh_sandbox::vocabulary,
    dsh_script::vocabulary,
    dsh_tools::vocabulary,
];

/// Every record and fold that a log can hold.
pub fn vocabulary() -> Vocabulary {
    let mut vocabulary = Vocabulary::default();
    VOCABULARIES.iter().for_each(|add| add(&mut vocabulary));
    vocabulary
}

/// Every plugin that a row can name.
pub fn plugins() -> Catalog {
    let mut catalog = Catalog::default();
    PLUGINS.iter().for_each(|register| register(&mut catalog));
    catalog
}
