//! Names sessions and copies them: titles, `/rename` and `/fork`.
//!
//! A title may cost one small request of its own. The session's model never sees it.

mod fork;
mod title;

/// Lists this crate's plugins.
pub fn register(catalog: &mut dsh_runtime::Catalog) {
    catalog.add::<fork::Fork>().add::<title::Titles>();
}
