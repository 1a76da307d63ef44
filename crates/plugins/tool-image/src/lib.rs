//! Pictures: the `images` row scales and stores them, and `tool-read-image` offers `read_image`.
//!
//! Each is stored under its digest in `images/` beside the session's log. Files are read through
//! the world under the session's policy, whoever names them.

mod scale;
mod store;
mod tool;

use dsh_runtime::Catalog;

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<store::Store>().add::<tool::ReadImage>();
}
