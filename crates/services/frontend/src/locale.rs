//! What the user's terminal can be expected to show.

use dsh_runtime::Host;

/// The name of the locale that decides the character set.
pub struct Locale<'a>(pub &'a str);

impl<'a> Locale<'a> {
    /// The one that dsh was started in.
    pub fn of(host: &'a Host) -> Self {
        let named = ["LC_ALL", "LC_CTYPE", "LANG"].map(|name| host.var(name));
        Self(named.into_iter().flatten().next().unwrap_or("C"))
    }

    /// Whether marks beyond ASCII will show.
    pub fn is_utf8(&self) -> bool {
        self.0.to_lowercase().replace('-', "").contains("utf8")
    }
}
