//! `dsh trust`. It asks nothing, so that it works in scripts, and lists all that it trusted.

use std::{io, path::Path};

use crate::{CONFIG, HOOKS, MCP, Status, Trust};

impl Trust {
    /// Trusts the project around `cwd`, and says what that covers.
    pub fn grant_and_report(&self, cwd: &Path) -> io::Result<String> {
        let project = self.project(cwd);
        let root = project.root.display();
        if project.status == Status::Plain {
            return Ok(format!(
                "Nothing to trust: {root} has no {CONFIG}, {MCP} or hooks ({}).\n",
                HOOKS.join(", ")
            ));
        }
        let listed: String = self
            .grant(&project)?
            .iter()
            .map(|path| format!("  {}\n", path.escape_debug()))
            .collect();
        Ok(format!(
            "Trusted in {root}:\n{listed}Trust lapses when one of these changes. \
             `dsh trust --revoke` takes it back.\n"
        ))
    }

    /// Takes trust back from the project around `cwd`, and says so.
    pub fn revoke_and_report(&self, cwd: &Path) -> io::Result<String> {
        let project = self.project(cwd);
        let verdict = if self.revoke(&project)? {
            "is no longer trusted"
        } else {
            "was not trusted"
        };
        Ok(format!("{} {verdict}.\n", project.root.display()))
    }
}
