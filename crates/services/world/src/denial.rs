//! Telling from a command's output that the sandbox blocked it.

use serde::{Deserialize, Serialize};

/// A shell's status for a file that is not executable, which is none of the sandbox's doing.
const NOT_EXECUTABLE: i32 = 126;

/// How a denial reads under one sandbox, in lower case. An unconfined process has none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DenialSigns {
    /// The errors that the backend causes.
    pub errors: Vec<String>,
    /// The hidden paths. Under a mount, a hidden folder merely looks empty.
    pub hidden: Vec<String>,
}

impl DenialSigns {
    /// Whether a command that exited with `code` after printing `output` seems to have been blocked.
    pub fn explain(&self, code: i32, output: &str) -> bool {
        if matches!(code, 0 | NOT_EXECUTABLE) {
            return false;
        }
        let output = output.to_lowercase();
        let has_any = |signs: &[String]| signs.iter().any(|sign| output.contains(sign));
        has_any(&self.errors) || output.contains("no such file") && has_any(&self.hidden)
    }
}
